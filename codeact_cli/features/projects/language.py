"""What a language must supply to be prepared, and how it reads a project's files."""

import abc
import contextlib
import fnmatch
import hashlib
import json
import os
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

from codeact_cli.core.text import byte_size, decoded, one_line
from codeact_cli.features.projects.cache import WorkspaceCache, digest
from codeact_cli.features.projects.steps import PreparationError, StepRunner
from codeact_cli.sandbox.base import SandboxBase
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.ignore import DEPENDENCIES

MAX_FILE = 64 * 1024**2
_MAX_FILES = 2000
_MAX_ROOTS = 3
_ASIDE = ("bench*", "doc", "docs", "example*", "fuzz", "test*", "third*party", "vendor*")


class ProjectFiles:
    """Reads the workspace, and notes what it read: that is the state that was prepared for."""

    def __init__(self, folder: Folder, users: Path | None = None) -> None:
        """`users` is the user's own folder, if `folder` is a copy of that."""
        self._folder = folder
        self._users = Folder(users or folder.root)
        self._digests: dict[str, str] = {}
        self._locks: set[str] = set()

    @property
    def names(self) -> list[str]:
        return list(self._digests)

    def state(self, *, with_locks: bool = True) -> str:
        return digest(
            [it for it in self._digests.items() if with_locks or it[0] not in self._locks]
        )

    def data(self, path: str, *, is_lock: bool = False) -> bytes | None:
        """None for a file that is missing or hidden, or that leads out of the workspace."""
        path = os.path.normpath(path)
        try:
            with self._folder.open(path) as file:
                data = file.read(MAX_FILE + 1)
        except (OSError, ValueError):
            return None
        if len(data) > MAX_FILE:
            raise PreparationError(f"{path} is larger than {byte_size(MAX_FILE)}")
        if len(self._digests) >= _MAX_FILES:
            raise PreparationError(f"more than {_MAX_FILES:,} files declare dependencies")
        self._digests[path] = hashlib.sha256(data).hexdigest()
        self._locks.update([path] if is_lock else [])
        return data

    def text(self, path: str, *, is_lock: bool = False) -> str:
        data = self.data(path, is_lock=is_lock)
        return decoded(data) if data else ""

    def settings(self, path: str) -> str:
        """The user's file, even if it is hidden for a login. Take only addresses from it."""
        users = ProjectFiles(self._users)
        text = users.text(path)
        self._digests |= users._digests
        return text

    def table(self, path: str) -> dict[str, Any]:
        """Of a JSON or TOML file; empty if there is none."""
        with reading(path):
            text = self.text(path)
            return dict(json.loads(text or "{}")) if path.endswith(".json") else tomllib.loads(text)

    def stamp(self, paths: Iterable[str]) -> str:
        """Changes when any of the files does, without their being read."""
        stamps = []
        for path in filter(None, (inside(".", each) for each in paths)):
            with contextlib.suppress(OSError, ValueError):
                status = os.lstat(self._folder.root / path)
                stamps.append((path, status.st_size, status.st_mtime_ns))
        return digest(stamps)

    def exists(self, path: str) -> bool:
        with contextlib.suppress(OSError, ValueError), self._folder.open(path):
            return True
        return False

    def matching(self, pattern: str) -> list[str]:
        """A wildcard, `**` too, stands for one name, and never for a dot file."""
        paths = ["."]
        for part in os.path.normpath(pattern).split("/"):
            if any(character in part for character in "*?["):
                paths = [f"{p}/{name}" for p in paths for name in fnmatch.filter(self._in(p), part)]
            else:
                paths = [f"{path}/{part}" for path in paths]
        return [os.path.normpath(path) for path in paths if self.exists(path)]

    def roots(self, patterns: tuple[str, ...]) -> list[str]:
        """The top folder if it has such a file. In a repository, else the few below it that do."""
        if any(map(self.matching, patterns)):
            return ["."]
        if not os.path.lexists(self._folder.root / ".git"):
            return []
        below = {path.split("/")[0] for each in patterns for path in self.matching(f"*/{each}")}
        found = [name for name in below if not any(fnmatch.fnmatch(name, x) for x in _ASIDE)]
        return sorted(found) if len(found) <= _MAX_ROOTS else []

    def _in(self, path: str) -> list[str]:
        with contextlib.suppress(OSError, ValueError), self._folder.directory(path) as descriptor:
            names = sorted(os.listdir(descriptor))
            return [name for name in names if name[0] != "." and name not in DEPENDENCIES]
        return []


def inside(folder: str, path: str) -> str | None:
    """`path`, as seen from the top of the workspace, unless it leads out."""
    joined = os.path.normpath(os.path.join(folder, path))
    return None if joined.split("/")[0] in ("", "..") else joined


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """A file of a project may hold anything, in any shape."""
    try:
        yield
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
        cause = one_line(str(error), 200)
        raise PreparationError(f"{os.path.normpath(path)} is not valid ({cause})") from None


class Language(abc.ABC):
    """The constructor reads the declarations at every launch, so it parses no lock file."""

    name: ClassVar[str]
    manifests: ClassVar[tuple[str, ...]]  # any of these marks a project's folder
    proof: ClassVar[str]  # a file in the workspace's cache, without which it is not prepared
    installed: ClassVar[str] = ""  # matches the folders there in which its packages can be edited
    advice: ClassVar[str]  # for the model

    def __init__(self, files: ProjectFiles, roots: list[str]) -> None:
        self.files = files
        self.roots = roots
        self.addresses: list[str] = []  # those that the project names, which need the user's yes
        self.problems: list[str] = []  # what had to be left out
        self.compiled: list[str] = []  # sources whose edits count only after preparing again

    @classmethod
    def debian_packages(cls) -> tuple[str, ...]:
        """Those that give the sandbox a toolchain, if the user has none that it can borrow."""
        return ()

    @abc.abstractmethod
    def declared(self) -> list[str]:
        """The packages that its files name, each as a line that starts with the name."""

    @abc.abstractmethod
    def equipment(self, cache: WorkspaceCache, base: SandboxBase) -> SandboxSpec:
        """What the session's sandbox has from its start, and those that build for it."""

    @abc.abstractmethod
    async def prepare(self, jobs: StepRunner) -> None:
        """Fetch, and then build. Raises PreparationError if nothing could be done."""
