"""Help for weak models."""
