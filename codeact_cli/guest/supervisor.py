"""The guest's first process: serves the host's requests until the stream closes."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import json
import os
import sys
from typing import Any

from codeact_cli.wire import messages
from codeact_cli.wire.frames import MAX_PAYLOAD, ProtocolError
from codeact_cli.wire.link import (
    MAX_CHANNELS,
    Channel,
    ChannelClosedError,
    Link,
    RequestFailedError,
)
from codeact_cli.wire.messages import Done, GuestSetup, WireMessage

from . import files, network, servers
from .capture import OverflowFiles
from .doors import Doors
from .environment import installed_packages, prepare_environment, useful_programs
from .interpreter import Interpreter
from .job_requests import JobRequests
from .jobs import Jobs
from .mirror import Mirror
from .plain_process import PlainProcess
from .processes import Children, become_supervisor, end_sandbox

_LONGEST_REPORT = 256 * 1024**2  # far above the host's limit, so that the host does the refusing


class Supervisor:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, setup: GuestSetup
    ) -> None:
        self._link = Link(reader, writer, self._serve_host, is_host=False)
        self._setup = setup
        self._children = Children()
        self._jobs = Jobs(setup.folders.scratch, self._children, self._announce)
        self._announcing: set[asyncio.Future[None]] = set()
        self._doors = Doors(self._link, os.path.join(setup.folders.runtime, messages.HOSTS))
        self._overflow_files = OverflowFiles(setup.folders.scratch)
        self._mirror = None
        if setup.unmirrored is not None:
            self._mirror = Mirror(setup.folders.workspace, setup.unmirrored)
        self._interpreters: dict[str, Interpreter] = {}
        self._processes: dict[str, PlainProcess] = {}
        self._end_without_heartbeat: asyncio.TimerHandle | None = None
        # Calls and the proxy together stay under the limit, as the host frees a channel later.
        self._calls = asyncio.Semaphore(MAX_CHANNELS // 2)

    async def serve(self, bytecode: dict[str, str]) -> None:
        own_port = await network.Proxy(self._doors).start() if self._setup.proxy else 0
        prepare_environment(self._setup, own_port)
        address = os.path.join(self._setup.folders.runtime, "socket")
        await asyncio.start_unix_server(
            self._serve_local, address, limit=_LONGEST_REPORT, backlog=1024
        )
        self._interpreter("main").python.warm_up()
        self._hear_heartbeat()
        there = tuple(installed_packages()), tuple(useful_programs())
        hello = messages.Hello(sys.version.split()[0], *there, bytecode)
        (await self._link.open(hello)).close()
        if self._setup.report_servers:
            self._reporting = asyncio.ensure_future(servers.report_each(self._link))
        await self._link.run()
        try:
            await self._discard(None)
        finally:
            end_sandbox()

    async def _serve_host(self, channel: Channel) -> None:
        request = await channel.expect(WireMessage)
        reply: WireMessage = Done()
        if isinstance(request, messages.InterpreterRequest):
            reply = await self._interpret(request, channel)
        elif isinstance(request, messages.StartProcess):
            reply = await self._run_process(request, channel)
        elif isinstance(request, (messages.SignalProcess, messages.LimitProcess)):
            self._control_process(request)
        elif isinstance(request, (messages.ListJobs, messages.ReadJob, messages.StopJob)):
            reply = await self._attend_to_jobs(request)
        elif isinstance(request, messages.OpenDoors):
            reply = await self._doors.open(request.addresses)
        elif isinstance(request, messages.Dial):
            await network.dial(request.port, channel)
            return
        elif isinstance(request, messages.PauseClocks):
            with self._pause_clocks():
                await channel.closed.wait()
            return
        elif isinstance(request, messages.Heartbeat):
            self._hear_heartbeat()
        elif isinstance(request, messages.Discard):
            await self._discard(request.interpreter)
        else:
            await self._move_files(request, channel)
        await channel.send(reply)

    async def _move_files(self, request: WireMessage, channel: Channel) -> None:
        if isinstance(request, messages.Upload):
            self._export(request.variable, request.path)
            await files.receive(request.path, channel)
        elif isinstance(request, messages.Download):
            await files.send(request, channel)
        elif isinstance(request, messages.ReadTree) and self._mirror:
            await self._mirror.send_changes(request, channel)
        elif isinstance(request, messages.WriteTree):
            await self._write_tree(channel)
        else:
            raise RequestFailedError(f"{type(request).__name__} is not a request")

    async def _run_process(self, request: messages.StartProcess, channel: Channel) -> WireMessage:
        process = self._processes[request.name] = PlainProcess(request, channel, self._children)
        try:
            return await process.run(self._setup.folders.workspace)
        finally:
            del self._processes[request.name]

    def _control_process(self, request: messages.SignalProcess | messages.LimitProcess) -> None:
        process = self._processes.get(request.name)
        if not process:  # it has ended
            return
        if isinstance(request, messages.SignalProcess):
            process.signal(request.number)
        else:
            process.limit(request.seconds)

    async def _attend_to_jobs(
        self, request: messages.ListJobs | messages.ReadJob | messages.StopJob
    ) -> WireMessage:
        if isinstance(request, messages.ListJobs):
            states = tuple(job.state for job in self._jobs.latest())
            return messages.JobList(states, tuple(servers.listening().items()))
        job = self._jobs.numbered(request.number)
        if isinstance(request, messages.ReadJob):
            return job.follow(request.size)
        await job.stop()
        return job.state

    def _announce(self, ending: messages.JobEnded) -> None:
        async def send() -> None:
            with contextlib.suppress(ChannelClosedError):
                async with self._calls:
                    with await self._link.open(ending) as channel:
                        await channel.closed.wait()

        self._announcing.add(task := asyncio.ensure_future(send()))
        task.add_done_callback(self._announcing.discard)

    async def _interpret(
        self, request: messages.InterpreterRequest, channel: Channel
    ) -> WireMessage:
        reply = await self._interpreter(request.interpreter).serve(request, channel)
        if isinstance(reply, messages.RunResult) and self._has_changes():
            return dataclasses.replace(reply, has_changes=True)
        return reply

    def _has_changes(self) -> bool:
        return bool(self._mirror and self._mirror.has_changes())

    async def _write_tree(self, channel: Channel) -> None:
        workspace, mirror = self._setup.folders.workspace, self._mirror
        await files.write_tree(workspace, channel, mirror.adopt if mirror else lambda _: None)
        if mirror:
            await mirror.settle()

    def _interpreter(self, name: str) -> Interpreter:
        if name not in self._interpreters:
            self._interpreters[name] = Interpreter(
                name, self._setup, self._jobs, self._overflow_files
            )
        return self._interpreters[name]

    async def _discard(self, wanted: str | None) -> None:
        for name in list(self._interpreters):
            if wanted in (name, None) and name in self._interpreters:
                await self._interpreters[name].python.close()
                self._interpreters.pop(name, None)

    def _export(self, variable: str | None, value: str) -> None:
        if not variable:
            return
        os.environ[variable] = value
        for interpreter in self._interpreters.values():
            interpreter.shell.environment[variable] = value

    def _hear_heartbeat(self) -> None:
        if self._end_without_heartbeat:
            self._end_without_heartbeat.cancel()
        if seconds := self._setup.heartbeat_timeout:
            loop = asyncio.get_running_loop()
            self._end_without_heartbeat = loop.call_later(seconds, end_sandbox)

    async def _serve_local(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """Serve one connection from a worker, a thread or child process of one, or a program."""
        bad_input = (ValueError, KeyError, TypeError, ProtocolError)
        with contextlib.suppress(*bad_input, OSError, ChannelClosedError, RequestFailedError):
            header = json.loads(await reader.readline())
            if header["op"] == "report":
                self._interpreters[header["interpreter"]].python.on_report(header, reader, writer)
                return
            if header["op"] == "job":
                await self._answer_about_job(header, reader, writer)
            else:
                name, has_changes = header["interpreter"], self._has_changes()
                call = messages.CallFunction(name, header["function"], has_changes)
                with self._pause_for(name, header["number"]):
                    await self._relay(call, reader, writer)
        writer.close()

    async def _answer_about_job(
        self, header: dict[str, Any], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """The request is dropped if its caller goes, as one that has run out of time does."""
        name = header["interpreter"]
        requests = JobRequests(self._jobs, name, self._interpreters[name].clock)
        work = asyncio.ensure_future(getattr(requests, header["request"])(**header["arguments"]))
        gone = asyncio.ensure_future(reader.read())
        await asyncio.wait([work, gone], return_when=asyncio.FIRST_COMPLETED)
        gone.cancel()
        if not work.cancel():
            try:
                writer.write(json.dumps({"value": work.result()}).encode())
            except RequestFailedError as failure:
                writer.write(json.dumps({"error": str(failure)}).encode())

    def _pause_for(self, name: str, request_number: int) -> contextlib.AbstractContextManager[Any]:
        if not name:  # the caller is a program, which any interpreter may have started
            return self._pause_clocks()
        interpreter = self._interpreters[name]
        is_current = request_number == interpreter.request_number
        return interpreter.clock.paused() if is_current else contextlib.nullcontext()

    def _pause_clocks(self) -> contextlib.ExitStack:
        pauses = contextlib.ExitStack()
        for interpreter in self._interpreters.values():
            pauses.enter_context(interpreter.clock.paused())
        for process in self._processes.values():
            pauses.enter_context(process.clock.paused())
        return pauses

    async def _relay(
        self, call: WireMessage, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        async with self._calls:
            with await self._link.open(call) as channel:
                while data := await reader.read(MAX_PAYLOAD):
                    await channel.write(data)
                await channel.send(Done())
                async for data in channel.data():
                    writer.write(data)
                    await writer.drain()


async def _serve(setup: GuestSetup, bytecode: dict[str, str]) -> None:
    # The stream moves to private descriptors, so that no stray print can corrupt it.
    incoming, outgoing = open(os.dup(0), "rb", 0), open(os.dup(1), "wb", 0)  # noqa: SIM115
    with open(os.devnull, "r+b") as null:
        os.dup2(null.fileno(), 0)
        os.dup2(null.fileno(), 1)

    loop = asyncio.get_running_loop()
    reader = asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), incoming)
    transport, protocol = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, outgoing)
    writer = asyncio.StreamWriter(transport, protocol, None, loop)
    become_supervisor()
    await Supervisor(reader, writer, setup).serve(bytecode)


def main(setup: dict[str, Any], bytecode: dict[str, str]) -> None:
    asyncio.run(_serve(GuestSetup(**setup), bytecode))
