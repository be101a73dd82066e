"""The copy of the workspace on which a sandbox works, and how changes cross to and from it."""
