"""Notices edits to installed packages, which no checkpoint covers, so that they can be dropped."""

import contextlib
import csv
import os
import stat
from collections.abc import Sequence
from pathlib import Path

from codeact_cli.features.projects.cache import WorkspaceCache
from codeact_cli.workspace.folder import Folder, walk

# Tools fill or rewrite these as they run.
_CACHES = ("__pycache__", ".cache", ".vite", ".vite-temp", ".vitest", ".git")
_BOOKKEEPING = (
    ".repositories",
    ".properties",
    ".lastUpdated",
    ".lock",
    ".log",
    "/list",
    "-local.xml",
)


class Seal:
    """The state in which installing left some folders. Its methods do blocking I/O."""

    def __init__(
        self, cache: WorkspaceCache, name: str, top: Path, folders: Sequence[str], is_closed: bool
    ) -> None:
        """In a seal that `is_closed`, a new file is an edit too, as Python may load it unasked."""
        self._cache = cache
        self._name = f"seal of {name}"
        self._top = Folder(top)
        self._folders = folders
        self._is_closed = is_closed

    def renew(self) -> None:
        stamps = {path: _stamp_of(status) for path, status in self._files().items()}
        self._cache.remember(self._name, {"stamps": stamps})

    def is_broken(self) -> bool:
        """What pip or uv has added since does not count."""
        if (sealed := self._cache.recall(self._name).get("stamps")) is None:
            return False
        files = self._files()
        changed = {path for path, status in files.items() if sealed.get(path) != _stamp_of(status)}
        for record in [path for path in changed if path.endswith(".dist-info/RECORD")]:
            # An installer writes its list of a package's files after the files themselves.
            listed = changed.intersection(self._listed_in(record))
            changed -= {x for x in listed if files[x].st_ctime_ns <= files[record].st_ctime_ns}
        if not self._is_closed:
            changed &= sealed.keys()
        return bool(changed or sealed.keys() - files.keys())

    def packages(self) -> list[str]:
        """Return the Python packages that are there, as `name==version`."""
        paths = self._files()
        infos = (path.split("/")[-2] for path in paths if path.endswith(".dist-info/RECORD"))
        return sorted(name.removesuffix(".dist-info").replace("-", "==") for name in infos)

    def _files(self) -> dict[str, os.stat_result]:
        files = {}
        for folder in self._folders:
            with contextlib.suppress(OSError):
                for path, entry, _ in walk(self._top, _is_installed, folder):
                    with contextlib.suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        if not (stat.S_ISDIR(status.st_mode) or path.endswith(_BOOKKEEPING)):
                            files[path] = status
        return files

    def _listed_in(self, record: str) -> list[str]:
        with contextlib.suppress(OSError, ValueError, csv.Error):
            with self._top.open_exactly(record) as file:
                rows = csv.reader(file.read(64 * 1024**2).decode().splitlines())
            return [os.path.normpath(f"{record}/../../{row[0]}") for row in rows if row]
        return []


def move_away(top: Path, folder: str, target: Path) -> None:
    """Rename a folder to `target`, if it is there. No symlink of a sandbox's is followed."""
    above, name = os.path.split(folder)
    with (
        contextlib.suppress(FileNotFoundError, NotADirectoryError),
        Folder(top).directory(above) as at,
    ):
        os.rename(name, target, src_dir_fd=at)


def _is_installed(folder: str) -> bool:
    return os.path.basename(folder) not in _CACHES


def _stamp_of(status: os.stat_result) -> int:
    """This changes whenever the file does, since the change time cannot be set back."""
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))
