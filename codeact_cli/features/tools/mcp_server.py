"""One MCP server: kept running beside the session, and started again if it dies."""

import asyncio
import base64
import contextlib
import functools
import json
import logging
import os
import re
import tempfile
from collections.abc import Awaitable, Callable
from typing import Any

import httpx2
import mcp
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from codeact_cli.agent.tool import Accompanied, Tool, python_name, schemas_in
from codeact_cli.config.mcp import ServerConfig
from codeact_cli.core.events import Sink
from codeact_cli.core.text import one_line
from codeact_cli.features.tools.mcp_sign_in import browser_auth
from codeact_cli.portable import exact_json
from codeact_cli.portable.jsonable import jsonable

_MOST_PAGES = 1000
logging.getLogger("mcp").addHandler(logging.NullHandler())  # failures are reported once, below

# The SDK gives a server little more than HOME and PATH. It needs these to reach the network.
_PASSED_ON = re.compile(
    r"(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
)


class McpServer:
    def __init__(self, config: ServerConfig, emit: Sink) -> None:
        self.name = config.name
        self._config = config
        self._emit = emit
        self._starting: asyncio.Timeout | None = None
        self._running: asyncio.Task[None] | None = None
        self._connections: list[asyncio.Task[None]] = []  # older ones may have calls under way
        self._client: asyncio.Future[mcp.Client]
        self._stderr = tempfile.TemporaryFile("w+")  # noqa: SIM115

    async def tools(self, seconds: float) -> list[Tool]:
        try:
            async with asyncio.timeout(seconds) as self._starting:
                listed = await self._list()
        finally:
            self._starting = None
        tools: dict[str, Tool] = {}
        for original in sorted(listed, key=lambda name: not name.isidentifier()):
            name, each = f"mcp.{python_name(self.name)}.{python_name(original)}", listed[original]
            while name in tools:
                name += "_"
            run = functools.partial(self._call, original)
            tools[name] = Tool(name, each.description or "", each.input_schema, run)
        return list(tools.values())

    async def close(self) -> None:
        self._running = None
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        descriptor = self._stderr.fileno()
        tail = os.pread(descriptor, 1000, max(os.fstat(descriptor).st_size - 1000, 0))
        last_words = tail.decode(errors="replace").strip().rpartition("\n")[2]
        cause = (
            "it did not answer" if isinstance(error, TimeoutError) else str(error) or repr(error)
        )
        return one_line(f"{cause}; it said: {last_words}" if last_words else cause, 300)

    async def _list(self) -> dict[str, types.Tool]:
        client, cursor, listed = await self._connect(), None, {}
        for _ in range(_MOST_PAGES):
            page = await client.list_tools(cursor=cursor)
            listed.update({each.name: each for each in page.tools})
            if not (cursor := page.next_cursor):
                break
        return listed

    def _wait_for_user(self) -> None:
        if self._starting and not self._starting.expired():
            self._starting.reschedule(None)  # the SDK limits the time to sign in

    async def _call(self, tool: str, arguments: dict[str, Any]) -> Any:
        result = await self._send(tool, _for_server(arguments))
        values = [_value_of(block) for block in result.content]
        if result.is_error:
            raise RuntimeError(" ".join(map(str, values)))
        if (structured := result.structured_content) is not None:
            is_wrapped = isinstance(structured, dict) and list(structured) == ["result"]
            value = structured["result"] if is_wrapped else structured
            shown = [structured, value, *(value if isinstance(value, list) else ())]
            extras = [each for each in values if not _repeats(each, shown)]
            return Accompanied(value, extras) if extras else value
        return values[0] if len(values) == 1 else values or None

    async def _send(
        self, tool: str, arguments: dict[str, Any], may_rejoin: bool = True
    ) -> types.CallToolResult:
        """A call is sent again only if it is known not to have run."""
        client, connection, is_sent = await self._connect(), self._running, False
        try:
            if self._config.is_sse:  # where nothing else tells that the stream has ended
                await _ping(client)
            is_sent = True
            return await client.call_tool(tool, arguments)
        except mcp.MCPError as error:
            is_refused = not is_sent or bool(self._config.url and _is_session_unknown(error))
            if not is_refused and error.code != types.CONNECTION_CLOSED:
                raise RuntimeError(str(error)) from None
            if connection is self._running:  # or else another call has already seen to it
                self._running = None
            if connection and not is_refused:
                connection.cancel()
            if not (is_refused and may_rejoin):
                lost = f"the server {self.name} was lost ({self.explain(error)})"
                raise ConnectionError(f"{lost}. The next call starts it again.") from None
        return await self._send(tool, arguments, may_rejoin=False)

    async def _connect(self) -> mcp.Client:
        if not self._running or self._running.done():
            self._client = asyncio.get_running_loop().create_future()
            self._running = asyncio.create_task(self._run(self._client))
            self._connections.append(self._running)
        return await asyncio.shield(self._client)

    async def _run(self, connected: asyncio.Future[mcp.Client]) -> None:
        """The SDK's contexts must be entered and left by one task."""
        try:
            async with contextlib.AsyncExitStack() as stack:
                transport = await self._transport(stack)
                client = mcp.Client(transport, validate_tool_results=False, middleware=[_mending])
                connected.set_result(await stack.enter_async_context(client))
                await asyncio.Event().wait()
        except Exception as error:
            if not connected.done():
                connected.set_exception(ConnectionError(self.explain(error)))

    async def _transport(self, stack: contextlib.AsyncExitStack) -> Any:
        config = self._config
        if config.lacks:
            raise ValueError(config.lacks)
        if config.url:
            has_key = "authorization" in map(str.lower, config.headers)
            auth = None if has_key else browser_auth(self.name, self._emit, self._wait_for_user)
            if config.is_sse:
                return sse_client(config.url, config.headers, auth=auth)
            timeout = httpx2.Timeout(None, connect=10)
            http = httpx2.AsyncClient(headers=config.headers, timeout=timeout, auth=auth)
            return streamable_http_client(
                config.url, http_client=await stack.enter_async_context(http)
            )
        passed_on = {name: os.environ[name] for name in os.environ if _PASSED_ON.fullmatch(name)}
        parameters = mcp.StdioServerParameters(
            command=config.command,
            args=config.args,
            env={**passed_on, **config.env},
            cwd=config.cwd,
        )
        return mcp.stdio_client(parameters, self._stderr)


