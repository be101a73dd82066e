"""`spawn`, and the jobs that it returns. The supervisor holds them, so they outlast Python."""

from __future__ import annotations

import codecs
import json
import os
import re
import shlex
import sys
import time
from collections.abc import Sequence
from typing import Any

from codeact_cli.portable.plain_text import as_seen

from .calls import Caller, read_all

_PAUSE = 0.1  # seconds of silence after which a program is taken to have said all
_MOST_READ = 1024**2  # characters


class Job:
    """A program in the background. `log` is the path of the file that has its output."""

    caller: Caller

    def __init__(self, pid: int, number: int, name: str, log: str) -> None:
        self.pid, self.number, self.name, self.log = pid, number, name, log
        self._sandbox = _this_sandbox()

    def __repr__(self) -> str:
        return f"<job %{self.number}: {self.name}>"

    def send(self, text: str) -> None:
        """Type the text as it is. End it with "\\n" for Enter; "\\x03" is Ctrl-C."""
        self._ask("send", text=text)

    def read(self, until: str | re.Pattern[str] | None = None, timeout: float = 30) -> str:
        """Return the output that is new, once `until` is in it, or else once it pauses.

        `until` is plain text or a regular expression. At the timeout, and at the job's end, what
        has come so far is returned.
        """
        decoder, raw = codecs.getincrementaldecoder("utf-8")("replace"), ""
        deadline = time.monotonic() + timeout
        while True:
            left = max(deadline - time.monotonic(), 0)
            is_enough = _has(as_seen(raw), until) if until else bool(as_seen(raw).strip())
            more = self._ask("take", seconds=min(_PAUSE, left) if is_enough else left)
            raw = (raw + decoder.decode((more or "").encode("latin-1")))[-_MOST_READ:]
            if more is None or not left or (is_enough and (until or not more)):
                return as_seen(raw)

    def screen(self) -> str:
        """Return what a terminal would show, once the program has paused."""
        return str(Job.caller.call_host("screen", **self._ask("recent")))

    def wait(self, timeout: float | None = None) -> int | None:
        """Return the exit status, or None if the job still runs at the timeout."""
        status: int | None = self._ask("status", seconds=timeout)
        return status

    def stop(self) -> int:
        """End the job, with all that it has started, and return its exit status."""
        return int(self._ask("stop"))

    def _ask(self, request: str, **arguments: Any) -> Any:
        if self._sandbox != _this_sandbox():
            raise RuntimeError(f"{self} has ended with an earlier sandbox")
        return _ask(request, pid=self.pid, **arguments)


def spawn(command: str | Sequence[str], terminal: bool = False, name: str = "") -> Job:
    """Start a command in the background. With a terminal, debuggers, REPLs and prompts work."""
    argv = ["bash", "-c", command] if isinstance(command, str) else list(map(os.fspath, command))
    name = name or (command if isinstance(command, str) else shlex.join(argv))
    place = {"directory": os.getcwd(), "variables": dict(os.environ)}
    return Job(**_ask("spawn", argv=argv, name=name, terminal=bool(terminal), **place))


def main() -> None:
    """Make a request for one of the functions of bash_jobs.py."""
    _, runtime, interpreter, request, *words = sys.argv
    Job.caller = Caller(runtime, interpreter)
    try:
        text, status = _ask(request, words=words)
    except RuntimeError as error:
        print(f"bash: {error}", file=sys.stderr)
        sys.exit(127 if request == "wait" else 1)
    sys.stdout.write(text)
    sys.exit(status)


def _ask(request: str, **arguments: Any) -> Any:
    with Job.caller.connect({"op": "job", "request": request, "arguments": arguments}) as line:
        response = json.loads(read_all(line) or b'{"error": "the arguments are wrong"}')
    if "error" in response:
        raise RuntimeError(response["error"])
    return response["value"]


def _this_sandbox() -> int:
    """A job may have been saved with the variables, while ids of processes are used again."""
    return os.stat(os.path.dirname(__file__) + "/__init__.py").st_mtime_ns


def _has(text: str, wanted: str | re.Pattern[str]) -> bool:
    if isinstance(wanted, str) and wanted in text:
        return True
    if isinstance(wanted, str) and re.fullmatch(r"\(\w+\) ?", wanted):  # such as gdb's prompt
        return False
    try:
        return bool(re.search(wanted, text))
    except re.error:
        return False
