"""Functions that run on the host, for code in the sandbox to call."""
