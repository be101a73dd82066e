"""Undo and redo of files, by the rules in docs/daily-use.md.

This does blocking I/O. An undo, a rewind and a redo need no sandbox, and raise PartialError at
their end if they left something out.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence

from codeact_cli.core import events
from codeact_cli.core.errors import ClashError, CodeactError, PartialError, UsageError
from codeact_cli.core.text import counted, listed, one_line
from codeact_cli.git.repository_change import RepositoryChange, carry_over, obstacle
from codeact_cli.store.history import History, TurnRecord
from codeact_cli.store.session_log import SessionLog
from codeact_cli.store.store import StoredSession
from codeact_cli.undo.session_journal import waiting_files
from codeact_cli.workspace.change_plan import HOLDS_OTHERS, Plan, inspect, plan, read_plan
from codeact_cli.workspace.changes import Change, as_files, describe, read_changes
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.objects import Objects, sync_files
from codeact_cli.workspace.repository import GitError
from codeact_cli.workspace.restore import carry_out


class FilesClashError(ClashError):
    def __init__(self, clashes: dict[str, str]) -> None:
        super().__init__("; ".join(_by_reason(clashes)))
        self.paths = set(clashes)


def changes_of(turn: TurnRecord, objects: Objects) -> list[Change]:
    """Return the turn's changes, in the order in which they happened."""
    with _unless_pruned(turn):
        return read_changes((changed.changes for changed in turn.changes), objects)


def undo_turn(log: SessionLog, emit: events.Sink, part: events.Part = "all") -> None:
    """Take back the last turn of which that part stands."""
    unfinished = _unfinished_undo(log)
    part = unfinished.part if unfinished else part
    require_whole("undo", _undo_or_redo(log, emit, "undo", part, time.time_ns()))


def rewind(
    log: SessionLog, emit: events.Sink, first: TurnRecord, part: events.Part = "all"
) -> None:
    """Take back that part of `first`, and of every later turn."""
    history = log.history
    for target in history.back_to(first, part):
        if target.files:
            changes_of(target.turn, log.objects)  # if it is pruned, refuse now and not halfway
    missed, when = [], time.time_ns()
    if unfinished := _unfinished_undo(log):
        missed += _undo_or_redo(log, emit, "undo", unfinished.part, when)
    for _ in history.back_to(first, part):
        missed += _undo_or_redo(log, emit, "undo", part, when)
    if part == "files" and first.origin:
        emit(_inherited(first))
        missed.append("the files of the turns before the fork")
    elif history.undone_at != when:
        emit(events.Notice("The files of those turns have been taken back already."))
    require_whole("undo", missed)


def redo(log: SessionLog, emit: events.Sink) -> None:
    """Bring back all that the last undo or rewind took."""
    when = log.history.undone_at
    missed = _undo_or_redo(log, emit, "redo", "all", time.time_ns())
    while log.history.undone_at == when:
        missed += _undo_or_redo(log, emit, "redo", "all", time.time_ns())
    require_whole("redo", missed)


def require_whole(kind: events.PlanKind, missed: list[str]) -> None:
    if missed:
        what = listed(list(dict.fromkeys(missed)), 20)
        raise PartialError(f"The {kind} is only partly done. It left out {what}.")


def numbered(stored: StoredSession, history: History, number: int) -> TurnRecord:
    if not 1 <= number <= len(history.turns):
        has = counted(len(history.turns), "turn")
        raise UsageError(
            f"There is no turn {number}: session {stored.id} has {has}, counted from 1. "
            "`codeact sessions show` numbers them."
        )
    return history.turns[number - 1]


def left_by_undos(log: SessionLog) -> list[str]:
    """Return the files that undo or redo could not put back, since the last turn began."""
    left: dict[str, str] = {}
    for turn in log.history.undone_or_redone:
        if turn.last_undo_or_redo and turn.last_undo_or_redo.plan:
            with contextlib.suppress(FileNotFoundError):  # pruned
                left |= read_plan(turn.last_undo_or_redo.plan, log.objects).left
    return [path for path, why in left.items() if why != HOLDS_OTHERS]


