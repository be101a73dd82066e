"""Offers the user's tools to the model, and keeps the sandbox from changing their code."""

import functools
import os
from collections.abc import Iterable
from dataclasses import replace

from codeact_cli.agent.tool import Tool
from codeact_cli.config.sections import ToolsConfig
from codeact_cli.core.errors import UsageError
from codeact_cli.core.events import Notice
from codeact_cli.core.questions import ALWAYS, NO
from codeact_cli.core.text import one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.features.tools.mcp_config import read_servers
from codeact_cli.features.tools.project_grant import ProjectGrant
from codeact_cli.features.tools.project_servers import FILE, Offer, find_offer
from codeact_cli.features.tools.toolbox import open_tools
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.session.context import SessionContext
from codeact_cli.session.feature import Feature
from codeact_cli.session.grants import Grant, Grantable, Remembered
from codeact_cli.workspace.host_scripts import refuse_redirection

_REMEDY = f"--mcp-config {FILE} starts them, and --no-project-mcp ignores the file."


class UsersTools(Feature):
    _tools: dict[str, Tool]

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._sources = self.config.tools  # with the project's servers, after a yes
        self._grant: ProjectGrant | None = None
        self._has_offered = False

    async def choose_image(self, spec: SandboxSpec) -> SandboxSpec:
        """This is the last moment to ask, since the answer decides which files are guarded."""
        await self._offer_project_servers()
        if not self._grant:
            return spec
        file = self.config.tools.workspace / FILE  # It is hidden, as a file of --mcp-config is.
        workspace = replace(spec.workspace, mcp_config=(*spec.workspace.mcp_config, file))
        return replace(spec, workspace=workspace) | SandboxSpec(guarded=(file,))

    def grantables(self) -> list[Grantable]:
        return [self._grant] if self._grant else []

    def equip(self, spec: SandboxSpec) -> SandboxSpec:
        root, config = self.config.workspace.workspace, self._sources
        named = (*config.tools, *config.mcp_config)
        refuse_redirection(named, root)
        if self.context.checkout:
            _refuse_scripts_of_branch(self.config.tools)
        of_servers = tuple(path for server in read_servers(config) for path in server.files)
        for path in of_servers:
            if root.is_relative_to(path):  # A part of a served workspace may lie in there.
                raise UsageError(f"An MCP server runs from {path}. Choose a workspace outside it.")
        return spec | SandboxSpec(guarded=named + of_servers)

    async def open(self) -> None:
        if not self._has_offered:  # `codeact tools` chooses no image.
            await self._offer_project_servers()
        opener = functools.partial(open_tools, self._sources)
        borrowing = self.context.pool.borrow(self._sources, opener, self.emit)
        self._tools = await self.cleanup.enter_async_context(borrowing)

    def tools(self) -> Iterable[Tool]:
        tools = self._tools.values()
        return map(self._grant.gated, tools) if self._grant else tools

    async def _offer_project_servers(self) -> None:
        self._has_offered, config = True, self.config.tools
        if config.no_project_mcp or not os.path.lexists(config.workspace / FILE):
            return
        try:
            if not (offer := await in_thread(find_offer, config)):
                return
            if not await self._is_allowed(offer):
                refused = f"The MCP servers of {FILE} ({offer.names}) do not start without a yes."
                self.emit(Notice(f"{refused} {_REMEDY}"))
                return
        except UsageError as error:
            self.emit(
                Notice(one_line(f"The project's MCP file is not used. {error}", 500), "warning")
            )
            return
        servers = [(server.name, server) for server in offer.servers]
        self._sources = replace(config, mcp_servers=(*config.mcp_servers, *servers))
        self._grant = ProjectGrant(offer)

    async def _is_allowed(self, offer: Offer) -> bool:
        remembered = Remembered(self.config.workspace.project)
        grant = Grant(ProjectGrant.name, offer.digest)
        earlier = [each for each in await in_thread(remembered.read) if each.kind == grant.kind]
        if offer.may_last and grant in earlier:
            return True
        question = offer.question()
        if earlier:
            changed = "The file, or what it runs, has changed since you agreed."
            question = replace(question, details=f"{question.details}\n{changed}")
        choice = (await self.user.ask(question)).choice
        if choice == NO.name:
            return False
        if await in_thread(find_offer, self.config.tools) != offer:
            raise UsageError(f"{FILE}, or what it runs, changed during the question. Start again.")
        for outdated in earlier:
            await in_thread(remembered.remove, outdated)
        if offer.may_last and choice == ALWAYS.name:
            await in_thread(remembered.add, grant)
        return True


def _refuse_scripts_of_branch(config: ToolsConfig) -> None:
    """The user agreed to run their own file, and a branch may hold anybody's."""
    for server in read_servers(config):
        for file in filter(lambda path: path.is_relative_to(config.workspace), server.files):
            raise UsageError(
                f"The MCP server {server.name} would run the branch's "
                f"{file.relative_to(config.workspace)} on this machine. Name your own file."
            )
