"""Shows the running servers of .mcp.json in /permissions, where the yes can be withdrawn."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from codeact_cli.agent.tool import Tool, python_name
from codeact_cli.features.tools.project_servers import FILE, Offer
from codeact_cli.session.grants import Grantable


class ProjectGrant(Grantable):
    name = "mcp"

    def __init__(self, offer: Offer) -> None:
        self._offer = offer
        self._holds = True

    def subject_of(self, text: str) -> str:
        return self._offer.digest

    def describe(self, subject: str) -> str:
        return f"the model call the MCP servers of {FILE} ({self._offer.names})"

    def details(self, subject: str) -> str:
        return self._offer.details

    def granted(self) -> Iterable[str]:
        return [self._offer.digest] if self._holds else []

    async def grant(self, subject: str) -> None:
        self._holds = True

    async def withdraw(self, subject: str) -> None:
        self._holds = False

    def gated(self, tool: Tool) -> Tool:
        """Return the tool, made to refuse after a withdrawal if it is of one of these servers."""

        async def run(arguments: dict[str, Any]) -> Any:
            if not self._holds:
                raise PermissionError(f"The user no longer allows the servers of {FILE}.")
            return await tool.run(arguments)

        prefixes = tuple(f"mcp.{python_name(server.name)}." for server in self._offer.servers)
        return dataclasses.replace(tool, run=run) if tool.name.startswith(prefixes) else tool
