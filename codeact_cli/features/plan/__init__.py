"""`--plan` and `/plan`: the user agrees to a plan before anything changes."""
