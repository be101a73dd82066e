"""Sees to the files that the model's code leaves open, as Python itself would when it exits.

They are noted as they are opened, since looking for them would take longer as the heap grows.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import gc
import io
import os
import stat
import sys
import weakref
from typing import Any

_GONE = " (deleted)"  # as Linux marks an open file that has lost its name
# Such a file is not whole until it is closed. Each kind may write through those after it.
_ARCHIVES = (
    ("zipfile", "_ZipWriteFile"),
    ("zipfile", "ZipFile"),
    ("tarfile", "TarFile"),
    ("gzip", "GzipFile"),
    ("bz2", "BZ2File"),
    ("lzma", "LZMAFile"),
)


class OpenFiles:
    """Stands in for `open`. A function would not do, as it turns into a method in a class."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self._variables = variables
        self._open = io.open
        self._files: weakref.WeakSet[Any] = weakref.WeakSet()
        self._unmentioned_archives: weakref.WeakSet[Any] = weakref.WeakSet()
        functools.update_wrapper(self, io.open)
        vars(builtins)["open"] = vars(io)["open"] = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        file = self._open(*args, **kwargs)
        if file.writable():
            self._files.add(file)
            opener = sys._getframe().f_back
            if opener and opener.f_globals.get("__name__") in dict(_ARCHIVES):
                self._unmentioned_archives.add(file)
        return file

    def __reduce__(self) -> tuple[Any, ...]:
        return eval, ("__import__('io').open",)

    def any_open(self) -> bool:
        return bool(self._written_files())

    def flush(self) -> list[str]:
        """Flush every file, and return a note for the model on each that failed."""
        notes = []
        for file in self._written_files():
            try:
                file.flush()
            except Exception as error:
                notes.append(f"{getattr(file, 'name', 'A file')} could not be written: {error}")
        return notes

    def mention_archives(self) -> list[str]:
        names = sorted(str(file.name) for file in self._unmentioned_archives if not file.closed)
        self._unmentioned_archives.clear()
        return [f"{name} is still open, and is not whole until you close it." for name in names]

    def close_archives(self) -> None:
        """This comes only after the last action, so now the heap can be searched."""
        kinds = [getattr(sys.modules[m], name) for m, name in _ARCHIVES if m in sys.modules]
        wanted = (io.TextIOWrapper, *kinds)
        found = [each for each in gc.get_objects() if issubclass(type(each), wanted)]
        for kind in wanted:
            for file in (each for each in found if isinstance(each, kind)):
                with contextlib.suppress(Exception):
                    if kind is io.TextIOWrapper:
                        file.flush()
                    else:
                        file.close()
        self.flush()

    def close(self) -> None:
        self.close_archives()
        self._variables.clear()  # writers of other formats finish their files as they are freed
        self.flush()

    def _written_files(self) -> list[Any]:
        """Variables come first: they may be wrappers around the rest, unseen by `open`."""
        values = list(self._variables.values())
        named = [each for each in values if issubclass(type(each), io.IOBase)]
        with contextlib.suppress(RuntimeError):  # a thread is opening one
            named += list(self._files)
        return list(filter(_is_written_to_disk, named))


def close_replaced_databases() -> None:
    """After an undo, a connection would go on reading the file that was taken away."""
    if not (sqlite3 := sys.modules.get("sqlite3")):
        return
    held = {os.path.realpath(f"/dev/fd/{number}") for number in os.listdir("/dev/fd")}
    if not any(path.endswith(_GONE) for path in held):
        return
    for each in gc.get_objects():
        if issubclass(type(each), sqlite3.Connection):
            with contextlib.suppress(sqlite3.Error):
                rows = sqlite3.Cursor(each).execute("pragma database_list").fetchall()
                if any(os.fsdecode(path) + _GONE in held for _, _, path in rows):
                    each.close()


def _is_written_to_disk(file: Any) -> bool:
    """Flushing a pipe or a socket could block."""
    try:
        return bool(file.writable()) and stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    except Exception:  # closed, detached, or in memory
        return False
