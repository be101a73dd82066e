"""Finds skills: folders with a SKILL.md, in the places where other agents keep them too."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from codeact_cli.core.text import decoded, one_line
from codeact_cli.portable.skill_modules import holds_python
from codeact_cli.workspace import front_matter
from codeact_cli.workspace.folder import Folder, is_within
from codeact_cli.workspace.prompt_files import ANYWHERE, folders_in, leads_out, starts

FILE = "SKILL.md"
PLACES = (".agents/skills", ".claude/skills", ".codex/skills", ".gemini/skills")
MAX_CHARACTERS = 250_000  # of a SKILL.md or a command
MAX_DESCRIPTION = 1024
_NAME = re.compile(r"\w[\w.:-]{,63}")


class BrokenSkillError(Exception):
    """Its text says what is wrong with the SKILL.md."""


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    argument_hint: str
    is_for_model: bool  # or else only the user invokes it
    is_for_user: bool
    folder: Path  # on the host, with no symlink in it
    within: Folder  # around that folder, which no symlink may lead out of
    place: str  # where it was found, as in .claude/skills/NAME
    modules: frozenset[str]  # the names by which its Python is imported

    def body(self) -> str:
        """Read the body as it is now, or raise BrokenSkillError. This does blocking I/O."""
        return _read(self.within, self.folder)[1]


class Catalogue(NamedTuple):
    skills: list[Skill]
    problems: list[str]  # one for each skill that was skipped


def find(workspace: Folder, look_above: bool) -> Catalogue:
    """Of two with the same name the nearer wins: the workspace's, its repository's, the user's.

    Of two in one place, the one that is in a group is called GROUP:NAME.
    """
    skills: dict[str, Skill] = {}
    problems: dict[str, str] = {}  # by the real folder, which several places may lead to
    for start, boundary in _starts(workspace, look_above):
        for top in PLACES:
            siblings: dict[str, Path] = {}
            for place in _places_in(start, top, boundary):
                try:
                    skill = _load(start, place, boundary, workspace)
                except BrokenSkillError as error:
                    problem = f"The skill in {start / place} is skipped: {error}."
                    problems.setdefault(os.path.realpath(start / place), one_line(problem, 500))
                    continue
                group = Path(place).relative_to(top).parts[:-1]
                if group and siblings.get(skill.name, skill.folder) != skill.folder:
                    skill = replace(skill, name=_as_name(f"{group[0]}:{skill.name}"))
                siblings.setdefault(skill.name, skill.folder)
                skills.setdefault(skill.name, skill)
    return Catalogue(list(skills.values()), list(problems.values()))


def _starts(workspace: Folder, look_above: bool) -> Iterator[tuple[Path, Folder | None]]:
    """Yield where to look, with the folder that skills must lie in. The user's have none."""
    yield workspace.root, workspace
    for folder, bounds in starts(workspace.root, look_above)[1:]:
        yield folder, Folder(bounds)
    if (home := Path(os.path.expanduser("~")).resolve()) != workspace.root:
        yield home, None


def _places_in(start: Path, top: str, boundary: Folder | None) -> Iterator[str]:
    """A folder without a SKILL.md may be a group of skills. Loading one that leads out says so."""

    def is_skill(folder: Path) -> bool:
        return folder != start / top and os.path.lexists(folder / FILE)

    bounds = boundary.root if boundary else ANYWHERE
    for folder in folders_in(start / top, bounds, is_skill):
        if is_skill(folder) or leads_out(folder, bounds):
            yield str(folder.relative_to(start))


def _load(start: Path, place: str, boundary: Folder | None, workspace: Folder) -> Skill:
    # Managers of dotfiles link each file by itself, so the skill is wherever this one really is.
    file = Path(os.path.realpath(start / place / FILE))
    folder = file.parent
    within = workspace if folder.is_relative_to(workspace.root) else boundary or Folder(folder)
    if not folder.is_relative_to(within.root):
        raise BrokenSkillError("it leads out of the project. Link to it from ~/.agents/skills")
    if file.name != FILE:
        raise BrokenSkillError(f"its {FILE} is a link to {file.name}. Make it a file")
    if is_within(str(file.relative_to(within.root)), within.hidden):
        raise BrokenSkillError("it is hidden from the sandbox. Show it with --unhide")
    if (fields := front_matter.fields_in(_read(within, folder)[0])) is None:
        raise BrokenSkillError(f"the front matter of its {FILE} is not YAML. Correct it")

    def value(key: str, size: int = 200) -> str:
        return front_matter.as_line(fields.get(key), size)

    if not (description := value("description", MAX_DESCRIPTION)):
        raise BrokenSkillError(f"its {FILE} has no description. Add one to the front matter")
    name = value("name")
    return Skill(
        name=name if _NAME.fullmatch(name) else _as_name(Path(place).name),
        description=description,
        argument_hint=value("argument-hint"),
        is_for_model=value("disable-model-invocation").lower() != "true",
        is_for_user=value("user-invocable").lower() != "false",
        folder=folder,
        within=within,
        place=place,
        modules=frozenset(_modules_in(folder)),
    )


def _read(within: Folder, folder: Path) -> tuple[str, str]:
    """Return the front matter and the body."""
    try:
        with within.open_exactly(str(folder.relative_to(within.root) / FILE)) as file:
            text = decoded(file.read(4 * MAX_CHARACTERS + 4))
    except OSError as error:
        raise BrokenSkillError(f"its {FILE} cannot be read: {error.strerror}") from None
    if len(text) > MAX_CHARACTERS:
        remedy = "Move some of it to other files"
        raise BrokenSkillError(f"its {FILE} has over {MAX_CHARACTERS:,} characters. {remedy}")
    front, body = front_matter.split(text)
    if front is None:
        remedy = "Start it with a name and a description between two lines of ---"
        raise BrokenSkillError(f"its {FILE} has no front matter. {remedy}")
    return front, body


def _as_name(text: str) -> str:
    return re.sub(r"[^\w.:-]+", "-", text)[:64]


def _modules_in(folder: Path) -> Iterator[str]:
    for each in (folder, folder / "scripts"):
        with contextlib.suppress(OSError), os.scandir(each) as entries:
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                if entry.name.endswith(".py") or (is_folder and holds_python(entry.path)):
                    yield entry.name.removesuffix(".py")
