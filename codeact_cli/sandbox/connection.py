"""One life of the guest: starting it, answering its calls, and ending it."""

import asyncio
import contextlib
import json
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from codeact_cli.core import home
from codeact_cli.core.errors import SandboxError
from codeact_cli.core.text import byte_size, one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.sandbox.backends import Backend, GuestProcess
from codeact_cli.sandbox.bundle import BOOT, Bundle
from codeact_cli.sandbox.mounts import Mount
from codeact_cli.wire.frames import ProtocolError
from codeact_cli.wire.link import Channel, ChannelClosedError, Link
from codeact_cli.wire.messages import (
    CallFunction,
    Connect,
    Done,
    GuestSetup,
    Heartbeat,
    Hello,
    JobEnded,
    Listening,
    WireMessage,
)

MAX_CALL = 256 * 1024**2  # for all calls in flight together
_START_TIMEOUT = 120
_log = logging.getLogger(__name__)

Value = TypeVar("Value")


class CallError(Exception):
    """Refuses a call from the sandbox, where it is raised as an ordinary exception."""

    def __init__(self, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind  # the name of a built-in exception


@dataclass(frozen=True)
class Call:
    interpreter: str
    function: str
    arguments: dict[str, Any]
    has_changes: bool = False  # A mirrored workspace has yet to bring these back.


@dataclass(frozen=True)
class Callbacks:
    """What the guest may ask of the host."""

    answer: Callable[[Call], Awaitable[Any]]
    connect: Callable[[str, Channel], Awaitable[None]]
    on_server: Callable[[int], None] | None = None
    on_job_end: Callable[[JobEnded], None] | None = None


def field(arguments: dict[str, Any], name: str, kind: type[Value]) -> Value:
    """Return one of a call's arguments, which the model's code may have made anything."""
    if not isinstance(value := arguments.get(name), kind):
        raise CallError(f"its `{name}` is wrong")
    return value


class ImageInfo(NamedTuple):
    """What the model is told of an image. It is cached, so the model need not wait for a start."""

    python: str
    packages: tuple[str, ...]
    programs: tuple[str, ...]

    @classmethod
    def recall(cls, fingerprint: str) -> "ImageInfo | None":
        with contextlib.suppress(OSError, ValueError):
            python, packages, programs = json.loads(
                (home.cache_folder() / "facts" / fingerprint).read_bytes()
            )
            return cls(python, tuple(packages), tuple(programs))
        return None

    def remember(self, fingerprint: str) -> None:
        with contextlib.suppress(OSError):
            home.write_cached(f"facts/{fingerprint}", json.dumps(self))


class GuestConnection:
    image_info: ImageInfo

    def __init__(
        self, process: GuestProcess, callbacks: Callbacks, heartbeat_timeout: float
    ) -> None:
        self.process = process
        self.doors: tuple[tuple[str, int], ...] = ()  # that it has been asked to open
        self._callbacks = callbacks
        self._hello: asyncio.Future[Hello] = asyncio.get_running_loop().create_future()
        self._bytes_in_calls = 0
        self.link = Link(process.reader, process.writer, self._serve, is_host=True)
        self._running = asyncio.create_task(self.link.run())
        self._beating = asyncio.create_task(self._beat(heartbeat_timeout))

    @classmethod
    async def open(
        cls,
        backend: Backend,
        mounts: list[Mount],
        setup: Callable[[], GuestSetup],
        callbacks: Callbacks,
    ) -> "GuestConnection":
        """`setup` is called once the process runs, when its folders are known."""
        started = time.monotonic()
        bundling = in_thread(Bundle, backend)
        process = await backend.start(BOOT, mounts)
        _log.debug("%s started a process in %.3f s", backend.name, time.monotonic() - started)
        connection = cls(process, callbacks, backend.heartbeat_timeout)
        try:
            bundle = await bundling
            process.writer.write(bundle.line(setup()))
            hello = await connection._await_hello(backend.remedy)
            lists = (
                tuple(one_line(x, 40) for x in each) for each in (hello.packages, hello.programs)
            )
            connection.image_info = ImageInfo(one_line(hello.python, 20), *lists)
            if bundle.wants_bytecode:
                await in_thread(bundle.remember, hello.bytecode)
        except BaseException:
            await connection.close()
            raise
        _log.debug("the guest was ready after %.3f s", time.monotonic() - started)
        return connection

    async def close(self) -> ProtocolError | None:
        """Return what the guest did wrong, if that is what ended it."""
        self._beating.cancel()
        self.link.abort()
        await self.process.remove()
        return await self._running

    async def fate(self) -> str:
        return await self.process.fate() if self.process.fate else ""

    async def _beat(self, timeout: float) -> None:
        with contextlib.suppress(ChannelClosedError):
            while timeout:
                await asyncio.sleep(timeout / 6)
                if self._hello.done():
                    (await self.link.open(Heartbeat())).close()

    async def _await_hello(self, remedy: str) -> Hello:
        outcomes: list[asyncio.Future[Any]] = [self._hello, self._running]
        await asyncio.wait(outcomes, timeout=_START_TIMEOUT, return_when=asyncio.FIRST_COMPLETED)
        if not self._hello.done():
            last_words = self.process.complaints().strip().rpartition("\n")[2]
            violation = self._running.result() if self._running.done() else None
            fault = f"it sent {violation}" if violation else "the guest did not answer"
            cause = one_line(last_words, 200).rstrip(".") or fault
            raise SandboxError(f"The sandbox did not start: {cause}. {remedy}")
        return self._hello.result()

    async def _serve(self, channel: Channel) -> None:
        match await channel.expect(WireMessage):
            case Hello() as hello if not self._hello.done():
                self._hello.set_result(hello)
            case CallFunction() as request:
                await channel.write(await self._respond(request, channel))
                await channel.send(Done())
            case Connect(head):
                await self._callbacks.connect(head, channel)
            case Listening(port) if self._callbacks.on_server:
                self._callbacks.on_server(port)
            case JobEnded() as ending:
                if self._callbacks.on_job_end:
                    self._callbacks.on_job_end(ending)
            case _:
                raise ProtocolError("an unknown request")

    async def _respond(self, request: CallFunction, channel: Channel) -> bytes:
        try:
            arguments = _parsed(await self._read_arguments(channel))
            call = Call(request.interpreter, request.function, arguments, request.has_changes)
            value = await self._callbacks.answer(call)
            response = json.dumps({"value": value}).encode()
            if len(response) > MAX_CALL:
                raise CallError(f"its result is more than {byte_size(MAX_CALL)}; ask for less")
            return response
        except CallError as error:
            return json.dumps({"error": str(error), "kind": error.kind}).encode()

    async def _read_arguments(self, channel: Channel) -> bytearray:
        body, size = bytearray(), 0
        try:
            async for data in channel.data():
                size += len(data)
                if self._bytes_in_calls + len(data) <= MAX_CALL:
                    self._bytes_in_calls += len(data)
                    body += data
        finally:
            self._bytes_in_calls -= len(body)
        if size > len(body):
            raise CallError(f"that is more than {byte_size(MAX_CALL)}; write it to a file instead")
        return body


def _parsed(body: bytearray) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(body), dict):
            return arguments
    # A caller that is killed in mid-call leaves half of its arguments.
    raise CallError("its arguments cannot be read")
