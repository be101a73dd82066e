"""Remembers the packages that a session declared without the user's yes, for later launches."""

import contextlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from codeact_cli.core import home
from codeact_cli.features.projects.cache import digest


def name_in(line: str) -> str:
    """Of a requirement in any language, in one spelling."""
    name = re.match(r"@?[\w./~-]*", line.strip())
    return re.sub(r"[-_.]+", "-", name[0] if name else "").lower()


class Withheld:
    """The names for one language in one workspace. Its methods block.

    They are not in the cache, which may be cleared, and differs from one image to another.
    """

    def __init__(self, workspace: Path, language: str) -> None:
        self._path = home.data_folder() / "withheld" / f"{digest(workspace, language)}.json"

    def names(self) -> set[str]:
        with contextlib.suppress(FileNotFoundError):
            return set(json.loads(self._path.read_bytes()))
        return set()

    def add(self, lines: Iterable[str]) -> None:
        self._write(self.names().union(filter(None, map(name_in, lines))))

    def release(self, lines: Iterable[str]) -> None:
        self._write(self.names().difference(map(name_in, lines)))

    def _write(self, names: set[str]) -> None:
        if not names:
            self._path.unlink(missing_ok=True)
        elif names != self.names():
            unfinished = home.private_folder(self._path.parent) / os.urandom(6).hex()
            unfinished.write_text(json.dumps(sorted(names)))
            unfinished.replace(self._path)
