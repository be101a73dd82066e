"""Offers the package indexes to sandboxes: read-only, and with logins that stay on the host."""
