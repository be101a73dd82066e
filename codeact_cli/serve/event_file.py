"""A served session's events, numbered, in a file that each client reads at its own pace.

So a slow client costs no memory and holds up no turn, and the numbers outlast a restart.
"""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from codeact_cli.core.events import Unsaved
from codeact_cli.core.threads import in_thread
from codeact_cli.store.log import Log, read_records

PublicEvent = dict[str, Any]
_BATCH = 64 * 1024
_PING_EVERY = 15  # seconds, or a proxy would take a long action for a dead connection


class EventFile:
    """The first line names the workspace. Each later one is an event, whose id is its place."""

    def __init__(self, path: Path, workspace: Path | None = None) -> None:
        """A `workspace` makes a new file. This blocks, and fails if another server has it."""
        self._path = path
        self._log = Log(path)
        self._news = asyncio.Event()
        self.is_closed = False
        self.last_id = 0
        self.has_turn = False
        self.is_in_turn = False
        if workspace:
            self._log.append({"workspace": str(workspace)})
        records = read_records(path)
        self.workspace = Path((next(records, None) or {}).get("workspace", ""))
        for event in records:
            self._count(event or {})

    def append(self, event: PublicEvent) -> None:
        with contextlib.suppress(OSError):  # After a full disk, it is written with a later event.
            self._log.append(event)
        self._count(event)
        self.wake_readers()

    def append_result(self, result: PublicEvent) -> PublicEvent:
        """Return the result as clients get it, which says so if the disk refused the events."""
        try:
            self._log.append(result)
        except OSError as error:
            self._log.unwritten.pop()
            cause = f"Could not save the turn's events in {self._path.parent}: {error.strerror}."
            self.append(result := Unsaved(cause).amend(result))
        else:
            self._count(result)
            self.wake_readers()
        return result

    def close(self, *, forget: bool) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        if forget:
            self._path.unlink(missing_ok=True)
        self._log.close()
        self.wake_readers()

    async def stream(self, after: int, is_last: Callable[[int], bool]) -> AsyncIterator[bytes]:
        """Yield the events that follow `after`, as Server-Sent Events.

        It ends when `is_last` says so of the id that it has reached, or the file is closed.
        """
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            place = min(after, self._last_written)  # the id of the last event read from the file
            await in_thread(next, itertools.islice(file, place, None), None)  # Skip up to there.
            while not is_last(after):
                news, events = self._news, []
                lines = file.readlines(_BATCH)
                numbered = enumerate(lines, place + 1)
                if not lines:  # What a full disk keeps back is sent from memory.
                    numbered = enumerate(self._log.unwritten, self._last_written + 1)
                place += len(lines)
                for id, line in numbered:
                    if id > after and not is_last(after):
                        events.append(_framed(id, line))
                        after = id
                if events or lines:
                    yield b"".join(events)
                    await asyncio.sleep(0)  # A long replay must let others through.
                elif self.is_closed:
                    return
                elif not await _comes_soon(news):
                    with contextlib.suppress(OSError):
                        self._log.append()  # This writes what a full disk has kept back.
                    yield b": ping\n\n"

    @property
    def _last_written(self) -> int:
        return self.last_id - len(self._log.unwritten)

    def _count(self, event: PublicEvent) -> None:
        self.last_id += 1
        if event.get("type") in ("session", "result"):
            self.has_turn = True
            self.is_in_turn = event["type"] == "session"

    def wake_readers(self) -> None:
        self._news.set()
        self._news = asyncio.Event()


def _framed(id: int, line: bytes) -> bytes:
    kind = line.removeprefix(b'{"type": "').partition(b'"')[0]  # Every event starts with its type.
    return b"id: %d\nevent: %s\ndata: %s\n" % (id, kind, line)


async def _comes_soon(news: asyncio.Event) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_PING_EVERY):
            await news.wait()
    return news.is_set()
