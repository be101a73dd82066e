"""The user's leave for the model's commits."""
