"""The program inside the sandbox. It needs Python 3.9 and the standard library, nothing else.

The host sends this package, `portable` and `wire` at start (see `boot`), so the two sides never
differ in version. There this package is named `_codeact`, a name that stored variables refer to.
The other two lie inside it, so import them only in the form that `sandbox/bundle.py` rewrites.
The supervisor owns the stream to the host and runs no model code; `worker` and bash do.
"""
