"""Reads what actions print, in bounded memory however much they print."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import json
import os
import struct
import termios
from collections import deque
from typing import BinaryIO

from codeact_cli.wire.frames import MAX_PAYLOAD
from codeact_cli.wire.link import Channel
from codeact_cli.wire.messages import LIVE_BYTES, SPILL_BYTES, Skipped

from .failures import ClueFinder, FailureLine

_SPILLS_KEPT = 8
_READ_SIZE = 256 * 1024
_SEARCHED_BYTES = 16 * 1024**2  # of a middle that is not sent
_CLUES_SENT = 16_000  # characters
_DISCARD_PAUSE = 0.01


class OverflowFiles:
    """The files that hold the last few outputs that were too long to show."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._count = 0
        self._paths: deque[str] = deque()

    def create(self) -> BinaryIO:
        if len(self._paths) == _SPILLS_KEPT:
            with contextlib.suppress(FileNotFoundError):
                os.remove(self._paths.popleft())
        self._count += 1
        self._paths.append(os.path.join(self._folder, f"output-{self._count}.txt"))
        return open(self._paths[-1], "wb", buffering=0)


class Capture:
    """One action's output. The head goes to the host as it comes, and the tail at the end."""

    def __init__(self, channel: Channel, shown_characters: int, spills: OverflowFiles) -> None:
        self._channel = channel
        self._shown = shown_characters
        self._spills = spills
        self._spill: BinaryIO | None = None
        self._tail_size = max(4 * shown_characters, 64 * 1024)
        self._head_size = max(self._tail_size, LIVE_BYTES)
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0
        self._lines = 0
        self._finished = False
        self._changed = asyncio.Event()
        self._forwarding = asyncio.ensure_future(self._forward_head())

    def add(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # a full disk costs only the spill
            self._add_to_spill(data)
        self._total += len(data)
        self._lines += data.count(b"\n")
        room = self._head_size - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: -self._tail_size]
        self._changed.set()

    async def finish(self, in_haste: bool) -> str:
        """Send the rest. Return the path of the spill, if there is one."""
        self._finished = True
        self._changed.set()
        if self._spill:
            self._spill.close()
        await self._forwarding
        if skipped := self._total - len(self._head) - len(self._tail):
            lines = self._lines - self._head.count(b"\n") - self._tail.count(b"\n")
            clues = [] if in_haste else await self._clues_in_middle(skipped)
            await self._channel.send(Skipped(skipped, lines, tuple(clues)))
        await self._channel.write(bytes(self._tail))
        return self._spill.name if self._spill else ""

    async def _clues_in_middle(self, size: int) -> list[FailureLine]:
        """It starts with the line in which the head ends."""
        finder, number = ClueFinder(), self._head.count(b"\n") + 1
        end = len(self._head) + min(size, _SEARCHED_BYTES)
        with (
            contextlib.suppress(OSError),
            open(self._spill.name if self._spill else "", "rb") as file,
        ):
            file.seek(self._head.rfind(b"\n") + 1)
            while file.tell() < end and (data := file.read(_READ_SIZE) + file.readline(_READ_SIZE)):
                finder.read(data.decode(errors="replace"), number)
                number += data.count(b"\n")
                await asyncio.sleep(0)
        clues = finder.best(_CLUES_SENT)
        while len(json.dumps(clues)) > MAX_PAYLOAD // 2:  # as escapes make some text much longer
            clues.remove(max(clues))
        return clues

    def _add_to_spill(self, data: bytes) -> None:
        if self._total <= self._shown < self._total + len(data):
            self._spill = self._spills.create()
            self._spill.write(self._head)
        if self._spill and self._total < SPILL_BYTES:
            self._spill.write(data[: SPILL_BYTES - self._total])

    async def _forward_head(self) -> None:
        sent = 0
        while sent < len(self._head) or not self._finished:
            if unsent := bytes(self._head[sent:]):
                sent += len(unsent)
                await self._channel.write(unsent)
            else:
                self._changed.clear()
                await self._changed.wait()


class OutputPipe:
    """The stdout and stderr of a process, as one pipe so that their order is kept.

    Between actions it is still read, lest a background job block or die of SIGPIPE.
    """

    def __init__(self) -> None:
        self._read_end, self.write_end = os.pipe()
        os.set_blocking(self._read_end, False)
        self._capture: Capture | None = None
        self._loop = asyncio.get_running_loop()
        self._pause: asyncio.TimerHandle | None = None
        self._listen()

    def attach(self, capture: Capture | None) -> None:
        self._capture = capture
        self._listen()

    def detach(self) -> None:
        """Take in what has been written so far, and discard all that comes later."""
        if self._capture and self._read_end >= 0:
            (waiting,) = struct.unpack(
                "i", fcntl.ioctl(self._read_end, termios.FIONREAD, b"\0" * 4)
            )
            if waiting:
                self._capture.add(os.read(self._read_end, waiting))
        self._capture = None

    def _listen(self) -> None:
        if self._pause:
            self._pause.cancel()
        self._loop.add_reader(self._read_end, self._read)

    def _read(self) -> None:
        try:
            data = os.read(self._read_end, _READ_SIZE)
        except BlockingIOError:
            return
        if data and self._capture:
            self._capture.add(data)
            return
        self._loop.remove_reader(self._read_end)
        if data:  # pausing keeps a chatty job from taking a whole core
            self._pause = self._loop.call_later(_DISCARD_PAUSE, self._listen)
        else:
            os.close(self._read_end)
            self._read_end = -1
