"""Prepares what a project needs to run: it fetches first, and then builds offline."""
