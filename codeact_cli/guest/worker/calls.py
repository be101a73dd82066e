"""Talks to the supervisor and, through it, to the host.

Every exchange has a connection of its own, so threads and child processes need no locks.
"""

from __future__ import annotations

import builtins
import json
import os
import socket
import sys
import threading
from types import FrameType
from typing import Any


class ToolError(RuntimeError):
    """A function on the host failed, or refused the call."""


class Data(bytes):
    """Bytes from a tool, such as an image, which it would be useless to print."""

    def __repr__(self) -> str:
        return f"<{len(self):,} bytes>"

    __str__ = __repr__


class Caller:
    def __init__(self, runtime: str, interpreter: str) -> None:
        self._address = os.path.join(runtime, "socket")
        self._interpreter = interpreter
        self._request_number = 0
        self._background: set[threading.Thread] = set()

    def begin(self, request_number: int) -> None:
        """Note the threads that earlier actions left at work. Their calls do not stop the clock."""
        self._request_number = request_number
        frames = sys._current_frames()
        self._background = {
            thread
            for thread in threading.enumerate()
            if thread is not threading.current_thread()
            and not _is_idle_in_pool(frames.get(thread.ident or 0))
        }

    def connect(self, header: dict[str, Any]) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(None)  # the model's code may have set a default
        connection.connect(self._address)
        connection.sendall(
            json.dumps({**header, "interpreter": self._interpreter}).encode() + b"\n"
        )
        return connection

    def call_host(self, function: str, **arguments: Any) -> Any:
        body = json.dumps(arguments, ensure_ascii=False).encode(errors="surrogatepass")
        number = 0 if threading.current_thread() in self._background else self._request_number
        with self.connect({"op": "call", "function": function, "number": number}) as connection:
            connection.sendall(body)
            connection.shutdown(socket.SHUT_WR)
            text = read_all(connection) or b'{"error": "the call was cut off"}'
        response = json.loads(text)
        if "error" in response:
            kind = getattr(builtins, response.get("kind", ""), ToolError)
            raise kind(f"{arguments.get('name', function)}: {response['error']}")
        return response["value"]


def read_all(connection: socket.socket) -> bytes:
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def _is_idle_in_pool(frame: FrameType | None) -> bool:
    pools = "concurrent.futures.thread"
    return bool(
        frame and frame.f_globals.get("__name__") == pools and frame.f_code.co_name == "_worker"
    )
