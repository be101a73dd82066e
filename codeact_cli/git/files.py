"""Reads and writes the files of a git folder as data, and never through a symlink."""

import contextlib
import io
import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import BinaryIO

from codeact_cli.workspace import writing
from codeact_cli.workspace.folder import Folder, open_regular, walk
from codeact_cli.workspace.repository import GitError

_LARGEST = 500 * 1024**2
_MODES = {"plain": 0o644, "program": 0o755}


def plain(text: str) -> str:
    return f"plain {os.fsencode(text).decode('latin-1')}"


def link(target: str) -> str:
    return f"link {os.fsencode(target).decode('latin-1')}"


def text(file: str | None) -> str:
    return os.fsdecode(file.partition(" ")[2].encode("latin-1")) if file else ""


def read(root: Path, path: str) -> str | None:
    """Return a file's kind ("plain", "program" or "link"), a space, and its bytes as Latin-1."""
    folder, name = os.path.split(path)
    with (
        contextlib.suppress(FileNotFoundError, NotADirectoryError),
        Folder(root).directory(folder) as parent,
    ):
        status = os.lstat(name, dir_fd=parent)
        if stat.S_ISLNK(status.st_mode):
            return f"link {os.readlink(os.fsencode(name), dir_fd=parent).decode('latin-1')}"
        if status.st_size > _LARGEST:
            raise GitError(f"{path} is too large")
        if not stat.S_ISDIR(status.st_mode):
            with open_regular(parent, name) as file:
                kind = "program" if status.st_mode & stat.S_IXUSR else "plain"
                return f"{kind} {file.read(status.st_size).decode('latin-1')}"
    return None


def read_all(root: Path, names: re.Pattern[str], folders: re.Pattern[str]) -> dict[str, str]:
    paths = [path for path, _, _ in walk(Folder(root), lambda path: bool(folders.fullmatch(path)))]
    return {path: file for path in filter(names.fullmatch, paths) if (file := read(root, path))}


def write(root: Path, path: str, file: str | None) -> None:
    """`file` is as `read` gives it. None removes it, with the folders that this leaves empty."""
    if file is None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            _remove(root, path)
        with contextlib.suppress(OSError):
            while (path := os.path.dirname(path)) not in ("", "refs", "hooks", "info"):
                _remove(root, path)
        return
    kind, _, contents = file.partition(" ")
    if kind == "link":
        with made_folder(root, os.path.dirname(path)) as parent:
            writing.put_symlink(parent, os.path.basename(path), text(file))
    else:
        put(root, path, io.BytesIO(contents.encode("latin-1")), _MODES[kind])


def put(root: Path, path: str, source: BinaryIO, mode: int = 0o644) -> None:
    folder, name = os.path.split(path)
    with made_folder(root, folder) as parent, writing.replacing(parent, name, mode) as file:
        shutil.copyfileobj(source, file)


@contextlib.contextmanager
def made_folder(root: Path, path: str) -> Iterator[int]:
    """Open a folder, after making whatever is missing of it."""
    above = PurePath()
    for name in PurePath(path).parts:
        with Folder(root).directory(str(above)) as parent, contextlib.suppress(FileExistsError):
            os.mkdir(name, dir_fd=parent)
            _give_away(parent, name, os.fstat(parent))
        above /= name
    with Folder(root).directory(path) as folder:
        yield folder


def remove_tree(root: Path, path: str) -> None:
    folder, name = os.path.split(path)
    with (
        contextlib.suppress(FileNotFoundError, NotADirectoryError),
        Folder(root).directory(folder) as parent,
    ):
        is_folder = stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode)
        (shutil.rmtree if is_folder else os.unlink)(name, dir_fd=parent)


def give_to_owner(root: Path, path: str = "") -> None:
    """What root has written in another user's folder becomes that user's."""
    if os.geteuid() == 0 and (owner := root.stat()).st_uid != 0:
        for _, entry, parent in walk(Folder(root), lambda _: True, start=path):
            with contextlib.suppress(FileNotFoundError):
                _give_away(parent, entry.name, owner)


def _give_away(parent: int, name: str, owner: os.stat_result) -> None:
    status = os.lstat(name, dir_fd=parent)
    has_other_names = status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode)
    if os.geteuid() == 0 and status.st_uid == 0 and not has_other_names:
        os.chown(name, owner.st_uid, owner.st_gid, dir_fd=parent, follow_symlinks=False)


def _remove(root: Path, path: str) -> None:
    with Folder(root).directory(os.path.dirname(path)) as parent:
        writing.remove(parent, os.path.basename(path))
