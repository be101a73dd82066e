"""Where typed lines come from: the part that the editor and a plain terminal share."""

import abc
import asyncio
import os
import shlex
import subprocess
import tempfile
from collections import deque
from pathlib import Path


class Keyboard(abc.ABC):
    def __init__(self) -> None:
        self.waiting: deque[str | None] = deque()  # None is the end of input
        self._arrived = asyncio.Event()

    def submit(self, line: str | None) -> None:
        self.waiting.append(line)
        self._arrived.set()

    async def read(self) -> str | None:
        while not self.waiting:
            self._arrived.clear()
            await self._arrived.wait()
        return self.waiting.popleft()

    @abc.abstractmethod
    def collect(self) -> None:
        """Add to `waiting` every line that has been typed so far."""

    @abc.abstractmethod
    async def ask(self, question: str) -> str | None:
        """A line typed after the question appeared, never before; None at the end of input."""

    @abc.abstractmethod
    async def edit(self, text: str, suffix: str) -> str: ...


def run_editor(text: str, suffix: str, terminal: int) -> str:
    """Blocks until the user's editor exits. If it fails, the text stays as it was."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"codeact{suffix}")
        path.write_text(f"{text}\n", encoding="utf-8", errors="replace")
        command = f"{editor} {shlex.quote(str(path))}"  # $EDITOR is shell code, by convention
        if subprocess.call(command, shell=True, stdin=terminal, stdout=terminal) != 0:
            return text
        return path.read_text(encoding="utf-8-sig", errors="replace").rstrip("\n")