def only_copies(stored: StoredSession) -> list[str]:
    """Return the files that its undos replaced or removed, and that have not come back."""
    objects = stored.objects()
    replaced: set[tuple[str, str]] = set()  # each path with a content that it had
    for started in stored.history().kept:
        if not (isinstance(started, events.PlanStarted) and objects.has(started.plan)):
            continue
        steps = read_plan(started.plan, objects).steps
        if started.kind == "undo":
            replaced |= {(s.path, s.old.content) for s in steps if s.old and s.old.is_file}
        returned = {step.new.content for step in steps if step.new}
        replaced = {(path, content) for path, content in replaced if content not in returned}

    def is_only_copy(path: str, content: str) -> bool:
        current, _ = inspect(Folder(stored.root), path)
        return objects.has(content) and not (current and current.content == content)

    return sorted({path for path, content in replaced if is_only_copy(path, content)})


def _inherited(turn: TurnRecord) -> events.Notice:
    where = f"“{one_line(turn.title, 60)}” ran before the fork, in session {turn.origin}"
    return events.Notice(f"{where}, so what it did to the files stays.")


def _unfinished_undo(log: SessionLog) -> events.PlanStarted | None:
    started = log.history.unfinished_plan
    return started if started and started.kind == "undo" else None


def _undo_or_redo(
    log: SessionLog, emit: events.Sink, kind: events.PlanKind, part: events.Part, when: int
) -> list[str]:
    """Return what was left out, in words."""
    history, forwards = log.history, kind == "redo"
    if not (target := history.to_redo if forwards else history.to_undo(part)):
        raise UsageError(f"There is no turn to {kind}.")
    turn, name, done = target.turn, "", Plan()
    missed: list[str] = []

    def changes() -> list[Change]:
        own = changes_of(turn, log.objects)
        if not (turn.last_undo_or_redo and turn.last_undo_or_redo.plan):
            return own if forwards else _reversed(own)
        # The plan of the last undo or redo has the digests of large files, and the merges' results.
        with _unless_pruned(turn):
            steps = read_plan(turn.last_undo_or_redo.plan, log.objects).steps
        if forwards:
            return _reversed(steps)
        paths = {step.path for step in steps}
        late = (each.changes for each in turn.changes if each.time > turn.last_undo_or_redo.time)
        of_jobs = [change for change in read_changes(late, log.objects) if change.path in paths]
        return _reversed(steps + of_jobs + [change for change in own if change.path not in paths])

    with finishing(kind):
        if target.files:
            name, done, missed = _change_files_and_git(log, emit, kind, part, turn, changes)
        emit(events.Redone(name, when) if forwards else events.Undone(name, when, part))
        log.sync()
    only = "" if target.conversation else "the files of "
    title = f"{'Redid' if forwards else 'Undid'} {only}“{one_line(turn.title, 60)}”"
    report(f"{title} in the copy" if history.copied else title, name, done, emit)
    if history.copied and done.steps:
        emit(events.Notice("The workspace follows at the next apply."))
    if not forwards and (pushed := [f"{x.ref} of {x.remote}" for x in turn.pushes]):
        stays = f"A push cannot be taken back, so this stays as it is: {listed(pushed)}."
        emit(events.Notice(stays, "warning"))
    if turn.origin and turn.acted and not forwards:
        emit(_inherited(turn))
    if target.files and turn.acted and not turn.is_recorded:
        emit(events.Notice("Not all its changes to files were recorded.", "warning"))
        missed.append("the changes that were not recorded")
    return missed


def _change_files_and_git(
    log: SessionLog,
    emit: events.Sink,
    kind: events.PlanKind,
    part: events.Part,
    turn: TurnRecord,
    changes: Callable[[], list[Change]],
) -> tuple[str, Plan, list[str]]:
    """Return the plan's name, its outcome, and all that was left, in words."""
    workspace, forwards = log.stored.root, kind == "redo"
    with _unless_pruned(turn):
        in_git = [RepositoryChange.load(each.change, log.objects) for each in turn.git_changes]
    in_git = in_git if forwards else [change.reversed() for change in reversed(in_git)]
    in_git = still_to_make(in_git, log) if log.history.unfinished_plan else in_git
    going = [os.path.normpath(f"{change.top}/.git") for change in in_git if change.removes]
    name, done = change_files(log, kind, changes, emit, part, going)
    left = []
    for change in in_git:
        what = change.describe()
        if not log.history.copied:  # or else this too waits for an apply
            if reason := obstacle([change], workspace, log.objects):
                emit(events.Notice(f"Left {what}: {reason}.", "warning"))
                left.append(what)
                continue
            carry_over(change, workspace, log.objects)
        emit(events.Notice(f"{'Brought' if forwards else 'Took'} back {what}."))
    if going and not log.history.copied:  # the folders that held those are empty only now
        done = carry_out(read_plan(name, log.objects), Folder(workspace), log.objects)
    return name, done, done.missed + left


