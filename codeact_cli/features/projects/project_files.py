"""Finds the parts of a project, and reads the few things in its files that the host must know."""

import contextlib
import fnmatch
import functools
import json
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from codeact_cli.features.projects.cache import digest
from codeact_cli.features.projects.ecosystems import Ecosystem, Place
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.ignore import DEPENDENCIES

MAX_FILE = 64 * 1024**2
_MAX_FILES = 2000
_MAX_ROOTS = 3
_ASIDE = "bench* doc docs example* extern* fuzz site test* third*party vendor* website".split()  # noqa: SIM905


class ProjectFiles:
    """This does blocking I/O. A file that is missing, hidden or not valid counts as empty."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._listing = functools.cache(self._list)
        self.data = functools.cache(self._read)
        self.table = functools.cache(self._parse)

    def text(self, path: str) -> str:
        return self.data(path).decode("utf-8-sig", "replace")

    def said_at(self, root: str, place: Place) -> str | None:
        path = f"{root}/{place.file}"
        if not self.matching(path):
            return None
        said = value_at(self.table(path), place.key) if place.key else self.text(path)
        match = re.search(place.pattern, str(said)) if said is not None else None
        return match[1] if match else None

    def matching(self, pattern: str) -> list[str]:
        """A wildcard stands for one name, and never for a dot file or a folder of dependencies."""
        paths = ["."]
        for part in os.path.normpath(pattern).split("/"):
            paths = [
                f"{path}/{name}"
                for path in paths
                for name in fnmatch.filter(self._listing(path), part)
                if name == part or (name[0] != "." and name not in DEPENDENCIES)
            ]
        return [os.path.normpath(path) for path in paths]

    def stamp(self, paths: Iterable[str]) -> str:
        """This changes when any of the files does, without their being read."""
        stamps = []
        for path in paths:
            with contextlib.suppress(OSError, ValueError):
                status = os.lstat(self.folder.root / path)
                stamps.append((path, status.st_size, status.st_mtime_ns))
        return digest(stamps)

    def roots(self, patterns: Sequence[str]) -> list[str]:
        """Return the top folder if it has such a file, or else the few below it that have one."""
        if any(map(self.matching, patterns)):
            return ["."]
        if ".git" not in self._listing("."):  # This may be a folder of many projects.
            return []
        below = {path.split("/")[0] for each in patterns for path in self.matching(f"*/{each}")}
        found = [name for name in below if not any(fnmatch.fnmatch(name, x) for x in _ASIDE)]
        return sorted(found) if len(found) <= _MAX_ROOTS else []

    def _list(self, path: str) -> list[str]:
        with contextlib.suppress(OSError, ValueError), self.folder.directory(path) as descriptor:
            return sorted(os.listdir(descriptor))
        return []

    def _read(self, path: str) -> bytes:
        with contextlib.suppress(OSError, ValueError), self.folder.open(path) as file:
            return file.read(MAX_FILE)
        return b""

    def _parse(self, path: str) -> dict[str, Any]:
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            text = self.text(path)
            return dict(json.loads(text)) if path.endswith(".json") else tomllib.loads(text)
        return {}


def value_at(table: Any, dotted_key: str) -> Any:
    for key in dotted_key.split("."):
        table = table.get(key) if isinstance(table, dict) else None
    return table


@dataclass(frozen=True)
class Part:
    """One ecosystem in one folder of the project, as its files were when they were read."""

    ecosystem: Ecosystem
    root: str
    files: ProjectFiles

    @property
    def key(self) -> str:
        return f"{self.ecosystem.language} {self.root}"

    @property
    def title(self) -> str:
        return self.ecosystem.language + ("" if self.root == "." else f" in {self.root}/")

    @functools.cached_property
    def declarations(self) -> list[str]:
        return self._found((*self.ecosystem.manifests, *self.ecosystem.declarations))

    @functools.cached_property
    def locks(self) -> list[str]:
        return self._found(self.ecosystem.locks)

    @property
    def sources(self) -> list[str]:
        """The files by which the user and the model would know it."""
        return self._found(self.ecosystem.manifests) + self.locks

    def text_of(self, paths: Iterable[str]) -> str:
        return "\n".join(self.files.text(path).replace("\0", "") for path in paths)

    def _found(self, patterns: Iterable[str]) -> list[str]:
        paths = (path for each in patterns for path in self.files.matching(f"{self.root}/{each}"))
        return list(dict.fromkeys(paths))[:_MAX_FILES]


def parts_of(files: ProjectFiles, ecosystems: Sequence[Ecosystem]) -> Iterator[Part]:
    for language in dict.fromkeys(row.language for row in ecosystems):
        rows = [row for row in ecosystems if row.language == language]
        for root in files.roots(rows[0].manifests):
            yield Part(next(row for row in rows if _fits(row, files, root)), root, files)


def _fits(row: Ecosystem, files: ProjectFiles, root: str) -> bool:
    return not row.marks or any(files.said_at(root, mark) is not None for mark in row.marks)
