"""Gathers a session's tools from their sources. Each library is imported only if it is needed."""

import asyncio
import contextlib
import dataclasses
import fnmatch
import importlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from codeact_cli.agent.tool import Tool
from codeact_cli.config.sections import ToolsConfig
from codeact_cli.core.errors import UsageError
from codeact_cli.core.events import Notice, Sink
from codeact_cli.core.threads import in_thread
from codeact_cli.features.tools.mcp_config import read_servers

if TYPE_CHECKING:
    from codeact_cli.features.tools.mcp_server import McpServer

_TIME_TO_START = 30


@contextlib.asynccontextmanager
async def open_tools(config: ToolsConfig, emit: Sink) -> AsyncIterator[dict[str, Tool]]:
    """MCP servers run for as long as this is open."""
    entries = await in_thread(read_servers, config)
    found, servers = await in_thread(_own_tools, config), []
    if entries:
        await in_thread(importlib.import_module, "codeact_cli.features.tools.mcp_server")
        from codeact_cli.features.tools.mcp_server import McpServer

        servers = [McpServer(entry, emit) for entry in entries]
    try:
        for offered in await asyncio.gather(*(_offered_by(s, config, emit) for s in servers)):
            found += offered
        yield _by_name(found, config, emit)
    finally:
        await asyncio.gather(*(server.close() for server in servers))


def _by_name(found: list[Tool], config: ToolsConfig, emit: Sink) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for tool in found:
        if tool.name in tools:
            raise UsageError(f"Two tools are named {tool.name}. Rename one.")
        tools[tool.name] = dataclasses.replace(tool, timeout=tool.timeout or config.tool_timeout)
    for pattern in config.approve_tool:
        if not (names := fnmatch.filter(tools, pattern)):
            emit(Notice(f"--approve-tool {pattern} fits no tool. See `codeact tools`.", "warning"))
        tools.update(
            {name: dataclasses.replace(tools[name], needs_approval=True) for name in names}
        )
    return tools


def _own_tools(config: ToolsConfig) -> list[Tool]:
    tools: list[Tool] = []
    if config.tools or config.functions:
        from codeact_cli.features.tools.functions import from_function, load_file

        tools += [tool for path in config.tools for tool in load_file(path, config.workspace)]
        tools += map(from_function, config.functions)
    if config.web:
        from codeact_cli.features.tools.web import web_tools

        tools += web_tools(config)
    return tools


async def _offered_by(server: "McpServer", config: ToolsConfig, emit: Sink) -> list[Tool]:
    try:
        return await server.tools(min(_TIME_TO_START, config.tool_timeout + 10))
    except Exception as error:  # one broken server must not cost the others
        cause = str(error) if isinstance(error, ConnectionError) else server.explain(error)
        emit(
            Notice(
                f"The MCP server {server.name} is left out: {cause.rstrip('.')}. Check its entry.",
                "error",
            )
        )
        await server.close()
        return []
