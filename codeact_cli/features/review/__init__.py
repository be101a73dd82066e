"""`/review`: a fresh agent reads the uncommitted changes."""
