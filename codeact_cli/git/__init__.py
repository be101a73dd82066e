"""The sandbox's private repositories, and what passes between them and the user's."""
