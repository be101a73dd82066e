"""An interpreter: a Python, a bash, the state that they share, and the clock on their actions."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Coroutine
from typing import Any

from codeact_cli.wire import messages
from codeact_cli.wire.link import Channel, RequestFailedError
from codeact_cli.wire.messages import GuestSetup, InterpreterRequest, Run, RunResult, WireMessage

from .bash import Bash
from .capture import Capture, OverflowFiles
from .clock import Clock
from .environment import ShellState
from .jobs import Jobs
from .processes import Report
from .python import PythonWorker

_GRACE = 0.5  # between the interrupt and the kill; Ctrl-C must be over within a second


class Interpreter:
    def __init__(
        self, name: str, setup: GuestSetup, jobs: Jobs, overflow_files: OverflowFiles
    ) -> None:
        self.shell = ShellState(setup.folders.workspace)
        self.python = PythonWorker(name, setup, self.shell, jobs.children)
        self.clock = Clock()
        self.request_number = 0  # a call with another number is from an earlier action's thread
        self._bash = Bash(name, setup.folders.runtime, self.shell, jobs)
        self._jobs = jobs
        self._overflow_files = overflow_files
        self._turn = asyncio.Lock()

    async def serve(self, request: InterpreterRequest, channel: Channel) -> WireMessage:
        """Anything more that the host sends on the channel interrupts the request."""
        async with self._turn:
            self.request_number += 1
            try:
                if isinstance(request, Run):
                    return await self._run(request, channel)
                return await self._do_chore(request, channel)
            finally:
                if self.python.lost_variables:
                    await channel.send(messages.Restarted())
                    self.python.lost_variables = False

    async def _run(self, request: Run, channel: Channel) -> RunResult:
        moved = self.shell.recover()
        capture = Capture(channel, request.max_output, self._overflow_files)
        try:
            if request.language == "bash":
                await self.python.wait_for_spare()
                work = self._bash.run(request.code, capture)
                report = await self._on_the_clock(self._bash, work, request, channel)
            else:
                report = await self._in_python(request, channel, capture)
        finally:
            overflow_file = await capture.finish()
        return RunResult(
            report.status,  # type: ignore[arg-type]  # RunResult checks it
            "\n".join(filter(None, [moved, report.cause, report.note])),
            overflow_file,
            has_open_files=self.python.has_open_files,
            has_running_jobs=bool(self._jobs.running),
            directory=self.shell.directory,
            exported=tuple(self.shell.changed_variables()),
            **report.details,
        )

    async def _do_chore(self, request: InterpreterRequest, channel: Channel) -> WireMessage:
        if isinstance(request, messages.RestoreVariables) and request.with_shell:
            self.shell.restore(request.state.shell)
        self.shell.recover()
        report = await self._in_python(request, channel)
        if report.status != "ok":
            raise RequestFailedError(f"{report.cause} {report.note}".strip())
        if isinstance(request, messages.CloseArchives):
            return messages.Done()
        if isinstance(request, messages.ListVariables):
            return messages.Variables(**report.details)
        if isinstance(request, messages.RestoreVariables):
            return messages.RestoredVariables(**report.details)
        saved = messages.SavedVariables(**report.details)
        state = dataclasses.replace(saved.state, shell=self.shell.saved())
        return messages.SavedVariables(state, saved.places)

    async def _in_python(
        self, request: InterpreterRequest, channel: Channel, capture: Capture | None = None
    ) -> Report:
        """The worker gets plain tables, which spares it the import of `wire`."""
        await self.python.prepare()
        plain = {**vars(request), "op": type(request).__name__, "number": self.request_number}
        work = self.python.run(plain, capture)
        return await self._on_the_clock(self.python, work, request, channel)

    async def _on_the_clock(
        self,
        runner: Bash | PythonWorker,
        work: Coroutine[Any, Any, Report],
        request: InterpreterRequest,
        channel: Channel,
    ) -> Report:
        self.clock = Clock(request.time_to_wait if isinstance(request, Run) else 0)
        computing = self.python.processor_seconds if runner is self.python else lambda: 0
        action = asyncio.ensure_future(work)
        stop = asyncio.ensure_future(channel.receive())
        alarm = asyncio.ensure_future(self.clock.run_out(request.timeout, computing))
        await asyncio.wait([action, stop, alarm], return_when=asyncio.FIRST_COMPLETED)
        alarm.cancel()
        timed_out = stop.cancel()
        if action.done():
            return action.result()

        is_asked = not (timed_out or stop.exception())
        if is_asked and isinstance(stop.result(), messages.Background) and runner is self._bash:
            self._bash.send_to_background()
            return await action
        runner.interrupt()
        await asyncio.wait([action], timeout=_GRACE)
        runner.kill()
        report = await action
        if not timed_out:
            return report._replace(status="interrupted", cause="Interrupted.")
        cause = f"Timed out: stopped at the limit of {request.timeout:g} s."
        return report._replace(status="timeout", cause=cause)
