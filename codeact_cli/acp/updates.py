"""Turns a session's events, live or stored, into the updates that an editor draws."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from acp import schema

from codeact_cli.acp.calls import ActionCall, edits, new_call_id
from codeact_cli.acp.outbox import Outbox, Update
from codeact_cli.acp.reply_stream import Chunk, StreamedReply
from codeact_cli.config.sections import Config
from codeact_cli.core import events
from codeact_cli.core.records import Action, Observation, Result
from codeact_cli.core.text import one_line, shorten
from codeact_cli.export.markdown import fenced, inert
from codeact_cli.session.command import CommandOutput, Diff, Fork, SideAnswer, Table
from codeact_cli.store.store import StoredSession
from codeact_cli.undo.outline import as_typed

_HELD_NOTICES = 50
_LONGEST_ANSWER = 100_000
_LONGEST_OUTPUT = 200_000  # of a command
_NOT_RUN = Observation("interrupted", "It was not run.")


class UpdateWriter:
    def __init__(
        self, config: Config, outbox: Outbox, stored: Callable[[], StoredSession | None]
    ) -> None:
        self._stored = stored
        self._outbox = outbox
        self._fences_run = config.agent.actions != "tools"
        self._is_speaking = False
        self._held: collections.deque[events.Notice] = collections.deque(maxlen=_HELD_NOTICES)
        self._reply: StreamedReply | None = None
        self._has_replied_last = False  # If so, the answer has been seen as it streamed.
        self._last_chunk: Chunk | None = None  # It is None once a call has followed it.
        self._line_breaks = ""  # These wait for more text to follow.
        self._proposed: ActionCall | None = None
        self._running: ActionCall | None = None
        self._progress: str | None = None  # the id of the call that shows it

    @contextlib.contextmanager
    def speaking(self) -> Iterator[None]:
        """Wrap a prompt or a replay. At other times an editor has no place for notices."""
        self._is_speaking, self._last_chunk = True, None
        while self._held:
            self(self._held.popleft())
        try:
            yield
        finally:
            self._end_all()
            self._is_speaking = False

    def __call__(self, event: events.Event) -> None:
        if not self._is_speaking:
            if isinstance(event, events.Notice):
                self._held.append(event)
            return
        if not isinstance(event, events.Working):
            self._end_progress()
        match event:
            case events.ReplyStarted() | events.TextDelta() | events.Replied():
                self._tell_reply(event)
            case events.Working(text):
                self._tell_progress(one_line(text, 100))
            case events.Notice(text):
                self.notify(text)
            case events.Finished(result):
                self._tell_result(result)
            case _:
                self._tell_action(event)

    def recall(self, event: events.Event) -> None:
        """Show a stored event, with what had streamed by before it."""
        match event:
            case events.Asked() | events.Typed():
                self._tell_request(as_typed(event))
            case events.Told(text, True):
                self._tell_request(text)
            case events.Replied(step, text, _, thoughts, calls):
                self._fences_run &= not calls
                self(events.ReplyStarted(step, self._fences_run))
                self(events.TextDelta(step, thoughts.text if thoughts else "", is_reasoning=True))
                self(events.TextDelta(step, text))
            case events.Finished(Result(status="failed", reason=reason)):
                self.notify(reason)
        self(event)

    def show_output(self, output: CommandOutput) -> None:
        self._end_progress()
        match output:
            case str(text):
                self.notify(text)
            case Table(rows):
                self.say(fenced(shorten(_aligned(rows), _LONGEST_OUTPUT), "text"))
            case Diff(lines):
                self.say(fenced(shorten("\n".join(lines), _LONGEST_OUTPUT), "diff"))
            case SideAnswer(answer=answer):
                self.say_untrusted(answer)
            case Fork(id):
                self.notify(f"The fork is session {id}. Load it from the list of sessions.")

    def notify(self, text: str) -> None:
        self.say("\n".join(f"> {inert(line)}" for line in text.splitlines()))

    def say(self, markdown: str) -> None:
        """Write a paragraph of codeact's own."""
        self._line_breaks = "\n\n"
        self._write([Chunk(f"{markdown}\n\n")])

    def say_untrusted(self, text: str) -> None:
        reply, self._line_breaks = StreamedReply(fences_run=False), "\n\n"
        self._write([*reply.feed(text), *reply.finish()])

    def propose(self, action: Action) -> ActionCall:
        """Show an action that waits for approval."""
        call = ActionCall(action, self._outbox)
        self.show_call(schema.ToolCallStart(**call.description, status="pending"))
        if not self._running:  # Otherwise it is a sub-agent's, whose events do not come here.
            self._proposed = call
        return call

    def is_own(self, call: ActionCall) -> bool:
        return call is self._proposed

    def show_call(self, update: Update) -> None:
        self._last_chunk = None
        self._outbox.put(update)

    def _tell_request(self, text: str) -> None:
        self._end_all()
        self.show_call(schema.UserMessageChunk(content=schema.TextContentBlock(text=text)))

    def _tell_reply(self, event: events.ReplyStarted | events.TextDelta | events.Replied) -> None:
        if isinstance(event, events.TextDelta):
            self._write(self._reply.feed(event.text, event.is_reasoning) if self._reply else ())
            return
        self._end_reply()
        self._has_replied_last = isinstance(event, events.Replied)
        if isinstance(event, events.ReplyStarted):
            self._reply, self._line_breaks = StreamedReply(event.fences_run), "\n\n"

    def _tell_action(self, event: events.Event) -> None:
        match event, self._running:
            case events.ActionStarted(action=action, origin=origin), _:
                if origin != "check":
                    self._has_replied_last = False
                self._start(action)
            case events.Printed(text), ActionCall() as call:
                call.add_output(text)
            case events.Called(name, arguments, _, error), ActionCall() as call:
                call.add_call(
                    f"{name}({one_line(arguments, 100)}) · {one_line(error or 'ok', 100)}"
                )
            case events.Delegated(agent, action, seen), ActionCall() as call:
                call.add_call(f"{agent}: {one_line(action.code, 100)} · {seen.status}")
            case events.Observed(observation=seen), ActionCall() as call:
                call.end(seen)
                self._running = self._last_chunk = None
            case events.Changed(name), _:
                self._outbox.put_when_read(functools.partial(self._edits, [name]))

    def _start(self, action: Action) -> None:
        call, self._proposed = self._proposed, None
        if call and call.action == action:
            self.show_call(schema.ToolCallProgress(tool_call_id=call.id, status="in_progress"))
        else:
            if call:  # A hook has rewritten the action.
                call.end(_NOT_RUN)
            call = ActionCall(action, self._outbox)
            self.show_call(schema.ToolCallStart(**call.description, status="in_progress"))
        self._running = call

    def _edits(self, names: list[str]) -> Iterable[Update]:
        if not (stored := self._stored()):
            return ()
        return edits(names, stored.objects(), stored.workspace)

    def _tell_progress(self, text: str) -> None:
        if self._progress:
            self.show_call(schema.ToolCallProgress(tool_call_id=self._progress, title=text))
        else:
            id = self._progress = new_call_id()
            self.show_call(
                schema.ToolCallStart(
                    tool_call_id=id, title=text, kind="other", status="in_progress"
                )
            )

    def _tell_result(self, result: Result) -> None:
        answer = None if self._has_replied_last else result.answer
        self._end_all()
        if answer and isinstance(answer.value, str):
            self.say_untrusted(shorten(answer.value, _LONGEST_ANSWER))
        elif answer:
            self.say(fenced(shorten(answer.text, _LONGEST_ANSWER), "json"))
        if result.status == "limit":
            self.notify(result.reason)

    def _end_reply(self) -> None:
        reply, self._reply = self._reply, None
        self._write(reply.finish() if reply else ())

    def _end_progress(self) -> None:
        if id := self._progress:
            self._progress = None
            self.show_call(schema.ToolCallProgress(tool_call_id=id, status="completed"))

    def _end_all(self) -> None:
        self._end_reply()
        self._end_progress()
        if self._proposed:
            self._proposed.end(_NOT_RUN)
        if self._running:
            self._running.end(Observation("interrupted", ""))
        self._proposed = self._running = None
        self._has_replied_last = False

    def _write(self, chunks: Iterable[Chunk]) -> None:
        """No message begins or ends with a blank line."""
        for chunk in chunks:
            if words := chunk.text.rstrip("\n"):
                goes_on = self._last_chunk and self._last_chunk.is_reasoning == chunk.is_reasoning
                block = schema.TextContentBlock(
                    text=self._line_breaks + words if goes_on else words
                )
                kind = schema.AgentThoughtChunk if chunk.is_reasoning else schema.AgentMessageChunk
                self._outbox.put(kind(content=block))
                self._last_chunk, self._line_breaks = chunk, ""
            self._line_breaks += chunk.text[len(words) :]


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in itertools.zip_longest(*rows, fillvalue="")]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
