"""Writes a private copy's changes into a session's log, and rescues those that a kill stranded."""

import contextlib
import os
import time
from collections.abc import Sequence

from codeact_cli.core import events
from codeact_cli.core.errors import UsageError
from codeact_cli.core.text import listed
from codeact_cli.git.repository_change import RepositoryChange
from codeact_cli.private_copy.copy_folders import CopyFolder
from codeact_cli.private_copy.journal import Journal
from codeact_cli.private_copy.outward import stranded
from codeact_cli.store import store
from codeact_cli.store.session_log import SessionLog
from codeact_cli.workspace import writing
from codeact_cli.workspace.changes import Change, by_path, read_changes
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.objects import Objects


class SessionJournal(Journal):
    objects: Objects

    def __init__(self, log: SessionLog, emit: events.Sink) -> None:
        super().__init__()
        self.session = log.stored.id
        self.holds_back = bool(log.history.copied)
        self.objects = log.objects
        self._log = log
        self._emit = emit

    def open(self) -> None:
        self._log.open()

    def waiting(self) -> tuple[Sequence[Change], Sequence[RepositoryChange]]:
        return waiting_files(self._log), waiting_in_git(self._log)

    def record(self, changes: Sequence[Change]) -> None:
        if changes:
            self._write(events.Changed(self.objects.add_json(changes), time.time_ns()))
            super().record(changes)

    def record_git(self, change: RepositoryChange) -> None:
        self._write(events.GitChanged(change.store(self.objects), time.time_ns()))
        super().record_git(change)

    def withheld(self) -> Sequence[RepositoryChange]:
        names = self._log.history.withheld_in_git
        return [RepositoryChange.load(name, self.objects) for name in names]

    def withhold(self, changes: Sequence[RepositoryChange]) -> None:
        names = tuple(change.store(self.objects) for change in changes)
        if names != self._log.history.withheld_in_git:
            self._write(events.GitWithheld(names))

    def set_aside(self, changes: Sequence[Change]) -> str:
        if not any(change.old and change.old.is_file for change in changes):
            return ""
        self._write(events.SetAside(name := self.objects.add_json(changes), time.time_ns()))
        return f"codeact recover {name[:8]}"

    def _write(self, event: events.Event) -> None:
        """The versions are saved before the event that names them, and both before the work."""
        self.objects.sync()
        self._log.flush()
        self._emit(event)
        self._log.flush()


def waiting_files(log: SessionLog) -> list[Change]:
    """Return the changes that wait under --copy. This does blocking I/O.

    A path has several only if somebody else edited it between two of them.
    """
    changes = read_changes(log.history.waiting, log.objects)
    return [change for chain in by_path(changes).values() for change in chain]


def waiting_in_git(log: SessionLog) -> list[RepositoryChange]:
    changes = []
    for name, forwards in log.history.waiting_in_git:
        change = RepositoryChange.load(name, log.objects)
        changes.append(change if forwards else change.reversed())
    return changes


def recover(log: SessionLog, notify: events.Sink) -> None:
    """Keep what the session's last sandbox could not hand over. This does blocking I/O."""
    for copy_folder in CopyFolder.abandoned(log.stored.root, log.stored.id):
        _remove_unfinished(log)
        try:
            if changes := stranded(copy_folder, log.stored.root, log.objects):
                command = SessionJournal(log, log.record).set_aside(changes)
                names = listed([change.path for change in changes])
                ended = f"Session {log.stored.id} ended before these reached the workspace"
                notify(events.Notice(f"{ended}: {names}. `{command}` has them.", "warning"))
        except OSError:
            copy_folder.release()  # the disk may have room the next time
        else:
            copy_folder.remove()


def recover_others(own: store.StoredSession, notify: events.Sink) -> None:
    """Recover the workspace's other sessions that were killed. This does blocking I/O."""
    ids = {*CopyFolder.sessions_at(own.root), *store.to_migrate_first(own.workspace)}
    for id in ids - {own.id}:
        if not (stored := store.with_id(id)):  # it had no turn, or has been removed
            for copy_folder in CopyFolder.abandoned(own.root, id):
                copy_folder.remove()
            continue
        with (
            contextlib.suppress(UsageError),  # it is alive
            contextlib.closing(SessionLog.reopen(stored, notify)) as log,
        ):
            recover(log, notify)


def _remove_unfinished(log: SessionLog) -> None:
    """A kill may have left half a file in the user's folder, under a temporary name."""
    folder = Folder(log.stored.root)
    latest = [changed.changes for turn in log.history.in_files[-1:] for changed in turn.changes]
    with contextlib.suppress(FileNotFoundError):  # pruned
        for change in read_changes(latest[-1:], log.objects):
            above, name = os.path.split(change.path)
            with contextlib.suppress(OSError), folder.directory(above) as parent:
                writing.remove_unfinished(parent, name)
