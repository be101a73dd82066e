"""What the cloud back ends share: building once, renting, renewing, and giving back."""

import abc
import asyncio
import contextlib
import dataclasses
import functools
import hashlib
import logging
import math
import os
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from codeact_cli.config.sections import SandboxConfig
from codeact_cli.core.errors import SandboxError
from codeact_cli.core.events import Notice, Sink, Working
from codeact_cli.core.records import Finding
from codeact_cli.core.text import one_line
from codeact_cli.sandbox.backends import Backend, GuestProcess
from codeact_cli.sandbox.backends.cloud.stream import Stream, relayed
from codeact_cli.sandbox.backends.dockerfile import write_for_service
from codeact_cli.sandbox.image_sources import default_tag
from codeact_cli.sandbox.mounts import Mount
from codeact_cli.sandbox.recipe import LOST_LAYER, Layer

RENEW_EVERY = 45  # seconds, so that a lifetime outlasts two renewals that fail
_TIME_TO_START = 300
_TIME_FOR_A_CALL = 20
_TIME_TO_CANCEL = 5
_PAUSE_WHEN_FULL = 1
_PATIENCE_WHEN_FULL = 600  # for one of this process's own sandboxes to end
_GRACE_WHEN_FULL = 15  # if it has none, since a service counts those that are starting or ending
_CHECK = "Check your key, your account and the network."
_log = logging.getLogger(__name__)

Box = TypeVar("Box")  # the SDK's handle of a sandbox


@dataclasses.dataclass(frozen=True)
class CloudImage:
    chosen: str | None  # with --image, in place of the default
    layers: tuple[Layer, ...]
    variant: str  # what else the service fixes as it builds

    @property
    def name(self) -> str:
        parts = (self.chosen or default_tag(), self.variant, *(x.fingerprint for x in self.layers))
        return f"codeact-{hashlib.sha256(os.fsencode(repr(parts))).hexdigest()[:16]}"


@dataclasses.dataclass
class _Rented:
    """The sandboxes of all the sessions of this process, such as those of a batch."""

    count: int = 0
    changed: float = 0

    def add(self, more: int) -> None:
        self.count, self.changed = self.count + more, time.monotonic()

    def may_make_room(self, waiting_since: float) -> bool:
        standstill = time.monotonic() - max(waiting_since, self.changed)
        return standstill < (_PATIENCE_WHEN_FULL if self.count else _GRACE_WHEN_FULL)


