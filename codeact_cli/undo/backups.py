"""`codeact recover`: files as they were before an action, an undo, a redo or an apply."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from codeact_cli.core import events
from codeact_cli.core.errors import UsageError
from codeact_cli.core.text import one_line
from codeact_cli.store.history import History
from codeact_cli.store.store import FORMAT, StoredSession
from codeact_cli.undo.timeline import for_reading
from codeact_cli.workspace.change_plan import read_plan
from codeact_cli.workspace.changes import Change, Version, read_changes
from codeact_cli.workspace.objects import Objects

SHORTEST_ID = 4


@dataclass(frozen=True)
class Backup:
    id: str
    time: int
    before: str  # what replaced or removed the files, in words
    files: dict[str, Version]
    objects: Objects

    def write_to(self, folder: Path) -> None:
        """`folder` must be new, so that nothing is overwritten, and no symlink is in the way."""
        try:
            folder.mkdir(parents=True)
            for path, version in self.files.items():
                (target := folder / path).parent.mkdir(parents=True, exist_ok=True)
                with self.objects.open(version.content) as kept, target.open("wb") as file:
                    shutil.copyfileobj(kept, file)
                os.chmod(target, version.mode & 0o777)
        except OSError as error:
            raise UsageError(
                f"Cannot write to {folder}: {error.strerror}. Name a new folder with -o."
            ) from None


def backups_of(sessions: Iterable[StoredSession]) -> list[Backup]:
    """Return all that these sessions keep, the latest first."""
    found = []
    for stored in (each for each in sessions if each.format <= FORMAT):
        log = for_reading(stored, lambda _: None)
        objects = log.objects
        for name, time, before, changes in _records(log.history, objects):
            files = {c.path: c.old for c in reversed(changes) if c.old and c.old.is_file}
            if files := {p: old for p, old in files.items() if objects.has(old.content)}:
                found.append(Backup(name, time, before, files, objects))
    # A plan that is carried out a second time keeps the same files under the same name.
    latest = {each.id: each for each in sorted(found, key=lambda backup: backup.time)}
    return sorted(latest.values(), key=lambda backup: backup.time, reverse=True)


def find(reference: str, sessions: Iterable[StoredSession]) -> Backup:
    found = {each.id: each for each in backups_of(sessions) if each.id.startswith(reference)}
    if len(found) != 1 or len(reference) < SHORTEST_ID:
        raise UsageError(f"Nothing is kept as {reference}. `codeact recover` lists what is.")
    return found.popitem()[1]


def _records(history: History, objects: Objects) -> Iterator[tuple[str, int, str, list[Change]]]:
    for turn in history.every_turn:
        for changed in turn.changes:
            with contextlib.suppress(FileNotFoundError):  # pruned
                changes = read_changes([changed.changes], objects)
                title = f"“{one_line(turn.title, 40)}”"
                yield changed.changes, changed.time, title, changes
    for kept in history.kept:
        with contextlib.suppress(FileNotFoundError):
            if isinstance(kept, events.PlanStarted):
                yield kept.plan, kept.time, kept.kind, read_plan(kept.plan, objects).steps
            else:
                changes = read_changes([kept.changes], objects)
                yield kept.changes, kept.time, "being set aside", changes
