"""Background jobs. The supervisor adopts them, so that they outlast the action that began them."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence

from codeact_cli.portable.plain_text import as_seen
from codeact_cli.wire.link import RequestFailedError
from codeact_cli.wire.messages import JobEnded, JobOutput, JobState

from .capture import OutputPipe
from .processes import Children, descendants, running, send_signal, shell_status

_LARGEST_LOG = 16 * 1024**2
_RECENT = 256 * 1024  # bytes of a log that are held in memory, and that stay when it is cut
_ENDED_KEPT = 50
_LAST_LINES = 10
_LAST_BYTES = 2000
_FOLLOWED_BYTES = 8000
_TIME_TO_END = 2  # between the request to end and the kill


class JobLog:
    """What comes through one pipe. The jobs of one bash action share it, as they would a screen."""

    def __init__(self, path: str, pipe: OutputPipe) -> None:
        self.path = path
        self.size = 0  # of all that has come
        self.has_news = asyncio.Event()
        self._recent = bytearray()
        self._size_on_disk = 0
        self._pipe = pipe
        self._write(b"", "wb")
        pipe.attach(self._add, is_paced=True)

    def since(self, size: int) -> bytes:
        """Return what has come since then, or the most recent part of it."""
        self._pipe.drain()
        new = self.size - size
        lost = b"[... earlier output is left out ...]\n" if new > len(self._recent) else b""
        return lost + self._recent[-new:] if new > 0 else b""

    def remove(self) -> None:
        self._pipe.attach(None)
        with contextlib.suppress(OSError):
            os.remove(self.path)

    def _add(self, data: bytes) -> None:
        self.size += len(data)
        self._recent += data
        del self._recent[:-_RECENT]
        if self._size_on_disk + len(data) <= _LARGEST_LOG:
            self._write(data, "ab")
        else:
            self._size_on_disk = 0
            dropped = b"[... the first %d bytes were dropped ...]\n" % (self.size - _RECENT)
            self._write(dropped + self._recent, "wb")
        self.has_news.set()

    def _write(self, data: bytes, mode: str) -> None:
        self._size_on_disk += len(data)
        with contextlib.suppress(OSError), open(self.path, mode) as file:  # The disk may be full.
            file.write(data)


class Job:
    def __init__(
        self, number: int, name: str, pids: Sequence[int], log: JobLog, interpreter: str
    ) -> None:
        """The last of `pids` gives the status, as in a pipeline."""
        self.number, self.name, self.pids, self.log = number, name, pids, log
        self.interpreter = interpreter
        self.status: int | None = None
        self.ended = asyncio.Event()
        self.stdin = -1  # of a job that `spawn` has started
        self.has_terminal = False
        self.read_up_to = 0
        self.is_stopped = False  # by somebody who then needs no word of its end
        self._statuses: dict[int, int] = {}
        self._started = self._ended_at = time.monotonic()
        self._redirected_to = ""

    @property
    def state(self) -> JobState:
        seconds = (time.monotonic() if self.status is None else self._ended_at) - self._started
        return JobState(self.number, self.name, self._log_path(), seconds, self.status)

    def processes(self) -> list[int]:
        everything = running()
        own = [pid for pid in self.pids if pid not in self._statuses]
        return own + [child for pid in own for child in descendants(pid, everything)]

    def note_exit(self, pid: int, status: int) -> None:
        self._statuses[pid] = shell_status(status)
        if len(self._statuses) == len(self.pids):
            self.status, self._ended_at = self._statuses[self.pids[-1]], time.monotonic()
            if self.stdin >= 0:
                os.close(self.stdin)
                self.stdin = -1
            self.ended.set()
            self.log.has_news.set()

    async def stop(self) -> None:
        processes = self.processes()
        # An interactive shell or debugger ignores SIGTERM.
        for pid in processes:
            send_signal(pid, signal.SIGHUP if self.has_terminal else signal.SIGTERM)
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self.ended.wait(), _TIME_TO_END)
        for pid in {*processes, *self.processes()}:
            send_signal(pid, signal.SIGKILL)
        await self.ended.wait()

    def follow(self, size: int) -> JobOutput:
        return JobOutput(self.state, *self._output_since(size, _FOLLOWED_BYTES))

    def last_lines(self) -> str:
        text, _ = self._output_since(self.read_up_to, _LAST_BYTES)
        return "\n".join(as_seen(text).rstrip().split("\n")[-_LAST_LINES:])

    def _output_since(self, size: int, most: int) -> tuple[str, int]:
        if self._log_path() == self.log.path:
            return self.log.since(size)[-most:].decode(errors="replace"), self.log.size
        if not os.path.isfile(self._redirected_to):  # A FIFO in its place would block.
            return "", size
        with contextlib.suppress(OSError), open(self._redirected_to, "rb") as file:
            end = file.seek(0, os.SEEK_END)
            file.seek(max(size if size <= end else 0, end - most))
            return file.read(most).decode(errors="replace"), file.tell()
        return "", size

    def _log_path(self) -> str:
        """A job that has sent its output to a file has that for its log."""
        if self.status is None and not self._redirected_to:
            with contextlib.suppress(OSError):
                if os.path.isfile(target := os.readlink(f"/proc/{self.pids[-1]}/fd/1")):
                    self._redirected_to = target
        return self._redirected_to or self.log.path


class Jobs:
    def __init__(self, folder: str, children: Children, on_end: Callable[[JobEnded], None]) -> None:
        self.children = children
        self.all: list[Job] = []  # the oldest first
        self._folder = folder
        self._on_end = on_end
        self._logs = itertools.count(1)

    @property
    def running(self) -> list[Job]:
        return [job for job in self.all if job.status is None]

    @property
    def highest_number(self) -> int:
        """As in bash, a number is used again once no later job runs."""
        return max((job.number for job in self.running), default=0)

    def latest(self) -> list[Job]:
        """Return the job that each number now stands for."""
        return [job for _, job in sorted({job.number: job for job in self.all}.items())]

    def numbered(self, number: int) -> Job:
        for job in reversed(self.all):
            if job.number == number:
                return job
        raise RequestFailedError(f"there is no job {number}")

    def new_log(self, pipe: OutputPipe) -> JobLog:
        return JobLog(os.path.join(self._folder, f"job-{next(self._logs)}.log"), pipe)

    def adopt(self, job: Job, statuses: Mapping[int, int | None] = {}) -> None:
        """`statuses` has those of its processes that ended within the action that began it."""
        self._forget_oldest()
        if any(job.number == other.number for other in self.running):
            job.number = self.highest_number + 1  # Another agent has taken that one meanwhile.
        self.all.append(job)
        for pid, status in statuses.items():
            if status is not None:
                job.note_exit(pid, status)
        for pid in (pid for pid in job.pids if statuses.get(pid) is None):
            self.children.watch_orphan(pid, functools.partial(self._note_exit, job, pid))

    def _note_exit(self, job: Job, pid: int, status: int) -> None:
        job.note_exit(pid, status)
        if job.status is not None and not job.is_stopped:
            self._on_end(JobEnded(job.state, job.interpreter, job.last_lines()))

    def _forget_oldest(self) -> None:
        for job in [job for job in self.all if job.status is not None][:-_ENDED_KEPT]:
            self.all.remove(job)
            if not any(other.log is job.log for other in self.all):
                job.log.remove()
