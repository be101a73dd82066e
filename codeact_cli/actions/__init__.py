"""From a model's reply to the actions in it. No I/O happens in this package."""
