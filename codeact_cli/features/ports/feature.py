"""Lets the host's loopback reach servers in the sandbox, over the guest's stream."""

import asyncio
import contextlib
import functools
import os

from codeact_cli.config.forms import Port
from codeact_cli.core.errors import SandboxError, UsageError
from codeact_cli.core.events import Notice, Sink
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.wire.link import MAX_CHANNELS
from codeact_cli.wire.messages import Dial, Done
from codeact_cli.wire.tunnel import splice

_LOOPBACK = "127.0.0.1"
_MOST_NOTICES = 20


class Ports:
    """What is published stays so when the sandbox is replaced."""

    def __init__(self, sandbox: Sandbox, emit: Sink) -> None:
        self._sandbox = sandbox
        self._emit = emit
        self._servers: dict[Port, asyncio.Server] = {}
        self._mentioned: set[int] = set()
        self._connections = asyncio.Semaphore(MAX_CHANNELS * 3 // 4)  # the rest are for actions

    async def publish(self, port: Port) -> None:
        is_there = self._sandbox.backend.shares_loopback and port.outside == port.inside
        if not is_there and port not in self._servers:
            forward = functools.partial(self._forward, port.inside)
            try:
                self._servers[port] = await asyncio.start_server(forward, _LOOPBACK, port.outside)
            except OSError as error:
                raise UsageError(
                    f"Port {port.outside} cannot be published: {os.strerror(error.errno or 0)}. "
                    f"Name another port of this machine, as in OTHER:{port.inside}."
                ) from None
        self._emit(Notice(f"The sandbox's port {port.inside} is at {_address(port)}"))

    def mention(self, number: int) -> None:
        """Tell the user of a server that has started."""
        if number in self._mentioned or len(self._mentioned) == _MOST_NOTICES:
            return
        self._mentioned.add(number)
        published = next((port for port in self._servers if port.inside == number), None)
        way = f"It is at {_address(published)}" if published else f"To reach it: /publish {number}"
        self._emit(Notice(f"A server in the sandbox listens on port {number}. {way}"))

    def close(self) -> None:
        for server in self._servers.values():
            server.close()

    async def _forward(
        self, number: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """If nothing listens there, the connection is closed."""
        with contextlib.closing(writer), contextlib.suppress(SandboxError):
            async with self._connections:
                await self._sandbox.ready()
                with (
                    self._sandbox.explained(f"reach port {number}"),
                    await self._sandbox.link.open(Dial(number)) as channel,
                ):
                    await channel.expect(Done)
                    await splice(channel, reader, writer)


def _address(port: Port) -> str:
    return f"http://{_LOOPBACK}:{port.outside}"
