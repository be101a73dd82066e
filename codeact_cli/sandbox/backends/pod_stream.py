"""Presents an attached pod's stdin and stdout as one ordinary socket."""

import contextlib
import selectors
import socket
import threading
from typing import Any

_STDIN, _STDOUT = b"\0", b"\1"
_COMPLAINTS_KEPT = 2000


class PodStream:
    """One thread copies both ways, since a TLS connection must not be used by two at once."""

    def __init__(self, websocket: Any) -> None:
        self._websocket = websocket
        self.socket, self._inner = socket.socketpair()
        self._stderr = b""
        threading.Thread(target=self._copy, daemon=True).start()

    def complaints(self) -> str:
        return self._stderr.decode(errors="replace")

    def _copy(self) -> None:
        remote = self._websocket.sock
        # The websocket library's errors have no base in common with those of sockets.
        with (
            contextlib.suppress(Exception),
            self._inner,
            remote,
            selectors.DefaultSelector() as waiting,
        ):
            waiting.register(remote, selectors.EVENT_READ, self._copy_output)
            waiting.register(self._inner, selectors.EVENT_READ, self._copy_input)
            while True:
                while getattr(remote, "pending", int)():
                    self._copy_output()
                for key, _ in waiting.select():
                    key.data()

    def _copy_input(self) -> None:
        if not (data := self._inner.recv(1 << 18)):
            raise EOFError
        self._websocket.send_binary(_STDIN + data)

    def _copy_output(self) -> None:
        _, data = self._websocket.recv_data(control_frame=True)
        if not self._websocket.connected:
            raise EOFError
        if data[:1] == _STDOUT:
            self._inner.sendall(data[1:])
        elif data[:1] == b"\2":
            self._stderr = (self._stderr + data[1:])[-_COMPLAINTS_KEPT:]
