"""Files that must not be replaced singly, or under a program that is writing them."""

import contextlib
import fcntl
import signal
import sys

from codeact_cli.workspace.folder import Folder

_JOURNALS = ("-wal", "-shm", "-journal")  # SQLite's


def unit_of(path: str) -> str:
    """A database and its journals are whole only together. Any other file is its own unit."""
    return path.rpartition("-")[0] if path.endswith(_JOURNALS) else path


def parts_of(path: str) -> list[str]:
    """Return the database that the path may belong to, and then its journals."""
    return [unit_of(path) + ending for ending in ("", *_JOURNALS)]


def is_in_use(folder: Folder, path: str) -> bool:
    """Whether a program has it open for writing. Its writes would go to a file that is gone."""
    if sys.platform != "linux":
        return _is_locked(folder, path)
    with contextlib.suppress(OSError), folder.open_exactly(path) as file:
        # A lease is refused just then. If one is broken before it is given up, a signal comes,
        # and SIGURG is harmless.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return True
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def _is_locked(folder: Folder, path: str) -> bool:
    """On macOS, the lock that an open database holds is the only sign."""
    with contextlib.suppress(OSError), folder.open_exactly(path) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # there, any lock refuses this
        except BlockingIOError:
            return True
    return False
