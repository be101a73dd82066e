"""Keeps the model from testing its edits against the old code of a module it had imported."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder


class StaleModules:
    """A finder that notes the version of each workspace module as it is imported."""

    def __init__(self, workspace: str) -> None:
        self._workspace = os.path.join(workspace, "")
        self._loaded: dict[str, tuple[str, object]] = {}
        self._unloaded: set[str] = set()
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        source = spec.origin if spec and spec.origin else ""
        is_own = source.startswith(self._workspace) and "-packages/" not in source
        if is_own and source.endswith(".py"):
            self._loaded[name] = (source, _version(source))
        return spec

    def unload(self) -> None:
        """If one of them has changed, forget them all, since they may import each other."""
        PathFinder.invalidate_caches()
        if any(_version(source) != version for source, version in self._loaded.values()):
            self._unloaded.update(name for name in self._loaded if sys.modules.pop(name, None))
            self._loaded.clear()

    def take_note(self) -> str:
        names = sorted(self._unloaded.difference(sys.modules))
        self._unloaded.clear()
        if not names:
            return ""
        return (
            f"The source of {', '.join(names[:10])} changed after it was imported. "
            "Names in memory still hold the old code: import again to reload."
        )


def _version(source: str) -> object:
    try:
        status = os.stat(source)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
