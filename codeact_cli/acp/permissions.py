"""Puts the agent's questions to the editor, as requests for permission."""

from collections.abc import Sequence
from typing import Any, cast

from acp import schema

from codeact_cli.acp.calls import new_call_id, text_content
from codeact_cli.acp.editor_settings import EditorSettings
from codeact_cli.acp.outbox import Outbox
from codeact_cli.acp.updates import UpdateWriter
from codeact_cli.agent.user import User
from codeact_cli.core.records import Action, CommitPermission, HostPermission
from codeact_cli.core.text import counted, listed, one_line
from codeact_cli.export.markdown import fenced

_YES = schema.PermissionOption(option_id="yes", name="Allow", kind="allow_once")
_ONCE = schema.PermissionOption(option_id="once", name="Allow once", kind="allow_once")
_SESSION = schema.PermissionOption(
    option_id="session", name="Allow for this session", kind="allow_always"
)
_ALL = schema.PermissionOption(
    option_id="all", name="Allow all in this session", kind="allow_always"
)
_ALWAYS = schema.PermissionOption(option_id="always", name="Always allow", kind="allow_always")
_NO = schema.PermissionOption(option_id="no", name="Refuse", kind="reject_once")
_FOLLOW = schema.PermissionOption(option_id="yes", name="Follow it", kind="allow_once")
_AMEND = schema.PermissionOption(option_id="no", name="No, keep planning", kind="reject_once")


class Permissions(User):
    """Whatever is not one of the options counts as a refusal."""

    can_publish = True

    def __init__(self, outbox: Outbox, narrator: UpdateWriter, settings: EditorSettings) -> None:
        self._outbox = outbox
        self._narrator = narrator
        self._settings = settings
        self._allows_installs = False

    @property
    def approves_each(self) -> bool:
        return self._settings.asks

    async def approve(self, action: Action) -> Action | str:
        call = self._narrator.propose(action)
        options = [_YES, _ALL, _NO] if self.approves_each else [_YES, _NO]  # a hook wants to ask
        if self._narrator.is_own(call):  # so that its running, or its denial, will end the call
            choice = await self._choose(call.description, options)
        else:
            choice = await self._settle(call.description, options)
        if choice == "all":
            self._settings.end_asking()
        return "" if choice == "no" else action

    async def approve_call(self, call: str) -> bool:
        title = f"Call {one_line(call, 100)}"
        return await self._ask("other", title, [_YES, _NO], fenced(call, "python")) == "yes"

    async def allow_import(self, module: str) -> bool:
        return await self._ask("other", f"Import {module}", [_YES, _NO]) == "yes"

    async def allow_install(self, packages: Sequence[str]) -> bool:
        if self._allows_installs:
            return True
        title = f"Install {listed(packages, len(packages))}"
        choice = await self._ask("fetch", title, [_YES, _ALL, _NO])
        self._allows_installs = choice == "all"
        return choice != "no"

    async def allow_host(self, host: str) -> HostPermission:
        title, options = f"Let the sandbox reach {host}", [_ONCE, _SESSION, _ALWAYS, _NO]
        return cast(HostPermission, await self._ask("fetch", title, options))

    async def allow_commits(self) -> CommitPermission:
        title = "Let the model stage and commit in this repository"
        return cast(CommitPermission, await self._ask("other", title, [_YES, _ALWAYS, _NO]))

    async def review_plan(self, plan: str) -> bool | str:
        """An option cannot carry words, so a plan is amended by the next prompt."""
        if await self._ask("switch_mode", "Follow this plan?", [_FOLLOW, _AMEND]) == "no":
            return False
        self._settings.end_planning()
        return True

    async def go_on(self, steps: int) -> bool:
        title = f"Go on after {counted(steps, 'step')}"
        return await self._ask("other", title, [_YES, _NO]) == "yes"

    async def _ask(
        self, kind: str, title: str, options: list[schema.PermissionOption], details: str = ""
    ) -> str:
        call: dict[str, Any] = {"tool_call_id": new_call_id(), "title": title, "kind": kind}
        call["content"] = [text_content(details)] if details else None
        self._narrator.show_call(schema.ToolCallStart(**call, status="pending"))
        return await self._settle(call, options)

    async def _settle(self, call: dict[str, Any], options: list[schema.PermissionOption]) -> str:
        """Ask, and end the call with the answer."""
        choice = "no"
        try:
            choice = await self._choose(call, options)
        finally:
            ended = schema.ToolCallProgress(tool_call_id=call["tool_call_id"])
            ended.status = "failed" if choice == "no" else "completed"
            self._narrator.show_call(ended)
        return choice

    async def _choose(self, call: dict[str, Any], options: list[schema.PermissionOption]) -> str:
        chosen = await self._outbox.ask(schema.ToolCallUpdate(**call), options)
        return next((each.option_id for each in options if each.option_id == chosen), "no")
