"""Gathers a session's tools from their sources. Each library is imported only if it is needed."""

import asyncio
import contextlib
import dataclasses
import fnmatch
import importlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from codeact_cli.errors import UsageError
from codeact_cli.events import Notice, Sink
from codeact_cli.settings import Settings
from codeact_cli.threads import in_thread
from codeact_cli.tools.mcp_config import read_servers
from codeact_cli.tools.tool import Tool

if TYPE_CHECKING:
    from codeact_cli.tools.mcp_server import Server

_TIME_TO_START = 30


async def load_tools(
    settings: Settings,
    emit: Sink,
    cleanup: contextlib.AsyncExitStack,
    functions: Sequence[Callable[..., Any]] = (),
) -> dict[str, Tool]:
    configs = read_servers(settings)
    found = await in_thread(_own_tools, settings, functions)
    if configs:
        module = await in_thread(importlib.import_module, "codeact_cli.tools.mcp_server")
        servers = [module.Server(config) for config in configs]
        cleanup.push_async_callback(lambda: asyncio.gather(*(server.close() for server in servers)))
        for offered in await asyncio.gather(*(_offered_by(s, settings, emit) for s in servers)):
            found += offered

    tools: dict[str, Tool] = {}
    for tool in found:
        if tool.name in tools:
            raise UsageError(f"Two tools are named {tool.name}. Rename one.")
        tools[tool.name] = tool
    for pattern in settings.approve_tool:
        if not (names := fnmatch.filter(tools, pattern)):
            emit(Notice(f"--approve-tool {pattern} fits no tool. See `codeact tools`.", "warning"))
        tools.update(
            {name: dataclasses.replace(tools[name], needs_approval=True) for name in names}
        )
    return tools


def _own_tools(settings: Settings, functions: Sequence[Callable[..., Any]]) -> list[Tool]:
    tools: list[Tool] = []
    if settings.tools or functions:
        from codeact_cli.tools.functions import from_function, load_file

        workspace = settings.original or settings.workspace
        tools += [tool for path in settings.tools for tool in load_file(path, workspace)]
        tools += map(from_function, functions)
    if settings.web:
        from codeact_cli.tools.web import web_tools

        tools += web_tools(settings)
    return tools


async def _offered_by(server: "Server", settings: Settings, emit: Sink) -> list[Tool]:
    try:
        return await asyncio.wait_for(
            server.tools(), min(_TIME_TO_START, settings.tool_timeout + 10)
        )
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
