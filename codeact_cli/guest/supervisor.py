"""The guest's first process: serves the host's requests until the stream closes."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import platform

from . import files, packages
from .capture import Spills
from .frames import MAX_PAYLOAD
from .interpreter import Interpreter
from .link import MAX_CHANNELS, MAX_MESSAGE, Channel, ChannelClosedError, Link, Message
from .place import Folders, prepare_environment
from .processes import Children, become_supervisor


class Supervisor:
    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        folders: Folders,
        memory_limit: int,
    ) -> None:
        self._link = Link(reader, writer, self._serve_host, is_host=False)
        self._folders = folders
        self._memory_limit = memory_limit
        self._children = Children()
        self._spills = Spills(folders.scratch)
        self._interpreters: dict[str, Interpreter] = {}
        # Half the allowance, since the host counts a channel until it has finished with it.
        self._calls = asyncio.Semaphore(MAX_CHANNELS // 2)

    async def serve(self) -> None:
        address = os.path.join(self._folders.runtime, "socket")
        await asyncio.start_unix_server(self._serve_local, address, limit=MAX_MESSAGE, backlog=1024)
        self._interpreter("main").python.warm_up()
        hello = {
            "op": "hello",
            "python": platform.python_version(),
            "packages": packages.installed(),
        }
        (await self._link.open(hello)).close()
        await self._link.run()
        os._exit(0)  # at once: this is what ends the sandbox when the host is gone

    def _interpreter(self, name: str) -> Interpreter:
        if name not in self._interpreters:
            self._interpreters[name] = Interpreter(
                name, self._folders, self._memory_limit, self._children, self._spills
            )
        return self._interpreters[name]

    async def _serve_host(self, channel: Channel) -> None:
        request = await channel.message()
        if request["op"] == "upload":
            if variable := request["variable"]:
                self._export(variable, request["path"])
            await files.receive(request["path"], channel)
        elif request["op"] == "download":
            await files.send(request["path"], channel)
        elif request["op"] == "discard":
            if interpreter := self._interpreters.pop(request["interpreter"], None):
                interpreter.python.close()
        else:
            await self._interpreter(request["interpreter"]).run(request, channel)

    def _export(self, variable: str, value: str) -> None:
        os.environ[variable] = value
        for interpreter in self._interpreters.values():
            interpreter.place.environment[variable] = value

    async def _serve_local(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """Serve one connection from a worker, or from a thread or child process of one."""
        with contextlib.suppress(ValueError, KeyError, ConnectionError, ChannelClosedError):
            header = json.loads(await reader.readline())
            python = self._interpreters[header["interpreter"]].python
            if header["op"] == "report":
                python.on_report(header, writer)
                return
            if header["op"] == "spare":
                python.on_spare(header["pid"])
            else:
                await self._relay(header, reader, writer)
        writer.close()

    async def _relay(
        self, header: Message, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        async with self._calls:
            with await self._link.open(header) as channel:
                while data := await reader.read(MAX_PAYLOAD):
                    await channel.write(data)
                await channel.end_data()
                async for data in channel.data():
                    writer.write(data)
                    await writer.drain()


async def _serve(folders: Folders, memory_limit: int) -> None:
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
    await Supervisor(reader, writer, folders, memory_limit).serve()


def main(folder_paths: dict[str, str], memory_limit: int) -> None:
    folders = Folders(**folder_paths)
    prepare_environment(folders)
    asyncio.run(_serve(folders, memory_limit))
