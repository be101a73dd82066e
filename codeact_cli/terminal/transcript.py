"""Draws a session's events for a person."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from rich.console import RenderableType
from rich.text import Text

from codeact_cli.actions.parser import ReplyLine
from codeact_cli.core import events
from codeact_cli.core.records import Action, Observation, Result
from codeact_cli.core.text import counted, one_line, printable, shorten
from codeact_cli.terminal.diff_view import edit_lines
from codeact_cli.terminal.layout import (
    Beside,
    FoldedOutput,
    Hanging,
    Picture,
    Verbatim,
    folded,
    highlighted,
)
from codeact_cli.terminal.live_reply import LiveReply, is_code_of
from codeact_cli.terminal.markdown_lines import MarkdownLines
from codeact_cli.terminal.screen import FRAME_SECONDS, Running, Screen
from codeact_cli.workspace.changes import describe

_NOTICE_STYLES = {"info": "dim", "warning": "yellow", "error": "red"}
_PROGRESS_LOGGED_EVERY = 5
_CALLS_SHOWN = 30
_LONGEST_ANSWER = 20_000
_OUTPUTS_KEPT = 20
_LINES_IN_A_PART = 250


class Transcript:
    fold_hint = diff_hint = bash_hint = ""
    shows_reasoning = True
    is_in_turn = False

    def __init__(self, screen: Screen, folds: bool = True, shows_answer: bool = True) -> None:
        self._folds = folds
        self._shows_answer = shows_answer
        self._reply: LiveReply | None = None
        self._acted_on: LiveReply | None = None  # the last one, whose later blocks wait their turn
        self._screen = screen
        self._markdown = MarkdownLines()
        self._output = FoldedOutput()
        self._running: Running | None = None
        self._calls = 0
        self._changed: events.FilesChanged | None = None
        self._gutter = Text()
        self._block: list[str] | None = None  # the last one that runs, until its output comes
        self._is_in_block = False
        self._is_under_block = False  # It is true until anything else is drawn.
        self._after_blank = True
        self._owes_blank = False
        self._progress_logged = 0.0

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Asked() | events.Typed():
                self.is_in_turn = True
            case events.ReplyStarted() | events.TextDelta() | events.CodeDelta() | events.Replied():
                self._draw_reply(event)
            case events.ActionStarted() | events.Printed() | events.Observed():
                self._draw_action(event)
            case events.Called() | events.Delegated():
                self._draw_call(event)
            case events.Notice(text, level):
                is_good_news = isinstance(event, events.Verified) and level == "info"
                self.say(text, "green" if is_good_news else _NOTICE_STYLES[level])
            case events.Working(text):
                self._draw_progress(text)
            case events.Edited():
                self._draw_edits(event)
            case events.FilesChanged():
                self._changed = event
            case events.Finished(result):
                self._draw_result(result)

    def say(self, text: str, style: str = "") -> None:
        self._print([Text(printable(text), style)])

    def draw(self, finished: RenderableType) -> None:
        self._print([finished])

    @contextlib.contextmanager
    def holding_still(self) -> Iterator[None]:
        """Hide the spinner while the user has the terminal, and bring it back for the turn."""
        self._screen.show(None)
        yield
        if self.is_in_turn:
            self._screen.show(self._running or "Working")

    def ensure_shown(self, action: Action) -> None:
        """Draw the code that a question is about, unless it is the last thing on screen."""
        self._screen.show(None)
        self._reach(action)
        if not (self._is_under_block and self._block == action.code.splitlines()):
            self._draw_code(action, action.language)

    def draw_unrun(self) -> None:
        """Draw the rest of the last reply, now that none of it will run."""
        while self._draw_next_block():
            pass

    def _reach(self, action: Action) -> bool:
        """Draw the reply as far as the action's block. Return whether it has one."""
        if self._block is None and self._acted_on and self._acted_on.comes_next(action):
            self._draw_next_block()
        return self._block is not None and is_code_of(action, self._block)

    def _draw_next_block(self) -> bool:
        self._close_unrun()
        lines = list(self._acted_on.next_block()) if self._acted_on else []
        for line in lines:
            self._draw_line(line)
        self._print(self._markdown.flush())
        return bool(lines)

    def _close_unrun(self) -> None:
        if self._block is not None:
            self._print([Text("╰ not run", "dim")])
            self._block, self._owes_blank = None, True

    def _draw_reply(self, event: events.Event) -> None:
        match event:
            case events.ReplyStarted(step, fences_run):
                self._acted_on = self._acted_on or self._reply
                self.draw_unrun()
                self._acted_on = None
                if self._calls and not self._after_blank:
                    self._owes_blank = True
                self._calls = 0
                is_plan = step == 0
                self._reply = LiveReply(
                    fences_run, holds_answer=not (self._shows_answer or is_plan)
                )
                self._screen.show("Thinking")
            case events.TextDelta() if self._reply:
                for line in self._reply.feed(event):
                    self._draw_line(line)
                is_unseen = event.is_reasoning and not (self.shows_reasoning and event.text)
                self._screen.show("Thinking" if is_unseen else printable(self._reply.unfinished))
            case events.CodeDelta() if self._reply:
                for line in self._reply.feed_code(event):
                    self._draw_line(line)
                self._screen.show(printable(self._reply.unfinished))
            case events.Replied(calls=calls):
                self._finish_reply(is_acting=bool(calls))

    def _finish_reply(self, is_acting: bool = False) -> None:
        reply, self._reply = self._reply, None
        self._acted_on = reply or self._acted_on
        for line in reply.finish(is_acting) if reply else ():
            self._draw_line(line)
        self._print(self._markdown.flush())
        self._screen.show(None)

    def _draw_code(self, action: Action, title: str) -> None:
        self._draw_line(ReplyLine("opening", language=title, runs=True))
        for line in action.code.splitlines():
            self._draw_line(ReplyLine("code", line, action.language))

    def _draw_line(self, line: ReplyLine) -> None:
        if line.kind == "reasoning" and not self.shows_reasoning:
            return
        text = printable(line.text)
        if line.kind in ("prose", "reasoning") and not text.strip():
            self.space()
        elif line.kind == "prose":
            self._print(self._markdown.feed(text))
        elif line.kind == "reasoning":
            self.say(text, "dim italic")
        elif line.kind == "opening":
            self.space()
            self._gutter = Text("│ ", "blue") if line.runs else Text("  ")
            if line.runs:
                self.draw(Text(f"╭ {line.language}", "blue"))
                self._block = []
            self._is_in_block = line.runs
        elif line.kind != "closing":
            plain = line.kind == "literal" or not self._screen.console.color_system
            code = Text(text, "yellow") if plain else highlighted(text, line.language)
            is_whole = self._is_under_block or not self._block
            self._print([Hanging(self._gutter, code, repeat=True)])
            if self._is_in_block and self._block is not None:
                self._block.append(line.text)
                self._is_under_block = is_whole

    def _draw_action(self, event: events.ActionStarted | events.Printed | events.Observed) -> None:
        match event:
            case events.ActionStarted(action=action, origin=origin):
                if origin == "check":
                    self.draw_unrun()
                    self._draw_code(action, "check")
                elif not self._reach(action):  # It was typed, edited, rerun or called natively.
                    self._close_unrun()
                    self._draw_code(action, action.language)
                self._block = None
                self._output, self._calls = FoldedOutput(self._folds), 0
                may_leave = action.language == "bash" and origin != "check"
                self._running = Running(time.monotonic(), hint=self.bash_hint if may_leave else "")
                self._screen.show(self._running)
            case events.Printed(text):
                self._draw_output(self._output.feed(text), "dim")
                if self._running:
                    self._running = self._running._replace(last_lines=self._output.newest)
                self._screen.show(self._running)
            case events.Observed(observation=observation):
                self._running = None
                self._screen.show(None)
                self._draw_output(self._output.finish(self.fold_hint), "dim")
                self._draw_ending(observation)

    def _draw_call(self, event: events.Called | events.Delegated) -> None:
        if isinstance(event, events.Called):
            outcome = event.error or f"{event.seconds:.2f} s"
            line = f"→ {event.name}({one_line(event.arguments, 100)}) · {one_line(outcome, 100)}"
        elif self._block and is_code_of(event.action, self._block):
            self._block = None  # The block was drawn to be approved.
            self._draw_ending(event.observation)
            return
        else:
            line = (
                f"→ {event.agent}: {one_line(event.action.code, 100)} · {event.observation.status}"
            )
        self._calls += 1
        if self._calls <= _CALLS_SHOWN or not (self._folds and self._screen.console.is_terminal):
            self._draw_output([line], "cyan")
        else:
            self._screen.show(line)

    def _draw_output(self, lines: Iterable[str], style: str) -> None:
        self._print(Hanging(Text("┆ ", "dim"), Text(line, style), repeat=True) for line in lines)

    def _draw_ending(self, observation: Observation) -> None:
        colour = "green" if observation.status in ("ok", "background") else "red"
        self._draw_output(observation.note.splitlines(), "yellow" if colour == "green" else colour)
        for path in observation.images:
            self._print([Picture(Path(path))])
        calls = f" · {self._calls:,} calls" if self._calls > 1 else ""
        time_taken = (f" · {observation.seconds:.2f} s{calls}", "dim")
        self._print([Text.assemble((f"╰ {observation.status}", colour), time_taken)])
        self._owes_blank = True

    def _draw_edits(self, edited: events.Edited) -> None:
        owed, self._owes_blank = self._owes_blank, False
        self._print(edit_lines(edited, self.diff_hint))
        self._owes_blank = owed

    def _draw_progress(self, text: str) -> None:
        console = self._screen.console
        if console.is_terminal and not console.is_dumb_terminal:
            self._screen.show(one_line(text, console.width - 3))  # Its start says how far it is.
        elif time.monotonic() - self._progress_logged > _PROGRESS_LOGGED_EVERY:
            self._progress_logged = time.monotonic()
            self.say(text)

    def _draw_result(self, result: Result) -> None:
        self.is_in_turn = False
        self._finish_reply()  # A reply may have been interrupted.
        self.draw_unrun()
        if result.steps:
            self.space()
            self.say(f"{counted(result.steps, 'step')} · {result.usage.in_words()}", "dim")
        if result.status != "answered":
            self.say(result.reason or "Interrupted.", "red")
        changed, self._changed = self._changed, None
        if changed:
            where = ", in the copy" if changed.in_copy else ""
            files = describe(changed.files)
            self.say(f"Changed {files}{where}." if files else "No files changed.", "dim")

    def space(self) -> None:
        self._print(self._markdown.flush())
        if not self._after_blank:
            self._screen.print(Text())
        self._after_blank, self._owes_blank = True, False

    def _print(self, finished: Iterable[RenderableType]) -> None:
        for renderable in finished:
            if self._owes_blank:
                self._screen.print(Text())
            self._screen.print(renderable)
            self._after_blank = self._owes_blank = self._is_under_block = False


