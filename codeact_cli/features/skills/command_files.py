"""Finds the commands in .claude/commands: prompts that the user sends by a name."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from codeact_cli.core.text import one_line
from codeact_cli.features.skills.finding import MAX_CHARACTERS
from codeact_cli.workspace import front_matter
from codeact_cli.workspace.prompt_files import (
    ANYWHERE,
    PromptFiles,
    Start,
    UnreadableError,
    markdown_in,
    starts,
)

PLACE = ".claude/commands"
_SETTINGS = ("allowed-tools", "disallowed-tools", "model", "effort", "hooks", "agent", "context")


@dataclass(frozen=True)
class CommandFile:
    name: str  # with its subfolders, as in git:sync
    scope: str  # project or user
    description: str
    argument_hint: str
    settings: tuple[str, ...]  # the fields of its front matter that another agent would obey
    path: Path
    bounds: Path

    @property
    def short_name(self) -> str:
        return self.name.rpartition(":")[2]

    @property
    def full_name(self) -> str:
        return f"{self.scope}:{self.name}"

    def body(self, files: PromptFiles) -> str:
        """Read the body as it is now, or raise UnreadableError. This does blocking I/O."""
        return _read(files, self.path, self.bounds)[1]


class Catalogue(NamedTuple):
    commands: list[CommandFile]  # the nearest first
    problems: list[str]


def find(files: PromptFiles, look_above: bool) -> Catalogue:
    commands: dict[str, CommandFile] = {}
    problems, everywhere = [], starts(files.root, look_above)
    if (home := Path(os.path.expanduser("~")).resolve()) != files.root:
        everywhere.append(Start(home, ANYWHERE))
    for start in everywhere:
        for path in markdown_in(start.folder / PLACE, start.bounds):
            try:
                command = _load(files, path, start)
            except UnreadableError as error:
                problems.append(one_line(f"The command in {path} is skipped: {error}.", 500))
            else:
                commands.setdefault(command.full_name, command)
    return Catalogue(list(commands.values()), problems)


def offered(commands: Sequence[CommandFile], taken: Collection[str]) -> dict[str, CommandFile]:
    """Return each by the shortest name that is free, and that no other subfolder has."""
    uses = Counter(name.rpartition(":")[2] for name in {command.name for command in commands})
    by_name: dict[str, CommandFile] = {}
    for command in commands:
        short = [command.short_name] if uses[command.short_name] == 1 else []
        free = (name for name in (*short, command.name) if not (name in taken or name in by_name))
        by_name[next(free, command.full_name)] = command
    return by_name


def _load(files: PromptFiles, path: Path, start: Start) -> CommandFile:
    front, body = _read(files, path, start.bounds)
    fields = front_matter.fields_in(front) or {}
    parts = path.relative_to(start.folder / PLACE).with_suffix("").parts
    description = front_matter.as_line(fields.get("description"))
    return CommandFile(
        name=":".join(re.sub(r"[^\w.:-]+", "-", part) for part in parts),
        scope="user" if start.bounds == ANYWHERE else "project",
        description=description or one_line(body.partition("\n")[0].lstrip("# "), 200),
        argument_hint=front_matter.as_line(fields.get("argument-hint")),
        settings=tuple(key for key in _SETTINGS if key in fields),
        path=path,
        bounds=start.bounds,
    )


def _read(files: PromptFiles, path: Path, bounds: Path) -> tuple[str | None, str]:
    if len(text := files.read(path, bounds)) > MAX_CHARACTERS:
        raise UnreadableError(f"it has over {MAX_CHARACTERS:,} characters. Shorten it")
    return front_matter.split(text)
