"""`--approve always`: the user runs, edits or refuses each action."""
