"""The sandbox's image, made from the project's dev container."""
