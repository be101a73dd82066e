"""The turns of all of a workspace's sessions, in their one order in time."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from codeact_cli.config.sections import WorkspaceConfig
from codeact_cli.core import events
from codeact_cli.core.errors import PartialError, UsageError
from codeact_cli.git.branch_checkout import BranchCheckout
from codeact_cli.private_copy.copy_folders import CopyFolder
from codeact_cli.store import store
from codeact_cli.store.history import TurnRecord
from codeact_cli.store.session_log import SessionLog
from codeact_cli.store.store import StoredSession
from codeact_cli.undo import undoing
from codeact_cli.undo.session_journal import recover
from codeact_cli.undo.undoing import changes_of
from codeact_cli.workspace.changes import net


def undo(
    config: WorkspaceConfig,
    reference: str | None,
    notify: events.Sink,
    number: int | None = None,
    part: events.Part = "all",
) -> None:
    """Go back to before turn `number` of the named session, or of the workspace's latest.

    With no number, take back a named session's last turn; or else the workspace's last turn that
    changed files, and with it that session's later turns, which changed none.
    """
    first = None
    if reference is not None:
        stored = located(reference, config)
    elif number is not None:
        stored = store.latest(config.workspace)  # whose turns `codeact sessions show` numbers
    else:
        stored, first = _last_to_undo(config.workspace, part, notify)
    with _with_its_branch(stored, notify), opened(stored, notify) as (log, emit):
        if number is not None:
            first = undoing.numbered(stored, log.history, number)
            notify(events.Notice(f"In session {stored.id}:"))
        if first:
            undoing.rewind(log, emit, first, part)
        else:
            undoing.undo_turn(log, emit, part)


def redo(config: WorkspaceConfig, reference: str | None, notify: events.Sink) -> None:
    """Bring back all that the last undo took back."""
    stored = _last_to_redo(config.workspace) if reference is None else located(reference, config)
    with _with_its_branch(stored, notify), opened(stored, notify) as (log, emit):
        undoing.redo(log, emit)


def located(reference: str, config: WorkspaceConfig) -> StoredSession:
    """Find a session. If its workspace has moved, -C names the new place."""
    stored = store.find(reference)
    if config.workspace_is_named and stored.may_have_moved:
        return store.follow_move(stored, config.workspace)
    if config.workspace_is_named and config.workspace != stored.workspace:
        raise UsageError(
            f"Session {stored.id} belongs to {stored.workspace}, which is still there. "
            "Drop -C to act on that; or, if it is another project now, rename it first."
        )
    if not stored.workspace.is_dir():
        raise UsageError(
            f"{stored.workspace} is gone. If it has moved, name its new place with -C."
        )
    return stored


def newest(workspace: Path, fits: Callable[[StoredSession], bool], lack: str) -> StoredSession:
    if not (stored := next(filter(fits, store.newest_first(workspace)), None)):
        raise _nothing_in(workspace, lack)
    return stored


@contextlib.contextmanager
def opened(stored: StoredSession, notify: events.Sink) -> Iterator[tuple[SessionLog, events.Sink]]:
    """Open a session to change without a sandbox, and give it with the sink for its events."""
    with contextlib.closing(SessionLog.reopen(stored, notify)) as log:

        def emit(event: events.Event) -> None:
            log.record(event)
            notify(event)

        recover(log, notify)
        yield log, emit


def for_reading(stored: StoredSession, notify: events.Sink) -> SessionLog:
    """Read a session that may be open elsewhere. If it was killed, rescue its files first."""
    stored.check_format()
    try:
        log = SessionLog.read_only(stored, notify)
    except UsageError as error:  # one session that cannot be migrated must not stop every undo
        notify(events.Notice(str(error), "warning"))
        log = SessionLog(stored, notify)
        log.history = stored.history()
    if stored.id in CopyFolder.sessions_at(stored.root):
        with contextlib.suppress(UsageError), opened(stored, notify) as (log, _):
            pass
    return log


@contextlib.contextmanager
def _with_its_branch(stored: StoredSession, notify: events.Sink) -> Iterator[None]:
    """What is undone or redone in a branch's checkout goes on to the branch itself."""
    if not stored.branch:
        yield
        return
    with contextlib.closing(BranchCheckout(stored.workspace, stored.branch, notify)) as checkout:
        checkout.prepare(goes_on=True)
        try:
            yield
        except PartialError:
            checkout.follow_undo()
            raise
        checkout.follow_undo()


def _last_to_undo(
    workspace: Path, part: events.Part, notify: events.Sink
) -> tuple[StoredSession, TurnRecord | None]:
    latest: StoredSession | None = None  # with a turn that stands
    best: tuple[StoredSession, TurnRecord] | None = None
    for stored in store.newest_first(workspace):
        if best and _was_idle_since(stored, best[1].time):
            break
        log = for_reading(stored, notify)
        if not log.history.to_undo(part):
            continue
        if (started := log.history.unfinished_plan) and started.kind == "undo":
            return stored, None
        latest = latest or stored
        turn = next((t for t in reversed(log.history.in_files) if _changed_files(t, log)), None)
        if turn and (not best or turn.time > best[1].time):
            best = stored, turn
    if not latest:
        raise _nothing_in(workspace, "no turn that still stands")
    return best or (latest, None)


def _was_idle_since(stored: StoredSession, time: int) -> bool:
    """Whether its log, and so every older one, is older. A file's time can lag by 2 s."""
    return stored.log.stat().st_mtime_ns + 2 * 10**9 < time


def _changed_files(turn: TurnRecord, log: SessionLog) -> bool:
    plans = (kept for kept in log.history.kept if isinstance(kept, events.PlanStarted))
    if any(started.kind == "discard" and started.time > turn.time for started in plans):
        return False
    if turn.git_changes:
        return True
    try:
        return bool(net(changes_of(turn, log.objects)))
    except UsageError:  # they have been pruned, and an undo of that turn will say so
        return True


def _last_to_redo(workspace: Path) -> StoredSession:
    best, undone_at = None, 0
    for stored in store.newest_first(workspace):
        if best and _was_idle_since(stored, undone_at):
            break
        if not stored.has(events.Undone):
            continue
        if (history := stored.history()).undone and (not best or history.undone_at > undone_at):
            best, undone_at = stored, history.undone_at
    if not best:
        raise _nothing_in(workspace, "no turn that was undone")
    return best


def _nothing_in(workspace: Path, lack: str) -> UsageError:
    return UsageError(
        f"{workspace} has {lack}. Name another workspace with -C. If the project has moved here, "
        "name one of its sessions too, from `codeact sessions list`."
    )
