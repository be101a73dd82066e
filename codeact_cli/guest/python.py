"""The supervisor's side of a Python worker: hands it requests, and replaces it when it dies."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import signal
import sys
from typing import Any, NamedTuple

from codeact_cli.wire.messages import GuestSetup

from . import limits, processes
from .capture import Capture, OutputPipe
from .environment import ShellState
from .processes import Children, Report, describe_exit, send_signal

_TIME_TO_CLOSE_FILES = 10
_TIME_TO_FORK = 1
_REVIVED = (
    "Variables are as they were before this action. Threads, connections and handles "
    "to child processes did not survive: make them again."
)
_RESTARTED = "Python was restarted, so its unsaved variables and imports are gone. Files are kept."


class _Result(NamedTuple):
    """A worker's result, with the connection on which it now waits for its next request."""

    result: dict[str, Any]
    connection: asyncio.StreamWriter


class PythonWorker:
    def __init__(self, name: str, setup: GuestSetup, shell: ShellState, children: Children) -> None:
        self._arguments = [setup.folders.runtime, shell.workspace, name, str(setup.memory)]
        self._environment = dict(shell.environment)
        self._shell = shell
        self._children = children
        self._pipe = OutputPipe()
        self._news: asyncio.Queue[_Result | int] = asyncio.Queue()  # a report, or an exit status
        self._idle: asyncio.StreamWriter | None = None
        self.has_open_files = False
        self.lost_variables = False  # it stays true until the host has been told
        self._worker = 0
        self._spare = 0
        self._hearing_of_spare: asyncio.Future[None] | None = None
        self._parks_early = False  # whether it forks its spare before the next request comes
        self._older_processes: set[int] = set()
        self._offspring: list[int] = []
        self._starting: asyncio.Future[None] | None = None
        self._program = sys.executable
        self._holds_variables = False

    def warm_up(self) -> asyncio.Future[None]:
        self._starting = self._starting or asyncio.ensure_future(self._start())
        return self._starting

    async def close(self) -> None:
        if self._idle and self.has_open_files:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self.run({"op": "CloseFiles"}), _TIME_TO_CLOSE_FILES)
        self._kill_with_spare()
        if self._idle:
            self._idle.close()
        os.close(self._pipe.write_end)

    async def prepare(self) -> None:
        await asyncio.wait([self.warm_up()])
        self._offspring = []
        self._older_processes = processes.running()

    async def wait_for_spare(self) -> None:
        """The worker reports before it forks, and until then its death would cost the variables."""
        if self._parks_early and self._hearing_of_spare:
            await asyncio.wait([self._hearing_of_spare], timeout=_TIME_TO_FORK)

    async def run(self, request: dict[str, Any], capture: Capture | None = None) -> Report:
        if not self._holds_variables and self._program != self._wanted_program():
            self._kill_with_spare()
            await self._restart()
        if not self._idle or not self._news.empty():
            self._news = asyncio.Queue()
            if not await self._revive_spare():
                fate = await self._restart()
                return Report("killed", note=f"Python had died, so this did not run. {fate}")
            if capture:
                capture.add(f"Python had died since the last action. {_REVIVED}\n".encode())
        self._holds_variables |= request["op"] in ("Run", "RestoreVariables")
        assert self._idle
        shell = self._shell
        request = {**request, "directory": shell.directory, "environment": shell.environment}
        with contextlib.closing(self._idle) as connection:
            self._pipe.attach(capture.add if capture else None)
            connection.write(json.dumps(request, default=vars).encode())
            connection.write_eof()
            result = await self._next_result()
            self._pipe.detach()
            if isinstance(result, int):
                fate = _REVIVED if await self._revive_spare() else await self._restart()
                return Report("killed", f"Python {describe_exit(result)}.", fate)
        shell.directory, shell.environment = result["directory"], result["environment"]
        self.has_open_files = result["has_open_files"]
        return Report(result["status"], note=result["note"], details=result["details"])

    def processor_seconds(self) -> float:
        return processes.processor_seconds(self._worker)

    def interrupt(self) -> None:
        """Interrupt the action and the processes that it started, but not older ones."""
        started = processes.running() - self._older_processes - {self._spare}
        self._offspring = processes.descendants(self._worker, started)
        for pid in filter(None, [self._worker, *self._offspring]):
            send_signal(pid, signal.SIGINT)

    def kill(self) -> None:
        if self._worker and not self._idle:
            send_signal(self._worker, signal.SIGKILL)
        for pid in self._offspring:
            send_signal(pid, signal.SIGKILL)

    def on_report(
        self, report: dict[str, Any], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        if report["pid"] == self._worker:
            self._spare, self._parks_early = 0, report["parks_early"]
            self._hearing_of_spare = asyncio.ensure_future(self._hear_of_spare(reader))
            self._news.put_nowait(_Result(report["result"], writer))

    def _kill_with_spare(self) -> None:
        for pid in filter(None, [self._worker, self._spare]):
            send_signal(pid, signal.SIGKILL)

    async def _hear_of_spare(self, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(ValueError, OSError):
            self._spare = int(await reader.readline())

    async def _next_result(self) -> dict[str, Any] | int:
        self._idle = None
        news = await self._news.get()
        if isinstance(news, int):
            self._worker = 0
            return news
        self._idle = news.connection
        return news.result

    def _wanted_program(self) -> str:
        """A project may ask for another version of Python, which can arrive after the start."""
        wanted = self._environment.get("CODEACT_PYTHON", "")
        return os.path.realpath(wanted) if os.path.exists(wanted) else sys.executable

    async def _start(self) -> None:
        self._program = self._wanted_program()
        # Run as a script, so that the workspace is not on sys.path while the worker loads.
        script = os.path.join(os.path.dirname(__file__), "worker", "__main__.py")
        command = [self._program, script, *self._arguments]
        try:
            pid = self._children.spawn(command, self._environment, self._pipe.write_end)
        except OSError:
            return  # no process can be started now, so the next action tries again
        await self._adopt(pid)

    async def _adopt(self, pid: int) -> bool:
        self._worker, self._spare = pid, 0
        limits.adjust_score(pid, limits.WORKER)
        self._children.watch(pid, self._news.put_nowait)
        return not isinstance(await self._next_result(), int)

    async def _revive_spare(self) -> bool:
        if self._hearing_of_spare:
            await asyncio.wait([self._hearing_of_spare], timeout=_TIME_TO_FORK)
        if not self._spare or not send_signal(self._spare, signal.SIGUSR1):
            return False
        return await self._adopt(self._spare)

    async def _restart(self) -> str:
        self._news = asyncio.Queue()
        self._idle = None
        self.lost_variables |= self._holds_variables
        await self._start()
        return _RESTARTED
