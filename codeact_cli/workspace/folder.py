"""Opens and walks paths in the workspace without ever following a symlink out of it."""

import contextlib
import errno
import io
import os
import stat
from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PurePath
from typing import BinaryIO

from codeact_cli.core.spelling import refuse_respelling
from codeact_cli.portable.scanner import DEEPEST, DIRECTORY

Found = tuple[str, os.DirEntry[str], int]  # a path, its entry, and the descriptor of its folder


class Folder:
    def __init__(self, root: Path, hidden: Collection[str] = ()) -> None:
        self.root = root
        self.hidden = hidden

    def open(self, path: str) -> BinaryIO:
        """Open a regular file for reading. Symlinks that stay inside the folder are fine."""
        target = Path(os.path.realpath(self.root / path))
        if not target.is_relative_to(self.root):
            raise PermissionError(errno.EACCES, "it leads out of the workspace", path)
        inner = str(target.relative_to(self.root))
        if is_within(inner, self.hidden):
            raise PermissionError(errno.EACCES, "it is hidden, unless named with --unhide", path)
        with self.directory(os.path.dirname(inner)) as parent:
            refuse_respelling(parent, target.name)
            return open_regular(parent, os.path.basename(inner))

    def open_exactly(self, path: str) -> BinaryIO:
        """Open a regular file by a path that has no symlink in it."""
        with self.directory(os.path.dirname(path)) as parent:
            return open_regular(parent, os.path.basename(path))

    @contextlib.contextmanager
    def directory(self, path: str) -> Iterator[int]:
        """Descend one name at a time, so that a symlink swapped in meanwhile is refused."""
        descriptor = os.open(self.root, DIRECTORY)
        try:
            for name in PurePath(path).parts:
                if name in ("..", "/"):
                    raise PermissionError(errno.EACCES, "it leads out of the workspace", path)
                refuse_respelling(descriptor, name)
                child = os.open(name, DIRECTORY, dir_fd=descriptor)
                os.close(descriptor)
                descriptor = child
            yield descriptor
        finally:
            os.close(descriptor)


class Cursor:
    """Keeps the last folder open, for work on many files in the order of their paths."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._path: str | None = None
        self._descriptor = -1

    def at(self, path: str) -> int:
        if path != self._path:
            self.close()
            with self._folder.directory(path) as directory:
                self._path, self._descriptor = path, os.dup(directory)
        return self._descriptor

    def close(self) -> None:
        if self._path is not None:
            self._path = None
            os.close(self._descriptor)


def is_within(path: str, paths: Collection[str]) -> bool:
    """Whether `path` is one of `paths`, or lies in one of them."""
    while path and path not in paths:
        path = path.rpartition("/")[0]
    return bool(path)


def read_start(parent: int, name: str, size: int) -> tuple[bytes, os.stat_result]:
    """Return a file's start and its status afterwards, for much less than a file object costs."""
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    try:
        return os.read(descriptor, size), os.fstat(descriptor)
    finally:
        os.close(descriptor)


def open_regular(parent: int, name: str) -> io.BufferedReader:
    # Without O_NONBLOCK, opening a FIFO would hang.
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "it is not a regular file", name)
    return open(descriptor, "rb")


def walk(
    folder: Folder,
    should_enter: Callable[[str], bool],
    start: str = "",
) -> Iterator[Found]:
    """A folder comes before what it holds, and `should_enter` is asked after it was yielded.

    A folder that cannot be read is passed over.
    """

    def visit(directory: int, prefix: str) -> Iterator[Found]:
        for entry in list(os.scandir(directory)):
            path = prefix + entry.name
            if path in folder.hidden:
                continue
            yield path, entry, directory
            if entry.is_dir(follow_symlinks=False) and should_enter(path):
                yield from enter(directory, entry.name, path)

    def enter(parent: int, name: str, path: str) -> Iterator[Found]:
        if path.count("/") >= DEEPEST:
            return
        try:
            directory = os.open(name, DIRECTORY, dir_fd=parent)
        except OSError:
            return
        try:
            yield from visit(directory, f"{path}/")
        finally:
            os.close(directory)

    with folder.directory(start) as top:
        yield from visit(top, f"{start}/" if start else "")
