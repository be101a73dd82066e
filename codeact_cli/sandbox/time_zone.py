"""The user's time zone, so that today in the sandbox is the date that the model is told."""

import contextlib
import os
from pathlib import Path


def time_zone() -> str:
    """Return a value for TZ that needs no file of this machine: a name, or else a rule."""
    chosen = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    if not chosen.startswith("/"):
        return chosen or "UTC"
    with contextlib.suppress(OSError):
        _, in_database, name = os.readlink(chosen).rpartition("zoneinfo/")
        if in_database:
            return name
    with contextlib.suppress(OSError, IndexError, UnicodeError):
        # A zone's file ends with its rule.
        return Path(chosen).read_bytes().splitlines()[-1].decode("ascii")
    return "UTC"
