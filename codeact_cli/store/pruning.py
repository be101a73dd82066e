"""Removes the stored objects that no session can still use."""

import contextlib
import fcntl
import itertools
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from codeact_cli.core import events, home
from codeact_cli.core.errors import UsageError
from codeact_cli.git import branch_checkout
from codeact_cli.git.repository_change import RepositoryChange
from codeact_cli.store import migrations, store
from codeact_cli.store.history import History
from codeact_cli.store.store import StoredSession
from codeact_cli.workspace.changes import read_changes
from codeact_cli.workspace.objects import Objects, locked

TURNS_KEPT = 50
DAYS_KEPT = 30
_DAY = 24 * 3600
_ALONE_OR_FAIL = fcntl.LOCK_EX | fcntl.LOCK_NB


def prune_daily() -> None:
    with contextlib.suppress(OSError):
        marker = home.private_file("pruned")
        if time.time() - marker.stat().st_mtime > _DAY:
            marker.touch()
            prune()
            list(branch_checkout.prune())


def prune() -> None:
    started = time.time()
    sessions = defaultdict(list)
    for stored in store.newest_first():
        sessions[stored.shared].append(stored)
    for shared in (home.data_folder() / "workspaces").glob("*"):
        # A workspace is passed over if it is in use, or has a session of a newer codeact.
        with contextlib.suppress(OSError, UsageError), locked(shared, _ALONE_OR_FAIL):
            if (shared / "objects").stat().st_mtime < started:  # or it has a session not seen above
                _prune_workspace(shared, sessions[shared])


def _prune_workspace(shared: Path, sessions: list[StoredSession]) -> None:
    objects = Objects(shared / "objects")
    if not sessions:
        shutil.rmtree(shared)
        return
    wanted = {digest for stored in sessions for digest in _wanted_by(stored, objects)}
    files = {name for digest in filter(objects.has, wanted) for name in objects.files_of(digest)}
    for name in set(os.listdir(objects.folder)) - files:
        os.remove(objects.folder / name)


def _wanted_by(stored: StoredSession, objects: Objects) -> Iterator[str]:
    history = stored.history()
    yield from _with_contents(objects, "state", history.state)  # resuming never expires
    if old := stored.as_old():
        yield from migrations.objects_needed(old, _is_recent(stored.log))
    for name in history.waiting:
        yield from _with_contents(objects, "changes", name)
    for name in (*dict(history.waiting_in_git), *history.withheld_in_git):
        yield from _with_contents(objects, "git", name)
    if history.forked:
        yield from _with_contents(objects, "changes", history.forked.unapplied)
    if _is_recent(stored.log):
        yield from _wanted_for_undo(history, objects)


def _wanted_for_undo(history: History, objects: Objects) -> Iterator[str]:
    stacks = (history.every_turn, history.turns, history.in_files)
    for turn in {*(turn for stack in stacks for turn in stack[-TURNS_KEPT:]), *history.undone}:
        yield from _with_contents(objects, "state", turn.state)
        for each in turn.changes:
            yield from _with_contents(objects, "changes", each.changes)
        for changed in turn.git_changes:
            yield from _with_contents(objects, "git", changed.change)
    for kept in history.kept:
        if isinstance(kept, events.PlanStarted):
            yield from _with_contents(objects, "changes", kept.plan)
        else:
            yield from _with_contents(objects, "changes", kept.changes)


def _with_contents(objects: Objects, kind: str, digest: str | None) -> list[str]:
    if not digest or not objects.has(digest):
        return []
    if kind == "git":
        return [digest, *RepositoryChange.load(digest, objects).contents()]
    if kind == "state":
        groups = objects.read_json(digest)["groups"]
        pieces = (group.get("chunks") or [group["digest"]] for group in groups)
        return [digest, *itertools.chain.from_iterable(pieces)]
    changes = read_changes([digest], objects)
    return [digest, *(version.content for change in changes for version in change.versions)]


def _is_recent(path: Path) -> bool:
    return time.time() - path.stat().st_mtime < DAYS_KEPT * _DAY
