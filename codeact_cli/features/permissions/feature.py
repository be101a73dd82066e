"""`/allow`, `/permissions`, and the questions that come when the model meets a wall."""

import contextlib
from collections.abc import Iterator
from typing import Any

from codeact_cli.agent.tool import Tool
from codeact_cli.core.errors import CodeactError, UsageError
from codeact_cli.core.events import Notice, Told
from codeact_cli.core.questions import NO, Choice, Question
from codeact_cli.core.records import Action, Outcome
from codeact_cli.core.text import literal
from codeact_cli.core.threads import in_thread, uninterrupted
from codeact_cli.features.permissions.file_access import HiddenFiles, LargeFolders, Mounts
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.session.command import ArgumentError, Command, CommandOutput, Table
from codeact_cli.session.context import SessionContext
from codeact_cli.session.feature import Feature
from codeact_cli.session.grants import Grant, Grantable, Remembered

_CHOICES = (
    Choice("once", "Allow once, until the turn ends"),
    Choice("session", "Allow for this session", is_lasting=True),
    Choice("always", "Always allow in this workspace", is_lasting=True),
    NO,
)
_EXTENTS = {"once": "until the turn ends", "session": "for this session", "always": "always"}
_RESTARTS = (
    "The sandbox starts anew for this, and again when it is withdrawn. Services stay, and so do "
    "the variables that can be saved. Jobs end, and files outside the workspace go."
)
_PARAMETERS = {
    "type": "object",
    "properties": {"kind": {"type": "string"}, "subject": {"type": "string", "default": ""}},
    "required": ["kind"],
}


