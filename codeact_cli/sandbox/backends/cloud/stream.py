"""The host's end of `guest/relay.py`: turns a service's requests and text back into one socket."""

import asyncio
import base64
import binascii
import re
import socket
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import astuple
from pathlib import Path

from codeact_cli import guest
from codeact_cli.sandbox.backends import COMPLAINTS_KEPT, FOLDERS, LAUNCH, MAX_PROCESSES

_LINE = re.compile(r"<(\d{1,18}),([\w+/=]+)>", re.ASCII)
_LONGEST_LINE = 256 * 1024  # far above what the relay writes, before or after unpacking
_LARGEST_REQUEST = 1024**2


def relayed(python_source: str, silence: int) -> list[str]:
    """The command that runs this program behind the relay."""
    relay = Path(guest.__file__).with_name("relay.py").read_text(encoding="utf-8")
    start = f"main{python_source, list(astuple(FOLDERS)), MAX_PROCESSES, silence}"
    return ["/bin/bash", "-c", f"exec 2>&1{LAUNCH}", f"{relay}\n{start}"]


class Stream:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, silence: int
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._silence = silence
        self._unfinished = ""  # the start of a line whose end has yet to come
        self._lines_heard = 0
        self._was_heard = asyncio.Event()
        self.complaints = ""

    @classmethod
    async def over(cls, end: socket.socket, silence: int) -> "Stream":
        return cls(*await asyncio.open_connection(sock=end, limit=_LARGEST_REQUEST), silence)

    async def carry(
        self, send: Callable[[bytes], Awaitable[object]], listening: Awaitable[object]
    ) -> None:
        """Copy until either direction ends. `listening` is the work that calls `hear`."""
        works = (self._send_all(send), listening, self._await_silence())
        tasks = [asyncio.ensure_future(work) for work in works]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def hear(self, text: str) -> None:
        """Take the next of the relay's output, cut anywhere."""
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        if len(self._unfinished) > _LONGEST_LINE:
            raise ConnectionError("its output is not the guest's")
        for line in lines:
            if found := _LINE.fullmatch(line):
                self._writer.write(self._unpacked(int(found[1]), found[2]))
                self._was_heard.set()
                await self._writer.drain()
            else:
                self.complaints = f"{self.complaints}\n{line}"[-COMPLAINTS_KEPT:]

    def close(self) -> None:
        self._writer.close()

    def _unpacked(self, number: int, packed: str) -> bytes:
        unpacker = zlib.decompressobj()
        try:
            data = unpacker.decompress(base64.b64decode(packed), _LONGEST_LINE)
        except (binascii.Error, zlib.error):
            data = b""
        if number != self._lines_heard or not unpacker.eof:
            raise ConnectionError("some of its output went missing")
        self._lines_heard += 1
        return data

    async def _send_all(self, send: Callable[[bytes], Awaitable[object]]) -> None:
        """Send one request at a time, to keep the order. Each takes all that has piled up."""
        while data := await self._reader.read(_LARGEST_REQUEST):
            await send(data)

    async def _await_silence(self) -> None:
        """The guest answers every heartbeat, so a quiet stream is a broken one."""
        while True:
            try:
                await asyncio.wait_for(self._was_heard.wait(), self._silence)
            except TimeoutError:
                raise ConnectionError(f"it was silent for {self._silence} s") from None
            self._was_heard.clear()
