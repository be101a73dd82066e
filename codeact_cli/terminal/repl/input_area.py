"""The bottom of the screen: the live line, the input and the status line.

One application runs for the whole session, so no key is ever lost or echoed into the output.
Finished lines are printed above it, once.
"""

import asyncio
import contextlib
import functools
import io
import os
import sys
from collections.abc import AsyncIterator, Callable, Sequence

from prompt_toolkit.application import Application, run_in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_completions, has_focus
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import History
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import (
    BufferControl,
    CompletionsMenu,
    ConditionalContainer,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar
from rich.console import RenderableType
from rich.text import Text

from codeact_cli.core.debug import explained
from codeact_cli.core.text import one_line, printable
from codeact_cli.core.threads import in_thread
from codeact_cli.terminal.keyboard import Keyboard, PickerRow, run_editor
from codeact_cli.terminal.layout import Verbatim
from codeact_cli.terminal.repl.keys import TerminalInput
from codeact_cli.terminal.repl.pasted_images import PastedImages
from codeact_cli.terminal.repl.picker import PICKER_KEYS, Picker
from codeact_cli.terminal.screen import FRAME_SECONDS, Activity, PlainConsole, Running, live_rows

_STYLE = Style.from_dict(
    {
        "completion-menu": "bg:default fg:default",
        "completion-menu.completion.current": "bg:default fg:default reverse",
        "completion-menu.meta.completion": "bg:default fg:default dim",
        "completion-menu.meta.completion.current": "bg:default fg:default dim",
    }
)
_TIME_FOR_SEQUENCE = 0.1  # seconds after which an escape is the Esc key
_STATUS_SECONDS = 0.5  # between two looks at the status, which can change with no event
_NOTIFYING = ("iTerm.app", "WezTerm", "ghostty", "xterm-ghostty", "xterm-kitty")


class InputArea(Keyboard):
    """This is both the keyboard and the screen of the REPL."""

    calls_user = True

    def __init__(
        self,
        history: History,
        completer: Completer,
        images: PastedImages,
        status: Callable[[], str],
        interrupt: Callable[[], bool],
        is_idle: Callable[[], bool],
        send_to_background: Callable[[], None],
    ) -> None:
        super().__init__()
        self._images = images
        self._status = status
        self._interrupt = interrupt
        self._is_idle = is_idle
        self._send_to_background = send_to_background
        self._activity: Activity | None = None
        self._question = ""
        self._draft = Document()  # what was in the input when the question came
        self._answer: asyncio.Future[str | None] | None = None
        self._picker: Picker | None = None
        self._unwritten = io.StringIO()
        self._frame: asyncio.TimerHandle | None = None
        self._is_in_editor = False
        colours = PlainConsole(sys.stdout).color_system
        self.console = PlainConsole(self._unwritten, force_terminal=True, color_system=colours)
        self._input = Buffer(
            history=history,
            completer=completer,
            complete_while_typing=Condition(lambda: not self._picker),
            multiline=True,
            on_text_changed=self._on_change,
        )
        output = Vt100_Output.from_pty(sys.stdout, default_color_depth=ColorDepth.from_env())
        output.enable_cpr = False  # Asking where the cursor is would delay every frame.
        self._terminal_input = TerminalInput(sys.stdin)
        self._app: Application[None] = Application(
            Layout(self._layout(), self._input),
            style=_STYLE,
            key_bindings=self._keys(),
            erase_when_done=True,
            input=self._terminal_input,
            output=output,
        )
        self._app.ttimeoutlen = _TIME_FOR_SEQUENCE

    async def run(self) -> None:
        # tmux keeps in its scrollback what is erased from the top row down, so this comes first.
        self._write_finished()
        following = asyncio.create_task(self._follow_status())
        try:
            await self._app.run_async(handle_sigint=False, set_exception_handler=False)
        except EOFError:  # The terminal has gone.
            self.submit(None)
        finally:
            following.cancel()
            self._images.close()
            self._write_finished()

    def print(self, finished: RenderableType) -> None:
        self.console.print(finished, crop=not isinstance(finished, Verbatim))
        self.refresh()

    def show(self, activity: Activity | None) -> None:
        self._activity = activity
        self.refresh()

    def refresh(self) -> None:
        """Output is drawn in frames, so that a flood of it costs few redraws of the input."""
        if not self._frame:
            self._frame = asyncio.get_running_loop().call_later(FRAME_SECONDS / 4, self._draw)

    def call_user(self, words: str) -> None:
        """A terminal that can show a notification gets one. Any other rings its bell."""
        notifies = (
            os.environ.get("TERM_PROGRAM") in _NOTIFYING or os.environ.get("TERM") in _NOTIFYING
        )
        if self.calls_user:
            self._unwritten.write(f"\x1b]9;codeact: {one_line(words, 100)}\a" if notifies else "\a")
            self.refresh()

    def offer(self, draft: str) -> None:
        begun = self._draft if self._question else self._input.document
        self._draft = Document("\n".join(filter(None, [draft, begun.text])))
        if not self._question:
            self._input.reset(self._draft)

    def collect(self) -> None:
        """Lines are submitted as they are typed."""

    async def ask(self, question: str) -> str | None:
        async with self._asking(question):
            self._answer = asyncio.get_running_loop().create_future()
            self.call_user(question)
            answer = await self._answer
        self.print(Text.assemble((f"{question} ", "yellow"), one_line(answer or "", 500)))
        return answer

    async def pick(self, question: str, choices: Sequence[PickerRow]) -> int | None:
        async with self._asking(question):
            self._picker = Picker(choices)
            return await self._picker.chosen

    async def edit(self, text: str, suffix: str) -> str:
        self._is_in_editor = True
        try:
            terminal = sys.stdin.fileno()
            return await run_in_terminal(
                lambda: run_editor(text, suffix, terminal), in_executor=True
            )
        finally:
            self._is_in_editor = False
            self.refresh()

    @contextlib.asynccontextmanager
    async def _asking(self, question: str) -> AsyncIterator[None]:
        await asyncio.sleep(0.05)  # Keys that are on their way belong to the draft.
        self._draft, self._question = self._input.document, question
        self._input.reset()
        self.refresh()
        try:
            yield
        finally:
            self._question, self._answer, self._picker = "", None, None
            self._input.reset(self._draft)
            self.refresh()

    async def _follow_status(self) -> None:
        shown = self._status()
        while True:
            await asyncio.sleep(_STATUS_SECONDS)
            if (status := self._status()) != shown:
                shown = status
                self.refresh()

    def _draw(self) -> None:
        self._frame = None
        if self._is_in_editor:
            return
        self._write_finished()
        self._app.invalidate()
        if self._activity is not None:
            asyncio.get_running_loop().call_later(FRAME_SECONDS, self.refresh)

    def _write_finished(self) -> None:
        if text := self._unwritten.getvalue():
            self._unwritten.seek(0)
            self._unwritten.truncate()
            if self._app.is_running:
                self._app.renderer.erase()
            self._app.output.write_raw(text)
            self._app.output.flush()

    def _layout(self) -> HSplit:
        def lines(content: Callable[[], StyleAndTextTuples]) -> ConditionalContainer:
            window = Window(FormattedTextControl(content), dont_extend_height=True)
            return ConditionalContainer(window, Condition(lambda: bool(content())))

        def margin(line: int, wraps: int) -> StyleAndTextTuples:
            return [("bold ansicyan", "  " if line or wraps else "› ")]

        search = SearchToolbar(ignore_case=True)
        control = BufferControl(
            self._input, search_buffer_control=search.control, preview_search=True
        )
        return HSplit(
            [
                lines(self._above_input),
                Window(control, wrap_lines=True, dont_extend_height=True, get_line_prefix=margin),
                search,
                CompletionsMenu(max_height=8),
                lines(lambda: self._picker.rows(*self.console.size) if self._picker else []),
                lines(self._status_line),
            ]
        )

    def _status_line(self) -> StyleAndTextTuples:
        status = self._picker.status if self._picker else self._status()
        return [("dim", one_line(status, self.console.width - 1))]

    def _above_input(self) -> StyleAndTextTuples:
        width = self.console.width
        if self._question:
            wrapped = Text(self._question).wrap(self.console, width - 1, overflow="fold")
            return [("ansiyellow", "\n".join(row.plain for row in wrapped))]
        rows = [] if self._activity is None else live_rows(self._activity, width)
        rows += [one_line(f"queued: {line}", width - 1) for line in self.waiting if line][-3:]
        return [("dim", "\n".join([*rows, ""]))]

    def _keys(self) -> KeyBindings:
        keys, picking = KeyBindings(), Condition(lambda: bool(self._picker))
        typing = has_focus(self._input) & ~picking
        is_empty = Condition(lambda: not self._input.text)
        keys.add("enter", filter=typing)(self._on_enter)
        keys.add("c-j", filter=typing)(self._on_enter)  # An Enter that was typed ahead comes so.
        keys.add("escape", "enter", filter=typing)(lambda _: self._input.newline(copy_margin=False))
        keys.add("c-c", filter=typing)(self._on_interrupt)
        keys.add("c-d", filter=typing & is_empty)(lambda _: self._deliver(None))
        keys.add("c-x", "c-e", filter=typing)(self._on_editor)
        keys.add("c-g", filter=typing)(self._on_editor)
        keys.add("tab", filter=typing)(self._on_tab)
        is_running = Condition(lambda: isinstance(self._activity, Running))
        keys.add("c-b", filter=is_running)(lambda _: self._send_to_background())
        keys.add("c-z")(lambda event: event.app.suspend_to_background())
        is_free = typing & is_empty & Condition(lambda: not self._question and self._is_idle())
        keys.add("escape", "escape", filter=is_free)(lambda _: self.submit("/rewind"))
        is_lone = Condition(lambda: self._terminal_input.is_lone_escape)
        can_stop = has_completions | Condition(lambda: not self._is_idle())
        keys.add("escape", filter=typing & is_lone & can_stop, eager=True)(self._on_escape)
        keys.add(Keys.BracketedPaste, filter=typing)(self._on_paste)
        keys.add("c-v", filter=typing & Condition(lambda: not self._question))(self._on_clipboard)
        for key, act in PICKER_KEYS.items():
            keys.add(key, filter=picking, eager=True)(functools.partial(self._on_picker_key, act))
        return keys

    def _on_picker_key(self, act: Callable[[Picker], None], event: KeyPressEvent) -> None:
        if self._picker:
            act(self._picker)

    def _on_change(self, typed: Buffer) -> None:
        if self._picker:
            self._picker.narrow(typed.text)

    def _on_enter(self, event: KeyPressEvent) -> None:
        if self._input.document.text_before_cursor.endswith("\\"):
            self._input.delete_before_cursor()
            self._input.newline(copy_margin=False)
        else:
            self._deliver(self._input.text)
            self._input.reset(append_to_history=not self._answer)

    def _on_tab(self, event: KeyPressEvent) -> None:
        """Ask the completer itself, as the menu may still be on its way."""
        found = list(self._input.completer.get_completions(self._input.document, CompleteEvent()))
        menu = self._input.complete_state
        if len(found) == 1 and not (menu and menu.current_completion):
            self._input.apply_completion(found[0])
        else:
            self._input.complete_next()

    def _on_interrupt(self, event: KeyPressEvent) -> None:
        if not self._interrupt():
            self._input.reset()

    def _on_escape(self, event: KeyPressEvent) -> None:
        if self._input.complete_state:
            self._input.cancel_completion()
        else:
            self._interrupt()

    def _on_paste(self, event: KeyPressEvent) -> None:
        pasted = event.data.replace("\r\n", "\n").replace("\r", "\n")
        is_message = not (self._question or self._input.text.startswith("!"))
        if is_message and (mentions := self._images.dropped(pasted)):
            self._insert_mentions(mentions)
        else:
            self._input.insert_text(pasted)

    async def _on_clipboard(self, event: KeyPressEvent) -> None:
        try:
            self._insert_mentions(await in_thread(self._images.from_clipboard))
        except Exception as error:  # Whatever it is, the draft and the session must stay.
            self.print(Text(printable(str(explained(error))), "yellow"))

    def _insert_mentions(self, mentions: str) -> None:
        before = self._input.document.text_before_cursor
        if before.endswith("@"):
            mentions = mentions.removeprefix("@")
        elif before[-1:].strip():
            mentions = f" {mentions}"
        self._input.insert_text(f"{mentions} ")

    async def _on_editor(self, event: KeyPressEvent) -> None:
        self._input.document = Document(await self.edit(self._input.text, ".md"))

    def _deliver(self, line: str | None) -> None:
        if not self._answer or self._answer.done():
            self.submit(line)
        elif not (line and self.takes_at_once(line)):
            self._answer.set_result(line)