class Permissions(Feature):
    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._own = (HiddenFiles(self), Mounts(self), LargeFolders(self))
        self._remembered = Remembered(self.config.workspace.project)
        self._once: list[Grant] = []
        self._settled: set[Grant] = set()  # refused or withdrawn, and so not asked about again
        self._waiting: list[tuple[Grant, str]] = []  # for the action's end, with their extents
        self._is_in_plan = False

    def grantables(self) -> tuple[Grantable, ...]:
        return self._own

    def equip(self, spec: SandboxSpec) -> SandboxSpec:
        kinds = {kind.name: kind for kind in self._own}
        for name, subject in self._remembered.read():
            if name in kinds and _still_means(kinds[name], subject):
                spec = kinds[name].from_the_start(spec, subject)
        return spec

    def tools(self) -> list[Tool]:
        summary = "Ask the user to allow something. It returns their answer."
        tool = Tool("request_access", summary, _PARAMETERS, self._request, is_listed=False)
        return [tool] if self.user.types_commands else []

    async def start(self) -> None:
        for name, subject in await in_thread(self._remembered.read):
            kind = self._kinds.get(name)
            if kind and kind not in self._own and await in_thread(_still_means, kind, subject):
                with self._warning_of_failure():
                    await kind.grant(subject)

    def system_prompt(self) -> Iterator[str]:
        if self.user.types_commands and "python" in self.config.agent.languages:
            yield f"request_access(kind, subject) in Python asks the user for: {self._usage}."

    def commands(self) -> list[Command]:
        def kinds() -> list[str]:
            return list(self._kinds)

        allows = "Allow a hidden file, a mount, a host or the like."
        lists = "List what the sandbox is allowed, or withdraw one of those."
        return [
            Command("allow", "KIND [WHAT] [once|always]", allows, self._allow, kinds, widens=True),
            Command("permissions", "[withdraw N]", lists, self._list_or_withdraw, widens=True),
        ]

    async def before_run(self, action: Action, sandbox: Sandbox) -> None:
        self._is_in_plan = sandbox is not self.session.sandbox

    async def after_action(self, outcome: Outcome) -> None:
        if self._is_in_plan or not self.user.types_commands:
            return
        wall = None if self._waiting else await in_thread(next, self._walls_in(outcome), None)
        if wall and (extent := await self._ask(wall)):
            self._waiting.append((wall, extent))
        while self._waiting:
            with self._warning_of_failure():
                await self._grant(*self._waiting.pop(0))

    async def after_turn(self) -> None:
        self._waiting.clear()
        while self._once:
            with self._warning_of_failure():
                await self._withdraw(self._once.pop())

    def for_sub_agent(self) -> None:
        """A new guest would end the action that waits for the sub-agent."""

    @property
    def _kinds(self) -> dict[str, Grantable]:
        return {kind.name: kind for each in self.session.features for kind in each.grantables()}

    @property
    def _usage(self) -> str:
        return ", ".join(f"{name} {x.argument}".strip() for name, x in self._kinds.items())

    async def _named(self, name: str, text: str) -> Grant:
        kind = self._kinds.get(name)
        if not kind or bool(kind.argument) != bool(text):
            raise ArgumentError(f"These can be allowed: {self._usage}.")
        subject = await in_thread(kind.subject_of, text)
        if kind.is_missing(subject):
            await in_thread(kind.check, subject)
        return Grant(name, subject)

    def _walls_in(self, outcome: Outcome) -> Iterator[Grant]:
        for name, kind in self._kinds.items():
            for text in kind.walls_in(outcome):
                with contextlib.suppress(UsageError):
                    grant = Grant(name, kind.subject_of(text))
                    if grant not in self._settled and not self._holds(grant):
                        kind.check(grant.subject)
                        yield grant

    def _holds(self, grant: Grant) -> bool:
        return not self._kinds[grant.kind].is_missing(grant.subject)

    def _words(self, grant: Grant) -> str:
        return literal(self._kinds[grant.kind].describe(grant.subject))

    async def _request(self, arguments: dict[str, Any]) -> str:
        grant = await self._named(str(arguments.get("kind")), str(arguments.get("subject", "")))
        if self._holds(grant):
            return "That is allowed already."
        if grant in self._settled or not (extent := await self._ask(grant)):
            return "The user does not allow that."
        if self._kinds[grant.kind].restarts:
            self._waiting.append((grant, extent))
            return "The user allows that. It holds from your next block on."
        await self._grant(grant, extent)
        return "The user allows that."

    async def _ask(self, grant: Grant) -> str | None:
        """Return the extent of the user's yes."""
        kind = self._kinds[grant.kind]
        details = "\n".join([kind.details(grant.subject), _RESTARTS if kind.restarts else ""])
        text = f"Let {self._words(grant)}?"
        question = Question("permission", text, _CHOICES, grant.subject, details=details.strip())
        if (choice := (await self.user.ask(question)).choice) in _EXTENTS:
            return choice
        self._settled.add(grant)
        return None

    async def _grant(self, grant: Grant, extent: str) -> None:
        kind = self._kinds[grant.kind]
        if not self._holds(grant):
            if not await in_thread(_still_means, kind, grant.subject):
                raise UsageError(f"Nothing was allowed, as {grant.kind} has changed meanwhile.")
            await uninterrupted(kind.grant(grant.subject))
            self._once.append(grant)
        if extent != "once" and grant in self._once:
            self._once.remove(grant)
        if extent == "always":
            await in_thread(self._remembered.add, grant)
        self._settled.discard(grant)
        self.emit(Notice(f"You let {self._words(grant)}, {_EXTENTS[extent]}."))
        self.emit(Told(f"The user now lets {self._words(grant)}, {_EXTENTS[extent]}."))

    async def _withdraw(self, grant: Grant) -> None:
        words = self._words(grant)
        if grant.subject in (kind := self._kinds[grant.kind]).granted():
            await uninterrupted(kind.withdraw(grant.subject))
        self.emit(Notice(f"You no longer let {words}."))
        self.emit(Told(f"The user no longer lets {words}."))

    async def _allow(self, argument: str) -> None:
        name, *words = argument.split(" ")
        extent = words.pop() if words and words[-1] in _EXTENTS else "session"
        async with self.session.between_turns():
            await self._grant(await self._named(name, " ".join(words).strip()), extent)

    async def _list_or_withdraw(self, argument: str) -> CommandOutput:
        lasting = [x for x in await in_thread(self._remembered.read) if x.kind in self._kinds]
        held = [
            Grant(name, x) for name, kind in self._kinds.items() for x in sorted(kind.granted())
        ]
        grants = dict(enumerate(dict.fromkeys([*held, *lasting]), 1))
        if not argument:
            rows = [
                (str(number), f"Let {self._words(grant)}", self._extent(grant, lasting))
                for number, grant in grants.items()
            ]
            return Table(rows) if rows else "Nothing is allowed beyond the defaults. See /allow."
        verb, _, which = argument.partition(" ")
        named = [x for number, x in grants.items() if which in (str(number), x.subject or x.kind)]
        if verb != "withdraw" or not named:
            raise ArgumentError("Write it as /permissions withdraw N, with a number from the list.")
        async with self.session.between_turns():
            await in_thread(self._remembered.remove, named[0])
            self._once = [each for each in self._once if each != named[0]]
            self._settled.add(named[0])
            await self._withdraw(named[0])
        return None

    def _extent(self, grant: Grant, lasting: list[Grant]) -> str:
        extent = "always" if grant in lasting else "once" if grant in self._once else "session"
        return self._kinds[grant.kind].own_extent(grant.subject) or _EXTENTS[extent]

    @contextlib.contextmanager
    def _warning_of_failure(self) -> Iterator[None]:
        try:
            yield
        except CodeactError as error:
            self.emit(Notice(str(error), "warning"))


def _still_means(kind: Grantable, subject: str) -> bool:
    """Since the user's yes, a path may have become a symlink, or a file have been edited."""
    with contextlib.suppress(UsageError):
        return kind.subject_of(subject) == subject
    return False
