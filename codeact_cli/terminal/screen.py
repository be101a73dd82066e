"""Somewhere to draw: lines that stay for good, and one live line below them."""

import asyncio
import os
import sys
import time
from collections.abc import Sequence
from typing import IO, Any, NamedTuple, Protocol

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.console import Console, RenderableType
from rich.control import Control
from rich.segment import ControlType
from rich.text import Text

from codeact_cli.core.text import clock_time
from codeact_cli.terminal.layout import Hanging, Verbatim

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_LIVE_ROWS = 8
FRAME_SECONDS = 0.08


class Running(NamedTuple):
    """An action that is under way."""

    since: float  # by time.monotonic()
    last_lines: Sequence[str] = ()  # of its output, as far as those are not on the screen
    hint: str = ""

    @property
    def clock(self) -> str:
        return f"Running {clock_time(time.monotonic() - self.since)}"


Activity = str | Running


class Screen(Protocol):
    @property
    def console(self) -> Console: ...

    def print(self, finished: RenderableType) -> None: ...

    def show(self, activity: Activity | None) -> None:
        """Replace the live line, or remove it."""

    def refresh(self) -> None:
        """Something that the screen shows of its own accord, such as a status, has changed."""

    def call_user(self, words: str) -> None:
        """Have the terminal draw attention to itself."""


def live_line(activity: Activity, width: int) -> str:
    """Return a spinner, and as much of the end of `activity` as fits on one row."""
    if isinstance(activity, Running):
        activity = _start_of(" · ".join([activity.clock, *activity.last_lines[-1:]]), width - 3)
    activity = activity.expandtabs(4)[-width:]
    while activity and cell_len(activity) > width - 3:
        activity = activity[1:]
    return f"{_SPINNER[int(time.monotonic() / FRAME_SECONDS) % len(_SPINNER)]} {activity}"


def live_rows(activity: Activity, width: int) -> list[str]:
    """Spread a live line over several rows, so that a paragraph can be read as it is written."""
    if isinstance(activity, Running):
        rows = [_start_of(f"┆ {line}", width - 1) for line in activity.last_lines]
        return [*rows, live_line(_start_of(activity.clock + activity.hint, width - 3), width)]
    *earlier, last = chop_cells(activity.expandtabs(4), max(width - 3, 2)) or [""]
    return [*(f"  {row}" for row in earlier[-_LIVE_ROWS:]), live_line(last, width)]


def _start_of(line: str, width: int) -> str:
    return set_cell_size(line.expandtabs(4), max(width, 0)).rstrip()


class PlainConsole(Console):
    """This never reads markup into text, and falls silent if its reader goes away."""

    def __init__(self, file: IO[str], **options: Any) -> None:
        super().__init__(file=file, highlight=False, markup=False, emoji=False, **options)

    def write_line(self, line: str) -> None:
        try:
            print(line, file=self.file, flush=True)
        except BrokenPipeError:
            self.on_broken_pipe()

    def on_broken_pipe(self) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


class StreamScreen:
    def __init__(self, file: IO[str] | None = None, animated: bool = True) -> None:
        self.console = PlainConsole(file or sys.stderr)
        self._animated = (
            animated and self.console.file.isatty() and not self.console.is_dumb_terminal
        )
        if not self.console.is_terminal:
            self.console.width = 100_000  # A log keeps its lines whole.
        self._activity: Activity | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._drawn = False

    def print(self, finished: RenderableType) -> None:
        self._erase()
        if isinstance(finished, Text | Hanging) and not self.console.is_terminal:
            # A log needs no layout, which is most of the cost.
            self.console.write_line(finished.plain)
        else:
            self.console.print(finished, crop=not isinstance(finished, Verbatim))

    def show(self, activity: Activity | None) -> None:
        self._activity = activity
        if activity is None:
            self._erase()
        elif self._animated and not self._timer:
            self._draw()

    def refresh(self) -> None:
        """It has no status line."""

    def call_user(self, words: str) -> None:
        """A plain terminal is sent nothing but text."""

    def _draw(self) -> None:
        self._timer = None
        if self._activity is not None:
            with self.console:
                self._erase()
                line = live_line(self._activity, self.console.width)
                self.console.print(Text(line, "dim"), end="", soft_wrap=True)
            self._drawn = True
            self._timer = asyncio.get_running_loop().call_later(FRAME_SECONDS, self._draw)

    def _erase(self) -> None:
        if self._drawn:
            self._drawn = False
            self.console.control(
                Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2))
            )
