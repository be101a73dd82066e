"""Finds which paths in a folder have changed, without reading a file or following a symlink.

The host uses it on the user's folder and on the private copy, and the guest on a mirrored one.
"""

from __future__ import annotations

import contextlib
import os
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator

from codeact_cli.portable.watcher import Watcher

# A mode, a size, the times of the last write and of the last change, and an inode. It is a plain
# tuple because a scan makes one for each file. A folder's has only the mode and the inode.
FileStat = tuple[int, int, int, int, int]
FileStats = dict[str, FileStat]  # by path; "" is the root, and is never among them
MODE, SIZE, WRITTEN, INODE = 0, 1, 2, 4
DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
DEEPEST = 200
_FINE_TICK, _COARSE_TICK = 20_000_000, 2_000_000_000  # of file systems' clocks, in nanoseconds


class FolderScanner:
    """It knows files, folders and symlinks. One thread at a time may use it."""

    def __init__(
        self, root: str, should_enter: Callable[[str], bool], known: FileStats | None = None
    ) -> None:
        """The first look is at everything, and gives what differs from `known`."""
        self.stats: FileStats = known or {}
        self.watcher = Watcher(root)
        self._root = root
        self._should_enter = should_enter
        self._has_looked = False

    @property
    def is_quiet(self) -> bool:
        """Whether it is certain that a look would find nothing. This never blocks."""
        return self._has_looked and self.watcher.is_quiet

    def look(self, *, everywhere: bool = False, also: Collection[str] = ()) -> set[str]:
        """Bring `stats` up to date, and return the paths that may have changed."""
        heard = self.watcher.take()
        named = {*also, *(heard or ())}
        # The kernel tells of only one of a file's names.
        everywhere |= heard is None or not self._has_looked or any(map(self._is_linked, named))
        found: FileStats = {}
        if everywhere:
            root = os.open(self._root, DIRECTORY)
            try:
                self._list(root, "", found)
            finally:
                os.close(root)
            gone = self.stats.keys() - found.keys()
        else:
            tops = [path for path in named if self._is_top(path, named)]
            for path in tops:
                self._visit(path, found)
            gone = set(self._known_from(tops)) - found.keys()
        known = self.stats
        changed = {path for path, file_stat in found.items() if known.get(path) != file_stat}
        for path in gone:
            del known[path]
        known.update(found)
        self._has_looked = True
        # A write through a memory map can leave the size and the times as they were.
        written = {path for path in named if path in found and not is_folder(found[path])}
        return gone | changed | written

    def close(self) -> None:
        self.watcher.close()

    def _is_linked(self, path: str) -> bool:
        with contextlib.suppress(OSError):
            status = os.lstat(f"{self._root}/{path}")
            return stat.S_ISREG(status.st_mode) and status.st_nlink > 1
        return False

    def _is_top(self, path: str, among: Collection[str]) -> bool:
        """Whether a look has to start at this path, as none from further up will reach it."""
        return all(
            folder not in among and is_folder(self.stats.get(folder)) and self._should_enter(folder)
            for folder in folders_above(path)
        )

    def _known_from(self, tops: Iterable[str]) -> list[str]:
        known = [path for path in tops if path in self.stats]
        if folders := {path for path in known if is_folder(self.stats[path])}:
            known += (path for path in self.stats if not folders.isdisjoint(folders_above(path)))
        return known

    def _visit(self, path: str, found: FileStats) -> None:
        *folders, name = path.split("/")
        with contextlib.ExitStack() as opened:
            try:
                parent = os.open(self._root, DIRECTORY)
                opened.callback(os.close, parent)
                for folder in folders:
                    parent = os.open(folder, DIRECTORY, dir_fd=parent)
                    opened.callback(os.close, parent)
                status = os.lstat(name, dir_fd=parent)
                # Where case is ignored, a name that has gone can open the one that replaced it.
                if not _opens_in_other_case(parent, name) or name in os.listdir(parent):
                    self._note(parent, name, path, status, found)
            except PermissionError:
                self._pass_over(path, found)
            except OSError:
                return  # it is gone

    def _list(self, directory: int, folder: str, found: FileStats) -> None:
        self.watcher.add(folder)
        prefix = f"{folder}/" if folder else ""
        for name in os.listdir(directory):
            try:
                status = os.lstat(name, dir_fd=directory)
                self._note(directory, name, prefix + name, status, found)
            except PermissionError:
                self._pass_over(prefix + name, found)
            except (FileNotFoundError, NotADirectoryError):
                continue  # it has just gone, or been replaced

    def _note(
        self, parent: int, name: str, path: str, status: os.stat_result, found: FileStats
    ) -> None:
        mode = status.st_mode
        if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            found[path] = file_stat_of(status)
        elif stat.S_ISDIR(mode):
            found[path] = mode, 0, 0, 0, status.st_ino
            if path.count("/") < DEEPEST and self._should_enter(path):
                directory = os.open(name, DIRECTORY, dir_fd=parent)
                try:
                    self._list(directory, path, found)
                finally:
                    os.close(directory)

    def _pass_over(self, path: str, found: FileStats) -> None:
        """What cannot be read is taken to be as it was."""
        for known in self._known_from([path]):
            found.setdefault(known, self.stats[known])


def file_stat_of(status: os.stat_result) -> FileStat:
    """Return a value that changes whenever the file does.

    A second write within one tick of the clock would not show, so a file that was written so
    lately gets a value that no later one equals.
    """
    written, now = status.st_mtime_ns, time.time_ns()
    is_fresh = abs(now - written) < (_FINE_TICK if written % 10**9 else _COARSE_TICK)
    changed = -now if is_fresh else status.st_ctime_ns
    return status.st_mode, status.st_size, written, changed, status.st_ino


def is_folder(file_stat: FileStat | None) -> bool:
    return file_stat is not None and stat.S_ISDIR(file_stat[0])


def folders_above(path: str) -> Iterator[str]:
    """Yield the folders that hold the path, the nearest first and without the root."""
    while path := path.rpartition("/")[0]:
        yield path


def in_order(paths: Collection[str], present: Collection[str]) -> list[str]:
    """Order the paths that are gone from the inside out, and then the rest from the outside in."""
    gone = sorted((path for path in paths if path not in present), reverse=True)
    return [*gone, *sorted(path for path in paths if path in present)]


def _opens_in_other_case(parent: int, name: str) -> bool:
    with contextlib.suppress(OSError):
        os.lstat(name.swapcase(), dir_fd=parent)
        return name.swapcase() != name
    return False
