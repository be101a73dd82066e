"""A session that this process is writing."""

import contextlib
import fcntl
import secrets
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from codeact_cli.core import events, home
from codeact_cli.core.errors import UsageError
from codeact_cli.store import codec, migrations
from codeact_cli.store.history import History
from codeact_cli.store.log import Log
from codeact_cli.store.store import FORMAT, StoredSession
from codeact_cli.workspace.copying import remove_tree
from codeact_cli.workspace.objects import locked, sync_files


def new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


def _ignore(event: events.Event) -> None:
    pass


class SessionLog:
    def __init__(self, stored: StoredSession, notify: events.Sink) -> None:
        self.stored = stored
        self.history = History()
        self.objects = stored.objects()
        self._notify = notify
        self._log: Log | None = None
        self._held: list[dict[str, Any]] = []
        self._is_behind = False  # whether events are waiting to be written
        self._writing = threading.Lock()
        self._cleanup = contextlib.ExitStack()

    @classmethod
    def create(
        cls, id: str, workspace: Path, notify: events.Sink, branch: str | None = None
    ) -> "SessionLog":
        """Nothing is written before its first turn, so that `-c` never finds an empty session."""
        session = cls(StoredSession(id, workspace, branch=branch), notify)
        header = {"format": FORMAT, "id": id, "workspace": str(workspace)}
        session._held.append({**header, "branch": branch} if branch else header)
        return session

    @classmethod
    def write_whole(cls, stored: StoredSession, every: Iterable[events.Event]) -> None:
        """Make a session of these events, in one write. Raises OSError."""
        session = cls.create(stored.id, stored.origin or stored.workspace, _ignore, stored.branch)
        session._held += map(codec.encode, every)
        with contextlib.closing(session):
            session._write()
            session.sync()

    @classmethod
    def reopen(cls, stored: StoredSession, notify: events.Sink) -> "SessionLog":
        stored.check_format()
        session = cls(stored, notify)
        log = session._open_or_explain()
        if old := stored.as_old():
            try:
                migrations.upgrade_files(old, log, notify)
            except BaseException:
                session.close()
                raise
        damaged = 0
        for event in stored.read():
            if event:
                session.history.apply(event)
            else:
                damaged += 1
        if damaged:
            warning = f"Damaged lines in {stored.log} were passed over: {damaged}."
            notify(events.Notice(warning, "warning"))
        return session

    @classmethod
    def read_only(cls, stored: StoredSession, notify: events.Sink = _ignore) -> "SessionLog":
        """Return the session as it is now, though another process may be writing it."""
        if (old := stored.as_old()) and migrations.needs_opening(old):
            cls.reopen(stored, notify).close()
        session = cls(stored, _ignore)
        session.history = stored.history()
        return session

    @classmethod
    def check_free(cls, stored: StoredSession) -> None:
        """Raise UsageError if another process has the session open."""
        with contextlib.closing(cls(stored, _ignore)) as session:
            session._open_or_explain()

    @classmethod
    def remove(cls, stored: StoredSession) -> None:
        session = cls(stored, _ignore)
        session._open_or_explain()
        with contextlib.closing(session):
            remove_tree(stored.folder)

    def record(self, event: events.Event) -> None:
        if isinstance(event, events.Transient):
            return
        self.history.apply(event)
        with self._writing:
            self._held.append(codec.encode(event))
        if not (self._log or self.history.has_begun):
            return
        was_behind = self._is_behind
        try:
            self._write()
        except OSError as error:
            warning = (
                f"The session cannot be saved in {home.data_folder()}: {error.strerror}. "
                "Work goes on, and is saved as soon as that is mended."
            )
            if isinstance(event, events.Cleared):  # it comes between turns, so no turn reports it
                self._notify(events.Unsaved(warning))
            elif not was_behind:
                self._notify(events.Notice(warning, "warning"))

    def open(self) -> Log:
        if not self._log:
            for folder in (self.stored.folder, self.objects.folder):
                home.private_folder(folder)
            self._log = self._cleanup.enter_context(contextlib.closing(Log(self.stored.log)))
            # Pruning takes this lock for itself, so it never runs beside a session.
            self._cleanup.enter_context(locked(self.stored.shared, fcntl.LOCK_SH))
        return self._log

    def sync(self) -> None:
        """Make all that is recorded outlast a power cut. Raises OSError if that fails."""
        self.objects.sync()
        if self._is_behind:
            self._write()
        if self._log:
            self._log.sync()
            sync_files(self.stored.folder, [".", ".."])

    def flush(self) -> None:
        """Make all that is recorded outlast a kill. Raises OSError if that fails."""
        if self._held or self._is_behind:
            self._write()

    def close(self) -> None:
        self._cleanup.close()

    def _write(self) -> None:
        with self._writing:
            self._is_behind = True
            log = self.open()
            records, self._held = self._held, []
            log.append(*records)
            self._is_behind = False

    def _open_or_explain(self) -> Log:
        try:
            return self.open()
        except BlockingIOError:
            raise UsageError(
                f"Session {self.stored.id} is in use by another codeact. End that one first."
            ) from None
        except OSError as error:
            raise UsageError(f"Cannot open {self.stored.log}: {error.strerror}.") from None
