"""apply_patch: changes to several files, made whole or not at all.

Exported scripts carry the text of this file, of `patches` and of `editing`.
"""

import contextlib
import os
import signal
import stat
import sys
from typing import NamedTuple, Optional

from .editing import overwrite
from .patches import PatchError, Section, added_data, destination, patched, sections_of


class _Content(NamedTuple):
    data: bytes
    mode: Optional[int] = None  # for a file that does not exist yet


def apply(patch: str) -> str:
    """Return what was changed, in the words that models know. Raises PatchError."""
    try:
        draft = _Draft()
        done = [draft.take(section) for section in sections_of(patch)]
        draft.write()
    except PatchError as error:
        raise PatchError(f"No file was changed. {error}") from None
    except OSError as error:
        name = f"{os.path.relpath(error.filename)}: " if error.filename else ""
        raise PatchError(f"No file was changed. {name}{error.strerror}.") from None
    return "\n".join(["Success. Updated the following files:", *done])


def main() -> None:
    """The command, which takes the patch as its argument or on stdin."""
    given = sys.argv[1:] if sys.argv[1:] != ["-"] else []
    patch = "\n".join(given) or sys.stdin.buffer.read().decode(errors="surrogateescape")
    try:
        print(apply(patch))
    except PatchError as error:
        sys.exit(f"apply_patch: {error}")


class _Draft:
    """The files as the patch leaves them. Nothing is written until all of it is known to fit."""

    def __init__(self) -> None:
        self._written: dict[str, _Content] = {}  # by their real paths
        self._removed: set[str] = set()

    def take(self, section: Section) -> str:
        kind, path, _ = section
        if not path or "\0" in path:
            raise PatchError(f"*** {kind} File: needs the path of a file.")
        if kind == "Add":
            self._put(path, _Content(added_data(section)))
            return f"A {path}"
        if kind == "Delete":
            self._remove(path)
            return f"D {path}"
        data, mode = self._read(path)
        content = _Content(patched(data, section), mode)
        if (moved := destination(section)) and _itself(moved) != _itself(path):
            if self._exists(moved):
                raise PatchError(f"{moved} exists, so {path} cannot move there. Delete it first.")
            self._remove(path)
            path = moved
        self._put(path, content)
        return f"M {path}"

    def write(self) -> None:
        """If one step fails, those before it are taken back. A timeout waits until it is over."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
        try:
            with contextlib.ExitStack() as undo:
                aside = [_set_aside(path, undo) for path in self._removed]
                for path, content in self._written.items():
                    _write(path, content, undo)
                undo.pop_all()
            for path in aside:
                os.remove(path)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _target(self, path: str) -> str:
        """Return the path of the file that a write to `path` changes."""
        return _itself(path) if _itself(path) in self._removed else os.path.realpath(path)

    def _exists(self, path: str) -> bool:
        is_left = _itself(path) not in self._removed and os.path.lexists(path)
        return is_left or self._target(path) in self._written

    def _read(self, path: str) -> _Content:
        if (target := self._target(path)) in self._written:
            return self._written[target]
        self._check_is_file(path)
        with open(path, "rb") as file:
            return _Content(file.read(), stat.S_IMODE(os.stat(path).st_mode))

    def _put(self, path: str, content: _Content) -> None:
        target = self._target(path)
        if os.path.exists(target) and not os.path.isfile(target):
            raise PatchError(f"{path} is not a file.")
        if content.mode is None and os.path.isfile(target):  # deleted, and added again
            content = _Content(content.data, stat.S_IMODE(os.stat(target).st_mode))
        self._written[target] = content

    def _remove(self, path: str) -> None:
        if not (self._written.pop(_itself(path), None) or os.path.islink(path)):
            self._check_is_file(path)
        if os.path.lexists(path):
            self._removed.add(_itself(path))

    def _check_is_file(self, path: str) -> None:
        if not self._exists(path):
            raise PatchError(f"There is no {path} in {os.getcwd()}.")
        if not os.path.isfile(path):
            raise PatchError(f"{path} is not a file.")


def _itself(path: str) -> str:
    """Resolve the folders above `path`, but not `path` itself if it is a symlink."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _set_aside(path: str, undo: contextlib.ExitStack) -> str:
    aside = os.path.join(os.path.dirname(path), f".patch-{os.urandom(6).hex()}")
    os.rename(path, aside)
    undo.callback(os.rename, aside, path)
    return aside


def _write(path: str, content: _Content, undo: contextlib.ExitStack) -> None:
    _make_folder(os.path.dirname(path), undo)
    if not os.path.exists(path):
        with open(path, "xb"):
            undo.callback(os.remove, path)
        _replace(path, content.data)
        if content.mode is not None:
            os.chmod(path, content.mode)
    else:
        before = _replace(path, content.data)
        undo.callback(_replace, path, before)


def _make_folder(path: str, undo: contextlib.ExitStack) -> None:
    if not os.path.isdir(path):
        _make_folder(os.path.dirname(path), undo)
        os.mkdir(path)
        undo.callback(os.rmdir, path)


def _replace(path: str, data: bytes) -> bytes:
    """Overwrite the file, and return what it held before."""
    with open(path, "r+b", buffering=0) as file:
        before = file.read()
        overwrite(file.fileno(), before, data)
    return before
