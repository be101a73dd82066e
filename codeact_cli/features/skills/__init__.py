"""Skills: folders of instructions and code for certain tasks."""
