"""Choosing a model, calling it, and counting what that costs."""
