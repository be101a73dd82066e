"""The host's side of the sandbox. All that comes out of it is untrusted."""
