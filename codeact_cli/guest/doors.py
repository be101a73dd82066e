"""Doors are addresses in the sandbox at which plain TCP passes to the host's gateway."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
from collections.abc import Sequence

from codeact_cli.wire.link import MAX_CHANNELS, ChannelClosedError, Link, RequestFailedError
from codeact_cli.wire.messages import Connect, Refusal, ShutDoors, WireMessage
from codeact_cli.wire.tunnel import is_address, splice

_OWN_NAMES = "127.0.0.1 localhost codeact\n::1 ip6-localhost\n"
_SYSTEMS_HOSTS = "/etc/hosts"


class Doors:
    def __init__(self, link: Link, hosts_file: str) -> None:
        self._link = link
        self._hosts_file = hosts_file
        self._places: dict[str, str] = {}  # the loopback address that stands for each name
        self._servers: dict[tuple[str, int], asyncio.AbstractServer] = {}
        self._tunnels = asyncio.Semaphore(MAX_CHANNELS * 3 // 8)
        self._write_hosts()

    def is_on_loopback(self, port: int) -> bool:
        return any((host, port) in self._servers for host in ("localhost", "127.0.0.1"))

    async def open(self, addresses: Sequence[tuple[str, int]]) -> ShutDoors:
        for address in self._servers.keys() - set(addresses):
            self._servers.pop(address).close()
        failures = []
        for host, port in addresses:
            try:
                await self._open_one(host, port)
            except OSError as error:
                failures.append(
                    (host, port, os.strerror(error.errno) if error.errno else str(error))
                )
        return ShutDoors(tuple(failures))

    async def tunnel(
        self,
        head: str,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        is_plain_tcp: bool = False,
    ) -> str | None:
        """Return the host's refusal, or else None once the connection has ended."""
        async with self._tunnels:
            with await self._link.open(Connect(head)) as channel:
                verdict = await channel.expect(WireMessage)
                if isinstance(verdict, Refusal):
                    return verdict.response
                if is_plain_tcp:
                    await channel.receive()  # Only a client of the proxy expects its greeting.
                await splice(channel, reader, writer)
        return None

    async def _open_one(self, host: str, port: int) -> None:
        is_loopback = host in ("localhost", "127.0.0.1")
        if (host, port) in self._servers or (is_loopback and self.is_on_loopback(port)):
            return
        serve = functools.partial(
            self._serve, f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        )
        place = self._place_of(host)
        self._servers[host, port] = await asyncio.start_server(serve, place, port, backlog=1024)

    def _place_of(self, host: str) -> str:
        if is_address(host) or host == "localhost":
            return host.replace("localhost", "127.0.0.1")
        if os.path.realpath(_SYSTEMS_HOSTS) != os.path.realpath(self._hosts_file):
            raise OSError("this sandbox cannot be taught names")
        if host not in self._places:
            self._places[host] = "127.1.{}.{}".format(*divmod(len(self._places) + 1, 256))
            self._write_hosts()
        return self._places[host]

    def _write_hosts(self) -> None:
        lines = (f"{place} {name}\n" for name, place in self._places.items())
        with open(self._hosts_file, "w") as file:
            file.write(_OWN_NAMES + "".join(lines))

    async def _serve(
        self, address: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with (
            contextlib.closing(writer),
            contextlib.suppress(ChannelClosedError, RequestFailedError),
        ):
            await self.tunnel(f"CONNECT {address} HTTP/1.1\r\n\r\n", reader, writer, True)
