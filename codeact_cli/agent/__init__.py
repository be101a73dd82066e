"""The loop, and what the model is told. It emits events, and knows nothing of terminals."""
