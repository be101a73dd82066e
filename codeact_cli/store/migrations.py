"""What only the sessions of version 0.1.0 hold, whose sandboxes worked on the folder itself."""

import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from codeact_cli.core import events
from codeact_cli.core.errors import UsageError
from codeact_cli.core.text import listed
from codeact_cli.portable.scanner import FolderScanner, folders_above
from codeact_cli.store.session_log import SessionLog
from codeact_cli.workspace.change_plan import inspect, read_plan
from codeact_cli.workspace.changes import NOT_STORED, Change, Version, from_rows, net
from codeact_cli.workspace.copying import remove_tree
from codeact_cli.workspace.folder import Folder, is_within
from codeact_cli.workspace.ignore import IgnoredFolders
from codeact_cli.workspace.objects import Objects
from codeact_cli.workspace.restore import carry_out
from codeact_cli.workspace.survey import is_apart

_TIME_TO_DIE = 1.0  # seconds that an action may go on for after codeact's last sign of life


def read_changes(names: Iterable[str], objects: Objects) -> list[Change]:
    """Of a build folder only a part was stored, so what a build wrote there was never undone."""
    changes = from_rows(row for name in names for row in objects.read_json(name))
    others = [change for change in changes if str(change.zone) != "build"]
    in_builds = net(change for change in changes if str(change.zone) == "build")
    has_built = any(change.new for change in in_builds)
    gone = {c.old.content for c in others if c.old and c.old.is_file and not c.old.is_stored}

    def is_undone(change: Change) -> bool:
        if change.new:
            return change.new.content in gone  # it was only moved there
        return not has_built or all(version.is_stored for version in change.versions)

    return [*others, *(c._replace(zone="ignored") for c in in_builds if is_undone(c))]


def upgrade(log: SessionLog, notify: events.Sink) -> None:
    """For a session that this process has open. After a failure, the next call tries again."""
    with contextlib.suppress(OSError):  # pruned, or the disk is full
        _record_killed_action(log, notify)
    try:
        _dissolve_copy(log)
    except OSError as error:  # if work went on, its changes would never be seen to wait
        raise UsageError(
            f"Cannot take over the changes in {log.stored.copy}: {error.strerror or error}. "
            "They are still there. Mend that, and try again."
        ) from None


def waiting_in_folder(log: SessionLog, copied: events.Copied) -> list[Change]:
    """--copy kept a whole folder, and a snapshot of it as it was when last applied."""
    if not log.stored.copy.is_dir():  # which must not pass for the removal of every file
        return []
    snapshot = log.objects.read_json(copied.snapshot)
    changes = _differences(snapshot, Folder(log.stored.copy.resolve()), log.objects)
    users = Folder(log.stored.workspace)
    for path, old, *_ in changes:
        if (
            old
            and old.is_file
            and not log.objects.has(old.content)
            and inspect(users, path)[0] == old
        ):
            _store(users, path, log.objects)
    return changes


def _dissolve_copy(log: SessionLog) -> None:
    """The folder gives way to a list of its changes."""
    if not ((copied := log.history.copied) and copied.snapshot):
        return
    move, folder = log.history.unfinished_move, Folder(log.stored.copy.resolve())
    moved = []
    if move and move.kind != "apply" and folder.root.is_dir():
        moved = carry_out(read_plan(move.plan, log.objects), folder, log.objects).steps
    # A move that was cut short is left wholly to do, since the user has been told to repeat it.
    changes = [*waiting_in_folder(log, copied), *(step.reversed() for step in moved)]
    if unread := [change.path for change in changes if change.new and not change.new.is_stored]:
        raise OSError(f"{listed(unread)} cannot be read")
    name = log.objects.add_json(changes)
    log.objects.sync()
    log.record(events.Copied(protected=copied.protected, waiting=name))
    if move:
        log.record(move)
    log.sync()
    remove_tree(log.stored.copy)


def _record_killed_action(log: SessionLog, notify: events.Sink) -> None:
    """Its changes are found by comparing, and told from the user's later ones by their times."""
    turn = next(reversed(log.history.turns), None)
    if turn and turn.is_unrecorded and turn.checkpoint:
        snapshot = log.objects.read_json(turn.checkpoint)
        for change in from_rows(r for n in turn.since_checkpoint for r in log.objects.read_json(n)):
            snapshot["entries"].pop(change.path, None)
            if change.new and change.zone != "mount":
                snapshot["entries"][change.path] = [*change.new, 0]
        root = log.stored.copy.resolve() if log.history.copied else log.stored.workspace
        changes = _differences(snapshot, Folder(root), log.objects)
        died = log.last_alive + _TIME_TO_DIE
        own = {c.path for c in changes if _last_touched(root, c.path) <= died}
        made = {change.path for change in changes if not change.old}
        own |= {folder for path in own for folder in folders_above(path)} & made
        when = int(log.last_alive * 1e9)
        if unclear := [change for change in changes if change.path not in own and change.old]:
            log.record(events.SetAside(log.objects.add_json(unclear), when))
            names = listed([change.path for change in unclear])
            leaves = f"Undo leaves these, which may have changed after a turn was killed: {names}."
            notify(
                events.Notice(f"{leaves} `codeact recover` has their earlier versions.", "warning")
            )
        its_own = [change for change in changes if change.path in own]
        log.record(events.Changed(log.objects.add_json(its_own), when))
    log.stored.running.unlink(missing_ok=True)


def _differences(snapshot: dict[str, Any], folder: Folder, objects: Objects) -> list[Change]:
    """From a snapshot to the folder as it is, whose changed files are stored on the way."""
    before = {path: Version(*entry[:2]) for path, entry in snapshot["entries"].items()}
    unseen = {*snapshot.get("left_out", ()), *snapshot.get("hidden", ())}
    unseen |= {path for path, version in before.items() if version.content == NOT_STORED}

    def is_compared(path: str) -> bool:
        return not (is_apart(path) or is_within(path, unseen))

    with contextlib.closing(FolderScanner(str(folder.root), is_compared)) as scanner:
        paths = sorted(filter(is_compared, scanner.look() | before.keys()))
    changes, ignored = [], IgnoredFolders(folder)
    for path in paths:
        old, (new, unstored) = before.get(path), inspect(folder, path)
        if old != new and not (old and new and old == (new.mode, unstored)):
            if new and stat.S_ISREG(new.mode):
                _store(folder, path, objects)
            changes.append(ignored.sort(Change(path, old, new)))
    return changes


def _store(folder: Folder, path: str, objects: Objects) -> None:
    with contextlib.suppress(FileNotFoundError), folder.open_exactly(path) as file:
        objects.add_file(file)


def _last_touched(root: Path, path: str) -> float:
    """For a path that is gone, that of the nearest folder, which its removal touched."""
    while path and not os.path.lexists(root / path):
        path = os.path.dirname(path)
    return os.lstat(root / path).st_ctime
