"""Holds the session's model, which the user may swap for another."""

import contextlib

from codeact_cli.events import Notice, Sink
from codeact_cli.model import choice
from codeact_cli.model.model import Model
from codeact_cli.settings import Settings


class ModelSlot:
    current: Model

    def __init__(self, settings: Settings, emit: Sink) -> None:
        self._settings = settings
        self._emit = emit
        self._cleanup = contextlib.AsyncExitStack()

    async def load(self, name: str) -> None:
        """If this fails, the model that was there stays."""
        async with contextlib.AsyncExitStack() as cleanup:
            endpoint = await choice.locate(name, self._settings, self._emit, cleanup)
            await self.close()
            self.current = Model(endpoint, self._settings)
            cleanup.push_async_callback(self.current.close)
            self._cleanup = cleanup.pop_all()
        if self._settings.max_cost is not None and not (endpoint.row or endpoint.is_small):
            warning = (
                f"{name} has no known price, so --max-cost holds only if its server gives one."
            )
            self._emit(Notice(warning, "warning"))

    async def close(self) -> None:
        await self._cleanup.aclose()
