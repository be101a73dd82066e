"""A first launch in each of some published projects."""
