"""A sandbox that lasts a session, even if the process behind it has to be replaced."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

from codeact_cli.errors import SandboxError
from codeact_cli.events import Notice, Sink
from codeact_cli.guest.frames import ProtocolError
from codeact_cli.guest.link import ChannelClosedError, Link
from codeact_cli.sandbox.backends import Backend
from codeact_cli.sandbox.backends.choice import prepare_backend
from codeact_cli.sandbox.connection import Call, CallError, Connection, Facts
from codeact_cli.settings import Settings
from codeact_cli.threads import in_thread

Function = Callable[[Call], Awaitable[Any]]


class Sandbox:
    backend: Backend

    def __init__(self, settings: Settings, emit: Sink) -> None:
        self._settings = settings
        self._emit = emit
        self._connection: Connection | None = None
        self._replacing = asyncio.Lock()
        # What the code of each interpreter may call on the host.
        self.functions: dict[str, Mapping[str, Function]] = {}

    @property
    def facts(self) -> Facts:
        return self._connected().facts

    @property
    def link(self) -> Link:
        return self._connected().link

    async def start(self) -> None:
        self.backend = await in_thread(prepare_backend, self._settings, self._emit)
        await self.restart()

    async def restart(self) -> None:
        await self.close()
        self._connection = await Connection.open(self.backend, self._settings.memory, self._answer)

    async def close(self) -> ProtocolError | None:
        return await self._connection.close() if self._connection else None

    async def replace(self, lost: Link) -> None:
        """Start a new guest after `lost` has ended, unless another caller already has."""
        async with self._replacing:
            if lost is not self.link:
                return
            if violation := await self.close():
                raise SandboxError(
                    f"The sandbox sent {violation}, so it was stopped. Check the image it runs."
                )
            self._emit(
                Notice(
                    "The sandbox was lost, with its variables, background jobs and the files "
                    "outside the workspace. Starting a new one.",
                    "warning",
                )
            )
            await self.restart()

    @contextlib.contextmanager
    def explained(self, doing: str) -> Iterator[None]:
        """For requests other than actions. If the guest is lost, the next action replaces it."""
        try:
            yield
        except (ChannelClosedError, ProtocolError) as error:
            if isinstance(error, ProtocolError):
                self.link.abort(error)
            raise SandboxError(f"The sandbox was lost, so it could not {doing}.") from None

    def _connected(self) -> Connection:
        assert self._connection, "the sandbox has not been started"
        return self._connection

    async def _answer(self, call: Call) -> Any:
        function = self.functions.get(call.interpreter, {}).get(call.function)
        if not function:
            raise CallError("it is not available in this session")
        return await function(call)
