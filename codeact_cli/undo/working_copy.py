"""Applies or discards what waits under `--copy`, and gives diffs. This does blocking I/O."""

from collections.abc import Iterator
from typing import Literal

from codeact_cli.core import events
from codeact_cli.core.errors import ClashError, UsageError
from codeact_cli.core.text import listed
from codeact_cli.git.repository_change import carry_over, obstacle
from codeact_cli.store.migrations import UpgradeError
from codeact_cli.store.session_log import SessionLog
from codeact_cli.store.store import StoredSession
from codeact_cli.undo.session_journal import SessionJournal, waiting_files, waiting_in_git
from codeact_cli.undo.undoing import (
    FilesClashError,
    change_files,
    changes_of,
    finishing,
    report,
    require_whole,
    still_to_make,
)
from codeact_cli.workspace.change_plan import Plan, inspect, plan
from codeact_cli.workspace.changes import (
    Change,
    as_files,
    by_path,
    describe,
    net,
    read_changes,
    run_unasked,
)
from codeact_cli.workspace.diffs import diffed, unified
from codeact_cli.workspace.folder import Folder

Extent = Literal["last_turn", "last_turn_with_changes", "session"]


def apply(log: SessionLog, emit: events.Sink) -> None:
    assert log.history.copied
    workspace = log.stored.workspace
    with finishing("apply"):
        waiting, in_git = waiting_files(log), waiting_in_git(log)
        in_git = still_to_make(in_git, log) if log.history.unfinished_plan else in_git
        if reason := obstacle(in_git, workspace, log.objects):
            raise ClashError(
                f"Nothing was applied, as {reason.rstrip('.')}. Put the repository back as it was "
                "and apply again, or take only the files with `codeact diff | git apply`."
            )
        try:
            name, done = _apply_files(log, waiting, emit)
            for change in in_git:
                carry_over(change, workspace, log.objects)
                emit(events.Notice(f"Applied {change.describe()}."))
        except FilesClashError as clash:
            theirs = [change.reversed() for change in net(waiting) if change.path in clash.paths]
            command = SessionJournal(log, emit).set_aside(theirs)
            raise ClashError(
                f"Nothing was applied, as {clash}. Keep your own versions elsewhere, make these "
                "paths as they are in the copy or as they were before, and apply again."
                + (f" `{command}` writes out the copy's versions." if command else "")
            ) from None
        missed = set(done.missed)
        _leave_waiting(log, [change for change in waiting if change.path in missed], emit)
    report("Applied the copy", name, done, emit)
    for change in SessionJournal(log, emit).withheld():
        remedy = "To have it, resume the session with --git-commit, and apply again"
        emit(events.Notice(f"This had no leave, and stays out: {change.describe()}. {remedy}."))
    if risky := run_unasked(done.steps):
        warning = f"Read these before your tools run them unasked: {listed(risky, 50)}."
        emit(events.Notice(warning, "warning"))
    require_whole("apply", done.missed)


def discard(log: SessionLog, emit: events.Sink) -> None:
    with finishing("discard"):
        backwards = [change.reversed() for change in reversed(waiting_files(log))]
        name, done = change_files(log, "discard", lambda: backwards, emit)
        # What the plan could not take back goes all the same, so it is kept apart.
        kept = {step.old for step in done.steps}
        SessionJournal(log, emit).set_aside([c for c in backwards if c.old not in kept])
        _leave_waiting(log, [], emit)
    report("Discarded what was waiting", name, Plan(done.steps), emit)


def _apply_files(log: SessionLog, changes: list[Change], emit: events.Sink) -> tuple[str, Plan]:
    if not ((unfinished := log.history.unfinished_plan) and unfinished.kind == "apply"):
        return change_files(log, "apply", lambda: changes, emit)
    # A job may have gone on writing, so what was planned then need not be all.
    name, first = change_files(log, "apply", list, emit)
    _leave_waiting(log, waiting_files(log), emit, keeps_git=True)
    _, rest = change_files(log, "apply", lambda: changes, emit)
    return name, Plan(first.steps + rest.steps, rest.left)


def _leave_waiting(
    log: SessionLog, changes: list[Change], emit: events.Sink, keeps_git: bool = False
) -> None:
    emit(as_waiting(log, changes, keeps_git))
    log.sync()


def as_waiting(log: SessionLog, changes: list[Change], keeps_git: bool) -> events.Copied:
    """Store these changes, and return the event that makes them all that waits."""
    assert log.history.copied
    in_git = [change.store(log.objects) for change in waiting_in_git(log)] if keeps_git else []
    name = log.objects.add_json(changes)
    log.objects.sync()
    return events.Copied(name, tuple(in_git))


def session_diff(log: SessionLog, extent: Extent) -> Iterator[str]:
    yield from unified(session_changes(log, extent), log.objects)


def session_changes(log: SessionLog, extent: Extent) -> list[Change]:
    """Return the changes to show.

    Under --copy, all that waits stands for the last turn. The whole session's diff has a file more
    than once if somebody else edited it between turns.
    """
    history, objects = log.history, log.objects
    if extent == "session":
        inherited = history.forked and history.forked.unapplied
        every = read_changes([inherited], objects) if inherited else []
        every += [change for turn in history.in_files for change in changes_of(turn, objects)]
        return [change for chain in by_path(every).values() for change in chain]
    if history.copied:
        return waiting_files(log)
    turns = reversed(history.in_files[-1:] if extent == "last_turn" else history.in_files)
    of_turns = (net(changes_of(turn, objects)) for turn in turns)
    return next((changes for changes in of_turns if any(diffed(changes))), [])


def changes_for_patch(log: SessionLog, extent: Extent) -> list[Change]:
    """What waits under --copy is to go into the workspace, so it is merged with later edits."""
    changes = session_changes(log, extent)
    if extent == "session" or not log.history.copied:
        return changes
    folder, chains = Folder(log.stored.workspace), by_path(diffed(changes))
    edited = [path for path, chain in chains.items() if inspect(folder, path)[0] != chain[0].old]
    to_merge = [change for path in edited for change in chains[path]]
    merged = plan(to_merge, folder, log.objects)
    for step in merged.steps:
        if step.path in chains and step.path not in merged.left:
            chains[step.path] = [step]
    return [change for chain in chains.values() for change in chain]


def unapplied(stored: StoredSession) -> str:
    """Describe the waiting work that would be lost with the session."""
    try:
        log = SessionLog.read_only(stored)
        files, in_git = describe(as_files(waiting_files(log))), waiting_in_git(log)
    except UpgradeError:
        return f"whatever is in {stored.folder}"
    except (OSError, UsageError):
        return ""
    return "; and ".join(filter(None, [files, *(change.describe() for change in in_git)]))
