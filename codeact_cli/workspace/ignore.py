"""Patterns in the style of .gitignore, and the folders that they set apart."""

import os
from collections.abc import Callable

from codeact_cli.core.spelling import folded
from codeact_cli.workspace.changes import Change
from codeact_cli.workspace.folder import Folder

DEPENDENCIES = (".venv", "node_modules")
CACHES = ("__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache")
_LONGEST_FILE = 1024**2

# Gives True for a path that is ignored, False for one that is excepted, and otherwise None.
Patterns = Callable[[str], bool | None]


def read_patterns(folder: Folder, path: str, any_case: bool = False) -> Patterns | None:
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

    spelt = folded if any_case else str
    spec = GitIgnoreSpec.from_lines(filter(is_valid, map(spelt, lines)))
    return lambda candidate: spec.check_file(spelt(candidate)).include


class IgnoredFolders:
    """Tells which folders git ignores. Each .gitignore is read when it is first needed."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._patterns: dict[str, Patterns | None] = {}
        self._verdicts = {"": False}

    def __contains__(self, folder: str) -> bool:
        if folder not in self._verdicts:
            self._verdicts[folder] = os.path.dirname(folder) in self or self._is_listed(folder)
        return self._verdicts[folder]

    def with_zone(self, change: Change) -> Change:
        """Return the change with its zone. A lone ignored file counts as any other file."""
        folder = change.path if change.is_of_folder else os.path.dirname(change.path)
        return change._replace(zone="ignored") if folder in self else change

    def _is_listed(self, path: str) -> bool:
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
