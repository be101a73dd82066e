"""What the REPL's commands act on: its screen, and a session that starts in the background."""

import asyncio
import contextlib
import dataclasses
import importlib
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from codeact_cli.config.models import overlaid
from codeact_cli.config.sections import Config
from codeact_cli.core.bus import for_user
from codeact_cli.core.debug import explained
from codeact_cli.core.errors import CodeactError, UsageError
from codeact_cli.core.events import Asked, Event, Finished, Notice, Typed
from codeact_cli.core.questions import User
from codeact_cli.core.threads import in_thread
from codeact_cli.session.configuring import config_for
from codeact_cli.store import store
from codeact_cli.store.session_log import SessionLog
from codeact_cli.terminal.keyboard import Keyboard
from codeact_cli.terminal.repl.completer import mentioned_files
from codeact_cli.terminal.screen import Screen
from codeact_cli.terminal.transcript import ConversationTranscript
from codeact_cli.undo.working_copy import unapplied

if TYPE_CHECKING:
    from codeact_cli.session.session import Session

_LONG_TURN = 10  # seconds, after which the user may have turned to something else


class NotStartedError(Exception):
    """The session could not start, and the user has already been told why."""


class ReplContext:
    def __init__(
        self,
        flags: Mapping[str, Any],
        config: Config,
        keyboard: Keyboard,
        screen: Screen,
        transcript: ConversationTranscript,
        user: User,
    ) -> None:
        self.config = config
        self.keyboard = keyboard
        self.transcript = transcript
        self.started: Session | None = None
        self.is_past_stopping = False  # whether the line in hand must now run to its end
        self._flags = flags
        self._screen = screen
        self._user = user
        self._unattached = list(config.terminal.file)
        self._turn_began = 0.0
        self._cleanup = contextlib.AsyncExitStack()
        self._starting = asyncio.create_task(self._start())

    @property
    def is_starting(self) -> bool:
        return not self._starting.done()

    async def session(self) -> "Session":
        """Wait for it. If its start failed, try again."""
        if not self.started:
            self._screen.show("Starting")
            if not self.is_starting:
                self._starting = asyncio.create_task(self._start())
            await asyncio.shield(self._starting)
            self._screen.show(None)
        if not self.started:
            raise NotStartedError
        return self.started

    async def ask(self, task: str) -> None:
        session = await self.session()
        mentioned = await in_thread(mentioned_files, task, self.config.workspace.workspace)
        paths = [*self._unattached, *mentioned]
        self._unattached = []
        for path in paths:
            self.transcript.say(f"Attaching {path.name}.", "dim")
        await session.ask(task, paths, quote=True)

    async def use_model(self, name: str) -> None:
        if self.started:
            await self.started.set_model(name)
        else:  # the model may be why it did not start
            model = overlaid(self.config.model, {"model": name})
            await self._start_over(dataclasses.replace(self.config, model=model))

    async def resume(self, reference: str) -> None:
        """What would keep the other session from opening is raised while this one is open."""
        config = await in_thread(config_for, {**self._flags, "resume": reference})
        stored = await in_thread(store.find, reference)
        if self.started and stored.id == self.started.status.id:
            raise UsageError(f"This is session {stored.id}.")
        await in_thread(SessionLog.check_free, stored)
        await self.remind_of_copy()
        await self._start_over(config)
        await self.session()

    async def remind_of_copy(self) -> None:
        """For a user who is leaving the session."""
        if not (self.started and self.started.status.is_on_copy):
            return
        stored = self.started.stored
        if stored.log.exists() and (waiting := await in_thread(unapplied, stored)):
            remedy = f"To keep that: codeact apply {stored.id}"
            self.transcript.say(f"The copy has changes to {waiting}. {remedy}", "yellow")

    async def close(self) -> None:
        self._starting.cancel()
        await asyncio.wait([self._starting])
        self.started = None
        await self._cleanup.aclose()

    async def _start_over(self, config: Config) -> None:
        await self.close()
        self.config = config
        self._starting = asyncio.create_task(self._start())

    async def _start(self) -> None:
        await self._recall()
        # In a thread, so that the prompt takes keys meanwhile.
        await in_thread(importlib.import_module, "codeact_cli.session.runtime")
        from codeact_cli.session.runtime import Runtime

        try:
            opening = Runtime().open(self.config, self._user, for_user(self._watch))
            self.started = await self._cleanup.enter_async_context(opening)
        except Exception as error:
            self._watch(Notice(str(explained(error)), "error"))
        self._screen.refresh()

    async def _recall(self) -> None:
        """Show the last turns of the session that is being resumed."""
        with contextlib.suppress(CodeactError, OSError):  # which opening it reports
            if stored := store.to_resume(self.config.store, self.config.workspace.workspace):
                from codeact_cli.terminal.past import draw_past, last_turns

                draw_past(self.transcript, await in_thread(last_turns, stored))

    def _watch(self, event: Event) -> None:
        if isinstance(event, Asked | Typed):
            self._turn_began = time.monotonic()
        if isinstance(event, Finished) and time.monotonic() - self._turn_began > _LONG_TURN:
            self._screen.call_user("The turn has ended.")
        self.is_past_stopping |= isinstance(event, Finished)
        self.transcript(event)
        self._screen.refresh()
