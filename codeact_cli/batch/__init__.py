"""Many tasks at once: reading them, running them, grading and comparing the results."""
