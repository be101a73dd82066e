"""Notices edits to installed packages, which no checkpoint covers, so that they can be dropped."""

import contextlib
import csv
import os
import stat
from pathlib import Path

from codeact_cli.features.projects.cache import WorkspaceCache
from codeact_cli.workspace.folder import Folder, walk

# Tools fill these as they run.
_CACHES = ("__pycache__", ".cache", ".vite", ".vite-temp", ".vitest")


class Seal:
    """The state in which preparing left some folders of a workspace's cache. Its methods block."""

    def __init__(self, cache: WorkspaceCache, name: str, pattern: str) -> None:
        self._cache = cache
        self._name = f"{name}-seal"
        self._pattern = pattern

    def renew(self) -> None:
        stamps = {path: _stamp_of(status) for path, status in self._files().items()}
        self._cache.remember(self._name, stamps)

    def is_broken(self) -> bool:
        """What pip or uv has added since does not count."""
        if not (sealed := self._cache.recall(self._name)):
            return False
        files = self._files()
        changed = {path for path, status in files.items() if sealed.get(path) != _stamp_of(status)}
        for record in [path for path in changed if path.endswith(".dist-info/RECORD")]:
            # An installer writes its list of a package's files after the files themselves.
            listed = changed.intersection(self._listed_in(record))
            changed -= {x for x in listed if files[x].st_ctime_ns <= files[record].st_ctime_ns}
        return bool(changed or sealed.keys() - files.keys())

    def move_contents(self, target: Path) -> None:
        """The folders themselves stay, since sandboxes have them mounted."""
        for folder in self._cache.root.glob(self._pattern):
            if folder.is_dir():
                for name in os.listdir(folder):
                    os.rename(folder / name, target / f"{folder.name}-{name}")

    def _files(self) -> dict[str, os.stat_result]:
        files = {}
        for folder in filter(Path.is_dir, self._cache.root.glob(self._pattern)):
            for path, entry, _ in walk(
                Folder(folder), lambda x: os.path.basename(x) not in _CACHES
            ):
                with contextlib.suppress(FileNotFoundError):
                    if not stat.S_ISDIR((status := entry.stat(follow_symlinks=False)).st_mode):
                        files[f"{folder.name}/{path}"] = status
        return files

    def _listed_in(self, record: str) -> list[str]:
        with contextlib.suppress(OSError, ValueError, csv.Error):
            with Folder(self._cache.root).open_exactly(record) as file:
                rows = csv.reader(file.read(64 * 1024**2).decode().splitlines())
            return [os.path.normpath(f"{record}/../../{row[0]}") for row in rows if row]
        return []


def _stamp_of(status: os.stat_result) -> int:
    """Changes whenever the file does: unlike the others, the change time cannot be set back."""
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))
