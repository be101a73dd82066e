"""Sends a session's updates and questions in order, without ever holding up its turn."""

import asyncio
import contextlib
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import acp
from acp import schema

from codeact_cli.core.debug import explained
from codeact_cli.core.threads import in_thread

Update = Any  # one of the models that session/update carries


class Outbox:
    def __init__(self, session_id: str, client: acp.Client) -> None:
        self._session_id = session_id
        self._client = client
        self._waiting: asyncio.Queue[Update] = asyncio.Queue()
        self._sending = asyncio.create_task(self._send())

    def put(self, update: Update) -> None:
        if not self._sending.done():
            self._waiting.put_nowait(update)

    def put_when_read(self, read: Callable[[], Iterable[Update]]) -> None:
        """Queue updates that hold files. `read` runs in a thread, when their turn comes."""
        self.put(read)

    async def flush(self) -> None:
        await self._waiting.join()

    async def ask(
        self, call: schema.ToolCallUpdate, options: Sequence[schema.PermissionOption]
    ) -> str | None:
        """Return the id of the option that was chosen, if any was."""
        await self.flush()
        try:
            response = await self._client.request_permission(
                session_id=self._session_id, tool_call=call, options=[*options]
            )
        except (acp.RequestError, ConnectionError, ValueError):
            return None
        chosen = response.outcome
        return chosen.option_id if isinstance(chosen, schema.AllowedOutcome) else None

    def close(self) -> None:
        self._sending.cancel()
        while not self._waiting.empty():
            self._waiting.get_nowait()
            self._waiting.task_done()

    async def _send(self) -> None:
        while True:
            item = await self._waiting.get()
            try:
                updates = await in_thread(_all_of, item) if callable(item) else [item]
                with contextlib.suppress(ConnectionError):  # The editor has left.
                    for update in updates:
                        await self._client.session_update(self._session_id, update)
            except Exception as error:  # One update that cannot be sent must not stop the rest.
                print(explained(error), file=sys.stderr)
            finally:
                self._waiting.task_done()


def _all_of(read: Callable[[], Iterable[Update]]) -> list[Update]:
    return list(read())
