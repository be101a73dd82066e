"""Code that both the host and the sandbox run. It needs Python 3.9 and the standard library."""
