"""Python: a virtual environment for each workspace, filled by uv from shared wheels."""
