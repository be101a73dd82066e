"""Benchmarks of codeact, alone and beside its peers. Run them with `python -m bench`."""
