"""Widens the sandbox in mid-session with the user's yes, and narrows it again."""
