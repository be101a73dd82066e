"""Tells the model of the skills, loads the one that the user invokes, and keeps it loaded."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from codeact_cli.agent.participant import with_demand
from codeact_cli.core.errors import UsageError
from codeact_cli.core.events import Asked, Notice, Told
from codeact_cli.core.records import Action
from codeact_cli.core.text import listed, one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.features.skills import finding
from codeact_cli.features.skills.copies import SkillCopies
from codeact_cli.features.skills.finding import FILE, BrokenSkillError, Skill
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.session.command import Command, CommandOutput, Table, Task
from codeact_cli.session.context import SessionContext
from codeact_cli.session.feature import Feature

if TYPE_CHECKING:
    from codeact_cli.agent.conversation import Entry

_INTRODUCTION = (
    "\nThese skills say how to do certain tasks. If one fits yours, first read its SKILL.md, and "
    "follow it. Paths in it start from its folder. The Python modules there and in its scripts/ "
    "can be imported by name."
)
_HEADING = "Follow the skill {name}. This is {file}, and paths in it start from its folder."
_RUN_COMMANDS = "Where it has !`COMMAND`, it needs that command's output: run those first."
_TOO_LONG = "(It is too long to keep here. Read it again when you need it.)"
_DESCRIPTION_SIZES = (finding.MAX_DESCRIPTION, 500, 300, 200, 120, 80)
_INVOCATION = re.compile(r"\s*/([\w.:-]+)(?:\s+(.*))?", re.DOTALL)
_PLACEHOLDER = re.compile(r"\$ARGUMENTS\[(\d{1,3})\]|\$(\d)\b|\$ARGUMENTS\b")
_OWN_FOLDER = re.compile(r"\$\{CLAUDE_SKILL_DIR\}|\$CLAUDE_SKILL_DIR\b|\{baseDir\}")
_ARGUMENT = re.compile(r""""([^"]*)"|'([^']*)'|(\S+)""")
_INLINE_COMMAND = re.compile(r"(?<!\S)!`[^`\n]+`")


