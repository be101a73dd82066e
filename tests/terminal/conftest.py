import contextlib

import pexpect
import pyte
import pytest

from tests.harness import eventually


class Terminal:
    """codeact in a real pseudo-terminal, with an emulator to say what a person would see."""

    def __init__(self, codeact, *arguments, rows=24, columns=80, **environment):
        self.screen = pyte.HistoryScreen(columns, rows, history=10_000)
        self.raw = ""
        self._text = ""
        self._emulator = pyte.Stream(self.screen)
        self.process = pexpect.spawn(
            codeact.command,
            list(map(str, arguments)),
            cwd=codeact.workspace,
            env={**codeact.environment, "TERM": "xterm", "LANG": "C.UTF-8", **environment},
            dimensions=(rows, columns),
            encoding="utf-8",
        )
        self.process.delaybeforesend = None

    @property
    def text(self):
        """The scrollback and the screen."""
        known = len(self.raw)
        with contextlib.suppress(pexpect.TIMEOUT, pexpect.EOF):
            while True:
                self.raw += (data := self.process.read_nonblocking(1 << 16, 0.01))
                self._emulator.feed(data)
        if len(self.raw) > known:  # tests poll this, and reading every cell is slow
            self._text = self._read_cells()
        return self._text

    def _read_cells(self):
        rows = [
            *self.screen.history.top,
            *(self.screen.buffer[y] for y in range(self.screen.lines)),
        ]
        width = range(self.screen.columns)
        return "\n".join("".join(row[x].data for x in width).rstrip() for row in rows)

    def shows(self, words, times=1):
        try:
            eventually(lambda: self.text.count(words) >= times, 40)
        except AssertionError:
            pytest.fail(f"{words!r} is not on this screen:\n{self.text}")

    def press(self, keys):
        self.process.send(keys)

    def enter(self, line, then=None):
        seen = self.text.count(then) if then else 0
        self.press(f"{line}\r")
        if then:
            self.shows(then, seen + 1)

    def resize(self, rows, columns):
        self.screen.resize(rows, columns)
        self._text = self._read_cells()
        self.process.setwinsize(rows, columns)

    def exit_status(self):
        eventually(lambda: self.text is not None and not self.process.isalive())
        return self.process.exitstatus


@pytest.fixture
def terminal(codeact):
    opened = []

    def open_terminal(*arguments, **options):
        opened.append(Terminal(codeact, *arguments, **options))
        return opened[-1]

    yield open_terminal
    for each in opened:
        each.process.close(force=True)


@pytest.fixture
def repl(terminal):
    """Opens the REPL, and waits until it has started."""

    def open_repl(*arguments, **options):
        opened = terminal(*arguments, **options)
        opened.shows("context")
        return opened

    return open_repl
