"""The databases and other services of a compose file or a CI workflow, for one session."""
