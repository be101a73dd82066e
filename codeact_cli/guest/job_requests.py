"""Answers what Python's `spawn`, and bash's `wait`, `kill` and `jobs`, ask of the supervisor."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
from typing import Any

from codeact_cli.wire.link import RequestFailedError

from . import limits
from .bash_jobs import job_name, parse_listing
from .capture import OutputPipe
from .clock import Clock
from .jobs import Job, Jobs
from .plain_process import open_terminal, take_terminal, write_all

COLUMNS, ROWS = 120, 40
_PAUSE, _PAUSES_TO_SETTLE = 0.2, 10
# The host draws screens as the Linux console does. The rest keeps prompts from being redrawn.
_FOR_TERMINAL = {
    "TERM": "linux",
    "NO_COLOR": "1",
    "PYTHON_BASIC_REPL": "1",
    "PROMPT_TOOLKIT_NO_CPR": "1",
}


class JobRequests:
    """Each public method is a request. A job of `spawn` is known by its process's id."""

    def __init__(self, jobs: Jobs, interpreter: str, clock: Clock) -> None:
        self._jobs, self._interpreter, self._clock = jobs, interpreter, clock

    async def spawn(
        self, argv: list[str], name: str, terminal: bool, directory: str, variables: dict[str, str]
    ) -> dict[str, Any]:
        if terminal:
            stdin, childs_stdin = open_terminal(COLUMNS, ROWS)
            pipe = OutputPipe((os.dup(stdin), os.dup(childs_stdin)))
        else:
            (childs_stdin, stdin), pipe = os.pipe(), OutputPipe()
        try:
            pid = self._jobs.children.spawn(
                argv,
                {**variables, **_FOR_TERMINAL} if terminal else variables,
                pipe.write_end,
                stdin=childs_stdin,
                cwd=directory,
                preexec_fn=take_terminal if terminal else None,
            )
        except (OSError, ValueError) as error:
            os.close(stdin)
            raise RequestFailedError(str(error)) from None
        finally:
            os.close(childs_stdin)
            os.close(pipe.write_end)
        os.set_blocking(stdin, False)
        limits.adjust_score(pid, limits.EXPENDABLE)
        number, log = self._jobs.highest_number + 1, self._jobs.new_log(pipe)
        job = Job(number, job_name(name), [pid], log, self._interpreter)
        job.stdin, job.has_terminal = stdin, terminal
        self._jobs.adopt(job)
        return {"pid": pid, "number": job.number, "name": job.name, "log": log.path}

    async def send(self, pid: int, text: str) -> None:
        if (job := self._named(str(pid))).status is not None:
            raise RequestFailedError(f"the job has ended, with status {job.status}")
        stdin = os.dup(job.stdin)  # The job's own is closed as it ends.
        try:
            await write_all(stdin, text.encode(errors="replace"))
        finally:
            os.close(stdin)

    async def take(self, pid: int, seconds: float) -> str | None:
        """Return the output that is new, once there is any. None says that there will be none."""
        job = self._named(str(pid))
        job.log.has_news.clear()
        if job.status is None and job.read_up_to == job.log.size:
            await self._wait(job.log.has_news, seconds)
        data, job.read_up_to = job.log.since(job.read_up_to), job.log.size
        return data.decode("latin-1") if data or job.status is None else None

    async def recent(self, pid: int) -> dict[str, Any]:
        log = self._named(str(pid)).log
        for _ in range(_PAUSES_TO_SETTLE):
            size = log.size
            await asyncio.sleep(_PAUSE)
            if size == log.size > 0:
                break
        text = log.since(0).decode(errors="replace")
        return {"text": text, "columns": COLUMNS, "rows": ROWS}

    async def status(self, pid: int, seconds: float | None) -> int | None:
        job = self._named(str(pid))
        await self._wait(job.ended, seconds)
        return job.status

    async def stop(self, pid: int) -> int | None:
        job = self._named(str(pid))
        job.is_stopped = True
        await job.stop()
        return job.status

    # For bash. Each returns what to print, and an exit status.

    async def wait(self, words: list[str]) -> tuple[str, int]:
        if words:
            await self._wait((job := self._named(words[0])).ended)
            return "", job.status or 0
        for job in self._jobs.running:
            if job.interpreter == self._interpreter:
                await self._wait(job.ended)
        return "", 0

    async def pids(self, words: list[str]) -> tuple[str, int]:
        if (job := self._named(words[0])).status is not None:
            raise RequestFailedError(f"{words[0]}: it has ended, with status {job.status}")
        return " ".join(map(str, job.processes())), 0

    async def jobs(self, words: list[str]) -> tuple[str, int]:
        highest, listing, *arguments = words
        options = "".join(word for word in arguments if word.startswith("-"))
        numbers = [word[1:] for word in arguments if word.startswith("%")]
        rows = {job.number: (job.pids[0], job.status, job.name) for job in self._jobs.latest()}
        for own in parse_listing(listing):
            rows[int(highest) + own.number] = next(iter(own.statuses)), own.status, own.name
        lines = []
        for number, (pid, status, name) in sorted(rows.items()):
            is_wanted = status is None or not re.search("[pr]", options)
            if is_wanted and (not numbers or str(number) in numbers):
                state = {None: "Running", 0: "Done"}.get(status, f"Exit {status}")
                line = f"[{number}]  {f'{pid} ' if 'l' in options else ''}{state:24}{name}"
                lines.append(f"{pid if 'p' in options else line}\n")
        return "".join(lines), 0

    def _named(self, word: str) -> Job:
        """`word` is a process's id, or names a job as bash does."""
        newest_first = [*reversed(self._jobs.running), *reversed(self._jobs.all)]
        for job in newest_first[word == "%-" :]:
            is_named = word in ("%", "%%", "%+", "%-", f"%{job.number}", *map(str, job.pids))
            if is_named or (re.match(r"%\D", word) and job.name.startswith(word[1:])):
                return job
        raise RequestFailedError(f"{word}: no such job")

    async def _wait(self, event: asyncio.Event, seconds: float | None = None) -> None:
        with self._clock.waiting_for_job(), contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(event.wait(), seconds)
