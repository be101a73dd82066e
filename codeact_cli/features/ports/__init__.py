"""The ways through the sandbox's wall: to its servers, and from it to hosts."""
