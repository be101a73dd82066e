"""Asks once whether what the model does in git may reach the user's repository."""

import asyncio
import contextlib
import os
from pathlib import Path

from codeact_cli.core import home
from codeact_cli.core.events import Notice
from codeact_cli.core.questions import ALWAYS, NO, YES, Question
from codeact_cli.core.threads import in_thread
from codeact_cli.sandbox.exchange import GitPermission
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.session.context import SessionContext
from codeact_cli.session.feature import Feature


class Commits(Feature, GitPermission):
    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        workspace = self.config.workspace
        self.is_given = workspace.git_commit or workspace.git_write
        self._has_asked = False
        self._file = home.config_file().with_name("allowed-commits")
        self._one_at_a_time = asyncio.Lock()

    def equip(self, spec: SandboxSpec) -> SandboxSpec:
        return spec | SandboxSpec(git_permission=self)

    async def obtain(self) -> bool:
        async with self._one_at_a_time:
            if not (self.is_given or self._has_asked):
                self.is_given = await in_thread(self._is_remembered) or await self._ask()
                self._has_asked = True
        return self.is_given

    async def _ask(self) -> bool:
        text = "Let the model stage and commit in this repository?"
        decision = await self.user.ask(Question("commits", text, (YES, ALWAYS, NO)))
        if decision.choice == "always":
            await in_thread(self._remember)
        return decision.choice != "no"

    def _is_remembered(self) -> bool:
        with contextlib.suppress(OSError):
            folders = [Path(os.fsdecode(line)) for line in self._file.read_bytes().splitlines()]
            return self.config.workspace.workspace in folders
        return False

    def _remember(self) -> None:
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open("ab") as file:
                file.write(b"\n" + os.fsencode(self.config.workspace.workspace))
        except OSError as error:
            self.emit(Notice(f"Cannot write {self._file}: {error.strerror}.", "warning"))
