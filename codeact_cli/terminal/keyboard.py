"""Where typed lines come from, and the plain terminal, which edits them itself."""

import abc
import asyncio
import os
import shlex
import string
import subprocess
import sys
import tempfile
import termios
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from codeact_cli.core.text import decoded, one_line, printable
from codeact_cli.core.threads import in_thread

Key = TypeVar("Key")


class PickerRow(NamedTuple):
    label: str
    detail: str


class Keyboard(abc.ABC):
    def __init__(self) -> None:
        self.waiting: deque[str | None] = deque()  # None is the end of input
        self.takes_at_once: Callable[[str], bool] = lambda _: False  # Such a line is not queued.
        self._arrived = asyncio.Event()

    def submit(self, line: str | None) -> None:
        if not (line and self.takes_at_once(line)):
            self.waiting.append(line)
            self._arrived.set()

    async def read(self) -> str | None:
        while not self.waiting:
            self._arrived.clear()
            await self._arrived.wait()
        return self.waiting.popleft()

    def give_back(self) -> None:
        """Offer the lines that wait, so that none of them begins unasked."""
        if lines := [line for line in self.waiting if line]:
            self.waiting = deque(line for line in self.waiting if line is None)
            self.offer("\n".join(lines))

    async def choose(self, question: str, rows: Mapping[Key, PickerRow]) -> Key | None:
        """Return the key of the row that the user chose, if they chose one."""
        index = await self.pick(question, list(rows.values()))
        return None if index is None else list(rows)[index]

    @abc.abstractmethod
    def collect(self) -> None:
        """Add to `waiting` every line that has been typed so far."""

    @abc.abstractmethod
    async def ask(self, question: str) -> str | None:
        """Return a line that was typed after the question appeared, or None if input ends."""

    @abc.abstractmethod
    async def edit(self, text: str, suffix: str) -> str: ...

    @abc.abstractmethod
    async def pick(self, question: str, choices: Sequence[PickerRow]) -> int | None:
        """Return the index of the row that the user chose, if they chose one."""

    @abc.abstractmethod
    def offer(self, draft: str) -> None:
        """Give the user a message to change and send."""


def run_editor(text: str, suffix: str, terminal: int) -> str:
    """Block until the user's editor exits. If it fails, the text stays as it was."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"codeact{suffix}")
        path.write_text(f"{text}\n", encoding="utf-8", errors="replace")
        command = f"{editor} {shlex.quote(str(path))}"  # By convention, $EDITOR is shell code.
        if subprocess.call(command, shell=True, stdin=terminal, stdout=terminal) != 0:
            return text
        return decoded(path.read_bytes()).rstrip("\n")


class PlainKeyboard(Keyboard):
    """This serves dumb terminals, and questions during `run`."""

    def __init__(self, terminal: int) -> None:
        super().__init__()
        self._terminal = terminal
        self._in_use = asyncio.Lock()
        self._questions = 0  # that wait or are open; one may come while the prompt is shown
        self._idle = asyncio.Event()  # ends the wait at that prompt

    @classmethod
    def find(cls) -> "PlainKeyboard | None":
        """Find the terminal that the user is watching, even if stdin is a pipe."""
        for stream in (sys.stdin, sys.stderr):
            if stream and stream.isatty():
                return cls(os.open(os.ttyname(stream.fileno()), os.O_RDWR | os.O_NOCTTY))
        return None

    async def read(self) -> str | None:
        """The prompt gives way to a question, and comes back after it."""
        while True:
            async with self._in_use:
                if self.waiting:
                    return self.waiting.popleft()
                if not self._questions:
                    self._idle.clear()
                    await self._prompt("> ", self._idle)
                    if not self._questions:
                        return self._typed_line()
            await asyncio.sleep(0)  # A question that was just cancelled has yet to withdraw.

    async def ask(self, question: str) -> str | None:
        self._questions += 1
        self._idle.set()
        try:
            async with self._in_use:
                self.collect()
                termios.tcflush(self._terminal, termios.TCIFLUSH)
                await self._prompt(f"{question} ", asyncio.Event())
                return self._typed_line()
        finally:
            self._questions -= 1

    async def edit(self, text: str, suffix: str) -> str:
        return await in_thread(run_editor, text, suffix, self._terminal)

    async def pick(self, question: str, choices: Sequence[PickerRow]) -> int | None:
        listed = dict(zip(string.ascii_lowercase, choices, strict=False))  # Turns have the numbers.
        for letter, choice in listed.items():
            self._write(
                f"{letter}) {one_line(choice.label, 200)} · {one_line(choice.detail, 200)}\n"
            )
        letter = (await self.ask(f"{question} Type a letter, or nothing:") or "").strip().lower()
        return list(listed).index(letter) if letter in listed else None

    def offer(self, draft: str) -> None:
        self._write(f"You had typed:\n{printable(draft)}\n")

    def collect(self) -> None:
        os.set_blocking(self._terminal, False)
        try:
            while line := os.read(self._terminal, 1 << 16):
                self.submit(line.decode(errors="replace").rstrip("\n"))
            self.submit(None)
        except BlockingIOError:
            pass
        finally:
            os.set_blocking(self._terminal, True)

    def _write(self, text: str) -> None:
        os.write(self._terminal, text.encode())

    async def _prompt(self, prompt: str, woken: asyncio.Event) -> None:
        """Wait until a line is typed, or something else sets `woken`."""
        self._write(prompt)
        loop = asyncio.get_running_loop()
        loop.add_reader(self._terminal, woken.set)
        try:
            await woken.wait()
        finally:
            loop.remove_reader(self._terminal)

    def _typed_line(self) -> str | None:
        line = os.read(self._terminal, 1 << 16)
        return line.decode(errors="replace").rstrip("\n") if line else None
