"""`/review`: a fresh agent reads the uncommitted changes, or all since a commit."""
