"""The sandbox's loopback: a proxy for the way out, and the way in to its servers."""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket

from codeact_cli.wire.link import Channel, ChannelClosedError, RequestFailedError
from codeact_cli.wire.messages import Done
from codeact_cli.wire.tunnel import ESTABLISHED, ProxyRequest, splice

from .doors import Doors

_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


class Proxy:
    """An HTTP proxy. Whether a request goes out is the host's to say."""

    def __init__(self, doors: Doors) -> None:
        self._doors = doors

    async def start(self) -> int:
        """Start listening, name the proxy in the environment, and return its port."""
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        await asyncio.start_server(self._serve, sock=listener)
        port: int = listener.getsockname()[1]
        for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            os.environ[name] = f"http://127.0.0.1:{port}"
        return port

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        failures = (OSError, ValueError, EOFError, asyncio.LimitOverrunError, ChannelClosedError)
        with contextlib.closing(writer), contextlib.suppress(*failures, RequestFailedError):
            head = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1")
            request = ProxyRequest.parse(head)
            may_be_own = request.host in _LOOPBACK and not self._doors.is_on_loopback(request.port)
            if may_be_own and await _serve_locally(request, reader, writer):
                return
            refusal = await self._doors.tunnel(head, reader, writer)
            # Code that waits for its own server to start must not take a refusal for an answer.
            if refusal and request.host not in _LOOPBACK:
                writer.write(refusal.encode())


async def _serve_locally(
    request: ProxyRequest, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> bool:
    """Try a server in the sandbox, which comes before the host's. Return whether it answered."""
    try:
        from_server, to_server = await asyncio.open_connection(request.host, request.port)
    except OSError:
        return False
    if request.is_tunnel:
        writer.write(ESTABLISHED)
    else:
        to_server.write(request.head())
    with contextlib.closing(to_server):
        await asyncio.gather(_copy(reader, to_server), _copy(from_server, writer))
    return True


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while data := await reader.read(1 << 18):
            writer.write(data)
            await writer.drain()
    with contextlib.suppress(OSError):
        writer.write_eof()


async def dial(port: int, channel: Channel) -> None:
    try:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
    except OSError:  # Node, for one, takes localhost to mean IPv6
        reader, writer = await asyncio.open_connection("::1", port)
    with contextlib.closing(writer):
        await channel.send(Done())
        await splice(channel, reader, writer)
