"""What each turn did to the files, and taking that back. None of this needs a sandbox."""

import contextlib
import os
import threading

from codeact_cli import events
from codeact_cli.errors import UsageError
from codeact_cli.session.history import Turn
from codeact_cli.session.session import Session
from codeact_cli.text import listed, one_line
from codeact_cli.workspace.applying import Applied, apply
from codeact_cli.workspace.changes import Change, compare, describe, from_rows
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.objects import Objects, private
from codeact_cli.workspace.snapshots import Scanner, Snapshot

HEARTBEAT = 0.5  # seconds between the signs of life that a running turn gives


class Checkpoints:
    def __init__(self, session: Session, folder: Folder) -> None:
        self._session = session
        self.objects = session.objects
        self._folder = folder
        self._latest: Snapshot | None = None
        self._one_at_a_time = threading.Lock()

    def take(self, start_of_turn: Snapshot | None = None) -> tuple[Snapshot, str]:
        """Blocks. Returns the snapshot with the name under which it is stored."""
        pointer = self._session.stored.shared / "latest"
        with self._one_at_a_time:
            known = start_of_turn or self._latest
            with contextlib.suppress(OSError, ValueError):
                known = known or Snapshot(**self.objects.read_json(pointer.read_text()))
            self._latest = Scanner(
                self._folder,
                self.objects,
                known or Snapshot(),
                same_cover=bool(start_of_turn),
            ).scan()
            name = self.objects.add_json(vars(self._latest))
            with open(pointer, "w", opener=private) as file:
                file.write(name)
            return self._latest, name

    def recover(self) -> None:
        """Work out the changes of a turn that was killed before it could record them."""
        turns = self._session.history.turns
        if not turns or turns[-1].changes or not turns[-1].snapshot:
            return
        with contextlib.suppress(OSError):
            start = Snapshot(**self.objects.read_json(turns[-1].snapshot))
            found = compare(start, self.take(start)[0])
            its_own = [change for change in found if self._came_before_death(change)]
            self._session.record(events.Changed(self.objects.add_json(its_own)))

    def last_changes(self) -> list[Change]:
        turns = self._session.history.turns
        return _changes_of(turns[-1], self.objects) if turns else []

    def undo(self) -> list[events.Notice]:
        if not (turns := self._session.history.turns):
            raise UsageError("There is no turn to undo.")
        backwards = [change.reversed() for change in self.last_changes()]
        applied = apply(backwards, self._folder, self.objects)
        self._session.record(events.Undone())
        return report(f"Undid “{one_line(turns[-1].title, 60)}”", applied)

    def redo(self) -> list[events.Notice]:
        if not (undone := self._session.history.undone):
            raise UsageError("There is no turn to redo.")
        applied = apply(_changes_of(undone[-1], self.objects), self._folder, self.objects)
        self._session.record(events.Redone())
        return report(f"Redid “{one_line(undone[-1].title, 60)}”", applied)

    def _came_before_death(self, change: Change) -> bool:
        """Anything later is the user's own work."""
        if not change.new or change.new.is_folder:
            return True
        changed = os.lstat(self._folder.root / change.path).st_ctime
        return changed <= self._session.last_alive + 2 * HEARTBEAT


def _changes_of(turn: Turn, objects: Objects) -> list[Change]:
    if not turn.acted:
        return []
    try:
        return from_rows(objects.read_json(turn.changes or ""))
    except FileNotFoundError:
        why = "have been pruned" if turn.changes else "were not recorded"
        raise UsageError(f"The changes of “{one_line(turn.title, 60)}” {why}.") from None


def report(what_was_done: str, applied: Applied) -> list[events.Notice]:
    files = f", with {describe(applied.done)}" if applied.done else "; no file changed"
    notices = [events.Notice(f"{what_was_done}{files}.")]
    for reason in dict.fromkeys(applied.left.values()):
        paths = [path for path, why in applied.left.items() if why == reason]
        notices.append(
            events.Notice(f"Left as it is, as {reason}: {listed(paths, 20)}.", "warning")
        )
    return notices
