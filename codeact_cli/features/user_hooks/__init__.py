"""The user's hooks: commands that hear of what happens, and may object."""
