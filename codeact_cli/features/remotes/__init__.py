"""`git push`, `fetch` and `pull` through the host, and `/pr`."""
