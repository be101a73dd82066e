"""The shapes that the transcript is made of."""

import base64
import functools
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import ControlType, Segment
from rich.text import Text

from codeact_cli.actions.parser import Lines
from codeact_cli.core.text import counted, printable

if TYPE_CHECKING:
    from rich.syntax import Syntax

_LONGEST_HIGHLIGHTED = 2000
_KITTY_CHUNK = 4096
_PICTURE_COLUMNS = 70
_FIRST_LINES = 10
_LAST_LINES = 5
_LONGEST_OUTPUT_LINE = 400


@dataclass(frozen=True)
class Hanging:
    """Text that wraps beside a marker, rather than under it."""

    marker: Text
    body: Text
    repeat: bool = False

    @property
    def plain(self) -> str:
        return self.marker.plain + self.body.plain

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = max(options.max_width - self.marker.cell_len, 1)
        margin = self.marker
        for row in self.body.wrap(console, width, overflow="fold", tab_size=4):
            yield Text.assemble(margin, row)
            margin = margin if self.repeat else Text(" " * margin.cell_len)


@dataclass(frozen=True)
class Beside:
    """Anything at all, with a margin down its left side."""

    margin: Text
    parts: Sequence[RenderableType]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        inner = options.update_width(max(options.max_width - self.margin.cell_len, 1))
        for row in console.render_lines(Group(*self.parts), inner, pad=False, new_lines=True):
            yield Segment(self.margin.plain, console.get_style(self.margin.style))
            yield from row


@dataclass(frozen=True)
class Verbatim:
    """Lines that the terminal wraps itself, which is many times quicker than laying them out."""

    lines: Sequence[str]
    style: Callable[[str], str] = lambda _: ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in self.lines:
            yield Segment(printable(line), console.get_style(self.style(line) or "none"))
            yield Segment.line()


def highlighted(line: str, language: str) -> Text:
    if len(line) > _LONGEST_HIGHLIGHTED:
        return Text(line)
    text = _syntax(language).highlight(line)
    text.remove_suffix("\n")
    text.no_wrap, text.justify = False, "default"
    return text


@functools.lru_cache(maxsize=32)
def _syntax(language: str) -> "Syntax":
    from rich.syntax import Syntax

    # The terminal's own sixteen colours suit light and dark backgrounds alike.
    lexer = Syntax("", {"tool": "python", "": "text"}.get(language, language)).lexer or "text"
    return Syntax("", lexer, theme="ansi_dark", background_color="default")


def columns(rows: Sequence[Sequence[str]]) -> RenderableType:
    from rich.table import Table

    table = Table.grid(padding=(0, 2))
    for number in range(len(rows[0])):
        table.add_column(style="" if number else "cyan", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def minute(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


@dataclass(frozen=True)
class Picture:
    """An image's path, and the image itself in terminals that can draw one."""

    path: Path

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if console.is_terminal and (
            drawing := self._drawing(min(options.max_width, _PICTURE_COLUMNS))
        ):
            yield Segment(drawing, control=[(ControlType.BELL,)])  # rich never crops a control.
            yield Segment.line()
        yield Text.assemble(("┆ ", "dim"), (str(self.path), "underline"), overflow="fold")

    def _drawing(self, columns: int) -> str:
        """The image goes in base64, so nothing in it can act as a control sequence."""
        if "TMUX" in os.environ or not self.path.is_file():
            return ""
        data = base64.b64encode(self.path.read_bytes()).decode()
        if os.environ.get("TERM_PROGRAM") in ("iTerm.app", "WezTerm"):
            return f"\x1b]1337;File=inline=1;width={columns}:{data}\a"
        if (
            os.environ.get("TERM") in ("xterm-kitty", "xterm-ghostty")
            and self.path.suffix == ".png"
        ):
            chunks = [data[i : i + _KITTY_CHUNK] for i in range(0, len(data), _KITTY_CHUNK)]
            keys = [f"a=T,f=100,q=2,c={columns},m=1", *["m=1"] * len(chunks)]
            sent = "".join(
                f"\x1b_G{key};{chunk}\x1b\\" for key, chunk in zip(keys, chunks, strict=False)
            )
            return f"{sent}\x1b_Gm=0;\x1b\\"
        return ""


class FoldedOutput:
    """An action's output on screen: its first lines as they come, and its last at the end."""

    def __init__(self, folds: bool = True) -> None:
        self._first = _FIRST_LINES if folds else sys.maxsize
        self._lines = Lines()
        self._count = 0
        self._last: deque[str] = deque(maxlen=_LAST_LINES + 1)

    @property
    def newest(self) -> list[str]:
        """The last lines that are folded away, and the one that is being written."""
        return [*map(_clean, [*self._last, *filter(None, [self._lines.preview])][-_LAST_LINES:])]

    def feed(self, text: str) -> Iterator[str]:
        return self._take(self._lines.feed(text))

    def finish(self, hint: str) -> Iterator[str]:
        yield from self._take(self._lines.flush())
        if self._count > self._first + len(self._last):
            self._last.popleft()
            yield f"… {counted(self._count - _FIRST_LINES - _LAST_LINES, 'more line')}{hint}"
        yield from map(_clean, self._last)

    def _take(self, lines: list[str]) -> Iterator[str]:
        room = max(self._first - self._count, 0)
        self._count += len(lines)
        self._last.extend(lines[room:])
        return map(_clean, lines[:room])


def folded(text: str) -> Text:
    """Leave out the middle of a long text."""
    lines = text.split("\n")
    if len(lines) <= 2 * (_FIRST_LINES + _LAST_LINES):
        return Text(text)
    gap = f"\n… {counted(len(lines) - _FIRST_LINES - _LAST_LINES, 'more line')}\n"
    return Text.assemble(
        "\n".join(lines[:_FIRST_LINES]), (gap, "dim"), "\n".join(lines[-_LAST_LINES:])
    )


def _clean(line: str) -> str:
    line = printable(line)
    return line if len(line) <= _LONGEST_OUTPUT_LINE else f"{line[:_LONGEST_OUTPUT_LINE]}…"
