"""Starting, reaping and signalling the supervisor's descendants."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
_IS_LINUX = sys.platform == "linux"  # only --sandbox host can run elsewhere, as on macOS
_UNKNOWN_STATUS = 256
_STATUSES_KEPT = 1024


class Report(NamedTuple):
    """What came of a request to bash or to a Python worker."""

    status: str
    cause: str = ""  # how it ended; a timeout or an interrupt replaces this
    note: str = ""
    details: Mapping[str, Any] = {}  # the other fields of the reply to the host


class Children:
    """Reaps every child, adopted orphans included, and reports the ones that are watched."""

    def __init__(self) -> None:
        self._watchers: dict[int, Callable[[int], None]] = {}
        self._statuses: dict[int, int] = {}  # the statuses of the last that have ended
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    def spawn(
        self, command: Sequence[str], environment: Mapping[str, str], output: int, **options: Any
    ) -> int:
        """Start a process in a session of its own, so that it has no terminal to wait on.

        Its stdout and stderr are both `output`, which keeps their order. `options` go to Popen.
        """
        options = {"stdout": output, "stderr": output, **options}
        child = subprocess.Popen(command, env=environment, start_new_session=True, **options)
        child.returncode = 0  # or Popen would reap it, and its watcher would never hear
        return child.pid

    def watch(self, pid: int, on_exit: Callable[[int], None]) -> None:
        """Call `on_exit` with the exit status, or with minus the number of the fatal signal."""
        self._watchers[pid] = on_exit
        if not _IS_LINUX:
            self._poll(pid)

    def watch_orphan(self, pid: int, on_exit: Callable[[int], None]) -> None:
        """Like `watch`, for a process that may have ended since its parent did."""
        if send_signal(pid, 0):
            self.watch(pid, on_exit)
        else:
            on_exit(self._statuses.pop(pid, _UNKNOWN_STATUS))

    def _poll(self, pid: int) -> None:
        """Only Linux lets us adopt an orphan, such as a spare, and so hear of its end."""
        if send_signal(pid, 0):
            asyncio.get_running_loop().call_later(0.1, self._poll, pid)
            return
        self._reap()
        if on_exit := self._watchers.pop(pid, None):
            on_exit(_UNKNOWN_STATUS)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                self._statuses[pid] = os.waitstatus_to_exitcode(status)
                if len(self._statuses) > _STATUSES_KEPT:
                    del self._statuses[next(iter(self._statuses))]
                if on_exit := self._watchers.pop(pid, None):
                    on_exit(os.waitstatus_to_exitcode(status))


def become_supervisor() -> None:
    """Adopt orphans, such as a revived spare, and close this process's /proc entry to them."""
    # Process 1 is immune to every signal from inside for which it has no handler.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if not _IS_LINUX:
        return
    with contextlib.suppress(ImportError, AttributeError):
        import ctypes

        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def end_sandbox() -> NoReturn:
    """When process 1 exits, the kernel ends all the others. Elsewhere that falls to us."""
    if os.getpid() != 1:
        for pid in descendants(os.getpid(), running()):
            send_signal(pid, signal.SIGKILL)
    os._exit(0)


def send_signal(pid: int, number: int) -> bool:
    """Signal a process, or a group if `pid` is negative. Return whether it was still there."""
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def running() -> set[int]:
    if not _IS_LINUX:
        return set(_parents_by_ps())
    try:
        return {int(name) for name in os.listdir("/proc") if name.isdigit()}
    except FileNotFoundError:
        return set()


def processor_seconds(pid: int) -> float:
    """How long the main thread of a process has computed."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{pid}/stat", "rb") as stat:
        ticks = stat.read().rpartition(b")")[2].split()[11:13]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return 0


def descendants(root: int, among: Iterable[int]) -> list[int]:
    """The processes in `among` that descend from `root` by way of `among` alone."""
    children: dict[int, list[int]] = {}
    parent_of = _parent_by_proc if _IS_LINUX else _parents_by_ps().get
    for pid in among:
        if parent := parent_of(pid):
            children.setdefault(parent, []).append(pid)
    found = [root]
    for pid in found:
        found += children.get(pid, [])
    return found[1:]


def _parent_by_proc(pid: int) -> int | None:
    with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
        return int(stat.read().rpartition(b")")[2].split()[1])
    return None


def _parents_by_ps() -> dict[int, int]:
    with contextlib.suppress(OSError):
        listing = subprocess.run(["ps", "-A", "-o", "pid=", "-o", "ppid="], capture_output=True)
        return {int(pid): int(of) for pid, of in map(bytes.split, listing.stdout.splitlines())}
    return {}


def shell_status(status: int) -> int:
    """Return the status as bash gives it, which is 127 if it is not known."""
    if status == _UNKNOWN_STATUS:
        return 127
    return status if status >= 0 else 128 - status


def describe_exit(status: int) -> str:
    if status == _UNKNOWN_STATUS:
        return "ended"
    if status >= 0:
        return f"exited with status {status}"
    if status == -signal.SIGKILL:
        return "was killed (SIGKILL), most likely because it ran out of memory"
    names = {known.value: known.name for known in signal.Signals}
    return f"crashed: {signal.strsignal(-status)} ({names.get(-status, -status)})"
