"""The user's folder. The sandbox writes to it, so nothing in it is trusted."""
