"""Tells the user and the model when a job ends, and lets the user list, follow and stop jobs."""

import asyncio
import contextlib
import re
from collections import deque
from collections.abc import Iterator

from codeact_cli.agent.participant import Step
from codeact_cli.core.errors import SandboxError
from codeact_cli.core.events import Asked, Notice, Told
from codeact_cli.core.records import Action
from codeact_cli.core.text import clock_time, listed, one_line, printable, shorten
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.session.command import ArgumentError, Command, CommandOutput, Table
from codeact_cli.session.context import SessionContext
from codeact_cli.session.feature import Feature
from codeact_cli.wire.messages import (
    JobEnded,
    JobList,
    JobOutput,
    JobState,
    ListJobs,
    ReadJob,
    StopJob,
)

_ENDINGS_KEPT = 10  # until the model's next step
_LAST_LINES = 2000  # characters
_FOLLOWED = 10_000
_PAUSE = 0.2  # seconds between two looks at a log that the user follows
_TIME_TO_LIST = 2
_ARGUMENT = re.compile(r"(follow|stop)? ?%?(\d{1,9})")
_IN_BASH = "`command &` starts a job. In a later block, `wait %1`, `jobs` and `kill %1` work."
_IN_PYTHON = (
    "For a debugger, a REPL or a prompt: job = spawn(command, terminal=True), then "
    'job.send("text\\n"), job.read(until=REGEX, timeout=30), job.screen(), job.wait(), job.stop().'
)


class Jobs(Feature):
    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._untold: deque[JobEnded] = deque(maxlen=_ENDINGS_KEPT)
        self._has_run_code = asyncio.Event()  # A sub-agent's copy of this feature shares it.

    def equip(self, spec: SandboxSpec) -> SandboxSpec:
        return spec | SandboxSpec(on_job_end=self._note_ending)

    async def start(self) -> None:
        self.cleanup.push_async_callback(self._name_what_ends)

    def system_prompt(self) -> Iterator[str]:
        agent = self.config.agent
        if "bash" in agent.languages:
            yield f"{_IN_BASH} You are told when a job ends."
        if "python" in agent.languages and agent.imports != "strict":
            yield _IN_PYTHON

    def commands(self) -> list[Command]:
        summary = "List the background jobs, or follow or stop one."
        return [Command("jobs", "[follow N | stop N]", summary, self._command, runs_in_turn=True)]

    async def before_turn(self, asked: Asked) -> Asked:
        self._tell_model()
        return asked

    async def before_run(self, action: Action, sandbox: Sandbox) -> None:
        self._has_run_code.set()

    async def after_step(self, step: Step) -> None:
        self._tell_model()

    def _note_ending(self, ending: JobEnded) -> None:
        if len(self._untold) < _ENDINGS_KEPT:
            self.emit(Notice(f"{_ended(ending.job)}: {one_line(ending.job.name, 100)}"))
        self._untold.append(ending)

    def _tell_model(self) -> None:
        """The main agent also hears of the jobs that its sub-agents have left."""
        session = self.session
        for ending in [
            x for x in self._untold if x.interpreter == session.name or not session.depth
        ]:
            self._untold.remove(ending)
            job, lines = ending.job, shorten(printable(ending.last_lines), _LAST_LINES)
            said = f"{_ended(job)}: {one_line(job.name, 200)}"
            self.emit(
                Told(f"{said}\nThe end of {one_line(job.log, 200)}:\n{lines}" if lines else said)
            )

    async def _name_what_ends(self) -> None:
        if not self._has_run_code.is_set():
            return
        with contextlib.suppress(SandboxError, TimeoutError):
            async with asyncio.timeout(_TIME_TO_LIST):
                there = await self._list()
            names = [f"job %{job.number} ({job.name})" for job in there.jobs if job.status is None]
            names += [f"the server on port {port} ({name})" for port, name in there.servers]
            if names:
                text = f"These were still running, and end with the session: {listed(names)}."
                self.emit(Notice(text, "warning"))

    async def _command(self, argument: str) -> CommandOutput:
        if not argument:
            there = await self._list()
            rows = [(f"%{job.number}", *_cells(job)) for job in there.jobs]
            rows += [(f"port {port}", "listening", "", name, "") for port, name in there.servers]
            return (
                Table([tuple(one_line(x, 200) for x in row) for row in rows])
                if rows
                else "No jobs."
            )
        if not (match := _ARGUMENT.fullmatch(argument)):
            raise ArgumentError("Write it as /jobs, /jobs follow N or /jobs stop N.")
        if match[1] == "stop":
            await self.session.sandbox.ask(StopJob(int(match[2])), JobState, "stop the job")
        else:
            await self._follow(int(match[2]))
        return None

    async def _list(self) -> JobList:
        return await self.session.sandbox.ask(ListJobs(), JobList, "list its jobs")

    async def _follow(self, number: int) -> None:
        size = -1
        while True:
            request = ReadJob(number, max(size, 0))
            new = await self.session.sandbox.ask(request, JobOutput, "follow the job")
            if size < 0 and new.job.status is None:
                self.emit(Notice(f"Following job %{number}. Ctrl-C leaves it running."))
            if text := printable(new.text[-_FOLLOWED:]).rstrip("\n"):
                self.emit(Notice(text))
            if new.job.status is not None:
                return
            size = new.size
            await asyncio.sleep(_PAUSE)


def _ended(job: JobState) -> str:
    return f"Job %{job.number} ended with status {job.status} after {_time_of(job)}"


def _cells(job: JobState) -> tuple[str, ...]:
    state = "running" if job.status is None else f"status {job.status}"
    return state, _time_of(job), job.name, job.log


def _time_of(job: JobState) -> str:
    """The sandbox may have sent any number."""
    return clock_time(job.seconds if 0 <= job.seconds < 10**9 else 0)
