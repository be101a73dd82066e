"""An interpreter: a Python, a bash, the state that they share, and the clock on their actions."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from codeact_cli.wire import messages
from codeact_cli.wire.link import Channel, RequestFailedError
from codeact_cli.wire.messages import GuestSetup, InterpreterRequest, Run, RunResult, WireMessage

from .bash import Bash
from .capture import Capture, OverflowFiles
from .environment import ShellState
from .processes import Children, Report
from .python import PythonWorker

_GRACE = 0.5  # between the interrupt and the kill; Ctrl-C must be over within a second


class Clock:
    """One action's time, which stands still while the action waits for the host."""

    def __init__(self) -> None:
        self._waiters = 0
        self._stopped_at = 0.0
        self._started = time.monotonic()  # moved on by each pause

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        if not self._waiters:
            self._stopped_at = time.monotonic()
        self._waiters += 1
        try:
            yield
        finally:
            self._waiters -= 1
            if not self._waiters:
                self._started += time.monotonic() - self._stopped_at

    async def run_out(
        self, seconds: float, processor_seconds: Callable[[], float] = lambda: 0
    ) -> None:
        """Return once `seconds` have passed on this clock, or have been spent computing.

        Computing always counts, even while another of the action's threads waits for the host.
        """
        before = processor_seconds()
        while (left := seconds - max(self.elapsed(), processor_seconds() - before)) > 0:
            await asyncio.sleep(max(left, 0.01))

    def elapsed(self) -> float:
        return (self._stopped_at if self._waiters else time.monotonic()) - self._started


class Interpreter:
    def __init__(
        self, name: str, setup: GuestSetup, children: Children, overflow_files: OverflowFiles
    ) -> None:
        self.shell = ShellState(setup.folders.workspace)
        self.python = PythonWorker(name, setup, self.shell, children)
        self.clock = Clock()
        self.request_number = 0  # a call with another number is from an earlier action's thread
        self._bash = Bash(os.path.join(setup.folders.runtime, f"bash-{name}"), self.shell, children)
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
        self.clock = Clock()
        computing = self.python.processor_seconds if runner is self.python else lambda: 0
        action = asyncio.ensure_future(work)
        stop = asyncio.ensure_future(channel.receive())
        alarm = asyncio.ensure_future(self.clock.run_out(request.timeout, computing))
        await asyncio.wait([action, stop, alarm], return_when=asyncio.FIRST_COMPLETED)
        alarm.cancel()
        timed_out = stop.cancel()
        if action.done():
            return action.result()

        runner.interrupt()
        await asyncio.wait([action], timeout=_GRACE)
        runner.kill()
        report = await action
        if not timed_out:
            return report._replace(status="interrupted", cause="Interrupted.")
        cause = f"Timed out: stopped at the limit of {request.timeout:g} s."
        return report._replace(status="timeout", cause=cause)
