"""Takes turns back and brings them again, and holds changes back under `--copy`."""
