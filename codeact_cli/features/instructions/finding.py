"""Finds the files in which the user and a project say how to work: AGENTS.md, or else CLAUDE.md."""

import os
from dataclasses import dataclass
from pathlib import Path

from codeact_cli.core import home
from codeact_cli.core.text import decoded
from codeact_cli.workspace import repository
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.survey import INSTRUCTION_FILES

MAX_CHARACTERS = 32_000  # of each file
_LARGEST_FILE = 16 * 1024**2


@dataclass(frozen=True)
class Instructions:
    path: str  # from the workspace, but for the user's own file
    text: str
    is_cut: bool


def of_user() -> Instructions | None:
    """The user's file lies beside config.toml, and may be a symlink to another agent's."""
    path = Path(os.path.realpath(home.config_file().with_name(INSTRUCTION_FILES[0])))
    return _read(Folder(path.parent), path.name, f"your own {INSTRUCTION_FILES[0]}")


def above(workspace: Path) -> list[Instructions]:
    """Return those from the repository's root down to the folder around the workspace."""
    if not (found := repository.nearest(workspace)):
        return []
    top, instructions = Folder(found.top), []
    for folder in reversed([each for each in workspace.parents if each.is_relative_to(found.top)]):
        # Nothing says what is hidden out there, so a symlink may lead only to another text.
        paths = (
            path
            for name in INSTRUCTION_FILES
            if os.path.realpath(path := folder / name).endswith(".md")
        )
        read = (_read(top, str(path), os.path.relpath(path, workspace)) for path in paths)
        instructions += [each for each in read if each][:1]
    return instructions


def within(workspace: Folder, folder: str = "") -> Instructions | None:
    paths = (os.path.join(folder, name) for name in INSTRUCTION_FILES)
    return next(filter(None, (_read(workspace, path, path) for path in paths)), None)


def _read(folder: Folder, path: str, shown_as: str) -> Instructions | None:
    try:
        with folder.open(path) as file:
            text = decoded(file.read(_LARGEST_FILE)).strip()
    except OSError:
        return None
    return (
        Instructions(shown_as, text[:MAX_CHARACTERS], len(text) > MAX_CHARACTERS) if text else None
    )