class Skills(Feature):
    """The conversation itself shows which skills are loaded, so undo and resume need no care."""

    _copies: SkillCopies

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._skills: Sequence[Skill] = ()
        self._reported: set[str] = set()

    async def start(self) -> None:
        await self._find()

    async def on_clear(self) -> None:
        await self._find()

    async def on_sandbox(self, sandbox: Sandbox) -> None:
        await self._copies.supply(sandbox.link)

    async def before_run(self, action: Action, sandbox: Sandbox) -> None:
        self._copies.prefer_those_named_in(action.code)
        await self._copies.supply(sandbox.link)

    def system_prompt(self) -> Iterator[str]:
        """If there are too many, descriptions get shorter, and then the last have a name alone."""
        offered, room = [skill for skill in self._skills if skill.is_for_model], self._room
        if not (offered and self.config.agent.languages):
            return
        for size in _DESCRIPTION_SIZES:
            lines = [
                f"- {skill.name} ({self._file_of(skill)}): {one_line(skill.description, size)}"
                for skill in offered
            ]
            if sum(map(len, lines)) <= room:
                break
        else:
            fitting_in_half = len(lines) * room // 2 // sum(map(len, lines))
            lines = lines[:fitting_in_half]
        yield "\n".join([_INTRODUCTION, *lines])
        if rest := offered[len(lines) :]:
            folders = sorted({os.path.dirname(self._copies.path_of(skill)) for skill in rest})
            names = listed([skill.name for skill in rest], room // 40)
            yield f"There are more, in {listed(folders)}: {names}."

    def commands(self) -> list[Command]:
        summary = "List the skills, each of which is a command too."
        commands = [Command("skills", "", summary, self._list)]
        for skill in self._for_user:
            run = functools.partial(_as_task, skill)
            hint, about = skill.argument_hint, skill.description
            commands.append(Command(skill.name, hint, about, run, is_users_own=True))
        return commands

    async def before_turn(self, asked: Asked) -> Asked:
        """`/NAME arguments` invokes a skill. Any other task is left as it is."""
        if not (typed := _INVOCATION.fullmatch(asked.task)):
            return asked
        by_folder = {os.path.basename(skill.place): skill for skill in self._for_user}
        by_name = {skill.name: skill for skill in self._for_user}
        if not (skill := by_name.get(typed[1]) or by_folder.get(typed[1])):
            return asked
        try:
            return with_demand(asked, await self._load(skill, (typed[2] or "").strip()))
        except BrokenSkillError as error:
            raise UsageError(f"The skill {skill.name} cannot be used: {error}.") from None

    async def after_compaction(self, before: Sequence[Entry]) -> None:
        room = self._room
        left = "\n".join(entry.message.text for entry in self.session.conversation.entries)
        for skill in self._loaded_in(before):
            try:
                if self._heading(skill) in left or await in_thread(skill.body) in left:
                    continue
                text = await self._load(skill)
            except BrokenSkillError:
                continue
            if len(text) > room:
                text = f"{self._heading(skill)}\n{_TOO_LONG}"
            room -= len(text)
            self.emit(Told(text))

    @property
    def _room(self) -> int:
        """The list, and the skills that stay loaded, may each fill a tenth of the window."""
        return self.session.status.window // 3  # A token has about three characters.

    @property
    def _for_user(self) -> list[Skill]:
        return [skill for skill in self._skills if skill.is_for_user]

    async def _find(self) -> None:
        workspace, sandbox = self.config.workspace, self.session.sandbox
        problems: Sequence[str] = ()
        if not workspace.no_skills:
            look_above = not workspace.no_outer_git
            self._skills, problems = await in_thread(finding.find, sandbox.folder, look_above)
        self._copies = SkillCopies(self._skills, workspace.workspace, sandbox.backend, self.emit)
        for problem in problems:
            if problem not in self._reported:
                self._reported.add(problem)
                self.emit(Notice(problem, "warning"))

    async def _list(self, _: str) -> CommandOutput:
        rows = [
            (f"/{skill.name} {skill.argument_hint}", one_line(skill.description, 200))
            for skill in self._for_user
        ]
        return Table(rows) if rows else "There are no skills."

    async def _load(self, skill: Skill, arguments: str | None = None) -> str:
        """Return the skill's instructions, under a heading. This raises BrokenSkillError."""
        self._copies.prefer(skill)
        folder = self._copies.path_of(skill)
        body = _OWN_FOLDER.sub(lambda _: folder, await in_thread(skill.body))
        commands = [_RUN_COMMANDS] if _INLINE_COMMAND.search(body) else []
        if arguments is not None:
            body = _with_arguments(body, arguments, takes_numbers=bool(skill.argument_hint))
        return "\n".join([self._heading(skill), *commands, "", body])

    def _loaded_in(self, entries: Sequence[Entry]) -> list[Skill]:
        """Return the skills that were invoked, or whose file the model named, the latest first."""
        loaded: dict[str, Skill] = {}
        for entry in reversed(entries):
            text = "\n".join([entry.message.text, *(c.arguments for c in entry.message.calls)])
            if entry.kind in ("task", "reply", "remark") and FILE in text:
                for skill in self._skills:
                    if "/".join(self._file_of(skill).split("/")[-2:]) in text:
                        loaded.setdefault(skill.name, skill)
        return list(loaded.values())

    def _file_of(self, skill: Skill) -> str:
        return f"{self._copies.path_of(skill)}/{FILE}"

    def _heading(self, skill: Skill) -> str:
        return _HEADING.format(name=skill.name, file=self._file_of(skill))


async def _as_task(skill: Skill, arguments: str) -> Task:
    return Task(f"/{skill.name} {arguments}".strip())


def _with_arguments(body: str, arguments: str, takes_numbers: bool) -> str:
    """Unless the skill says that it takes arguments, `$1` belongs to some script in its text."""
    words = ["".join(parts) for parts in _ARGUMENT.findall(arguments)]

    def filled(placeholder: re.Match[str]) -> str:
        if not (index := placeholder[1] or placeholder[2]):
            return arguments
        is_meant = int(index) < len(words) and (takes_numbers or placeholder[1])
        return words[int(index)] if is_meant else placeholder[0]

    return _PLACEHOLDER.sub(filled, body)
