"""Patterns in the style of .gitignore, and the folders that checkpoints leave out."""

import os
from collections.abc import Callable

from codeact_cli.workspace.folder import Folder

DEPENDENCIES = (".venv", "node_modules")
CACHES = ("__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache")
_LONGEST_FILE = 1024**2

# Gives True for a path that is ignored, False for one that is excepted, and otherwise None.
Patterns = Callable[[str], bool | None]


def read_patterns(folder: Folder, path: str) -> Patterns | None:
    try:
        with folder.open(path) as file:
            lines = file.read(_LONGEST_FILE).decode("utf-8-sig", "surrogateescape").splitlines()
    except OSError:
        return None
    from pathspec import GitIgnoreSpec

    def is_valid(line: str) -> bool:
        try:
            return bool(GitIgnoreSpec.from_lines([line]).patterns)
        except ValueError:  # git, too, passes over such a line
            return False

    spec = GitIgnoreSpec.from_lines(filter(is_valid, lines))
    return lambda candidate: spec.check_file(candidate).include


class IgnoredFolders:
    """Only folders: an ignored file, such as local settings, is often the one with no backup."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._patterns: dict[str, Patterns | None] = {}

    def __contains__(self, path: str) -> bool:
        parent = path
        while parent:
            parent = os.path.dirname(parent)
            if parent not in self._patterns:
                source = os.path.join(parent, ".gitignore")
                exists = os.path.lexists(self._folder.root / source)
                self._patterns[parent] = read_patterns(self._folder, source) if exists else None
            patterns = self._patterns[parent]
            below = path[len(parent) :].lstrip("/")
            if patterns and (verdict := patterns(f"{below}/")) is not None:
                return verdict
        return False
