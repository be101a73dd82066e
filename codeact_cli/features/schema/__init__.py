"""`--schema`: an answer must be JSON of a given shape."""
