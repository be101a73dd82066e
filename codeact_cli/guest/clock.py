"""The time of one action or process."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator


class Clock:
    """It stands still while the action waits for the host, and up to a limit for a job."""

    def __init__(self, time_to_wait: float = 0) -> None:
        self._time_to_wait = time_to_wait
        self._waiters = 0
        self._stopped_at = 0.0
        self._started = time.monotonic()  # moved on by each pause

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        if not self._waiters:
            self._stopped_at = time.monotonic()
        self._waiters += 1
        try:
            yield
        finally:
            self._waiters -= 1
            if not self._waiters:
                self._started += time.monotonic() - self._stopped_at

    @contextlib.contextmanager
    def waiting_for_job(self) -> Iterator[None]:
        started = time.monotonic()
        with contextlib.ExitStack() as pause:
            pause.enter_context(self.paused())
            timer = asyncio.get_running_loop().call_later(self._time_to_wait, pause.close)
            try:
                yield
            finally:
                timer.cancel()
                self._time_to_wait -= time.monotonic() - started

    async def run_out(
        self, seconds: float, processor_seconds: Callable[[], float] = lambda: 0
    ) -> None:
        """Return once `seconds` have passed on this clock, or have been spent computing.

        Computing always counts, even while another of the action's threads waits for the host.
        """
        before = processor_seconds()
        while (left := seconds - max(self.elapsed(), processor_seconds() - before)) > 0:
            await asyncio.sleep(max(left, 0.01))

    def elapsed(self) -> float:
        return (self._stopped_at if self._waiters else time.monotonic()) - self._started
