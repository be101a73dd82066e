"""Shares a span of time among pieces of work, any of which may hang."""

from __future__ import annotations

import contextlib
import signal
import time
from collections.abc import Iterator
from typing import NoReturn


class OutOfTime(BaseException):
    """Not an Exception, so that the code it interrupts is unlikely to swallow it."""


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    @contextlib.contextmanager
    def share(self) -> Iterator[None]:
        """One piece may take half of what is left, so that it cannot starve the rest."""
        allowed = (self._end - time.monotonic()) / 2
        if allowed < 0.001:
            _expire()
        handler = signal.signal(signal.SIGALRM, _expire)
        signal.setitimer(signal.ITIMER_REAL, allowed)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, handler)


def _expire(*_: object) -> NoReturn:
    raise OutOfTime("it took too long")
