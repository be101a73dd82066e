"""`llm()` and `agent()`: code hands work to the model."""
