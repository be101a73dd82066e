"""Reads what actions print, in bounded memory however much they print."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections import deque
from collections.abc import Callable
from typing import BinaryIO

from codeact_cli.portable.bounded_output import BoundedOutput
from codeact_cli.wire.link import Channel
from codeact_cli.wire.messages import OVERFLOW_BYTES

_FILES_KEPT = 8
_READ_SIZE = 256 * 1024
_LARGEST_PIPE = 1024**2
_SEARCHED_BYTES = 16 * 1024**2  # searching more would slow an action that prints a flood
_PAUSE = 0.01


class OverflowFiles:
    """The files that hold the last few outputs that were too long to show."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._count = 0
        self._paths: deque[str] = deque()

    def create(self) -> BinaryIO:
        if len(self._paths) == _FILES_KEPT:
            with contextlib.suppress(FileNotFoundError):
                os.remove(self._paths.popleft())
        self._count += 1
        self._paths.append(os.path.join(self._folder, f"output-{self._count}.txt"))
        return open(self._paths[-1], "wb", buffering=0)


class Capture:
    """One action's output. The head goes to the host as it comes, and the tail at the end."""

    def __init__(self, channel: Channel, shown_characters: int, files: OverflowFiles) -> None:
        self._channel = channel
        self._shown = shown_characters
        self._files = files
        self._file: BinaryIO | None = None
        self._output = BoundedOutput(shown_characters, _SEARCHED_BYTES)
        self._finished = False
        self._changed = asyncio.Event()
        self._forwarding = asyncio.ensure_future(self._forward_head())

    def add(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # a full disk costs only the overflow file
            self._add_to_file(data)
        self._output.add(data)
        self._changed.set()

    async def finish(self) -> str:
        """Send the rest. Return the path of the overflow file, if there is one."""
        self._finished = True
        self._changed.set()
        if self._file:
            self._file.close()
        await self._forwarding
        middle = self._output.middle()
        if middle.size:
            await self._channel.send(middle)
        await self._channel.write(bytes(self._output.tail))
        return self._file.name if self._file else ""

    def _add_to_file(self, data: bytes) -> None:
        size = self._output.size
        if size <= self._shown < size + len(data):
            self._file = self._files.create()
            self._file.write(self._output.head)
        if self._file and size < OVERFLOW_BYTES:
            self._file.write(data[: OVERFLOW_BYTES - size])

    async def _forward_head(self) -> None:
        head, sent = self._output.head, 0
        while sent < len(head) or not self._finished:
            if unsent := bytes(head[sent:]):
                sent += len(unsent)
                await self._channel.write(unsent)
            else:
                self._changed.clear()
                await self._changed.wait()


class OutputPipe:
    """A pipe or a terminal to which processes write.

    It is still read while nothing is attached, lest a background job block or die of SIGPIPE.
    """

    def __init__(self, ends: tuple[int, int] | None = None) -> None:
        self._read_end, self.write_end = ends or os.pipe()
        os.set_blocking(self._read_end, False)
        self._on_data: Callable[[bytes], None] | None = None
        self._is_paced = False
        self._since_pause = 0  # bytes
        self._loop = asyncio.get_running_loop()
        self._pause: asyncio.TimerHandle | None = None
        self.resume()

    def attach(self, on_data: Callable[[bytes], None] | None, is_paced: bool = False) -> None:
        """If it `is_paced`, reading pauses after each megabyte."""
        self._on_data, self._is_paced = on_data, is_paced
        self.resume()

    def drain(self) -> None:
        """Take in what has been written so far."""
        left = _LARGEST_PIPE  # a background job may write as fast as this reads
        while self._on_data and left > 0 and (data := self._take()):
            left -= len(data)
            self._on_data(data)

    def detach(self) -> None:
        """Take in what has been written so far, and discard all that comes later."""
        self.drain()
        self.attach(None)

    def hold(self) -> None:
        """Stop reading until `resume`, so that the writers have to wait."""
        if self._read_end >= 0:
            self._loop.remove_reader(self._read_end)

    def resume(self) -> None:
        if self._pause:
            self._pause.cancel()
        if self._read_end >= 0:
            self._loop.add_reader(self._read_end, self._read)

    def _read(self) -> None:
        if not (data := self._take()):
            return
        self._since_pause += len(data)
        if self._on_data:
            self._on_data(data)
        # Pausing keeps a chatty job from taking a whole core.
        if not self._on_data or (self._is_paced and self._since_pause >= _LARGEST_PIPE):
            self._since_pause = 0
            self.hold()
            self._pause = self._loop.call_later(_PAUSE, self.resume)

    def _take(self) -> bytes:
        """Return what is waiting, if anything. Close the pipe once it has no writer left."""
        if self._read_end < 0:
            return b""
        try:
            data = os.read(self._read_end, _READ_SIZE)
        except BlockingIOError:
            return b""
        except OSError:  # a terminal reports its end as an error
            data = b""
        if not data:
            self.hold()
            os.close(self._read_end)
            self._read_end = -1
        return data
