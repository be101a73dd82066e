"""Lets the sandbox's git fetch and push through the host, which alone has the logins."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from codeact_cli.features.remotes.fetch_permission import FetchPermission
from codeact_cli.sandbox.connection import Call
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.session.command import Command
from codeact_cli.session.context import SessionContext
from codeact_cli.session.feature import Feature
from codeact_cli.session.grants import Grantable

if TYPE_CHECKING:  # Most sessions reach no remote, and so never import the rest.
    from codeact_cli.features.remotes.go_between import GoBetween

_FUNCTIONS = ("git_list", "git_fetch", "git_lfs_fetch", "git_push", "git_settle")


class Remotes(Feature):
    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._fetches = FetchPermission(self)

    def grantables(self) -> list[Grantable]:
        return [self._fetches]

    def equip(self, spec: SandboxSpec) -> SandboxSpec:
        return spec | SandboxSpec(functions=dict.fromkeys(_FUNCTIONS, self._answer))

    def commands(self) -> list[Command]:
        summary = "Push this branch and open a pull request, with the evidence, by your own gh."
        return [Command("pr", "[TITLE]", summary, self._open_pull_request, widens=True)]

    async def after_turn(self) -> None:
        self._fetches.in_this_turn.clear()

    def for_sub_agent(self) -> None:
        return None

    @functools.cached_property
    def _go_between(self) -> GoBetween:
        from codeact_cli.features.remotes.go_between import GoBetween

        return GoBetween(self.session, self._fetches)

    async def _answer(self, call: Call) -> Any:
        return await self._go_between.answer(call)

    async def _open_pull_request(self, title: str) -> str:
        from codeact_cli.features.remotes.pull_request import open_pull_request

        return await open_pull_request(self.session, self._go_between, title)
