"""An action's time, which stands still while the action waits for the host."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Iterator


class Clock:
    def __init__(self) -> None:
        self._waiters = 0
        self._stopped_at = 0.0
        self._stood_still = 0.0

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
                self._stood_still += time.monotonic() - self._stopped_at

    async def sleep(self, seconds: float) -> None:
        end = self._now() + seconds
        while (left := end - self._now()) > 0:
            await asyncio.sleep(max(left, 0.01))

    def _now(self) -> float:
        return (self._stopped_at if self._waiters else time.monotonic()) - self._stood_still
