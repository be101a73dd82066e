"""What both ends of a proxied connection need: reading its request, and copying its bytes."""

from __future__ import annotations

import asyncio
import contextlib
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from codeact_cli.wire.frames import MAX_PAYLOAD, ProtocolError
from codeact_cli.wire.link import Channel, ChannelClosedError, RequestFailedError
from codeact_cli.wire.messages import Done

ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_FIRST_LINE = re.compile(r"([A-Z-]+) ([!-~]+) (HTTP/1\.[01])")
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):[^\r\n\0]*")
_OUR_HEADERS = ("host", "connection", "keep-alive", "proxy-connection", "proxy-authorization")


class ProxyRequest(NamedTuple):
    method: str
    host: str
    port: int
    path: str
    version: str
    headers: list[str]

    @classmethod
    def parse(cls, head: str) -> ProxyRequest:
        """Raises ValueError unless it is a request for an HTTP proxy."""
        first, *headers = head.rstrip("\r\n").split("\r\n")
        line = _FIRST_LINE.fullmatch(first)
        if not line or not all(map(_HEADER.fullmatch, headers)):
            raise ValueError("that is not HTTP")
        url = urlsplit(f"http://{line[2]}" if line[1] == "CONNECT" else line[2])
        if url.scheme != "http" or not url.hostname:
            raise ValueError("that is not a request for a proxy")
        path = (url.path or "/") + (f"?{url.query}" if url.query else "")
        kept = [header for header in headers if header.split(":")[0].lower() not in _OUR_HEADERS]
        return cls(line[1], url.hostname, url.port or 80, path, line[3], kept)

    @property
    def is_tunnel(self) -> bool:
        return self.method == "CONNECT"

    def head(self, for_proxy: bool = False, *extra: str) -> bytes:
        """Write the request anew, and ask for the connection to close after it.

        A second request could otherwise name a host that was never checked.
        """
        host = f"[{self.host}]" if ":" in self.host else self.host
        authority = host if self.port == 80 and not self.is_tunnel else f"{host}:{self.port}"
        if self.is_tunnel:
            target, headers = authority, []
        else:
            target = f"http://{authority}{self.path}" if for_proxy else self.path
            headers = [*self.headers, "Connection: close"]
        lines = [f"{self.method} {target} {self.version}", f"Host: {authority}", *headers, *extra]
        return "\r\n".join([*lines, "", ""]).encode("latin-1")


def is_address(host: str) -> bool:
    """Whether the host is given by its numbers, and not by a name."""
    return bool(re.fullmatch(r"[\d.]+|.*:.*", host))


async def splice(
    channel: Channel, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Copy both ways, until both have ended or either end is gone."""

    async def outwards() -> None:
        with contextlib.suppress(OSError, ChannelClosedError):
            while data := await reader.read(4 * MAX_PAYLOAD):
                await channel.write(data)
            await channel.send(Done())
            return
        channel.close()

    sending = asyncio.ensure_future(outwards())
    closing = asyncio.ensure_future(channel.closed.wait())
    try:
        with contextlib.suppress(OSError, ChannelClosedError, RequestFailedError):
            async for data in channel.data():
                writer.write(data)
                await writer.drain()
            if writer.can_write_eof():
                writer.write_eof()
            await asyncio.wait([sending, closing], return_when=asyncio.FIRST_COMPLETED)
    finally:
        sending.cancel()
        closing.cancel()
        writer.close()


async def join(one: Channel, other: Channel) -> None:
    """Like `splice`, between two channels."""

    async def copy(source: Channel, target: Channel) -> None:
        try:
            async for data in source.data():
                await target.write(data)
            await target.send(Done())
            await source.closed.wait()
        except (ChannelClosedError, RequestFailedError, ProtocolError):
            pass
        target.close()

    await asyncio.gather(copy(one, other), copy(other, one))
