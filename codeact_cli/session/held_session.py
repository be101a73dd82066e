"""Keeps a session alive for a front end: known by its id, and open only when it is needed."""

from __future__ import annotations

import asyncio
import contextlib
import importlib
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from codeact_cli.config.sections import Config
from codeact_cli.core import events
from codeact_cli.core.bus import MAIN_AGENT, Envelope, Subscriber
from codeact_cli.core.errors import UsageError
from codeact_cli.core.questions import User
from codeact_cli.core.records import Action
from codeact_cli.core.threads import in_thread, uninterrupted
from codeact_cli.session.builtin_commands import builtin_commands
from codeact_cli.session.command import Command, CommandOutput, Task, distinct, split_command
from codeact_cli.store import store
from codeact_cli.store.session_log import SessionLog, new_id
from codeact_cli.undo.working_copy import session_diff

if TYPE_CHECKING:  # The REPL takes keys before these are imported.
    from codeact_cli.agent.attachments import SentFile
    from codeact_cli.agent.conversation import Entry
    from codeact_cli.session.runtime import Runtime
    from codeact_cli.session.session import Session

Value = TypeVar("Value")


class BusyError(UsageError):
    """The session is doing something else."""


def id_for(config: Config) -> str:
    """Return the id of the session that -c or -r continues, or else a new one. This blocks."""
    stored = store.to_resume(config.store, config.workspace.workspace)
    return stored.id if stored else new_id()


class HeldSession:
    """It does one job at a time, in a task that outlives the request that asked for it."""

    def __init__(
        self,
        id: str,
        configure: Callable[[], Config],
        user: User,
        subscriber: Subscriber,
        runtime: Runtime | None = None,
    ) -> None:
        """`configure` is called in a thread, each time that the session is opened.

        Sessions that are given the same `runtime` share its models and its budget.
        """
        self.id = id
        self.opened: Session | None = None
        self.opening: asyncio.Task[Session] | None = None  # the latest attempt
        self.job: asyncio.Task[Any] | None = None
        self.is_closed = False
        self.unsaved: events.Unsaved | None = None  # since the last turn ended
        self.next_options: dict[str, Any] = {}  # which a command has set for the next task
        self._runtime = runtime
        self._configure = configure
        self._user = user
        self._subscriber = subscriber
        self._opening_or_resting = asyncio.Lock()
        self._cleanup = contextlib.AsyncExitStack()

    # What the user asks for. A front end calls these within a job.

    @property
    def commands(self) -> dict[str, Command]:
        """Those of the features are there only while the session is open."""
        of_features = self.opened.feature_commands if self.opened else []
        return distinct([*builtin_commands(self.session), *of_features])

    async def act_on(self, line: str) -> CommandOutput:
        """Run a /command or a !command. Any other line comes back as a `Task`."""
        if named := split_command(line):
            return await self.run_command(*named)
        if not line.startswith("!"):
            return Task(line)
        await (await self.session()).execute(Action("bash", line[1:].strip()))
        return None

    async def run_command(self, name: str, argument: str) -> CommandOutput:
        await self.session()
        if not (command := self.commands.get(name)):
            raise UsageError(f"There is no command or skill /{name}. Type / for the list.")
        output = await command(argument)
        if isinstance(output, Task) and not output.text:
            self.next_options.update(output.options)
            return None
        return output

    async def ask(self, task: Task, files: Sequence[Path | SentFile]) -> None:
        """Take a turn, whose result comes as an event."""
        session = await self.session()
        options, self.next_options = {**self.next_options, **task.options}, {}
        await session.ask(task.text, files, quote=True, **options)

    # What can be read without opening it

    def stored(self) -> store.StoredSession | None:
        """Return None if it has had no turn, or is not stored. This does blocking I/O."""
        return store.with_id(self.id)

    def check_free(self) -> None:
        """Raise UsageError if another process has it open. This does blocking I/O."""
        if stored := self.stored():
            SessionLog.check_free(stored)

    async def history(self) -> Sequence[Entry]:
        from codeact_cli.agent.conversation import Conversation

        def read() -> Sequence[Entry]:
            conversation, stored = Conversation(), self.stored()
            for event in stored.standing_events() if stored else ():
                conversation.apply(event)
            return conversation.entries

        return self.opened.conversation.entries if self.opened else await in_thread(read)

    async def diff(self) -> list[str]:
        def read() -> list[str]:
            stored = self.stored()
            return list(session_diff(SessionLog.read_only(stored), "last_turn")) if stored else []

        return await (self.opened.diff() if self.opened else in_thread(read))

    # Its life

    @property
    def is_idle(self) -> bool:
        """Whether it has a sandbox, and no use for it. Resting would lose what is unsaved."""
        return bool(self.opened and not self.job and not self.unsaved)

    def begin_opening(self) -> asyncio.Task[Session]:
        """Open it in the background, unless that is under way. Do not call this once it is open."""
        if not self.opening or self.opening.done():
            self.opening = asyncio.create_task(self._open())
            self.opening.add_done_callback(_mark_as_seen)
        return self.opening

    async def session(self) -> Session:
        """Open it, if need be. After a failure, the next call tries again."""
        if self.is_closed:
            raise UsageError("The session has been closed. Open another.")
        return self.opened or await asyncio.shield(self.begin_opening())

    def start(self, work: Callable[[Session], Awaitable[Value]]) -> asyncio.Task[Value]:
        async def run() -> Value:
            return await work(await self.session())

        def end(job: asyncio.Task[Value]) -> None:
            self.job = None
            _mark_as_seen(job)

        if self.job:
            raise BusyError(f"Session {self.id} is busy. Wait for its turn to end, or cancel that.")
        job = self.job = asyncio.create_task(run())
        job.add_done_callback(end)
        return job

    async def wait_for(self, job: asyncio.Task[Any]) -> None:
        """If the caller is cancelled, the job is stopped as by `cancel`, and still waited for."""
        try:
            await asyncio.wait([job])
        except asyncio.CancelledError:
            self.cancel()
            await asyncio.wait([job])
            raise

    def cancel(self) -> None:
        """Stop the job, unless it is at something that must not stop halfway, such as an undo."""
        if self.opened and self.opened.is_busy:
            self.opened.cancel()
        elif self.job and not self.job.cancelling():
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
        if self.opening:
            self.opening.cancel()
        if tasks := [task for task in (self.job, self.opening) if task]:
            await asyncio.wait(tasks)
        await self.rest()

    async def _open(self) -> Session:
        async with self._opening_or_resting:
            config = await in_thread(self._configure)
            config = config.with_values(resume=self.id if self.stored() else None, continue_=False)
            runtime = self._runtime or await _new_runtime()
            opening = runtime.open(config, self._user, self._watch, id=self.id)
            self.opened = await self._cleanup.enter_async_context(opening)
            return self.opened

    def _watch(self, envelope: Envelope) -> None:
        if isinstance(envelope.event, events.Unsaved):
            self.unsaved = envelope.event
        elif isinstance(envelope.event, events.Finished) and envelope.agent == MAIN_AGENT:
            self.unsaved = None
        self._subscriber(envelope)


async def _new_runtime() -> Runtime:
    """The import is slow, so it runs in a thread while the front end takes keys."""
    await in_thread(importlib.import_module, "codeact_cli.session.runtime")
    from codeact_cli.session.runtime import Runtime

    return Runtime()


def _mark_as_seen(task: asyncio.Task[Any]) -> None:
    """Whoever waited for it may have left, and asyncio would then print its failure."""
    if not task.cancelled():
        task.exception()
