"""What every service does, with bubblewrap for its machines, and the faults that tests ask for."""

import asyncio
import contextlib
import itertools
import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from aiohttp import web

from codeact_cli.core import home
from codeact_cli.sandbox.backends.bubblewrap import find_limits
from codeact_cli.sandbox.backends.bubblewrap.cached_python import ensure_environment
from codeact_cli.sandbox.backends.bubblewrap.jail import OWN, jail_command, jail_environment
from codeact_cli.sandbox.backends.child import removal_of, spawn

KEY = "dummy-key"


class FullError(Exception):
    """The account has all the sandboxes that it may."""


class Machine:
    """It runs one command. As at a real service, that outlives its client's connection."""

    def __init__(self, image, memory, has_network, request):
        self.image, self.memory, self.has_network = image, memory, has_network
        self.request = request  # as the SDK made it
        self.deadline = float("inf")
        self.output = bytearray()
        self.is_over = False  # its command
        self.news = asyncio.Event()
        self.process = None

    async def run(self, command):
        limits = await asyncio.to_thread(find_limits, self.memory)
        disk = tempfile.mkdtemp(prefix="codeact-stand-in-", dir="/var/tmp")
        inside = [*jail_command(network=self.has_network), "--uid", "1000", "--gid", "1000"]
        inside += ["--ro-bind", str(self.image), OWN]
        for number, folder in enumerate(("/workspace", "/tmp", "/var/tmp", "/run")):
            os.mkdir(f"{disk}/{number}")
            inside += ["--bind", f"{disk}/{number}", folder]
        limited = ["bash", "-c", f'{limits.inside}\nexec "$@"', "bash", *command]
        clean_up = [*removal_of(disk), *(["rmdir", str(group)] for group in limits.groups)]
        whole = [*limits.before, *inside, "--remount-ro", "/", *limited]
        self.process = await spawn(whole, jail_environment(), clean_up)
        self._reading = asyncio.create_task(self._read())

    async def write(self, data):
        self.process.writer.write(data)
        await self.process.writer.drain()

    async def end(self):
        if self.process and not self.process.writer.is_closing():
            self.process.writer.transport.abort()
            await self.process.remove()

    def wake(self):
        self.news.set()
        self.news = asyncio.Event()

    async def _read(self):
        while data := await self.process.reader.read(1 << 16):
            self.output += data
            self.wake()
        self.is_over = True
        self.wake()


class StandIn:
    def __init__(self):
        self.machines = {}
        self.images = {}  # each name with its folder
        self.skew = 0  # of its clock
        self.reset()
        self._numbers = itertools.count(1)
        self._connections = set()
        self._base = ensure_environment([], lambda _: None)
        # Beside the base, which is linked rather than copied.
        self._folder = Path(tempfile.mkdtemp(prefix="stand-in-", dir=home.cache_folder()))
        self.index = self._folder / "index"  # the only packages that a build can get
        self.index.mkdir()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._call(self._start())

    def reset(self):
        self.delay = 0  # of a round trip, in seconds
        self.piece = 1 << 16  # the most output that it sends at once
        self.quota = 1000
        self.loses_output = False  # the next piece
        self.requests = []  # the kind of each
        self.builds = []  # the instructions of each
        self.most_at_once = 0

    def stop(self):
        self.expire()
        self.drop_connections()
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        shutil.rmtree(self._folder)

    # Faults

    def expire(self):
        for name in list(self.machines):
            self._call(self.remove(name))

    def end_command(self, machine):
        self._call(machine.end())

    def drop_connections(self):
        async def drop():
            for writer in list(self._connections):
                writer.transport.abort()

        self._call(drop())

    # For each protocol

    async def serve(self, listener):
        """Start to, and return what stops it."""
        raise NotImplementedError

    def now(self):
        return time.monotonic() + self.skew

    def create(self, name, image, memory, has_network, request):
        if len(self.machines) >= self.quota:
            raise FullError
        self.machines[name] = Machine(self.images[image], memory, has_network, request)
        self.most_at_once = max(self.most_at_once, len(self.machines))
        return self.machines[name]

    def new_number(self):
        return next(self._numbers)

    def end_of(self, machine):
        """When it will expire, as things stand."""
        return machine.deadline

    async def remove(self, name):
        if machine := self.machines.pop(name, None):
            await machine.end()
        return bool(machine)

    async def output_of(self, machine, offset=0):
        while offset < len(machine.output) or not machine.is_over:
            if not (data := bytes(machine.output[offset : offset + self.piece])):
                await machine.news.wait()
                continue
            offset += len(data)
            if self.loses_output:
                self.loses_output = False
            else:
                yield data

    async def build(self, name, instructions, files):
        """Return why it failed, if it did. bubblewrap's Python stands for the default image,
        as no registry is at hand, but the steps that add to that are really run."""
        self.builds.append(instructions)
        image = self._base
        if steps := re.findall(r"^RUN (tar -xzf /tmp/(\S+).*)", instructions, re.MULTILINE):
            image = self._folder / str(self.new_number())
            await asyncio.to_thread(shutil.copytree, self._base, image, True, None, os.link)
        for step, archive in steps:
            done = await asyncio.to_thread(self._build_step, image, step, archive, files[archive])
            if done.returncode:
                return f"exit status {done.returncode}: {done.stdout[-200:].decode()}"
        self.images[name] = image
        return ""

    def _build_step(self, image, step, archive, content):
        command = [
            *jail_command(network=False),
            "--tmpfs",
            "/tmp",
            "--file",
            "0",
            f"/tmp/{archive}",
        ]
        command += ["--bind", image, OWN, "--ro-bind", self.index, "/index", "sh", "-c", step]
        environment = {**jail_environment(), "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/index"}
        return subprocess.run(command, input=content, env=environment, stdout=-1, stderr=-2)

    # Its own workings

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self):
        listener = socket.create_server(("127.0.0.1", 0))
        self._inner = listener.getsockname()
        self._stop_serving = await self.serve(listener)
        self._front = await asyncio.start_server(self._pass_on, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._front.sockets[0].getsockname()[1]}"
        self._reaping = asyncio.create_task(self._reap())

    async def _stop(self):
        self._front.close()
        await self._stop_serving()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _reap(self):
        while True:
            await asyncio.sleep(0.05)
            for name in list(self.machines):
                if name in self.machines and self.end_of(self.machines[name]) < self.now():
                    await self.remove(name)

    async def _pass_on(self, reader, writer):
        """Every byte goes through here, whatever the protocol, and takes half of the delay."""
        inner_reader, inner_writer = await asyncio.open_connection(*self._inner)
        self._connections.add(writer)
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(self._copy(reader, inner_writer), self._copy(inner_reader, writer))
        self._connections.discard(writer)

    async def _copy(self, reader, writer):
        def write(data):
            if not writer.is_closing():
                writer.write(data)

        with contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 20):
                self._loop.call_later(self.delay / 2, write, data)
        self._loop.call_later(self.delay / 2, writer.close)


class HttpStandIn(StandIn):
    def routes(self):
        raise NotImplementedError

    async def serve(self, listener):
        @web.middleware
        async def noted(request, handler):
            self.requests.append(handler.__name__)
            return await handler(request)

        app = web.Application(middlewares=[noted], client_max_size=1 << 30)
        app.add_routes(self.routes())
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        return runner.cleanup
