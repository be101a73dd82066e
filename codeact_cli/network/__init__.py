"""Decides which hosts the sandbox may reach, and connects it to them."""
