"""The program inside the sandbox. It needs Python 3.9 and the standard library, nothing else.

The host sends this package at start (see `boot`), so the two sides never differ in version.
The supervisor owns the stream to the host and runs no model code; `worker` and bash do.
"""
