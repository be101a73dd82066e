"""Names the installed packages, without the cost of importing `importlib.metadata`."""

from __future__ import annotations

import os
import sys


def installed() -> list[str]:
    """Those that someone asked for by name come before their dependencies."""
    requested: dict[str, bool] = {}
    for folder in filter(os.path.isdir, sys.path):
        for entry in os.listdir(folder):
            if entry.endswith((".dist-info", ".egg-info")):
                name = entry.rpartition(".")[0].partition("-")[0]
                requested[name] = os.path.exists(os.path.join(folder, entry, "REQUESTED"))
    return sorted(requested, key=lambda name: (not requested[name], name.lower()))
