"""What several sessions of a process ask for is opened once."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from codeact_cli.core.events import Event, Notice, Sink

Value = TypeVar("Value")


@dataclass(eq=False)
class _Pooled:
    key: object
    value: Any = None
    users: int = 0
    troubles: list[Notice] = field(default_factory=list)  # of its opening
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)
    cleanup: contextlib.AsyncExitStack = field(default_factory=contextlib.AsyncExitStack)


class Pool:
    """Opens a thing once for all who ask for it by equal keys, and closes it after the last."""

    def __init__(self) -> None:
        self._open: list[_Pooled] = []

    @contextlib.asynccontextmanager
    async def borrow(
        self,
        key: object,
        opener: Callable[[Sink], contextlib.AbstractAsyncContextManager[Value]],
        emit: Sink,
    ) -> AsyncIterator[Value]:
        """Each borrower hears what went wrong in the opening, such as a server left out."""

        def tell(event: Event) -> None:
            if pooled and isinstance(event, Notice) and event.level != "info":
                pooled.troubles.append(event)
            emit(event)

        pooled = next((each for each in self._open if each.key == key), None)
        if not pooled:
            pooled = _Pooled(key)
            self._open.append(pooled)
        pooled.users += 1
        try:
            async with pooled.opening:
                if pooled.value is None:
                    pooled.troubles.clear()
                    pooled.value = await pooled.cleanup.enter_async_context(opener(tell))
                else:
                    for notice in pooled.troubles:
                        emit(notice)
            yield pooled.value
        finally:
            pooled.users -= 1
            if not pooled.users:
                self._open.remove(pooled)
                await pooled.cleanup.aclose()

    def forget_troubles(self) -> None:
        """Do not tell later borrowers of the troubles that the user has heard of already."""
        for pooled in self._open:
            pooled.troubles.clear()
