"""The sessions of a server: where they may work, how many there are, and how long they last."""

import asyncio
import contextlib
import dataclasses
import functools
import hashlib
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from starlette.exceptions import HTTPException

from codeact_cli.config.sections import Config
from codeact_cli.core import home
from codeact_cli.core.debug import explained
from codeact_cli.core.errors import CodeactError
from codeact_cli.core.text import one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.serve.event_file import EventFile
from codeact_cli.serve.served import ServedSession
from codeact_cli.session.held_session import id_for
from codeact_cli.session.runtime import Runtime
from codeact_cli.store.session_log import new_id
from codeact_cli.workspace.folder import is_within
from codeact_cli.workspace.survey import is_apart, survey


class Sessions:
    """A session is served for as long as its file of events exists, and so after a restart too."""

    def __init__(self, runtime: Runtime, config: Config, most: int, idle_timeout: float) -> None:
        self.config = config
        self._runtime = runtime
        self._root = config.workspace.workspace
        self._most = most
        self._idle_timeout = idle_timeout
        self._all: dict[str, ServedSession] = {}
        self._sleepers: dict[str, asyncio.Task[None]] = {}
        self._is_closing = False
        self._cleanup = contextlib.ExitStack()
        if config.store.no_session:
            self._folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        else:
            name = hashlib.sha256(os.fsencode(self._root)).hexdigest()[:16]
            self._folder = home.data_folder() / "served" / name

    def __iter__(self) -> Iterator[ServedSession]:
        return (session for session in self._all.values() if not session.held.is_closed)

    def find(self, id: str) -> ServedSession:
        self._check_open()
        if not (session := self._all.get(id)) or session.held.is_closed:
            remedy = "GET /sessions lists them."
            raise HTTPException(404, f"There is no session {one_line(id, 60)}. {remedy}")
        return session

    async def restore(self) -> None:
        """Serve the sessions that the last server left, and the one of -c or -r, asleep."""
        for path in sorted(self._folder.glob("*.jsonl")):
            with contextlib.suppress(BlockingIOError):  # A server that is still running has it.
                self._add(path.stem, await in_thread(EventFile, path))
        if self.config.store.resume or self.config.store.continue_:
            id = await in_thread(id_for, self.config)
            if id not in self._all:
                self._add(id, self._new_event_file(id, self._root))

    def check_room(self) -> None:
        self._check_open()
        if len(self._all) >= self._most:
            remedy = "Close one with DELETE /sessions/ID, or raise --max-sessions."
            raise HTTPException(429, f"The server has its {self._most} sessions. {remedy}")

    def add(self, id: str, workspace: Path) -> ServedSession:
        """Serve a session, which sleeps until it is given work."""
        self.check_room()
        return self._add(id, self._new_event_file(id, workspace))

    async def open(self, workspace: str) -> ServedSession:
        session = self.add(new_id(), Path(os.path.realpath(self._root / workspace)))
        try:
            await session.change(lambda _: session.held.session())
        except BaseException:
            await self.remove(session)
            raise
        return session

    async def remove(self, session: ServedSession, *, forget: bool = True) -> None:
        """Its log stays, so that `codeact -r` can go on with it."""
        if sleeper := self._sleepers.pop(session.held.id, None):
            sleeper.cancel()
        try:
            await session.held.close()
        finally:
            session.event_file.close(forget=forget)
            self._all.pop(session.held.id, None)

    async def close(self) -> None:
        self._is_closing = True
        closing = [self.remove(each, forget=each.held.is_closed) for each in self._all.values()]
        with self._cleanup:
            for failure in await asyncio.gather(*closing, return_exceptions=True):
                if failure:
                    raise failure

    def _check_open(self) -> None:
        if self._is_closing:
            raise HTTPException(503, "The server is stopping. Try again once it has restarted.")

    def _new_event_file(self, id: str, workspace: Path) -> EventFile:
        try:
            if not self.config.store.no_session:
                home.private_folder(self._folder)
            return EventFile(self._folder / f"{id}.jsonl", workspace)
        except BlockingIOError:
            raise CodeactError(f"Another server has session {id}. End that one first.") from None
        except OSError as error:
            raise CodeactError(f"Cannot write in {self._folder}: {error.strerror}.") from None

    def _add(self, id: str, event_file: EventFile) -> ServedSession:
        configure = functools.partial(_config_in, self.config, event_file.workspace)
        session = self._all[id] = ServedSession(id, self._runtime, configure, event_file)
        if not self.config.store.no_session:  # Without a log, its variables could not come back.
            self._sleepers[id] = asyncio.create_task(self._sleep_when_idle(session))
        return session

    async def _sleep_when_idle(self, session: ServedSession) -> None:
        while True:
            left = session.last_used + self._idle_timeout - time.monotonic()
            if left > 0 or not session.held.is_idle:
                await asyncio.sleep(left if left > 0 else self._idle_timeout)
                continue
            try:
                await session.held.rest()
            except Exception as error:
                print(f"Session {session.held.id}: {explained(error)}")


def _config_in(config: Config, folder: Path) -> Config:
    """Confine the options to a folder, which gives no more than the whole workspace would.

    The folder is checked again each time the session wakes, since a session above it may have put
    a symlink in its place. This does blocking I/O.
    """
    whole, shown = config.workspace, one_line(str(folder), 200)
    if folder == (root := whole.workspace):
        return config
    if not folder.is_relative_to(root) or os.path.realpath(folder) != str(folder):
        raise HTTPException(403, f"The workspace must lie inside the server's own, {root}.")
    found = survey(whole, inner := str(folder.relative_to(root)))
    if is_within(inner, found.hidden) or found.is_protected(inner) or is_apart(inner):
        raise HTTPException(403, f"{shown} is hidden or protected. Choose another workspace.")
    if not os.path.isdir(folder):
        raise HTTPException(400, f"{shown} is not a folder. Make it first, or choose another.")
    unhidden = (root / name for name in whole.unhide)
    part = dataclasses.replace(
        whole,
        workspace=folder,
        hidden=tuple(root / name for name in found.hidden),
        unhide=tuple(str(path) for path in unhidden if folder in path.parents),
    )
    return dataclasses.replace(config, workspace=part)
