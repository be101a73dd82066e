"""Runs a plain process for the host: bytes in, bytes out, and an exit status."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import fcntl
import functools
import os
import signal
import struct
import termios
from collections import deque

from codeact_cli.wire.frames import MAX_PAYLOAD
from codeact_cli.wire.link import Channel, ChannelClosedError
from codeact_cli.wire.messages import STDERR, STDOUT, Done, ProcessEnded, StartProcess

from . import limits
from .capture import OutputPipe
from .clock import Clock
from .processes import Children, send_signal, shell_status

_NOT_RUNNABLE, _NOT_FOUND = 126, 127
_CTRL_D = b"\x04"


class PlainProcess:
    def __init__(self, request: StartProcess, channel: Channel, children: Children) -> None:
        self.clock = Clock()
        self._request = request
        self._channel = channel
        self._children = children
        self._pid = 0  # while it runs
        self._status: int | None = None
        self._timed_out = False
        self._pipes: dict[bytes, OutputPipe] = {}  # by the byte that marks their output
        self._unsent: deque[bytes] = deque()
        self._has_news = asyncio.Event()
        self._tasks: list[asyncio.Future[None]] = []

    async def run(self, workspace: str) -> ProcessEnded:
        """Run it to its end. It is killed if the host closes the channel before that."""
        directory = os.path.normpath(os.path.join(workspace, self._request.directory))
        try:
            stdin = self._start(directory)
        except (OSError, ValueError) as error:
            self._report_failure(error, directory)
        else:
            feeding = asyncio.ensure_future(self._feed(stdin))
            feeding.add_done_callback(lambda _: os.close(stdin))
            self._tasks += [feeding, asyncio.ensure_future(self._kill_when_abandoned())]
        try:
            await self._channel.send(Done())
            return ProcessEnded(await self._send_output(), self._timed_out)
        finally:
            self.signal(signal.SIGKILL)
            for task in self._tasks:
                task.cancel()

    def signal(self, number: int) -> None:
        if self._pid:
            send_signal(-self._pid, number)

    def limit(self, seconds: float) -> None:
        self._tasks.append(asyncio.ensure_future(self._kill_after(seconds)))

    def _start(self, directory: str) -> int:
        """Return the descriptor to which its input is written."""
        request = self._request
        with contextlib.ExitStack() as childs_ends, contextlib.ExitStack() as on_failure:
            if request.terminal:
                stdin, childs_stdin = open_terminal(*request.terminal)
            else:
                childs_stdin, stdin = os.pipe()
            childs_ends.callback(os.close, childs_stdin)
            on_failure.callback(os.close, stdin)

            if request.terminal:
                stdout = stderr = OutputPipe((os.dup(stdin), os.dup(childs_stdin)))
            else:
                stdout = stderr = OutputPipe()
            childs_ends.callback(os.close, stdout.write_end)
            self._pipes[STDOUT] = stdout
            if not (request.terminal or request.merges_stderr):
                stderr = self._pipes[STDERR] = OutputPipe()
                childs_ends.callback(os.close, stderr.write_end)

            self._pid = self._children.spawn(
                request.argv,
                {**os.environ, "PWD": directory, **request.environment},
                stdout.write_end,
                stdin=childs_stdin,
                stderr=stderr.write_end,
                cwd=directory,
                preexec_fn=take_terminal if request.terminal else None,
            )
            on_failure.pop_all()
        limits.adjust_score(self._pid, limits.EXPENDABLE)
        self._children.watch(self._pid, self._on_exit)
        for mark, pipe in self._pipes.items():
            pipe.attach(functools.partial(self._on_output, mark))
        os.set_blocking(stdin, False)
        return stdin

    def _report_failure(self, error: OSError | ValueError, directory: str) -> None:
        subject, reason, status = self._request.argv[0], str(error), _NOT_RUNNABLE
        if isinstance(error, OSError):
            reason = error.strerror or reason
            if error.filename == directory:
                subject = directory
            elif error.errno == errno.ENOENT:
                reason, status = "command not found", _NOT_FOUND
        is_merged = self._request.terminal or self._request.merges_stderr
        line = f"{subject}: {reason}\n".encode(errors="replace")
        self._on_output(STDOUT if is_merged else STDERR, line)
        self._on_exit(status)

    def _on_output(self, mark: bytes, data: bytes) -> None:
        size = MAX_PAYLOAD - len(mark)
        for start in range(0, len(data), size):
            self._unsent.append(mark + data[start : start + size])
        for pipe in self._pipes.values():
            pipe.hold()
        self._has_news.set()

    def _on_exit(self, status: int) -> None:
        """A child may still hold the pipes, so their end is not waited for."""
        self._pid = 0
        self._status = shell_status(status)
        while self._pipes:
            self._pipes.popitem()[1].detach()
        self._has_news.set()

    async def _send_output(self) -> int:
        """Return the exit status, once all of the output is sent."""
        while True:
            while self._unsent:
                await self._channel.write(self._unsent.popleft())
            if self._status is not None:
                return self._status
            for pipe in self._pipes.values():
                pipe.resume()
            self._has_news.clear()
            await self._has_news.wait()

    async def _feed(self, stdin: int) -> None:
        with contextlib.suppress(ChannelClosedError):
            while True:
                is_within_line = False
                async for data in self._channel.data():
                    await write_all(stdin, data)
                    is_within_line = not data.endswith((b"\n", b"\r"))
                if not self._request.terminal:
                    return
                # A terminal stays open. Within a line, a first Ctrl-D only hands that line over.
                await write_all(stdin, _CTRL_D * 2 if is_within_line else _CTRL_D)

    async def _kill_when_abandoned(self) -> None:
        await self._channel.closed.wait()
        self.signal(signal.SIGKILL)

    async def _kill_after(self, seconds: float) -> None:
        await self.clock.run_out(self.clock.elapsed() + seconds)
        self._timed_out = bool(self._pid)
        self.signal(signal.SIGKILL)


def open_terminal(columns: int, rows: int) -> tuple[int, int]:
    """Return our end and the child's."""
    ours, childs = os.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
    return ours, childs


def take_terminal() -> None:
    """Make stdin the controlling terminal. This runs in the child, before its program does."""
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


async def write_all(descriptor: int, data: bytes) -> None:
    """Write all of `data`, or drop it if the process has closed its input."""
    loop, has_room = asyncio.get_running_loop(), asyncio.Event()
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            has_room.clear()
            loop.add_writer(descriptor, has_room.set)
            try:
                await has_room.wait()
            finally:
                loop.remove_writer(descriptor)
        except OSError:
            return
