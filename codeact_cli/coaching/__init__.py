"""Help for weak models, as one hook. Only runtime/turns.py knows of it."""
