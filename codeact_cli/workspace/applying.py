"""Carries changes out, but only on files that are still as the changes expect."""

import errno
import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from codeact_cli.workspace import writing
from codeact_cli.workspace.changes import Change, Version
from codeact_cli.workspace.folder import Folder, open_regular
from codeact_cli.workspace.objects import Objects

_REASONS = {
    errno.ENOTEMPTY: "it holds other files",
    errno.ENOENT: "its folder is gone",
    errno.ENOTDIR: "its folder has been replaced",
    errno.ELOOP: "its folder has been replaced",
}


@dataclass(frozen=True)
class Applied:
    done: list[Change]
    left: dict[str, str]  # each path with the reason


def apply(changes: Sequence[Change], folder: Folder, objects: Objects) -> Applied:
    """`changes` are in order of path, so a folder comes before what it holds."""
    left: dict[str, str] = {}

    def each(some: Iterable[Change], work: Callable[[int, str, Change], None]) -> None:
        for change in some:
            directory, name = os.path.split(change.path)
            try:
                with folder.directory(directory) as parent:
                    work(parent, name, change)
            except OSError as error:
                left.setdefault(change.path, _REASONS.get(error.errno or 0, str(error.strerror)))

    def put(parent: int, name: str, change: Change) -> None:
        if change.new and change.path not in left:
            _put(parent, name, change.new, objects)

    due = []
    for change in changes:
        if obstacle := _obstacle(change, objects):
            left[change.path] = obstacle
        elif (current := _inspect(folder, change.path)) == change.old:
            due.append(change)
        elif current != change.new:
            left[change.path] = "it has been edited since"
    existing = [change for change in due if change.old]
    each(existing, _open_up)
    each(reversed(existing), _clear_away)
    each((change for change in due if change.new), put)
    remaining = [change for change in reversed(due) if change.new or change.path in left]
    each(remaining, lambda parent, name, c: _settle(parent, name, c, c.path in left))
    return Applied([change for change in due if change.path not in left], left)


def _obstacle(change: Change, objects: Objects) -> str | None:
    """Both versions must be in store, so that the change can be taken back in turn."""
    if not change.is_reversible:
        return "no copy of it was kept"
    if not all(
        objects.has_intact(version.content) for version in change.versions if version.is_file
    ):
        return "its copy is pruned or damaged"
    return None


def _inspect(folder: Folder, path: str) -> Version | None:
    directory, name = os.path.split(path)
    try:
        with folder.directory(directory) as parent:
            mode = os.lstat(name, dir_fd=parent).st_mode
            if stat.S_ISLNK(mode):
                return Version(mode, os.readlink(name, dir_fd=parent))
            if not stat.S_ISREG(mode):
                return Version(mode, "")
            with open_regular(parent, name) as file:
                return Version(mode, hashlib.file_digest(file, "sha256").hexdigest())
    except OSError as error:
        is_absent = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
        return None if is_absent else Version(0, "unreadable")


def _open_up(parent: int, name: str, change: Change) -> None:
    if change.old and change.old.is_folder:
        writing.put_folder(parent, name, change.old.mode | stat.S_IRWXU)


def _clear_away(parent: int, name: str, change: Change) -> None:
    old, new = change.old, change.new
    if old and (not new or old.is_folder != new.is_folder):
        writing.remove(parent, name)


def _put(parent: int, name: str, version: Version, objects: Objects) -> None:
    if version.is_folder:
        writing.put_folder(parent, name, version.mode | stat.S_IRWXU)
    elif version.is_file:
        with (
            objects.open(version.content) as copy,
            writing.replacing(parent, name, version.mode) as file,
        ):
            shutil.copyfileobj(copy, file)
    else:
        writing.put_symlink(parent, name, version.content)


def _settle(parent: int, name: str, change: Change, failed: bool) -> None:
    """A folder gets its own mode last, since that may forbid writing in it."""
    if (version := change.old if failed else change.new) and version.is_folder:
        writing.put_folder(parent, name, version.mode)
