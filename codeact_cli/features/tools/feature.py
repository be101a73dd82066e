"""Offers the user's tools to the model, and keeps the sandbox from changing their code."""

import functools
from collections.abc import Iterable

from codeact_cli.agent.tool import Tool
from codeact_cli.core.errors import UsageError
from codeact_cli.features.tools.mcp_config import read_servers
from codeact_cli.features.tools.toolbox import open_tools
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.session.feature import Feature
from codeact_cli.workspace.host_scripts import refuse_redirection


class UsersTools(Feature):
    _tools: dict[str, Tool]

    def equip(self, spec: SandboxSpec) -> SandboxSpec:
        root, config = self.config.workspace.workspace, self.config.tools
        named = (*config.tools, *config.mcp_config)
        refuse_redirection(named, root)
        of_servers = tuple(path for server in read_servers(config) for path in server.files)
        for path in of_servers:
            if root.is_relative_to(path):  # A part of a served workspace may lie in there.
                raise UsageError(f"An MCP server runs from {path}. Choose a workspace outside it.")
        return spec | SandboxSpec(guarded=named + of_servers)

    async def open(self) -> None:
        config = self.config.tools
        opener = functools.partial(open_tools, config)
        borrowing = self.context.pool.borrow(config, opener, self.emit)
        self._tools = await self.cleanup.enter_async_context(borrowing)

    def tools(self) -> Iterable[Tool]:
        return self._tools.values()