def still_to_make(changes: list[RepositoryChange], log: SessionLog) -> list[RepositoryChange]:
    """Drop the first few changes if a plan that was cut short has made them already."""
    ends = (changes[start:] for start in range(len(changes)))
    fitting = (end for end in ends if not obstacle(end, log.stored.root, log.objects))
    return next(fitting, changes)


def change_files(
    log: SessionLog,
    kind: events.PlanKind,
    changes: Callable[[], list[Change]],
    emit: events.Sink,
    part: events.Part = "all",
    going: Sequence[str] = (),
) -> tuple[str, Plan]:
    """Plan the changes and make them, or else finish the plan that was cut short.

    Return the stored plan's name and its outcome. The plan, and every byte that it will replace, is
    on the disk before the first file is touched. Under --copy only an apply touches any, and the
    other plans join what waits. The paths that are `going` by other means count as gone.
    """
    folder, only_waits = Folder(log.stored.root), log.history.copied and kind != "apply"
    if (unfinished := log.history.unfinished_plan) and unfinished.kind == kind:
        name, planned = unfinished.plan, read_plan(unfinished.plan, log.objects)
    else:
        assumed = waiting_files(log) if only_waits else [Change(path, None, None) for path in going]
        planned = plan(changes(), folder, log.objects, assumed)
        if kind == "apply" and planned.clashes:
            raise FilesClashError(planned.clashes)
        name = log.objects.add_json(vars(planned))
        log.objects.sync()
        emit(events.PlanStarted(name, kind, time.time_ns(), part))
    log.sync()
    if only_waits:
        return name, planned
    done = carry_out(planned, folder, log.objects)
    sync_files(folder.root, [step.path for step in done.steps if step.new and step.new.is_file])
    return name, done


@contextlib.contextmanager
def finishing(kind: events.PlanKind) -> Iterator[None]:
    try:
        yield
    except (OSError, GitError) as error:
        cause, path = getattr(error, "strerror", None) or error, getattr(error, "filename", None)
        where = f" ({one_line(str(path), 200)})" if path else ""
        raise CodeactError(
            f"The {kind} could not be finished: {one_line(str(cause), 300)}{where}. "
            f"Nothing is lost. Mend that, and {kind} again to finish it."
        ) from None


def report(what_was_done: str, name: str, done: Plan, emit: events.Sink) -> None:
    files = as_files(done.steps)
    emit(
        events.Notice(
            what_was_done + (f", with {describe(files)}." if files else "; no file changed.")
        )
    )
    if any(step.old and step.old.is_file for step in done.steps):
        emit(events.Notice(f"What it replaced or removed is kept: codeact recover {name[:8]}"))
    around = {path.rpartition("/")[0] for path in done.left}
    left = {p: why for p, why in done.left.items() if not (why == HOLDS_OTHERS and p in around)}
    for group in _by_reason(left):
        emit(events.Notice(f"Left, as {group}.", "warning"))


def _by_reason(left: dict[str, str]) -> Iterator[str]:
    for reason in dict.fromkeys(left.values()):
        paths = [path for path, why in left.items() if why == reason]
        yield f"{reason}: {listed(paths, 20)}"


def _reversed(changes: list[Change]) -> list[Change]:
    return [change.reversed() for change in reversed(changes)]


@contextlib.contextmanager
def _unless_pruned(turn: TurnRecord) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise UsageError(f"The changes of “{one_line(turn.title, 60)}” have been pruned.") from None
