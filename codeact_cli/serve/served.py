"""One session of the server: its turns, what it tells of them, and its sleep."""

import asyncio
import collections
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from codeact_cli.agent.attachments import SentFile
from codeact_cli.config.sections import Config
from codeact_cli.core import events
from codeact_cli.core.bus import for_user
from codeact_cli.core.errors import BlockedError, PartialError, UsageError
from codeact_cli.core.public import public_form, result_fields
from codeact_cli.core.records import Result
from codeact_cli.serve.event_file import EventFile, PublicEvent
from codeact_cli.serve.open_questions import OpenQuestions
from codeact_cli.serve.shapes import SessionState
from codeact_cli.session.command import Command, CommandOutput, Task
from codeact_cli.session.held_session import HeldSession
from codeact_cli.session.runtime import Runtime
from codeact_cli.session.session import Session

Value = TypeVar("Value")
_HELD_BETWEEN_TURNS = 200  # events
_CUT_OFF = Result("interrupted", reason="The server was killed during this turn.")


@dataclass
class ServedTurn:
    after: int  # the id of the event before its first
    last_id: int | None = None
    result_event: PublicEvent = field(default_factory=lambda: _result_event(Result("interrupted")))
    made: dict[str, Any] = field(default_factory=lambda: _nothing_made())  # joins the result
    has_begun: bool = False
    is_decided: asyncio.Event = field(default_factory=asyncio.Event)  # It has begun, or never will.
    is_over: asyncio.Event = field(default_factory=asyncio.Event)