class ConversationTranscript(Transcript):
    """The REPL's transcript, which also holds what the user typed, and the answers."""

    fold_hint = " (/last shows all)"
    diff_hint = " (/diff shows all)"
    bash_hint = " · Ctrl-B sends it to the background"

    def __init__(self, screen: Screen, echoes: bool, folds: bool = True) -> None:
        super().__init__(screen, folds)
        self._echoes = echoes  # A plain terminal has already shown what was typed.
        self._printed: deque[list[str]] = deque([[]], _OUTPUTS_KEPT)  # by each action
        self._acted = False  # since the last reply

    def output(self, back: int) -> str:
        """Return an action's output. `back` counts from the last action, which is 1."""
        return "".join(self._printed[-back]) if 0 < back <= len(self._printed) else ""

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.ActionStarted(origin=origin):
                self._printed.append([])
                if origin != "check":
                    self._acted = True
            case events.Printed(text):
                self._printed[-1].append(text)
            case events.Replied():
                self._acted = False
            case events.Finished(result) if result.answer and self._acted:
                # It came from final_answer. One in prose has streamed by already.
                self._printed.append([result.answer.text])
                self.say(shorten(result.answer.text, _LONGEST_ANSWER, where=self.fold_hint))
        super().__call__(event)

    def echo(self, typed: str, always: bool = False) -> None:
        self.draw_unrun()
        if self._echoes or always:
            self.space()
            text = folded(printable(typed)) if self._folds else Text(printable(typed))
            text.style = "bold"
            self.draw(Hanging(Text("› ", "bold cyan"), text))
            self.space()

    def draw_aside(self, question: str, answer: str) -> None:
        """A margin sets it off, since it may come in the middle of a turn."""
        markdown, margin = MarkdownLines(), Text("▌ ", "magenta")
        lines = [each for line in printable(answer).split("\n") for each in markdown.feed(line)]
        self._owes_blank = not self._after_blank
        self.draw(Beside(margin, [Text(printable(question), "bold"), *lines, *markdown.flush()]))
        self._owes_blank = True

    async def draw_in_parts(
        self, lines: Sequence[str], shape: Callable[[Sequence[str]], Verbatim]
    ) -> None:
        """Draw a few lines at a time, so that keys still echo and Ctrl-C stops it."""
        for start in range(0, len(lines), _LINES_IN_A_PART):
            self.draw(shape(lines[start : start + _LINES_IN_A_PART]))
            await asyncio.sleep(FRAME_SECONDS / 8)