async def _ping(client: mcp.Client) -> None:
    try:
        await client.session.send_request(types.PingRequest(), types.EmptyResult)
    except mcp.MCPError as error:
        if error.code == types.CONNECTION_CLOSED:  # any other refusal is a sign of life
            raise


def _is_session_unknown(error: mcp.MCPError) -> bool:
    """After a restart. Many servers say so with a 400, where the protocol has a 404."""
    is_worded_so = "bad request" in (words := str(error).lower()) and "session" in words
    return isinstance(error, mcp.SessionNotFoundError) or is_worded_so


async def _mending(message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> Any:
    """The SDK would refuse a whole list of tools for one flaw in it."""
    result = await send(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    return {**result, "tools": list(filter(None, map(_mended, result["tools"])))}


def _mended(tool: Any) -> dict[str, Any] | None:
    """Only what is used here, in a form that providers take too."""
    if not (isinstance(tool, dict) and isinstance(tool.get("name"), str)):
        return None
    given = tool.get("inputSchema")
    schema = {**(given if isinstance(given, dict) else {}), "type": "object"}
    schema.pop("$schema", None)
    schema["properties"] = schemas_in(schema.get("properties"))
    if isinstance(required := schema.pop("required", None), list):
        schema["required"] = [name for name in required if isinstance(name, str)]
    about = str(tool.get("description") or "")
    return {"name": tool["name"], "description": about, "inputSchema": schema}


def _for_server(arguments: dict[str, Any]) -> dict[str, Any]:
    def refuse(number: object) -> None:
        raise ValueError(
            f"{one_line(str(number), 60)} has more digits than a number can carry to a server. "
            "Give str(x) to keep them, or float(x) to round it."
        )

    sendable: dict[str, Any] = jsonable(arguments)
    json.dumps(sendable, default=refuse)
    return sendable


def _repeats(content: Any, structured: list[Any]) -> bool:
    """Most servers send the structured content again as text, for older clients."""
    if isinstance(content, str):
        return any(content in (each, json.dumps(each)) for each in structured)
    return not isinstance(content, bytes)


def _value_of(block: Any) -> Any:
    block = getattr(block, "resource", block)
    if isinstance(text := getattr(block, "text", None), str):
        with contextlib.suppress(ValueError, RecursionError):
            return exact_json.loads(text) if text.lstrip().startswith(("{", "[")) else text
        return text
    if data := getattr(block, "data", None) or getattr(block, "blob", None):
        return base64.b64decode(data)
    return block.model_dump(mode="json", exclude_none=True)
