"""Where things are kept: what one workspace may change, apart from what all of them share.

Sandboxes write to some of these folders, so nothing here follows a symlink or runs a file.
"""

import asyncio
import contextlib
import fcntl
import hashlib
import json
import os
import stat
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

from codeact_cli.core import home
from codeact_cli.core.threads import in_thread
from codeact_cli.workspace.copying import remove_tree
from codeact_cli.workspace.folder import Folder, walk

MAX_BYTES = 20 * 1024**3
MAX_DAYS = 30
_HOUR = 3600
_SIZE_FILE = "codeact-size"


def digest(*parts: object) -> str:
    def as_text(part: object) -> str:
        return hashlib.sha256(part).hexdigest() if isinstance(part, bytes) else str(part)

    return hashlib.sha256(json.dumps(parts, default=as_text).encode()).hexdigest()[:20]


def folder_of(kind: str) -> Path:
    """Return the folder for one kind of entry, which only the user can enter."""
    (top := home.cache_folder() / "projects").mkdir(mode=0o700, parents=True, exist_ok=True)
    (top / kind).mkdir(exist_ok=True)
    return top / kind


def toolchains_folder() -> Path:
    (folder := home.cache_folder() / "toolchains").mkdir(parents=True, exist_ok=True)
    return folder.resolve()


def read_record(path: Path) -> dict[str, Any]:
    """A record that is missing or damaged is empty, so that what it tells of is done again."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def write_record(path: Path, record: dict[str, Any]) -> None:
    (unfinished := path.with_name(f"unfinished-{os.urandom(6).hex()}")).write_text(
        json.dumps(record)
    )
    unfinished.replace(path)


class WorkspaceCache:
    """One workspace's records, and the folder `lasting`, which alone its sandboxes get."""

    def __init__(self, workspace: Path, *variant: object) -> None:
        self.root = folder_of("workspaces") / digest(workspace, *variant)
        self.lasting = self.root / "lasting"
        self.lasting.mkdir(parents=True, exist_ok=True)
        self._in_use = contextlib.ExitStack()
        self.hold(self.root)
        (self.root / "workspace").write_bytes(os.fsencode(workspace))

    def hold(self, entry: Path) -> None:
        """Keep an entry of the cache from being removed, until this is closed."""
        fcntl.flock(self._in_use.enter_context(_opened(entry)), fcntl.LOCK_SH)
        os.utime(entry)

    def close(self) -> None:
        self._in_use.close()

    def recall(self, name: str) -> dict[str, Any]:
        return read_record(self.root / f"{digest(name)}.json")

    def remember(self, name: str, record: dict[str, Any]) -> None:
        write_record(self.root / f"{digest(name)}.json", record)

    def exclusively(
        self, name: str, on_progress: Callable[[str], None]
    ) -> contextlib.AbstractAsyncContextManager[None]:
        """Two sessions in one workspace take turns at preparing the same thing."""
        waiting = f"Waiting for {name}, which another session prepares or asks about"
        return _locked(self.root / f"{digest(name)}.lock", lambda: on_progress(waiting))

    async def shared(self, name: str, fill: Callable[[Path], Awaitable[None]]) -> Path:
        """Return a folder of toolchains, which `fill` fills unless it is there and whole."""
        entry = toolchains_folder() / name
        async with _locked(toolchains_folder() / f".{name}.lock"):
            if not await in_thread(_is_whole, entry):
                async with scratch(toolchains_folder()) as unfinished:
                    (made := unfinished / "made").mkdir()
                    await fill(made)
                    (made / _SIZE_FILE).write_text(str(await in_thread(_bytes_in, made)))
                    with contextlib.suppress(FileNotFoundError):
                        entry.rename(unfinished / "damaged")
                    made.rename(entry)
            self.hold(entry)
        return entry


@contextlib.asynccontextmanager
async def scratch(parent: Path | None = None) -> AsyncIterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="unfinished-", dir=parent or folder_of("scratch")))
    try:
        yield folder
    finally:
        await in_thread(remove_tree, folder)


def sweep() -> None:
    """Hourly at most, drop what is orphaned or old, and then the least used, down to the limit."""
    stamp = folder_of("scratch").with_name("swept")
    if _age(stamp) < _HOUR:
        return
    stamp.touch()
    total = 0
    for entry in sorted(_entries(), key=_age):
        days = 1 if entry.name.startswith("unfinished-") else MAX_DAYS
        size = _size_of(entry)
        is_surplus = total + size > MAX_BYTES and _age(entry) > _HOUR
        is_due = is_surplus or _is_orphan(entry) or _age(entry) > days * 24 * _HOUR
        if not (is_due and _remove_unless_in_use(entry)):
            total += size


def prune() -> Iterator[str]:
    nouns = {"workspaces": "environment", "toolchains": "toolchain"}
    for entry in _entries():
        is_busy = entry.name.startswith("unfinished-") and _age(entry) < _HOUR
        if not is_busy and _remove_unless_in_use(entry) and entry.parent.name in nouns:
            yield f"{nouns[entry.parent.name]} {entry}"


def _entries() -> list[Path]:
    top = home.cache_folder()
    return sorted([*top.glob("projects/*/*"), *top.glob("toolchains/[!.]*")])


def _is_whole(entry: Path) -> bool:
    """A power cut leaves files empty or missing, which their total size shows."""
    with contextlib.suppress(OSError, ValueError):
        return int((entry / _SIZE_FILE).read_text()) == _bytes_in(entry)
    return False


def _size_of(entry: Path) -> int:
    with contextlib.suppress(OSError, ValueError):
        return int((entry / _SIZE_FILE).read_text())
    return _bytes_in(entry) if entry.is_dir() else entry.lstat().st_size


def _bytes_in(folder: Path) -> int:
    total = 0
    with contextlib.suppress(OSError):
        for path, entry, _ in walk(Folder(folder), lambda _: True):
            status = entry.stat(follow_symlinks=False)
            if stat.S_ISREG(status.st_mode) and path != _SIZE_FILE:
                total += status.st_size
    return total


def _remove_unless_in_use(entry: Path) -> bool:
    doomed = entry.with_name(f"unfinished-{os.urandom(6).hex()}")
    with contextlib.suppress(FileNotFoundError), _opened(entry) as descriptor:
        if not _try_lock(descriptor):
            return False
        entry.rename(doomed)  # Half of it must never be taken for the whole.
    if doomed.is_dir():
        remove_tree(doomed)
    doomed.unlink(missing_ok=True)
    return True


def _is_orphan(entry: Path) -> bool:
    with contextlib.suppress(OSError):
        is_workspace = entry.parent.name == "workspaces"
        return is_workspace and not os.path.isdir((entry / "workspace").read_bytes())
    return False


def _age(path: Path) -> float:
    with contextlib.suppress(OSError):
        return time.time() - path.lstat().st_mtime
    return float("inf")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.asynccontextmanager
async def _locked(path: Path, on_wait: Callable[[], None] = lambda: None) -> AsyncIterator[None]:
    with path.open("w") as lock:
        if not _try_lock(lock.fileno()):
            on_wait()
        while not _try_lock(lock.fileno()):
            await asyncio.sleep(0.1)
        yield


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
