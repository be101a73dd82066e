"""Tells the model at once when its edit has broken a file."""
