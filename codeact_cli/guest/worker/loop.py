"""The worker's life: report, park a spare, take a request, carry the request out."""

from __future__ import annotations

import contextlib
import fcntl
import io
import json
import os
import signal
import socket
import stat
import sys
import warnings
from collections.abc import Collection
from types import FrameType
from typing import Any, NoReturn

from codeact_cli.portable.skill_modules import SkillModules

from .. import limits
from .calls import Caller, read_all
from .namespace import Namespace


class Spare:
    """A fork of the worker that sleeps through an action, and takes over if the worker dies."""

    def __init__(self, memory_limit: int, kept_descriptors: Collection[int]) -> None:
        self._memory_limit = memory_limit
        self._kept = kept_descriptors
        self.pid = 0
        self._dismissed = 0

    def park(self) -> bool:
        """Fork. Return False in the worker, at once, and True in the spare, if it is revived."""
        self._reap_dismissed()
        # Signals are blocked before the fork, so that the one to wake cannot come too early.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            return self._fork()
        except OSError:
            return False  # out of processes or descriptors: the action runs unprotected
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def dismiss(self) -> None:
        self._dismissed, self.pid = self.pid, 0
        if self._dismissed:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._dismissed, signal.SIGKILL)

    def _fork(self) -> bool:
        adjustment = limits.spare_adjustment(self._memory_limit)
        read_end, write_end = os.pipe()
        with open(read_end, "rb", 0) as released:
            with open(write_end, "wb", 0), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about forking with threads
                self.pid = os.fork()
                if not self.pid:
                    _release_connections({*self._kept, write_end})
            if self.pid:
                limits.adjust_score(self.pid, adjustment)
                released.read()  # the action may close a port and bind it again at once
                return False
        signal.sigwait([signal.SIGUSR1])
        return True

    def _reap_dismissed(self) -> None:
        """Reap the last spare. This is put off, since freeing a large process takes a while."""
        if self._dismissed:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self._dismissed, 0)
            self._dismissed = 0


def _release_connections(kept: Collection[int]) -> None:
    """Swap pipes and sockets for /dev/null: held open, they would block EOFs and ports."""
    with open(os.devnull, "r+b", 0) as null:
        for descriptor in set(map(int, os.listdir("/dev/fd"))).difference(kept):
            with contextlib.suppress(OSError):
                mode = os.fstat(descriptor).st_mode
                if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
                    os.dup2(null.fileno(), descriptor, inheritable=False)


class Worker:
    def __init__(self, caller: Caller, workspace: str, memory_limit: int) -> None:
        self._caller = caller
        self._output = fcntl.fcntl(1, fcntl.F_DUPFD_CLOEXEC, 200)  # out of the way of actions
        self._spare = Spare(memory_limit, kept_descriptors={1, 2, self._output})
        self._namespace = Namespace(caller, workspace)
        self._environment = dict(os.environ)
        # The stream is unbuffered, to keep order with children and to lose nothing in a crash.
        self._stream = _text_stream()

    def serve(self) -> NoReturn:
        result: dict[str, Any] = {}
        while True:
            # The fork is done while the model writes, unless a thread could still change variables.
            early = len(sys._current_frames()) == 1
            report = {"op": "report", "pid": os.getpid(), "result": result, "parks_early": early}
            with self._caller.connect(report) as line:
                request = self._await_request(line, early)
            if request is None:
                self._namespace.forget_connections()
                result = {}
                continue
            self._enter(request["directory"], request["environment"])
            result = self._carry_out(request)
            self._spare.dismiss()

    def _await_request(self, line: socket.socket, early: bool) -> dict[str, Any] | None:
        """Park a spare and return the next request. In that spare, if revived, return None."""
        text = b"" if early else read_all(line)
        if not early:
            self._namespace.files.flush()  # or the spare would write the same again
        if self._spare.park():
            return None
        line.sendall(b"%d\n" % self._spare.pid)
        request: dict[str, Any] = json.loads(text or read_all(line))
        return request

    def _carry_out(self, request: dict[str, Any]) -> dict[str, Any]:
        pid = os.getpid()
        signal.signal(signal.SIGINT, self._on_interrupt)
        self._caller.begin(request.get("number", 0))
        result = self._namespace.carry_out(request)
        signal.signal(signal.SIGINT, self._on_interrupt)
        if os.getpid() != pid:
            os._exit(0)  # the action forked, and this is the child
        directory = request["directory"]
        with contextlib.suppress(OSError):
            directory = os.getcwd()
        excess = limits.too_large_to_export(os.environ)
        for name in excess:
            del os.environ[name]
        result["note"] = f"{result['note']}\n{limits.explain_not_exported(excess)}".strip("\n")
        self._environment = dict(os.environ)
        return {**result, "directory": directory, "environment": self._environment}

    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        if self._namespace.interruptible:
            raise KeyboardInterrupt

    def _enter(self, directory: str, environment: dict[str, str]) -> None:
        """Follow what bash changed, and undo what the last action did to the standard streams."""
        with contextlib.suppress(OSError):
            os.chdir(directory)
        if environment != self._environment:
            os.environ.clear()
            os.environ.update(environment)
        with contextlib.suppress(OSError):
            os.dup2(self._output, 1)
            os.dup2(self._output, 2)
        if not _is_usable(self._stream):
            self._stream = _text_stream()
        sys.stdout = sys.stderr = self._stream


def _text_stream() -> io.TextIOWrapper:
    raw = io.FileIO(1, "w", closefd=False)
    return io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)


def _is_usable(stream: io.TextIOWrapper) -> bool:
    try:
        return not stream.closed
    except ValueError:  # detached
        return False


def _arrange_import_path(runtime: str) -> None:
    """Put the working directory after the standard library and before installed packages.

    A project then wins over an installed copy of itself, but its json.py breaks nothing.
    """
    sys.path.remove(runtime)
    standard = os.path.dirname(os.__file__)
    last = max(
        i for i, path in enumerate(sys.path) if path in (standard, f"{standard}/lib-dynload")
    )
    sys.path.insert(last + 1, "")


def serve(runtime: str, workspace: str, interpreter: str, memory_limit: int) -> NoReturn:
    _arrange_import_path(runtime)
    sys.meta_path.append(SkillModules(f"{runtime}/skills"))  # wire's SKILL_FOLDERS
    sys.argv = [""]
    # Under this name, `pkill python` stops the model's jobs and spares its variables.
    with contextlib.suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write("codeact-worker")
    if sys.version_info >= (3, 14):
        import multiprocessing

        multiprocessing.set_start_method("fork")  # the others cannot see an action's functions
    Worker(Caller(runtime, interpreter), workspace, memory_limit).serve()
