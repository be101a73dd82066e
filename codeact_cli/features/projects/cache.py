"""Where environments are kept: what one workspace may change, apart from what all of them share.

Sandboxes write to many of these folders, so nothing here follows a symlink or runs a file.
"""

import asyncio
import contextlib
import fcntl
import hashlib
import json
import os
import stat
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from codeact_cli.core import home
from codeact_cli.core.threads import in_thread
from codeact_cli.workspace.folder import Folder, walk

MAX_BYTES = 20 * 1024**3
MAX_DAYS = 30
_HOUR = 3600


def digest(*parts: object) -> str:
    def as_text(part: object) -> str:
        return hashlib.sha256(part).hexdigest() if isinstance(part, bytes) else str(part)

    return hashlib.sha256(json.dumps(parts, default=as_text).encode()).hexdigest()[:20]


def _root() -> Path:
    return home.cache_folder() / "projects"


def _made(folder: Path) -> Path:
    _root().mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


class WorkspaceCache:
    """One workspace's folders. Each is mounted by itself, so no sandbox can replace one."""

    def __init__(self, workspace: Path, *variant: object) -> None:
        self.root = _made(_root() / "workspaces" / digest(workspace, *variant))
        self._in_use = (self.root / "in-use").open("w")
        fcntl.flock(self._in_use, fcntl.LOCK_SH)
        (_made(self.root) / "workspace").write_bytes(os.fsencode(workspace))
        os.utime(self.root)

    def close(self) -> None:
        self._in_use.close()

    def folder(self, name: str) -> Path:
        return _made(self.root / name)

    def holds(self, path: str) -> bool:
        with contextlib.suppress(OSError), Folder(self.root).open_exactly(path):
            return True
        return False

    def recall(self, name: str) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError):
            return dict(json.loads((self.root / f"{name}.json").read_bytes()))
        return {}

    def remember(self, name: str, record: dict[str, Any]) -> None:
        path = (self.root / f"{name}.json").relative_to(home.cache_folder())
        home.write_cached(str(path), json.dumps(record))

    @contextlib.asynccontextmanager
    async def exclusively(self) -> AsyncIterator[None]:
        """Two sessions in one workspace take turns at preparing it."""
        with (self.root / "preparing").open("w") as lock:
            while not _try_lock(lock.fileno()):
                await asyncio.sleep(0.2)
            yield


class CachedDownload(NamedTuple):
    """Shared by all workspaces, and never changed once it is whole."""

    files: Path
    result: Any


async def once(key: str, fill: Callable[[Path], Awaitable[Any]]) -> CachedDownload:
    """`fill` gets an empty folder, and returns what is to be remembered with it, as JSON."""
    entry = _root() / "downloads" / key
    if not entry.exists():
        async with scratch() as unfinished:
            result = await fill(_made(unfinished / "files"))
            (unfinished / "result.json").write_text(json.dumps(result))
            with contextlib.suppress(OSError):  # another session was quicker
                unfinished.rename(_made(entry.parent) / key)
    os.utime(entry)
    return CachedDownload(entry / "files", json.loads((entry / "result.json").read_bytes()))


def tool_cache(name: str) -> Path:
    """A package manager's own cache. Only sandboxes that fetch ever see it."""
    os.utime(folder := _made(_root() / "tools" / name))
    return folder


@contextlib.asynccontextmanager
async def scratch() -> AsyncIterator[Path]:
    folder = Path(tempfile.mkdtemp(dir=_made(_root() / "scratch")))
    try:
        yield folder
    finally:
        await in_thread(remove, folder)


def read(folder: Path, path: str) -> bytes:
    with Folder(folder).open_exactly(path) as file:
        return file.read()


def link_file(source: Path, path: str, target: Path) -> None:
    """Hard-link a file under `source` into the folder `target`, which sandboxes only read."""
    above, name = os.path.split(path)
    with Folder(source).directory(above) as parent:
        (target / name).unlink(missing_ok=True)
        os.link(name, target / name, src_dir_fd=parent, follow_symlinks=False)


def link_tree(source: Path, target: Path) -> None:
    """Replace `target` by a tree of hard links."""
    remove(target)
    target.mkdir(parents=True)
    for path, entry, parent in walk(Folder(source), lambda _: True):
        if entry.is_dir(follow_symlinks=False):
            (target / path).mkdir()
        else:
            os.link(entry.name, target / path, src_dir_fd=parent, follow_symlinks=False)


def remove(folder: Path) -> None:
    if folder.exists():  # a build may have left folders that their owner cannot enter
        opening = [
            "find",
            str(folder),
            "-type",
            "d",
            "!",
            "-perm",
            "-700",
            "-exec",
            "chmod",
            "u+rwx",
        ]
        subprocess.run([*opening, "{}", ";"], capture_output=True)
        subprocess.run(["rm", "-rf", folder], capture_output=True)


def sweep() -> None:
    """Hourly at most: drop what is orphaned or old, then the least used, down to the limit."""
    stamp = _made(_root()) / "swept"
    if _age(stamp) < _HOUR:
        return
    stamp.touch()
    for entry in list(_root().glob("*/*")):
        days = 1 if entry.parent.name == "scratch" else MAX_DAYS
        if _is_orphan(entry) or _age(entry) > days * 24 * _HOUR:
            _remove_unless_in_use(entry)
    total = 0.0
    for entry in sorted(_root().glob("*/*"), key=_age):
        size = _size(entry)
        if not (total + size > MAX_BYTES and _age(entry) > _HOUR and _remove_unless_in_use(entry)):
            total += size


def prune() -> Iterator[str]:
    for entry in sorted(_root().glob("*/*")):
        is_busy = entry.parent.name == "scratch" and _age(entry) < _HOUR
        if not is_busy and _remove_unless_in_use(entry):
            yield f"{'environment' if entry.parent.name == 'workspaces' else 'download'} {entry}"


def _remove_unless_in_use(entry: Path) -> bool:
    with contextlib.ExitStack() as held:
        if entry.parent.name == "workspaces":
            with contextlib.suppress(FileNotFoundError):
                if not _try_lock(held.enter_context((entry / "in-use").open()).fileno()):
                    return False
        # Renamed first, so that half of it is never taken for the whole.
        doomed = _made(_root() / "scratch") / os.urandom(6).hex()
        with contextlib.suppress(FileNotFoundError):
            entry.rename(doomed)
    remove(doomed)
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


def _size(folder: Path) -> float:
    """A file with several names is shared out among them."""
    total = 0.0
    with contextlib.suppress(OSError):
        for _, entry, _ in walk(Folder(folder), lambda _: True):
            status = entry.stat(follow_symlinks=False)
            total += 0 if stat.S_ISDIR(status.st_mode) else status.st_size / status.st_nlink
    return total


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
