"""Finds the files in which the user and a project say how to work, and what those import."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from codeact_cli.core import home
from codeact_cli.core.text import decoded
from codeact_cli.features.instructions.imports import imports_in
from codeact_cli.features.instructions.rule_paths import patterns_in
from codeact_cli.workspace import front_matter
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.prompt_files import (
    LARGEST_FILE,
    PromptFiles,
    Start,
    UnreadableError,
    markdown_in,
)
from codeact_cli.workspace.survey import INSTRUCTION_FILES

MAX_CHARACTERS = 32_000  # of each file
_MOST_HOPS = 5
_FURTHER_FILES = (".claude/CLAUDE.md", "CLAUDE.local.md")
_RULES = ".claude/rules"


@dataclass(frozen=True)
class Instructions:
    name: str  # its path from the workspace, but for the user's own files
    text: str
    path: Path
    start: Start
    patterns: tuple[str, ...] = ()  # the paths for which a rule holds, from its start's folder


class Finder:
    """Its methods do blocking I/O."""

    def __init__(self, files: PromptFiles, warn: Callable[[str], None]) -> None:
        self._files = files
        self._warn = warn

    def of_user(self) -> Instructions | None:
        """The user's file lies beside config.toml, and may be a symlink to another agent's."""
        path = Path(os.path.realpath(home.config_file().with_name(INSTRUCTION_FILES[0])))
        try:  # It may lie in the workspace, where it is hidden as all of codeact's files are.
            with Folder(path.parent).open(path.name) as file:
                text = decoded(file.read(LARGEST_FILE)).strip()
        except OSError:
            return None
        name = f"your own {INSTRUCTION_FILES[0]}"
        return Instructions(name, text, path, Start(path.parent, path.parent))

    def in_folder(self, start: Start) -> list[Instructions]:
        """CLAUDE.md stands in for AGENTS.md, and comes as well only if it imports that."""
        found = [x for name in INSTRUCTION_FILES if (x := self._read(start.folder / name, start))]
        if len(found) == 2 and not self._adds_to(*found):
            found.pop()
        further = (self._read(start.folder / name, start) for name in _FURTHER_FILES)
        return list({each.text: each for each in (*found, *filter(None, further))}.values())

    def rules(self, start: Start) -> Iterator[Instructions]:
        for path in markdown_in(start.folder / _RULES, start.bounds):
            if found := self._read(path, start):
                front, body = front_matter.split(found.text)
                patterns = patterns_in((front_matter.fields_in(front) or {}).get("paths"))
                yield Instructions(found.name, body, path, start, patterns)

    def imported_by(self, first: Instructions) -> Iterator[Instructions]:
        """Yield what it imports, and what those do, each once and the nearest first."""
        seen, importers = {os.path.realpath(first.path)}, [first]
        for hops in range(1, _MOST_HOPS + 2):
            named = [(path, each) for each in importers for path in self._named_in(each)]
            importers = []
            for path, importer in named:
                if (real := os.path.realpath(path)) in seen:
                    continue
                seen.add(real)
                try:
                    if hops > _MOST_HOPS:
                        raise UnreadableError(f"imports go only {_MOST_HOPS} files deep")
                    importers.append(self._loaded(path, self._start_for(importer)))
                    yield importers[-1]
                except UnreadableError as error:
                    name = self._files.shown(path, importer.start.bounds)
                    self._warn(f"{importer.name} imports {name}, which is left out: {error}.")

    def _adds_to(self, first: Instructions, second: Instructions) -> bool:
        if second.text in first.text or second.path in self._named_in(first):
            return False
        if first.path in self._named_in(second):
            return second.text != f"@{first.path.name}"
        remedy = f"To use both, put the line @{first.path.name} in it."
        self._warn(f"{second.name} is not used, as {first.name} is. {remedy}")
        return False

    def _start_for(self, importer: Instructions) -> Start:
        """The model can write the workspace's files, so those import nothing from outside it."""
        root = self._files.root
        is_inside = Path(os.path.realpath(importer.path)).is_relative_to(root)
        return Start(importer.start.folder, root) if is_inside else importer.start

    def _named_in(self, found: Instructions) -> list[Path]:
        """A path starts beside the file. In .claude, people also write it from the project."""
        folders = [found.path.parent, Path(os.path.realpath(found.path)).parent, found.start.folder]
        return list(imports_in(found.text[:MAX_CHARACTERS], list(dict.fromkeys(folders))))

    def _read(self, path: Path, start: Start) -> Instructions | None:
        if not os.path.lexists(path):
            return None
        try:
            found = self._loaded(path, start)
        except UnreadableError as error:
            self._warn(f"{self._files.shown(path, start.bounds)} is not used: {error}.")
            return None
        return found if found.text else None

    def _loaded(self, path: Path, start: Start) -> Instructions:
        text = self._files.read(path, start.bounds)
        return Instructions(self._files.shown(path, start.bounds), text, path, start)
