"""Tells the model of the skills, and loads the skill or the command that the user invokes."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

from codeact_cli.agent.participant import with_demand
from codeact_cli.core.errors import UsageError
from codeact_cli.core.events import Asked, Notice, Told
from codeact_cli.core.records import Action
from codeact_cli.core.text import listed, one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.features.skills import command_files, finding
from codeact_cli.features.skills.arguments import first_number_in, with_arguments
from codeact_cli.features.skills.command_files import CommandFile
from codeact_cli.features.skills.copies import SkillCopies
from codeact_cli.features.skills.finding import FILE, BrokenSkillError, Skill
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.session.builtin_commands import builtin_commands
from codeact_cli.session.command import Command, CommandOutput, Table, Task
from codeact_cli.session.context import SessionContext
from codeact_cli.session.feature import Beginning, Feature
from codeact_cli.workspace.prompt_files import PromptFiles, UnreadableError

if TYPE_CHECKING:
    from codeact_cli.agent.conversation import Entry
    from codeact_cli.session.session import Session

_INTRODUCTION = (
    "\nThese skills say how to do certain tasks. If one fits yours, first read its SKILL.md, and "
    "follow it. Paths in it start from its folder. The Python modules there and in its scripts/ "
    "can be imported by name."
)
_HEADING = "Follow the skill {name}. This is {file}, and paths in it start from its folder."
_COMMAND_HEADING = "The user's command /{name} stands for this:"
_RUN_COMMANDS = "Where it has !`COMMAND`, it needs that command's output: run those first."
_TOO_LONG = "(It is too long to keep here. Read it again when you need it.)"
_DESCRIPTION_SIZES = (finding.MAX_DESCRIPTION, 500, 300, 200, 120, 80)
_OF_THE_REPL = ("resume", "export", "last", "thinking", "help", "exit")
_INVOCATION = re.compile(r"\s*/([\w.:-]+)(?:\s+(.*))?", re.DOTALL)
_OWN_FOLDER = re.compile(r"\$\{CLAUDE_SKILL_DIR\}|\$CLAUDE_SKILL_DIR\b|\{baseDir\}")
_INLINE_COMMAND = re.compile(r"(?<!\S)!`[^`\n]+`")


class Skills(Feature):
    """The conversation itself shows which skills are loaded, so undo and resume need no care."""

    _copies: SkillCopies

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._skills: Sequence[Skill] = ()
        self._command_files: Sequence[CommandFile] = ()
        self._offered: dict[str, CommandFile] = {}  # by the names under which they are listed
        self._reported: set[str] = set()

    async def start(self) -> None:
        await self._find()

    async def on_clear(self) -> None:
        await self._find()

    async def on_conversation(self, how: Beginning) -> None:
        """Only now are the commands of all the other features known."""

        async def session() -> Session:
            return self.session

        self._offered = {}
        others = [*builtin_commands(session), *self.session.feature_commands]
        taken = {*_OF_THE_REPL, *(command.name for command in others)}
        self._offered = command_files.offered(self._command_files, taken)
        if moved := [f"/{name}" for name, each in self._offered.items() if each.name in taken]:
            self._report(f"These commands' own names are taken, so type: {listed(moved)}.", "info")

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
        summary = "List the skills and your own commands."
        commands = [Command("skills", "", summary, self._list)]
        for name, each in self._invocable.items():
            run = functools.partial(_as_task, name)
            hint, about = each.argument_hint, each.description
            commands.append(Command(name, hint, about, run, is_users_own=True))
        return commands

    async def before_turn(self, asked: Asked) -> Asked:
        """`/NAME arguments` invokes a skill or a command. Any other task is left as it is."""
        if not (typed := _INVOCATION.fullmatch(asked.task)):
            return asked
        name, arguments = typed[1], (typed[2] or "").strip()
        try:
            match self._named(name):
                case Skill() as skill:
                    return with_demand(asked, await self._load(skill, arguments))
                case CommandFile() as command:
                    return with_demand(asked, await self._expand(command, name, arguments))
        except BrokenSkillError as error:
            raise UsageError(f"The skill {name} cannot be used: {error}.") from None
        except UnreadableError as error:
            raise UsageError(f"The command {name} cannot be used: {error}.") from None
        return asked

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

    @property
    def _invocable(self) -> dict[str, Skill | CommandFile]:
        return {**{skill.name: skill for skill in self._for_user}, **self._offered}

    @property
    def _files(self) -> PromptFiles:
        return PromptFiles(self.session.sandbox.folder, self.session.sandbox.survey.is_shown)

    def _named(self, name: str) -> Skill | CommandFile | None:
        """A skill also goes by its folder's name, and a command by its longer names."""
        by_folder = (x for x in self._for_user if os.path.basename(x.place) == name)
        by_path = (x for x in self._command_files if name in (x.name, x.full_name))
        return self._invocable.get(name) or next(by_folder, None) or next(by_path, None)

    async def _find(self) -> None:
        workspace, sandbox = self.config.workspace, self.session.sandbox
        if not workspace.no_skills:
            above = not workspace.no_outer_git
            self._skills, problems = await in_thread(finding.find, sandbox.folder, above)
            self._command_files, more = await in_thread(command_files.find, self._files, above)
            for problem in (*problems, *more):
                self._report(problem)
        self._copies = SkillCopies(self._skills, workspace.workspace, sandbox.backend, self.emit)

    def _report(self, text: str, level: Literal["info", "warning"] = "warning") -> None:
        if text not in self._reported:
            self._reported.add(text)
            self.emit(Notice(text, level))

    async def _list(self, _: str) -> CommandOutput:
        rows = [
            (f"/{name} {each.argument_hint}", one_line(each.description, 200))
            for name, each in self._invocable.items()
        ]
        return Table(rows) if rows else "There are no skills."

    async def _expand(self, command: CommandFile, name: str, arguments: str) -> str:
        """Return the command's text, under a heading. This raises UnreadableError."""
        body = await in_thread(command.body, self._files)
        if command.settings:
            ignored = f"these have no effect: {listed(command.settings)}"
            self._report(f"/{name} is only text for the model, so {ignored}.", "info")
        commands = [_RUN_COMMANDS] if _INLINE_COMMAND.search(body) else []
        body = with_arguments(body, arguments, first_number_in(body))
        return "\n".join([_COMMAND_HEADING.format(name=name), *commands, "", body])

    async def _load(self, skill: Skill, arguments: str | None = None) -> str:
        """Return the skill's instructions, under a heading. This raises BrokenSkillError."""
        self._copies.prefer(skill)
        folder = self._copies.path_of(skill)
        body = _OWN_FOLDER.sub(lambda _: folder, await in_thread(skill.body))
        commands = [_RUN_COMMANDS] if _INLINE_COMMAND.search(body) else []
        if arguments is not None:
            body = with_arguments(body, arguments, 0 if skill.argument_hint else None)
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


async def _as_task(name: str, arguments: str) -> Task:
    return Task(f"/{name} {arguments}".strip())
