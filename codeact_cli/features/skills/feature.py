"""Tells the model of the skills, loads the one that the user invokes, and keeps it loaded."""

import os
import re
from collections.abc import Callable, Iterator, Sequence

from codeact_cli.agent.compaction import ASSUMED_WINDOW
from codeact_cli.agent.conversation import Conversation, Entry
from codeact_cli.agent.participant import TurnParticipant, with_demand
from codeact_cli.agent.prompts import remark, system
from codeact_cli.config.sections import WorkspaceConfig
from codeact_cli.core.errors import UsageError
from codeact_cli.core.events import Asked, Notice, Sink, Told
from codeact_cli.core.text import listed, one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.features.skills import finding
from codeact_cli.features.skills.finding import FILE, BrokenSkillError, Skill
from codeact_cli.model.model import Model
from codeact_cli.sandbox.sandbox import Sandbox

_DESCRIPTION_SIZES = (finding.MAX_DESCRIPTION, 500, 300, 200, 120, 80)
_INVOCATION = re.compile(r"\s*/([\w.:-]+)(?:\s+(.*))?", re.DOTALL)
_PLACEHOLDER = re.compile(r"\$ARGUMENTS\[(\d{1,3})\]|\$(\d)\b|\$ARGUMENTS\b")
_OWN_FOLDER = re.compile(r"\$\{CLAUDE_SKILL_DIR\}|\$CLAUDE_SKILL_DIR\b|\{baseDir\}")
_ARGUMENT = re.compile(r""""([^"]*)"|'([^']*)'|(\S+)""")
_INLINE_COMMAND = re.compile(r"(?<!\S)!`[^`\n]+`")


class Skills:
    """Those of a session, which its sub-agents share."""

    def __init__(
        self, config: WorkspaceConfig, sandbox: Sandbox, model: Callable[[], Model], emit: Sink
    ) -> None:
        self.all: Sequence[Skill] = ()
        self._config = config
        self._sandbox = sandbox
        self._model = model
        self._emit = emit
        self._reported: set[str] = set()

    @property
    def room(self) -> int:
        """In characters, about a tenth of the window: for the list, and for those kept loaded."""
        return (self._model().window or ASSUMED_WINDOW) // 3

    async def find(self) -> None:
        if self._config.no_skills:
            return
        look_above = not self._config.no_outer_git
        self.all, problems = await in_thread(finding.find, self._sandbox.folder, look_above)
        self._sandbox.skills.offer(self.all, self._sandbox.backend)
        for problem in problems:
            if problem not in self._reported:
                self._reported.add(problem)
                self._emit(Notice(problem, "warning"))

    def for_system_prompt(self) -> Iterator[str]:
        """If there are too many, descriptions get shorter, and then the last have a name alone."""
        if not (offered := [skill for skill in self.all if skill.is_for_model]):
            return
        for size in _DESCRIPTION_SIZES:
            lines = [
                f"- {skill.name} ({self.file_of(skill)}): {one_line(skill.description, size)}"
                for skill in offered
            ]
            if sum(map(len, lines)) <= self.room:
                break
        else:
            del lines[len(lines) * self.room // 2 // sum(map(len, lines)) :]
        yield system("skills", skills="\n".join(lines))
        if rest := offered[len(lines) :]:
            folders = sorted({os.path.dirname(self._sandbox.skills.path_of(s)) for s in rest})
            names = listed([skill.name for skill in rest], self.room // 40)
            yield system("more_skills", folders=listed(folders), names=names)

    def file_of(self, skill: Skill) -> str:
        return f"{self._sandbox.skills.path_of(skill)}/{FILE}"

    async def load(self, skill: Skill, arguments: str | None = None) -> str:
        """Its instructions, under a heading. Raises BrokenSkillError."""
        self._sandbox.skills.need(skill)
        folder = self._sandbox.skills.path_of(skill)
        body = _OWN_FOLDER.sub(lambda _: folder, await in_thread(skill.body))
        commands = [remark("skill_commands")] if _INLINE_COMMAND.search(body) else []
        if arguments is not None:
            body = _with_arguments(body, arguments, takes_numbers=bool(skill.argument_hint))
        return "\n".join([self.heading(skill), *commands, "", body])

    def heading(self, skill: Skill) -> str:
        return remark("skill", name=skill.name, file=self.file_of(skill))


class SkillLoader(TurnParticipant):
    """For one conversation. What is loaded is judged from that, so undo and resume need no care."""

    def __init__(self, skills: Skills, conversation: Conversation, emit: Sink) -> None:
        self._skills = skills
        self._conversation = conversation
        self._emit = emit

    async def before_turn(self, asked: Asked) -> Asked:
        """`/NAME arguments` invokes a skill. Any other task is left as it is."""
        if not (typed := _INVOCATION.fullmatch(asked.task)):
            return asked
        offered = [skill for skill in self._skills.all if skill.is_for_user]
        by_name = {os.path.basename(s.place): s for s in offered} | {s.name: s for s in offered}
        if not (skill := by_name.get(typed[1])):
            return asked
        try:
            return with_demand(asked, await self._skills.load(skill, (typed[2] or "").strip()))
        except BrokenSkillError as error:
            raise UsageError(f"The skill {skill.name} cannot be used: {error}.") from None

    async def after_compaction(self, before: Sequence[Entry]) -> None:
        room = self._skills.room
        left = "\n".join(entry.message.text for entry in self._conversation.entries)
        for skill in self._loaded_in(before):
            try:
                if self._skills.heading(skill) in left or await in_thread(skill.body) in left:
                    continue
                text = await self._skills.load(skill)
            except BrokenSkillError:
                continue
            if len(text) > room:
                text = f"{self._skills.heading(skill)}\n{remark('skill_too_long')}"
            room -= len(text)
            self._emit(Told(text))

    def _loaded_in(self, entries: Sequence[Entry]) -> list[Skill]:
        """Those that were invoked, or whose file the model named; the latest first."""
        loaded: dict[str, Skill] = {}
        for entry in reversed(entries):
            text = "\n".join([entry.message.text, *(c.arguments for c in entry.message.calls)])
            if entry.kind in ("task", "reply", "remark") and FILE in text:
                for skill in self._skills.all:
                    if "/".join(self._skills.file_of(skill).split("/")[-2:]) in text:
                        loaded.setdefault(skill.name, skill)
        return list(loaded.values())


def _with_arguments(body: str, arguments: str, takes_numbers: bool) -> str:
    """Unless the skill says that it takes arguments, `$1` belongs to some script in its text."""
    words = ["".join(parts) for parts in _ARGUMENT.findall(arguments)]

    def filled(placeholder: re.Match[str]) -> str:
        if not (index := placeholder[1] or placeholder[2]):
            return arguments
        is_meant = int(index) < len(words) and (takes_numbers or placeholder[1])
        return words[int(index)] if is_meant else placeholder[0]

    return _PLACEHOLDER.sub(filled, body)
