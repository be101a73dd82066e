"""Carries variables between the sandbox and a store. To the host they are only ever bytes."""

import asyncio
import contextlib
import dataclasses
import io
import logging
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from codeact_cli.core.errors import SandboxError
from codeact_cli.core.text import listed, one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.transfer import upload
from codeact_cli.wire import messages
from codeact_cli.wire.frames import ProtocolError
from codeact_cli.wire.link import Link, RequestFailedError
from codeact_cli.wire.messages import Group, State
from codeact_cli.workspace.objects import Objects

_FILE = "variables"  # in the sandbox's scratch folder
_CHUNK_SIZE = 256 * 1024
_BATCH = 32  # chunks that are asked for, and held in memory, at once
_TIME_TO_RESTORE = 120
_GRACE = 2
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Allowance:
    size: int
    seconds: float


FOR_RUN = Allowance(64 * 1024**2, 4)
FOR_REPL = Allowance(512 * 1024**2, 20)


class VariableStore:
    """After a loss of the sandbox or of its Python, this puts the latest state back."""

    def __init__(self, interpreter: Interpreter, objects: Objects, allowance: Allowance) -> None:
        self._interpreter = interpreter
        self._sandbox = interpreter.sandbox
        self._objects = objects
        self._allowance = allowance
        self._latest: str | None = None  # the state that was last saved or asked for
        self._held_by: Link | None = None  # the guest that is known to be in that state
        self._owed = State()  # what a failed restore did not bring back, and no save may drop
        interpreter.recover = self._recover

    async def save(self) -> str:
        """Return the state's name in the store."""
        await self._interpreter.ready()
        self._held_by, started, allowance = None, time.monotonic(), self._allowance
        request = messages.SaveVariables(
            self._interpreter.name,
            allowance.seconds + _GRACE,
            file=self._file,
            size=allowance.size,
            chunk_size=_CHUNK_SIZE,
            seconds=allowance.seconds,
        )
        with self._sandbox.explained("save its variables"):
            saved = await self._interpreter.ask(request, messages.SavedVariables)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(allowance.seconds + _GRACE):
                    await self._fetch(saved)
        self._latest = await in_thread(self._store, saved.state)
        self._interpreter.has_unsaved_work = False
        self._held_by = None if self._owed.groups else self._sandbox.link
        _log.debug("saved %d groups in %.3f s", len(saved.state.groups), time.monotonic() - started)
        return self._latest

    async def restore(self, name: str | None) -> dict[str, str]:
        """Return the variables that could not be put back, with why. None is the empty state."""
        await self._interpreter.revive()
        return await self._restore(name, with_shell=True)

    @property
    def _file(self) -> str:
        return f"{self._sandbox.backend.folders.scratch}/{_FILE}"

    async def _recover(self, with_shell: bool) -> str:
        if not self._latest:
            return ""
        self._held_by = None
        try:
            missing = await self._restore(self._latest, with_shell)
        except (SandboxError, OSError) as error:
            return f"The saved variables could not be put back. {error}"
        but = f", but for {listed(list(missing), 20)}" if missing else ""
        return f"Variables are as the last turn that saved them left them{but}."

    async def _restore(self, name: str | None, with_shell: bool) -> dict[str, str]:
        leaving = self._latest if self._held_by is self._sandbox.link else None
        current, wanted = await in_thread(self._read, leaving), await in_thread(self._read, name)
        self._latest, self._held_by, self._owed = name, None, wanted
        unchanged = {n for n, _ in _digests(current).items() & _digests(wanted).items()}
        offsets: dict[str, int] = {}
        groups = [group for group in wanted.groups if not unchanged.issuperset(group.names)]
        await upload(self._sandbox, _FILE, self._contents(groups, offsets))
        request = messages.RestoreVariables(
            self._interpreter.name,
            _TIME_TO_RESTORE + _GRACE,
            file=self._file,
            offsets=offsets,
            seconds=_TIME_TO_RESTORE,
            state=wanted,
            with_shell=with_shell,
            unchanged=tuple(unchanged),
            irreplaceable=tuple(current.unsaved),
            leaving=leaving,
            entering=name,
        )
        with self._sandbox.explained("restore its variables"):
            missing = (await self._interpreter.ask(request, messages.RestoredVariables)).missing
        self._owed = State()
        if missing.keys() <= wanted.unsaved.keys():
            self._held_by = self._sandbox.link
        return {one_line(name, 60): one_line(reason, 100) for name, reason in missing.items()}

    def _read(self, name: str | None) -> State:
        try:
            return State(**self._objects.read_json(name)) if name else State()
        except (ProtocolError, TypeError):
            raise SandboxError("The stored variables are damaged.") from None

    async def _contents(
        self, groups: Iterable[Group], offsets: dict[str, int]
    ) -> AsyncIterator[bytes]:
        """Yield the pickles that are still stored, and note in `offsets` where each starts."""
        offset = 0
        for group in filter(self._is_stored, groups):
            offsets[group.digest] = offset
            for piece in group.pieces:
                with self._objects.open(piece) as file:
                    while data := await asyncio.to_thread(file.read, 1024**2):
                        offset += len(data)
                        yield data

    async def _fetch(self, saved: messages.SavedVariables) -> None:
        """Fetch the chunks that the store lacks, those of small variables first."""
        groups = sorted(saved.state.groups, key=lambda group: len(group.pieces))
        pieces = dict.fromkeys(piece for group in groups for piece in group.pieces)
        new = await in_thread(lambda: [each for each in pieces if not self._objects.has(each)])
        spans = [saved.places[piece] for piece in new if piece in saved.places]
        sizes = [size for _, size in spans]
        # A shared variable may be there both alone and in its group.
        room = 3 * self._allowance.size
        if sum(sizes) > room or not all(0 < size <= _CHUNK_SIZE for size in sizes):
            raise RequestFailedError("they are over the size limit")
        for start in range(0, len(spans), _BATCH):
            chunks = await self._download(tuple(spans[start : start + _BATCH]))
            await in_thread(list, map(self._objects.add, chunks))

    async def _download(self, spans: tuple[tuple[int, int], ...]) -> list[bytes]:
        received, wanted = io.BytesIO(), sum(size for _, size in spans)
        with await self._sandbox.link.open(messages.Download(self._file, spans)) as channel:
            async for data in channel.data():
                if received.write(data) and received.tell() > wanted:
                    raise ProtocolError("a larger file than was asked for")
        received.seek(0)
        return [received.read(size) for _, size in spans]

    def _store(self, state: State) -> str:
        """Store what has arrived whole, with what is owed and has not been set anew."""
        arrived = list(filter(self._is_stored, state.groups))
        late = _names(state.groups) - _names(arrived)
        present = {*_names(state.groups), *state.unsaved}
        owed = [group for group in self._owed.groups if present.isdisjoint(group.names)]
        stored = dataclasses.replace(
            state,
            groups=(*arrived, *owed),
            unsaved={**state.unsaved, **dict.fromkeys(sorted(late), "copying it took too long")},
            sources={**self._owed.sources, **state.sources},
        )
        return self._objects.add_json(dataclasses.asdict(stored))

    def _is_stored(self, group: Group) -> bool:
        return all(map(self._objects.has, group.pieces))


async def carry_over(
    interpreter: Interpreter, restart: Callable[[], Awaitable[None]], must: bool
) -> list[str]:
    """Keep the variables as they are now across a restart, and return those that were lost.

    Unless it `must` happen, there is no restart if they cannot be saved.
    """
    recover, has_unsaved_work = interpreter.recover, interpreter.has_unsaved_work
    with tempfile.TemporaryDirectory(prefix="codeact-variables-") as folder:
        store = VariableStore(interpreter, Objects(Path(folder)), FOR_REPL)
        interpreter.recover = recover
        try:
            state = await store.save()
        except (SandboxError, OSError):
            if not must:
                raise
            await restart()
            return ["all of them"]
        interpreter.has_unsaved_work = has_unsaved_work
        await restart()
        return list(await store.restore(state))


def _names(groups: Iterable[Group]) -> set[str]:
    return {name for group in groups for name in group.names}


def _digests(state: State) -> dict[str, str]:
    """Return, for each variable, the digest of the first group that holds it."""
    return {name: group.digest for group in reversed(state.groups) for name in group.names}
