"""A forked copy of the worker that sleeps through an action, and takes over if the worker dies."""

from __future__ import annotations

import contextlib
import os
import signal
import stat
import warnings
from collections.abc import Collection

from .. import memory


class Spare:
    def __init__(self, memory_limit: int, kept_descriptors: Collection[int]) -> None:
        self._memory_limit = memory_limit
        self._kept = kept_descriptors
        self.pid = 0
        self._dismissed = 0

    def park(self) -> bool:
        """Fork. Return False in the worker, at once, and True in the spare, if it is revived."""
        self._reap_dismissed()
        # Blocked before the fork, so that the signal to wake cannot come too early.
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
        adjustment = memory.spare_adjustment(self._memory_limit)
        read_end, write_end = os.pipe()
        with open(read_end, "rb", 0) as released:
            with open(write_end, "wb", 0), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about forking with threads
                self.pid = os.fork()
                if not self.pid:
                    _release_connections({*self._kept, write_end})
            if self.pid:
                memory.adjust_score(self.pid, adjustment)
                released.read()  # the action may close a port and bind it again at once
                return False
        signal.sigwait([signal.SIGUSR1])
        return True

    def _reap_dismissed(self) -> None:
        """Put off until now, since freeing a large process takes a while."""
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
