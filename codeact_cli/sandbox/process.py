"""A plain process in the sandbox, with or without a terminal."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from codeact_cli.wire import messages
from codeact_cli.wire.frames import ProtocolError
from codeact_cli.wire.link import Channel, ChannelClosedError, Link, expected
from codeact_cli.wire.messages import Done, ProcessEnded, WireMessage

_KILLED = ProcessEnded(128 + 9)


class TerminalSize(NamedTuple):
    columns: int
    rows: int


class ProcessOutput(NamedTuple):
    data: bytes
    is_stderr: bool


class ProcessResult(NamedTuple):
    status: int | None  # None if it ran out of time
    stdout: str
    stderr: str


class Process:
    """Its methods raise ChannelClosedError if the sandbox is lost.

    The process has to wait while about a megabyte of its output is unread.
    """

    def __init__(self, link: Link, channel: Channel, name: str) -> None:
        self._link = link
        self._channel = channel
        self._name = name
        self._reading = asyncio.Lock()
        self._end: ProcessEnded | None = None
        self._is_closed = False

    @classmethod
    async def start(
        cls,
        link: Link,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] = {},
        directory: str | None = None,
        terminal: TerminalSize | None = None,
        merges_stderr: bool = False,
    ) -> "Process":
        """Start a process in `directory`, or else in the workspace.

        `env` is added to the sandbox's environment, which lacks what actions have exported.
        With a terminal, all output counts as stdout. As in a shell, a program that is not found
        ends with status 127, and one that cannot be run with 126.
        """
        if not argv:
            raise ValueError("argv is empty")
        name = os.urandom(8).hex()
        request = messages.StartProcess(
            name, tuple(argv), dict(env), directory or "", terminal, merges_stderr
        )
        process = cls(link, await link.open(request), name)
        try:
            with process._distrusting():
                await process._channel.expect(Done)
        except BaseException:
            process.close()
            raise
        return process

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Kill the process group, if the process is still running."""
        self._is_closed = True
        self._channel.close()

    async def write(self, data: bytes) -> None:
        """Send input. It is dropped if the process has ended or has closed its stdin."""
        with self._unless_ended():
            await self._channel.write(data)

    async def close_stdin(self) -> None:
        """End the input. On a terminal, this types Ctrl-D."""
        with self._unless_ended():
            await self._channel.send(Done())

    async def output(self) -> AsyncIterator[ProcessOutput]:
        """Yield the output until the process has ended, even if a child of it lives on."""
        while isinstance(item := await self._receive(), ProcessOutput):
            yield item

    async def signal(self, number: int) -> None:
        """Send a signal to the process group, unless the process has ended."""
        await self._request(messages.SignalProcess(self._name, int(number)))

    async def wait(self) -> int:
        """Drop the unread output, and return the exit status, which is 128 + N for signal N."""
        while isinstance(item := await self._receive(), ProcessOutput):
            pass
        return item.status

    async def communicate(
        self,
        stdin: bytes = b"",
        *,
        timeout: float | None = None,
        limit: int = 1_000_000,
        on_output: Callable[[ProcessOutput], None] | None = None,
    ) -> ProcessResult:
        """Send `stdin`, wait for the end, and return the first `limit` bytes of each stream.

        `on_output` gets all of the output. The process group is killed at the timeout, which like
        an action's does not count the time in which the sandbox waits for the user.
        """
        stdout, stderr = bytearray(), bytearray()
        if timeout is not None:
            await self._request(messages.LimitProcess(self._name, timeout))
        feeding = asyncio.create_task(self._feed(stdin))
        try:
            while isinstance(item := await self._receive(), ProcessOutput):
                kept = stderr if item.is_stderr else stdout
                kept += item.data[: limit - len(kept)]
                if on_output:
                    on_output(item)
        finally:
            feeding.cancel()
        return ProcessResult(
            None if item.timed_out else item.status,
            stdout.decode(errors="replace"),
            stderr.decode(errors="replace"),
        )

    async def _feed(self, data: bytes) -> None:
        with contextlib.suppress(ChannelClosedError):  # the reader of the output reports a loss
            await self.write(data)
            await self.close_stdin()

    async def _receive(self) -> ProcessOutput | ProcessEnded:
        async with self._reading:
            if self._end:
                return self._end
            try:
                with self._distrusting():
                    item = await self._channel.receive()
                    if isinstance(item, bytes):
                        mark, data = item[:1], item[1:]
                        return ProcessOutput(data, is_stderr=mark == messages.STDERR)
                    self._end = expected(item, ProcessEnded)
            except ChannelClosedError:
                if not self._is_closed:
                    raise
                self._end = _KILLED
            return self._end

    async def _request(self, request: WireMessage) -> None:
        with self._distrusting(), await self._link.open(request) as channel:
            await channel.expect(Done)

    @contextlib.contextmanager
    def _distrusting(self) -> Iterator[None]:
        """A guest that breaks the protocol is cut off, and so counts as lost."""
        try:
            yield
        except ProtocolError as violation:
            self._link.abort(violation)
            raise ChannelClosedError from None

    @contextlib.contextmanager
    def _unless_ended(self) -> Iterator[None]:
        try:
            yield
        except ChannelClosedError:
            if self._link.ended:
                raise
