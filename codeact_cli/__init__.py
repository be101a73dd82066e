"""codeact: a coding agent that acts by writing code, in a sandbox."""

__version__ = "0.1.0"
