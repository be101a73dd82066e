"""Presents an attached container's stdin and stdout as one ordinary socket."""

import contextlib
import socket
import struct
import threading
from typing import Any

_HEADER = struct.Struct(">BxxxL")
_STDOUT = 1
_COMPLAINTS_KEPT = 2000


class Attachment:
    """Threads do the copying, since asyncio cannot adopt the client's TLS or SSH connections."""

    def __init__(self, attached: Any) -> None:
        self._attached = attached  # its socket closes if this is collected
        self._engine = getattr(attached, "_sock", attached)
        self._engine.settimeout(None)
        self.socket, self._inner = socket.socketpair()
        self._stderr = b""
        for copy in (self._copy_input, self._copy_output):
            threading.Thread(target=copy, daemon=True).start()

    def complaints(self) -> str:
        return self._stderr.decode(errors="replace")

    def _copy_input(self) -> None:
        with contextlib.suppress(OSError):
            while data := self._inner.recv(1 << 18):
                self._engine.sendall(data)
        with contextlib.suppress(OSError):
            self._engine.shutdown(socket.SHUT_RDWR)

    def _copy_output(self) -> None:
        with contextlib.suppress(OSError, EOFError):
            while True:
                stream, size = _HEADER.unpack(self._read(_HEADER.size))
                data = self._read(size)
                if stream == _STDOUT:
                    self._inner.sendall(data)
                else:
                    self._stderr = (self._stderr + data)[-_COMPLAINTS_KEPT:]
        with contextlib.suppress(OSError), self._inner, self._engine, self._attached:
            self._inner.shutdown(socket.SHUT_RDWR)

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._engine.recv(size - len(data))):
                raise EOFError
            data += more
        return data
