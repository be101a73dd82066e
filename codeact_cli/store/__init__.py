"""Sessions on disk. docs/reference.md describes the format."""
