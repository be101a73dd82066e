"""The process in which the model's Python runs. Its imports are few, to keep it small and quick."""
