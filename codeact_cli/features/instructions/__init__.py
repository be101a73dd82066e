"""AGENTS.md and the other files that say how to work in a project."""
