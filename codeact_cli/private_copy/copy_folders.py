"""The folders that hold private copies.

Each is kept between sessions, and used by one at a time. A folder holds `tree/`, which the sandbox
gets; `manifest`, which says what the tree held when it was last put away; and `session`, a file
that is there from a session's start until its orderly end.
"""

import contextlib
import fcntl
import functools
import hashlib
import marshal
import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from codeact_cli.core import home
from codeact_cli.portable.scanner import FileStats
from codeact_cli.workspace import secrets, survey
from codeact_cli.workspace.copying import remove_tree
from codeact_cli.workspace.survey import Findings

KEPT_FOR_WORKSPACE = 2
KEPT_IN_ALL = 8
DAYS_KEPT = 14
_DAYS_KEPT_AFTER_KILL = 30
_DAY = 24 * 3600
_TIME_TO_TAKE = 60  # seconds in which a new folder may not have been locked yet


class CopyManifest(NamedTuple):
    findings: Findings  # of the user's folder
    stats: FileStats  # of the copy
    agreed: dict[str, tuple[int, str]]  # the version of each path that the copy is meant to have
    stale: set[str]  # the paths at which that may not be the user's version

    @classmethod
    def empty(cls) -> "CopyManifest":
        return cls(Findings({}, set(), set()), {}, {}, set())


class CopyFolder:
    """Whoever holds one has its lock, until `release`. Its methods do blocking I/O."""

    def __init__(self, folder: Path) -> None:
        """Raises BlockingIOError if it is in use."""
        self.folder = folder.resolve()
        self.tree = self.folder / "tree"
        self._lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(self._lock)
            raise

    @classmethod
    def take(cls, workspace: Path, session: str) -> "CopyFolder":
        """Take the workspace's latest idle one, or a new one. Without a session it is not kept."""
        copy_folder = None
        for idle in _unused(_of(workspace) if session else ()):
            if idle.session is None and idle.tree.is_dir():
                copy_folder = idle
                break
            idle.release()
        if not copy_folder:
            parent = home.private_folder(_kept()) if session else _throwaway()
            parent.mkdir(parents=True, exist_ok=True)
            copy_folder = cls(Path(tempfile.mkdtemp(prefix=f"{_key(workspace)}-", dir=parent)))
            copy_folder.tree.mkdir()
        (copy_folder.folder / "session").write_text(session)
        return copy_folder

    @staticmethod
    def sessions_at(workspace: Path) -> set[str]:
        """Return the sessions that hold a copy, as they are running or did not end in order."""
        return {session for folder in _of(workspace) if (session := _session_in(folder))}

    @staticmethod
    def abandoned(workspace: Path, session: str) -> Iterator["CopyFolder"]:
        """Yield the copies that a session left when killed, or with changes stuck in them."""
        return _unused(folder for folder in _of(workspace) if _session_in(folder) == session)

    @property
    def session(self) -> str | None:
        return _session_in(self.folder)

    @property
    def subfolder(self) -> str:
        """Where the workspace is in the tree, which may stand for a repository around it."""
        with contextlib.suppress(FileNotFoundError):
            return os.fsdecode((self.folder / "subfolder").read_bytes())
        return "."

    def note_subfolder(self, path: Path) -> None:
        (self.folder / "subfolder").write_bytes(os.fsencode(path))

    def read_manifest(self) -> CopyManifest:
        with contextlib.suppress(OSError, EOFError, ValueError, TypeError):
            version, findings, *rest = marshal.loads((self.folder / "manifest").read_bytes())
            if version == _rules():
                return CopyManifest(Findings(*findings), *rest)
        return CopyManifest.empty()

    def write_manifest(self, manifest: CopyManifest) -> None:
        """This uses marshal, which reads 60,000 entries several times faster than JSON does."""
        whole: Any = (_rules(), tuple(manifest.findings), *manifest[1:])
        (unfinished := self.folder / "manifest.new").write_bytes(marshal.dumps(whole))
        unfinished.replace(self.folder / "manifest")

    def put_away(self, manifest: CopyManifest) -> None:
        """Keep the copy for a later session. It must hold nothing that would be missed."""
        try:
            if self.session:
                self.write_manifest(manifest)
                (self.folder / "session").unlink()
                self.release()
                return
        except OSError:
            pass  # on a full disk it is better gone
        self.remove()

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            (self.folder / "manifest").unlink(missing_ok=True)
            remove_tree(self.folder)
        self.release()

    def release(self) -> None:
        os.close(self._lock)


def prune() -> None:
    """Remove the copies that nobody is using, and that are too many or too old."""
    kept = Counter[str]()
    for folder, age in _by_age([*_kept().glob("*"), *_throwaway().glob("*")]).items():
        key = folder.name.partition("-")[0]
        if age < _TIME_TO_TAKE and not (folder / "manifest").exists():
            continue
        for copy_folder in _unused([folder]):
            if copy_folder.session:
                stays = age < _DAYS_KEPT_AFTER_KILL * _DAY
            else:
                has_room = kept[key] < KEPT_FOR_WORKSPACE and kept.total() < KEPT_IN_ALL
                stays = copy_folder.session is None and has_room and age < DAYS_KEPT * _DAY
                if stays:
                    kept[key] += 1
            if stays:
                copy_folder.release()
            else:
                copy_folder.remove()


def remove_idle(workspace: Path) -> None:
    """Remove the copies of a workspace that has no session left."""
    for copy_folder in _unused(_of(workspace)):
        copy_folder.remove()


@functools.cache
def _rules() -> str:
    """A manifest is trusted only by the code that wrote it, since other code may hide more."""
    sources = (
        Path(str(file)).read_bytes() for file in (__file__, survey.__file__, secrets.__file__)
    )
    return hashlib.sha256(b"".join(sources)).hexdigest()


def _session_in(folder: Path) -> str | None:
    with contextlib.suppress(OSError):
        return (folder / "session").read_text()
    return None


def _unused(folders: Iterable[Path]) -> Iterator[CopyFolder]:
    for folder in folders:
        try:
            copy_folder = CopyFolder(folder)
        except OSError:
            continue
        yield copy_folder


def _of(workspace: Path) -> list[Path]:
    return list(_by_age(_kept().glob(f"{_key(workspace)}-*")))


def _by_age(folders: Iterable[Path]) -> dict[Path, float]:
    """Return each folder with its age in seconds, the newest first."""
    ages = {}
    for folder in folders:
        with contextlib.suppress(OSError):
            ages[folder] = time.time() - folder.stat().st_mtime
    return dict(sorted(ages.items(), key=lambda item: item[1]))


def _key(workspace: Path) -> str:
    return hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16]


def _kept() -> Path:
    """Copies are not kept in the cache, where a cleaner's removals would pass for the sandbox's."""
    return home.data_folder() / "copies"


def _throwaway() -> Path:
    return home.cache_folder() / "copies"
