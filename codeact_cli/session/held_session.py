"""A session for a front end that answers requests: known by its id, and open only when needed."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from codeact_cli.config.sections import Config
from codeact_cli.core import events
from codeact_cli.core.bus import MAIN_AGENT, Envelope, Subscriber
from codeact_cli.core.errors import UsageError
from codeact_cli.core.questions import User
from codeact_cli.core.threads import in_thread, uninterrupted
from codeact_cli.session.runtime import Runtime
from codeact_cli.session.session import Session
from codeact_cli.store import store

Value = TypeVar("Value")


class BusyError(UsageError):
    """The session is doing something else."""


class HeldSession:
    """It does one job at a time, in a task that outlives the request that asked for it."""

    def __init__(
        self,
        id: str,
        runtime: Runtime,
        configure: Callable[[], Config],
        user: User,
        subscriber: Subscriber,
    ) -> None:
        """`configure` is called in a thread, each time that the session is opened."""
        self.id = id
        self.opened: Session | None = None
        self.job: asyncio.Task[Any] | None = None
        self.is_closed = False
        self.unsaved: events.Unsaved | None = None  # since the last turn ended
        self._runtime = runtime
        self._configure = configure
        self._user = user
        self._subscriber = subscriber
        self._opening: asyncio.Task[Session] | None = None
        self._has_begun = False  # whether the job has reached the session
        self._opening_or_resting = asyncio.Lock()
        self._cleanup = contextlib.AsyncExitStack()

    @property
    def is_idle(self) -> bool:
        """Whether it has a sandbox, and no use for it. Resting would lose what is unsaved."""
        return bool(self.opened and not self.job and not self.unsaved)

    async def session(self) -> Session:
        """Open it, if need be. After a failure, the next call tries again."""
        if self.is_closed:
            raise UsageError("The session has been closed. Open another.")
        if self.opened:
            return self.opened
        if not self._opening or self._opening.done():
            self._opening = asyncio.create_task(self._open())
            self._opening.add_done_callback(_mark_as_seen)
        return await asyncio.shield(self._opening)

    def start(self, work: Callable[[Session], Awaitable[Value]]) -> asyncio.Task[Value]:
        async def run() -> Value:
            session = await self.session()
            self._has_begun = True
            return await work(session)

        def end(job: asyncio.Task[Value]) -> None:
            self.job, self._has_begun = None, False
            _mark_as_seen(job)

        if self.job:
            raise BusyError(f"Session {self.id} is busy. Wait for its turn to end, or cancel that.")
        job = self.job = asyncio.create_task(run())
        job.add_done_callback(end)
        return job

    def cancel(self) -> None:
        if self.opened and self._has_begun:
            self.opened.cancel()
        elif self.job:
            self.job.cancel()

    async def rest(self) -> None:
        """Give up the sandbox. The next job resumes the session from its log."""
        async with self._opening_or_resting:
            self.opened = None
            await uninterrupted(self._cleanup.aclose())

    async def close(self) -> None:
        """A turn under way is interrupted, and still saves its variables."""
        self.is_closed = True
        self.cancel()
        if self._opening:
            self._opening.cancel()
        if tasks := [task for task in (self.job, self._opening) if task]:
            await asyncio.wait(tasks)
        await self.rest()

    async def _open(self) -> Session:
        async with self._opening_or_resting:
            config = await in_thread(self._configure)
            resume = self.id if store.with_id(self.id) else None
            config = config.with_values(resume=resume, continue_=False)
            opening = self._runtime.open(config, self._user, self._watch, id=self.id)
            self.opened = await self._cleanup.enter_async_context(opening)
            return self.opened

    def _watch(self, envelope: Envelope) -> None:
        if isinstance(envelope.event, events.Unsaved):
            self.unsaved = envelope.event
        elif isinstance(envelope.event, events.Finished) and envelope.agent == MAIN_AGENT:
            self.unsaved = None
        self._subscriber(envelope)


def _mark_as_seen(task: asyncio.Task[Any]) -> None:
    """Whoever waited for it may have left, and asyncio would then print its failure."""
    if not task.cancelled():
        task.exception()
