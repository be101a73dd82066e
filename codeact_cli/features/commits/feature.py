"""Asks whether what the model does in git may reach the user's repository."""

import asyncio
import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from codeact_cli.core import home
from codeact_cli.core.events import Notice
from codeact_cli.core.questions import ALWAYS, NO, YES, Question
from codeact_cli.core.records import Outcome
from codeact_cli.core.text import listed
from codeact_cli.core.threads import in_thread
from codeact_cli.sandbox.exchange import Exchange, GitPermission
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.session.context import SessionContext
from codeact_cli.session.feature import Feature
from codeact_cli.session.grants import Grantable


class Commits(Feature, GitPermission, Grantable):
    name = "commits"

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        workspace = self.config.workspace
        self.is_given = workspace.git_commit or workspace.git_write
        self._may_commit = workspace.git_commit  # --git-write implies that too.
        self._has_asked = False
        self._file = home.config_file().with_name("allowed-commits")
        self._one_at_a_time = asyncio.Lock()
        self._settings = GitSettings(self)

    def grantables(self) -> list[Grantable]:
        return [self] if self.context.checkout else [self, self._settings]

    def equip(self, spec: SandboxSpec) -> SandboxSpec:
        return spec | SandboxSpec(git_permission=self)

    async def obtain(self) -> bool:
        async with self._one_at_a_time:
            if not (self.is_given or self._has_asked):
                self._may_commit = bool(await in_thread(self.own_extent)) or await self._ask()
                self.follow_grants()
                self._has_asked = True
        return self.is_given

    def describe(self, subject: str) -> str:
        return "the model stage and commit in this repository"

    def follow_grants(self) -> None:
        self.is_given = self._may_commit or bool(self._settings.granted())

    def granted(self) -> Iterable[str]:
        return [""] if self._may_commit or self.own_extent() else []

    def own_extent(self, subject: str = "") -> str:
        return "always" if self.config.workspace.workspace in self._remembered() else ""

    async def grant(self, subject: str) -> None:
        self._may_commit = True
        self.follow_grants()

    async def withdraw(self, subject: str) -> None:
        self._may_commit, self._has_asked = False, True
        self.follow_grants()
        if self.own_extent():
            own = self.config.workspace.workspace
            self._remember("wb", [folder for folder in self._remembered() if folder != own])

    async def _ask(self) -> bool:
        text = f"Let {self.describe('')}?"
        decision = await self.user.ask(Question("commits", text, (YES, ALWAYS, NO)))
        if decision.choice == "always":
            await in_thread(self._remember, "ab", [self.config.workspace.workspace])
        return decision.choice != "no"

    def _remembered(self) -> list[Path]:
        with contextlib.suppress(OSError):
            return [Path(os.fsdecode(x)) for x in self._file.read_bytes().splitlines() if x]
        return []

    def _remember(self, mode: str, folders: Iterable[Path]) -> None:
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open(mode) as file:
                file.writelines(b"\n" + os.fsencode(folder) for folder in folders)
        except OSError as error:
            self.emit(Notice(f"Cannot write {self._file}: {error.strerror}.", "warning"))


class GitSettings(Grantable):
    name = "git-write"

    def __init__(self, commits: Commits) -> None:
        self._commits = commits
        self._is_given = commits.config.workspace.git_write

    def describe(self, subject: str) -> str:
        return "the model change git's hooks and settings, and commit"

    def details(self, subject: str) -> str:
        runs = "Your own git runs those hooks, and the commands in those settings, on this machine."
        waiting = listed(self._exchange.copy.withheld_git_settings, 30)
        return f"{runs} The model has changed these so far: {waiting}." if waiting else runs

    def granted(self) -> Iterable[str]:
        return [""] if self._is_given else []

    async def grant(self, subject: str) -> None:
        await self._set(True)
        await self._exchange.hand_over_git()

    async def withdraw(self, subject: str) -> None:
        await self._set(False)

    def walls_in(self, outcome: Outcome) -> Iterable[str]:
        return [""] if self._exchange.copy.withheld_git_settings else []

    @property
    def _exchange(self) -> Exchange:
        return self._commits.session.sandbox.exchange

    async def _set(self, is_given: bool) -> None:
        self._is_given = is_given
        self._commits.follow_grants()
        await self._exchange.run(lambda: self._exchange.copy.allow_git_settings(is_given))
