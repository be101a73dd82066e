"""One session of the server: its turns, what it tells of them, and its sleep."""

import asyncio
import collections
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from codeact_cli.agent.attachments import SentFile
from codeact_cli.agent.conversation import Conversation, Entry
from codeact_cli.config.sections import Config
from codeact_cli.core import events
from codeact_cli.core.bus import for_user
from codeact_cli.core.errors import BlockedError, PartialError, UsageError
from codeact_cli.core.public import public_form, result_fields
from codeact_cli.core.records import Result
from codeact_cli.core.threads import in_thread
from codeact_cli.serve.event_file import Event, EventFile
from codeact_cli.serve.questions import Questions
from codeact_cli.serve.shapes import SessionState
from codeact_cli.session.held_session import HeldSession
from codeact_cli.session.runtime import Runtime
from codeact_cli.session.session import Session
from codeact_cli.store import store
from codeact_cli.store.session_log import SessionLog
from codeact_cli.undo.working_copy import session_diff

Value = TypeVar("Value")
_HELD_BETWEEN_TURNS = 200  # events
_CUT_OFF = Result("interrupted", reason="The server was killed during this turn.")


@dataclass
class ServedTurn:
    after: int  # the id of the event before its first
    last_id: int | None = None
    result_event: Event = field(default_factory=lambda: _result_event(Result("interrupted")))
    refusal: BaseException | None = None  # why it never began
    is_decided: asyncio.Event = field(default_factory=asyncio.Event)  # whether it begins
    is_over: asyncio.Event = field(default_factory=asyncio.Event)


class ServedSession:
    """In the journal each turn is as `--json` prints a run: `session` first, and `result` last."""

    def __init__(
        self, id: str, runtime: Runtime, configure: Callable[[], Config], journal: EventFile
    ) -> None:
        self.journal = journal
        self.questions = Questions(self._tell)
        self.held = HeldSession(id, runtime, configure, self.questions, for_user(self._watch))
        self.last_used = time.monotonic()
        self._turn: ServedTurn | None = None
        self._heading: Event = {"type": "session", "id": id, "model": None, "sandbox": None}
        self._untold: collections.deque[Event] = collections.deque(maxlen=_HELD_BETWEEN_TURNS)
        if journal.is_in_turn:
            journal.append(_result_event(_CUT_OFF))

    @property
    def state(self) -> SessionState:
        return SessionState(
            id=self.held.id,
            workspace=str(self.journal.workspace),
            state="busy" if self.held.job else "ready" if self.held.opened else "asleep",
            last_event_id=self.journal.last_id,
            questions=self.questions.waiting,
        )

    def is_caught_up(self, id: int) -> bool:
        return not self._turn and id >= self.journal.last_id

    async def open(self) -> None:
        await self._do(lambda _: asyncio.sleep(0))

    async def ask(
        self, task: str, files: Sequence[Path | SentFile], options: dict[str, Any]
    ) -> ServedTurn:
        """Return once the turn has begun, or raise why it cannot."""
        job = self.held.start(lambda session: session.ask(task, files, quote=True, **options))
        turn = self._turn = ServedTurn(self.journal.last_id)
        job.add_done_callback(lambda _: self._end(turn, job))
        await turn.is_decided.wait()
        if turn.refusal:
            raise turn.refusal
        return turn

    async def change(self, work: Callable[[Session], Awaitable[None]]) -> None:
        """Do something between turns."""
        earlier = self.held.unsaved
        await self._do(work)
        if self.held.unsaved and self.held.unsaved is not earlier:
            raise PartialError(self.held.unsaved.text)

    def take_notices(self) -> list[str]:
        """Return those that no client has had yet."""
        untold = [self._untold.popleft() for _ in tuple(self._untold)]
        self._untold.extend(event for event in untold if event["type"] != "notice")
        return [event["text"] for event in untold if event["type"] == "notice"]

    async def cancel(self) -> None:
        if job := self.held.job:
            self.held.cancel()
            await asyncio.wait([job])

    async def history(self) -> Sequence[Entry]:
        """This, and `diff`, leave a session asleep."""
        if session := self.held.opened:
            return session.conversation.entries
        return await in_thread(_stored_history, self.held.id)

    async def diff(self) -> list[str]:
        if session := self.held.opened:
            return await session.diff()
        return await in_thread(_stored_diff, self.held.id)

    async def _do(self, work: Callable[[Session], Awaitable[Value]]) -> Value:
        await asyncio.wait([job := self.held.start(work)])
        self.last_used = time.monotonic()
        if job.cancelled():
            raise UsageError("The session was cancelled or closed meanwhile. Try again.")
        return job.result()

    def _watch(self, event: events.Event) -> None:
        if self._turn and isinstance(event, events.Asked):
            self._begin(self._turn)
        elif self._turn and isinstance(event, events.Finished):
            self._begin(self._turn)
            self._turn.result_event = _result_event(event.result)
        elif self._turn and isinstance(event, events.Unsaved):
            self._turn.result_event = event.amend(self._turn.result_event)
        elif isinstance(event, events.SessionStarted):
            self._heading = public_form(event) or {}
        elif public := public_form(event) or _streamed_form(event):
            self._tell(public)

    def _tell(self, event: Event) -> None:
        if self.journal.is_in_turn:
            self.journal.append(event)
        else:
            self._untold.append(event)

    def _begin(self, turn: ServedTurn) -> None:
        if not turn.is_decided.is_set():
            turn.is_decided.set()
            self.journal.append(self._heading)
            while self._untold:
                self.journal.append(self._untold.popleft())

    def _end(self, turn: ServedTurn, job: asyncio.Task[Result]) -> None:
        """The result waits until now, so that it can say whether the turn is saved."""
        self._turn, self.last_used = None, time.monotonic()
        failure = None if job.cancelled() else job.exception()
        if isinstance(failure, BlockedError):  # a result, as in `codeact run`
            turn.result_event = _result_event(Result.of(failure))
        elif failure and not turn.is_decided.is_set():
            turn.refusal = failure
            turn.is_decided.set()
            return
        self._begin(turn)
        turn.result_event = self.journal.append_result(turn.result_event)
        turn.last_id = self.journal.last_id
        turn.is_over.set()


def _result_event(result: Result) -> Event:
    return {"type": "result", **result_fields(result)}


def _streamed_form(event: events.Event) -> Event | None:
    match event:
        case events.ReplyStarted(step):
            return {"type": "reply_started", "step": step}
        case events.TextDelta(step, text, is_reasoning) if text:
            return {"type": "reasoning" if is_reasoning else "text", "step": step, "text": text}
    return None


def _stored_history(id: str) -> Sequence[Entry]:
    conversation = Conversation()
    stored = store.with_id(id)
    for event in stored.standing_events() if stored else ():
        conversation.apply(event)
    return conversation.entries


def _stored_diff(id: str) -> list[str]:
    stored = store.with_id(id)
    return list(session_diff(SessionLog.read_only(stored), "last_turn")) if stored else []