class CloudBackend(Backend, Generic[Box]):
    mounts_workspace = False
    heartbeat_timeout = 60
    service: ClassVar[str]  # as its maker writes it
    lifetime: ClassVar[int]  # in seconds, from the last renewal
    _rented: ClassVar[_Rented] = _Rented()
    _built: ClassVar[set[str]] = set()
    _building: ClassVar[threading.Lock] = threading.Lock()

    def __init__(self, config: SandboxConfig, layers: list[Layer], emit: Sink) -> None:
        self._emit = emit
        self._megabytes = math.ceil(config.memory / (128 << 20)) * 128
        self._cpus = config.cpus
        self.has_network = config.network == "full"
        self._address = self._log_in()
        if doubt := self._doubt_about_network(config):
            emit(Notice(doubt, "warning"))
        self._ensure_image(CloudImage(config.image, tuple(layers), self._variant()))

    async def start(self, python_source: str, mounts: list[Mount]) -> GuestProcess:
        near, far = socket.socketpair()
        silence = int(self.heartbeat_timeout)
        command = relayed(python_source, silence)
        reader, writer = await asyncio.open_connection(sock=near)
        stream = await Stream.over(far, silence)
        try:
            box = await self._rent()
        except BaseException:
            writer.close()
            stream.close()
            raise
        running = asyncio.create_task(self._keep_running(box, command, stream))

        @functools.cache  # the removal may be asked for twice
        def removal() -> asyncio.Future[Any]:
            running.cancel()
            stream.close()
            return asyncio.gather(self._give_back(box), asyncio.wait([running]))

        async def remove() -> None:
            await asyncio.shield(removal())

        async def fate() -> str:
            return running.result() if running.done() and not running.cancelled() else ""

        return GuestProcess(reader, writer, lambda: stream.complaints, remove, fate)

    @classmethod
    def examine(cls, config: SandboxConfig) -> Iterator[Finding]:
        cls._log_in()
        yield Finding("engine", "ok", f"{cls.service}, with a key")
        if doubt := cls._doubt_about_network(config):
            yield Finding("network", "warning", doubt)
        remedy = "`codeact sandbox build` builds it, unless the service has it."
        yield Finding("image", "warning", f"Not tried, as sandboxes cost money. {remedy}")

    # What each service does in its own way

    @classmethod
    @abc.abstractmethod
    def _log_in(cls) -> str:
        """Return the service's address, or raise SandboxError for a missing key. Send nothing."""

    def _variant(self) -> str:
        return ""

    @abc.abstractmethod
    def _has_image(self) -> bool: ...

    @abc.abstractmethod
    def _build(self, dockerfile: Path) -> None:
        """Block until the service has `image`. The Dockerfile's folder is the context."""

    @abc.abstractmethod
    async def _create(self) -> Box: ...

    @abc.abstractmethod
    def _is_over_quota(self, error: Exception) -> bool: ...

    @abc.abstractmethod
    async def _run(self, box: Box, command: list[str], stream: Stream) -> None:
        """Start the command as root, and then wait in `stream.carry`."""

    @abc.abstractmethod
    async def _renew(self, box: Box, age: int) -> None:
        """Have the sandbox last for `lifetime` from now."""

    @abc.abstractmethod
    async def _remove(self, box: Box) -> None:
        """End the sandbox. It is no error if it has gone already."""

    # The network and the image

    @classmethod
    def _doubt_about_network(cls, config: SandboxConfig) -> str:
        if cls.closes_network or config.network == "full":
            return ""
        doubt = (
            f"{cls.service} cannot turn a sandbox's network off. codeact asks it to let nothing "
            "out, but the model's code may be able to reach any host."
        )
        if not config.accept_open_network:
            raise SandboxError(f"{doubt} To go on all the same: --accept-open-network")
        return doubt

    def _ensure_image(self, image: CloudImage) -> None:
        self.image = image.name
        self.fingerprint = hashlib.sha256(f"{self._address} {self.image}".encode()).hexdigest()
        if self.fingerprint in self._built:
            return
        buildable = tuple(layer for layer in image.layers if layer.script)
        with self._building:
            with self._explained("look for the image"):
                is_there = self.fingerprint in self._built or self._has_image()
            if not is_there and buildable == image.layers:
                self._build_once(image)
            if is_there or buildable == image.layers:
                self._built.add(self.fingerprint)
                return
        self._emit(Notice(LOST_LAYER, "warning"))
        self._ensure_image(dataclasses.replace(image, layers=buildable))

    def _build_once(self, image: CloudImage) -> None:
        self._emit(Notice(f"Building {self.image} on {self.service}. It takes minutes, once."))
        with tempfile.TemporaryDirectory(prefix="codeact-build-") as folder:
            dockerfile = write_for_service(Path(folder), image.chosen, image.layers)
            with self._explained("build the image", "Check --image, --with and --setup."):
                self._build(dockerfile)

    # A sandbox's life

    async def _rent(self) -> Box:
        """Over the quota, wait for one of this process's own to end, as they do in a batch."""
        started = time.monotonic()
        with self._explained("create a sandbox"):
            while True:
                try:
                    return await self._try_renting()
                except Exception as error:
                    if not (self._is_over_quota(error) and self._rented.may_make_room(started)):
                        raise
                self._emit(Working(f"Waiting for room in {self.service}'s quota"))
                await asyncio.sleep(_PAUSE_WHEN_FULL)

    async def _try_renting(self) -> Box:
        async def create() -> Box:
            box = await asyncio.wait_for(self._create(), _TIME_TO_START)
            self._rented.add(1)
            return box

        creating = asyncio.create_task(create())
        try:
            return await asyncio.shield(creating)
        except asyncio.CancelledError:
            with contextlib.suppress(Exception):  # if this fails, the sandbox expires by itself
                await self._give_back(await asyncio.wait_for(creating, _TIME_TO_CANCEL))
            raise

    async def _keep_running(self, box: Box, command: list[str], stream: Stream) -> str:
        """Run the command and keep renewing the sandbox. Return why the command ended."""
        renewing = asyncio.create_task(self._keep_renewing(box))
        try:
            await self._run(box, command, stream)
        except Exception as error:  # each SDK lets several libraries' errors through
            _log.debug("the stream to %s ended", self.service, exc_info=True)
            stream.complaints = stream.complaints or _cause(error)
            return f"{self.service}: {_cause(error)}"
        finally:
            renewing.cancel()
            stream.close()
        return f"{self.service} ended its stream"

    async def _keep_renewing(self, box: Box) -> None:
        started = time.time()  # unlike the monotonic clock, this goes on while a laptop sleeps
        while True:
            await asyncio.sleep(RENEW_EVERY)
            try:
                await asyncio.wait_for(
                    self._renew(box, round(time.time() - started)), _TIME_FOR_A_CALL
                )
            except Exception:
                _log.debug("a renewal failed", exc_info=True)

    async def _give_back(self, box: Box) -> None:
        try:
            with self._explained("remove a sandbox", "It expires within a few minutes."):
                await asyncio.wait_for(self._remove(box), _TIME_FOR_A_CALL)
        except SandboxError as failure:
            self._emit(Notice(str(failure), "warning"))
        finally:
            self._rented.add(-1)

    @contextlib.contextmanager
    def _explained(self, doing: str, remedy: str = _CHECK) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            _log.debug("%s could not %s", self.service, doing, exc_info=True)
            if self._is_over_quota(error):
                remedy = "End other sandboxes, or raise your account's quota."
            raise SandboxError(
                f"{self.service} could not {doing}: {_cause(error)}. {remedy}"
            ) from None


def _cause(error: Exception) -> str:
    return one_line(str(error) or type(error).__name__, 300).rstrip(".")