class ServedSession:
    """Each turn's events are as `--json` prints a run: `session` first, and `result` last."""

    def __init__(
        self, id: str, runtime: Runtime, configure: Callable[[], Config], event_file: EventFile
    ) -> None:
        self.event_file = event_file
        self.questions = OpenQuestions(event_file.append)
        self.held = HeldSession(id, configure, self.questions, for_user(self._watch), runtime)
        self.last_used = time.monotonic()
        self._turn: ServedTurn | None = None
        self._heading: PublicEvent = {"type": "session", "id": id, "model": None, "sandbox": None}
        self._untold: collections.deque[PublicEvent] = collections.deque(maxlen=_HELD_BETWEEN_TURNS)
        if event_file.is_in_turn:
            event_file.append(_result_event(_CUT_OFF) | _nothing_made())

    @property
    def state(self) -> SessionState:
        awake: Literal["ready", "asleep"] = "ready" if self.held.opened else "asleep"
        return SessionState(
            id=self.held.id,
            workspace=str(self.event_file.workspace),
            state="busy" if self.held.job else awake,
            last_event_id=self.event_file.last_id,
            questions=self.questions.waiting,
        )

    def is_caught_up(self, id: int) -> bool:
        return not self._turn and id >= self.event_file.last_id

    async def ask(self, task: Task, files: Sequence[Path | SentFile]) -> ServedTurn:
        """Return once the turn has begun, or raise why it cannot."""
        job = self.held.start(lambda _: self.held.ask(task, files))
        turn = await self._follow(job, is_task=True)
        if not turn.has_begun:
            job.result()
        return turn

    async def change(self, work: Callable[[Session], Awaitable[Value]]) -> Value:
        """Do something between turns."""
        unsaved, job = self.held.unsaved, self.held.start(work)
        await asyncio.wait([job])
        self.last_used = time.monotonic()
        return self._outcome(job, unsaved)

    async def commands(self) -> dict[str, Command]:
        """Return those that a client may run. This wakes the session, which has the features."""
        await self.held.session()
        self.last_used = time.monotonic()
        return {name: command for name, command in self.held.commands.items() if not command.widens}

    async def run_command(
        self, command: Command, argument: str, files: Sequence[Path]
    ) -> CommandOutput | ServedTurn:
        """Return the command's output, or its turn as soon as one has begun."""

        async def run(_: Session) -> CommandOutput:
            output = await self.held.run_command(command.name, argument)
            if isinstance(output, Task):
                await self.held.ask(output, files)
            return output

        if command.runs_in_turn and self.held.job:
            return await command(argument)
        unsaved, job = self.held.unsaved, self.held.start(run)
        turn = await self._follow(job, is_task=False)
        return turn if turn.has_begun else self._outcome(job, unsaved)

    def take_notices(self) -> list[str]:
        """Return those that no client has had yet."""
        untold = [self._untold.popleft() for _ in tuple(self._untold)]
        self._untold.extend(event for event in untold if event["type"] != "notice")
        return [event["text"] for event in untold if event["type"] == "notice"]

    async def cancel(self) -> None:
        if job := self.held.job:
            self.held.cancel()
            await asyncio.wait([job])

    async def _follow(self, job: asyncio.Task[Any], is_task: bool) -> ServedTurn:
        """Wait until the job has begun a turn, or has ended without one."""
        turn = self._turn = ServedTurn(self.event_file.last_id)
        job.add_done_callback(lambda _: self._end(turn, job, is_task))
        await turn.is_decided.wait()
        return turn

    def _outcome(self, job: asyncio.Task[Value], unsaved_before: events.Unsaved | None) -> Value:
        if job.cancelled():
            raise UsageError("The session was cancelled or closed meanwhile. Try again.")
        value = job.result()
        if self.held.unsaved and self.held.unsaved is not unsaved_before:
            raise PartialError(self.held.unsaved.text)
        return value

    def _watch(self, event: events.Event) -> None:
        if self._turn and isinstance(event, events.Asked | events.Typed):
            self._begin(self._turn)
        elif self._turn and isinstance(event, events.Finished):
            self._begin(self._turn)
            self._turn.result_event = _result_event(event.result)
        elif self._turn and self._turn.has_begun and isinstance(event, events.Unsaved):
            self._turn.result_event = event.amend(self._turn.result_event)
        elif isinstance(event, events.SessionStarted):
            self._heading = public_form(event) or {}
        elif public := public_form(event) or _streamed_form(event):
            if self._turn and self._turn.has_begun:
                _note(public, self._turn.made)
            self._tell(public)

    def _tell(self, event: PublicEvent) -> None:
        if self.event_file.is_in_turn:
            self.event_file.append(event)
        else:
            self._untold.append(event)

    def _begin(self, turn: ServedTurn) -> None:
        if not turn.has_begun:
            turn.has_begun = True
            turn.is_decided.set()
            self.event_file.append(self._heading)
            while self._untold:
                self.event_file.append(self._untold.popleft())

    def _end(self, turn: ServedTurn, job: asyncio.Task[Any], is_task: bool) -> None:
        """The result waits until now, so that it can say whether the turn is saved."""
        self._turn, self.last_used = None, time.monotonic()
        failure = None if job.cancelled() else job.exception()
        if isinstance(failure, BlockedError):  # A dropped task has a result, as in `codeact run`.
            turn.result_event = _result_event(Result.of(failure))
            self._begin(turn)
        elif is_task and job.cancelled():
            self._begin(turn)
        if turn.has_begun:
            turn.result_event = self.event_file.append_result(turn.result_event | turn.made)
            turn.last_id = self.event_file.last_id
        turn.is_decided.set()
        turn.is_over.set()
        self.event_file.wake_readers()


def _result_event(result: Result) -> PublicEvent:
    return {"type": "result", **result_fields(result)}


def _nothing_made() -> dict[str, Any]:
    return {"files": [], "images": [], "verified": None}


def _note(event: PublicEvent, made: dict[str, Any]) -> None:
    match event["type"]:
        case "files_changed":
            made["files"] = event["files"]
        case "observation":
            made["images"] += [Path(image).name for image in event["images"]]
        case "verified":
            made["verified"] = event


def _streamed_form(event: events.Event) -> PublicEvent | None:
    match event:
        case events.ReplyStarted(step):
            return {"type": "reply_started", "step": step}
        case events.TextDelta(step, text, is_reasoning) if text:
            return {"type": "reasoning" if is_reasoning else "text", "step": step, "text": text}
    return None
