"""Carries connections from the host's loopback to a server in the sandbox."""

import asyncio
import contextlib
import os

from codeact_cli.config.forms import Port
from codeact_cli.core.errors import SandboxError, UsageError
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.wire.link import MAX_CHANNELS
from codeact_cli.wire.messages import Dial, Done
from codeact_cli.wire.tunnel import splice

LOOPBACK = "127.0.0.1"


class Forwarder:
    """A port stays forwarded when the sandbox's guest is replaced."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._servers: dict[Port, asyncio.Server] = {}
        self._open: dict[asyncio.StreamWriter, Port] = {}
        self._sandbox = sandbox
        self._connections = asyncio.Semaphore(MAX_CHANNELS * 3 // 4)  # The rest are for actions.

    async def publish(self, port: Port) -> None:
        async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with contextlib.closing(writer), contextlib.suppress(SandboxError):
                self._open[writer] = port
                try:
                    await self._forward(port.inside, reader, writer)
                finally:
                    del self._open[writer]

        is_there = self._sandbox.backend.shares_loopback and port.outside == port.inside
        if is_there or port in self._servers:
            return
        try:
            self._servers[port] = await asyncio.start_server(serve, LOOPBACK, port.outside)
        except OSError as error:
            raise UsageError(
                f"Port {port.outside} cannot be published: {os.strerror(error.errno or 0)}. "
                f"Name another port of this machine, as in OTHER:{port.inside}."
            ) from None

    def withdraw(self, port: Port) -> None:
        if server := self._servers.pop(port, None):
            server.close()
        for writer in [writer for writer, each in self._open.items() if each == port]:
            writer.close()

    def close(self) -> None:
        for server in self._servers.values():
            server.close()

    async def _forward(
        self, number: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        async with self._connections:
            await self._sandbox.ready()
            with (
                self._sandbox.explained(f"reach port {number}"),
                await self._sandbox.link.open(Dial(number)) as channel,
            ):
                await channel.expect(Done)
                await splice(channel, reader, writer)
