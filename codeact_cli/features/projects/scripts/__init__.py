"""Runs only in sandboxes, on Python 3.9 or later, as the package `codeact_scripts`."""
