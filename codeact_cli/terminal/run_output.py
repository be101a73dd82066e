"""What `codeact run` prints: the answer alone on stdout, and all else on stderr."""

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TextIO

from codeact_cli.core import events
from codeact_cli.core.public import public_form, result_fields
from codeact_cli.core.records import Result
from codeact_cli.core.text import printable
from codeact_cli.portable import exact_json

if TYPE_CHECKING:  # The container is started before rich is imported.
    from codeact_cli.terminal.screen import StreamScreen
    from codeact_cli.terminal.transcript import Transcript

_DIFF_LINES = 200


class RunOutput:
    def __init__(self, stdout: TextIO, as_json: bool, quiet: bool, is_stored: bool = False) -> None:
        self._json = JsonLines(self._write) if as_json else None
        self._quiet = quiet
        self._is_stored, self._id = is_stored, ""
        self._stdout = stdout
        self.result: Result | None = None
        self.failed_to_write = False
        self.unsaved: events.Unsaved | None = None
        self._is_unverified = False

    @property
    def has_skipped_verifying(self) -> bool:
        return self._is_unverified and bool(self.result and self.result.answer)

    @functools.cached_property
    def screen(self) -> "StreamScreen":
        from codeact_cli.terminal.screen import StreamScreen

        return StreamScreen()

    @functools.cached_property
    def transcript(self) -> "Transcript":
        from codeact_cli.terminal.transcript import Transcript

        return Transcript(self.screen, shows_answer=False)

    def __call__(self, event: events.Event) -> None:
        self._name_session(event)
        if self._json and not (self.result or isinstance(event, events.Finished)):
            self._json(event)
        if isinstance(event, events.Verified):
            self._is_unverified = not event.evidence.is_complete
        if isinstance(event, events.Finished):
            self._finish(event)
        elif isinstance(event, events.Unsaved):
            self.unsaved = event
            self.transcript.say(event.text, "red")
        elif isinstance(event, events.Replied) and event.step == 0 and (self._quiet or self._json):
            self._show_plan(event.text)
        elif self._quiet:
            return
        elif not self._json or (
            isinstance(event, events.Notice | events.Working) and not self._is_afterword(event)
        ):
            self.transcript(event)

    def _name_session(self, event: events.Event) -> None:
        """That waits for the turn, without which the session is not stored."""
        if isinstance(event, events.SessionStarted):
            self._id = event.id
        elif isinstance(event, events.Asked) and self._is_stored and not self._quiet:
            self.transcript.say(f"Session {self._id}", "dim")

    def end(self) -> None:
        """Print the result of --json, which has waited to say whether the turn is saved."""
        if self._json and self.result:
            line = {"type": "result", **result_fields(self.result)}
            self._json.print(self.unsaved.amend(line) if self.unsaved else line)

    def _is_afterword(self, event: events.Event) -> bool:
        """Whether it is a mere remark that comes after the result."""
        return bool(self.result) and getattr(event, "level", "info") == "info"

    def offer_copy(self, diff: list[str], session: str) -> None:
        from codeact_cli.terminal.diff_view import coloured

        if self._quiet or not diff:
            return
        self.transcript.draw(coloured(diff[:_DIFF_LINES]))
        rest = "`codeact diff` shows the rest. " if len(diff) > _DIFF_LINES else ""
        self.transcript.say(f"{rest}To keep these changes: codeact apply {session}", "yellow")

    def _show_plan(self, plan: str) -> None:
        if self.screen.console.is_terminal:  # The user is about to be asked there.
            self.transcript.say(plan)

    def _finish(self, finished: events.Finished) -> None:
        result = self.result = finished.result
        self.screen.show(None)
        if result.answer and not self._json:
            text = printable(result.answer.text) if self._stdout.isatty() else result.answer.text
            self._write(text if text.endswith("\n") else f"{text}\n")
        if not (self._quiet or self._json):
            self.transcript(finished)
        elif result.reason:
            self.transcript.say(result.reason, "red")

    def _write(self, text: str) -> None:
        self.screen.show(None)
        try:
            self._stdout.buffer.write(text.encode(errors="replace"))
            self._stdout.buffer.flush()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stdout.fileno())
            if not isinstance(error, BrokenPipeError):  # A reader such as `head` may leave early.
                self.failed_to_write = True
                self.transcript.say(f"Cannot write to standard output: {error.strerror}.", "red")


class JsonLines:
    """`--json`. It keeps `session` first and `result` last, whatever goes wrong and when."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._held: list[dict[str, Any]] | None = []
        self._ended = False

    def __call__(self, event: events.Event) -> None:
        if line := public_form(event):
            self.print(line)

    def print(self, line: dict[str, Any]) -> None:
        if self._ended:
            return
        lines = [line]
        if self._held is not None:
            if line["type"] == "session":
                lines += self._held
            elif line["type"] == "result":
                unstarted = {"type": "session", "id": None, "model": None, "sandbox": None}
                lines = [unstarted, *self._held, line]
            else:
                self._held.append(line)
                return
        self._held, self._ended = None, line["type"] == "result"
        self._write("".join(exact_json.dumps(line) + "\n" for line in lines))
