"""Speaks HTTP, within TLS or not, with a tool that takes the gateway for an index."""

import contextlib
import json
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple

import anyio
import anyio.abc
import h11
from anyio.streams.tls import TLSStream

from codeact_cli.core.threads import in_thread
from codeact_cli.features.projects.indexes.authority import Authority
from codeact_cli.wire.link import Channel, ChannelClosedError, RequestFailedError
from codeact_cli.wire.messages import Done
from codeact_cli.wire.tunnel import ESTABLISHED, ProxyRequest

_LARGEST_BODY = 1024**2
_TLS_HANDSHAKE = b"\x16"
_HANG_UPS = (
    *(anyio.EndOfStream, anyio.BrokenResourceError, ChannelClosedError, RequestFailedError),
    *(h11.ProtocolError, OSError),
)


class Request(NamedTuple):
    method: str
    scheme: str
    target: str  # the path and the query
    headers: dict[str, str]
    body: bytes


class Response(NamedTuple):
    status: int
    headers: dict[str, str]
    body: AsyncIterator[bytes]
    reason: str = ""


Handler = Callable[[Request], contextlib.AbstractAsyncContextManager[Response]]


def failure(status: int, reason: str) -> Response:
    """Some tools show only the status line, and others only an `error` in the body."""
    text = json.dumps({"error": reason}).encode()

    async def body() -> AsyncIterator[bytes]:
        yield text

    headers = {"content-type": "application/json", "content-length": str(len(text))}
    return Response(status, headers, body(), reason.encode("ascii", "replace").decode())


async def serve(
    first: ProxyRequest, channel: Channel, authority: Authority, handle: Handler
) -> None:
    """Answer the requests of one connection to the proxy, which began with `first`."""
    with contextlib.suppress(*_HANG_UPS):
        await channel.send(Done())
        stream: Any = _ChannelStream(channel)
        scheme = "http"
        if first.is_tunnel:
            await channel.write(ESTABLISHED)
            stream.unread = await stream.receive()
        else:
            stream.unread = first.head()
        if stream.unread.startswith(_TLS_HANDSHAKE):
            context: ssl.SSLContext = await in_thread(authority.context_for, first.host)
            scheme = "https"
            stream = await TLSStream.wrap(stream, ssl_context=context, standard_compatible=False)
        connection = h11.Connection(h11.SERVER)
        while request := await _read_request(connection, stream.receive, scheme):
            async with handle(request) as response:
                await _write(response, request.method, connection, stream.send)
            if connection.our_state is not h11.DONE:
                break
            connection.start_next_cycle()
        await channel.send(Done())


async def _read_request(
    connection: h11.Connection, receive: Callable[[], Awaitable[bytes]], scheme: str
) -> Request | None:
    head, body = None, b""
    while len(body) <= _LARGEST_BODY:
        event = connection.next_event()
        if event is h11.NEED_DATA:
            connection.receive_data(await receive())
        elif isinstance(event, h11.Request):
            head = event
        elif isinstance(event, h11.Data):
            body += event.data
        elif head and isinstance(event, h11.EndOfMessage):
            headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
            return Request(head.method.decode(), scheme, head.target.decode(), headers, body)
        else:
            break
    return None


async def _write(
    response: Response,
    method: str,
    connection: h11.Connection,
    send: Callable[[bytes], Awaitable[None]],
) -> None:
    headers = [(name.encode(), value.encode()) for name, value in response.headers.items()]
    head = h11.Response(status_code=response.status, headers=headers, reason=response.reason)
    await send(connection.send(head))
    if method != "HEAD":
        async for data in response.body:
            await send(connection.send(h11.Data(data)))
    if end := connection.send(h11.EndOfMessage()):
        await send(end)


class _ChannelStream(anyio.abc.ObjectStream[bytes]):
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.unread = b""

    async def receive(self) -> bytes:
        data, self.unread = self.unread, b""
        if not isinstance(item := data or await self._channel.receive(), bytes):
            raise anyio.EndOfStream
        return item

    async def send(self, item: bytes) -> None:
        await self._channel.write(item)

    async def send_eof(self) -> None:
        await self._channel.send(Done())

    async def aclose(self) -> None:
        self._channel.close()
