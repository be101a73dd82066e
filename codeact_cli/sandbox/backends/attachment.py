"""What Docker and Kubernetes share in reaching the streams of a container."""

import asyncio
import socket
from collections.abc import Awaitable, Callable

from codeact_cli.sandbox.backends import COMPLAINTS_KEPT, GuestProcess

_STDOUT, _STDERR = 1, 2  # as both of them number the streams


class Attachment:
    """Presents a container's stdin and stdout as one ordinary socket.

    A subclass does the copying in threads, since asyncio cannot adopt a client's TLS connections.
    """

    def __init__(self) -> None:
        self._outer, self._inner = socket.socketpair()
        self._stderr = b""

    async def as_process(
        self,
        remove: Callable[[], Awaitable[None]],
        fate: Callable[[], Awaitable[str]] | None = None,
    ) -> GuestProcess:
        reader, writer = await asyncio.open_connection(sock=self._outer)
        return GuestProcess(reader, writer, self._complaints, remove, fate)

    def _complaints(self) -> str:
        return self._stderr.decode(errors="replace")

    def _take_input(self) -> bytes:
        """Wait for more of the guest's input. Raise EOFError once the host has closed its end."""
        if data := self._inner.recv(1 << 18):
            return data
        raise EOFError

    def _deliver(self, stream: int, data: bytes) -> None:
        if stream == _STDOUT:
            self._inner.sendall(data)
        elif stream == _STDERR:
            self._stderr = (self._stderr + data)[-COMPLAINTS_KEPT:]
