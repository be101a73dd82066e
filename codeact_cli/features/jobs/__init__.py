"""Tells of background jobs, and offers `/jobs`. The guest holds the jobs themselves."""
