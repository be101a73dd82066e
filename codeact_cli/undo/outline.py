"""A session's turns, as a person picks among them."""

import contextlib
from dataclasses import dataclass

from codeact_cli.core import events
from codeact_cli.core.errors import UsageError
from codeact_cli.core.records import FileChange
from codeact_cli.store.history import TurnRecord
from codeact_cli.store.session_log import SessionLog
from codeact_cli.undo.undoing import changes_of
from codeact_cli.workspace.changes import Change, as_files


@dataclass(frozen=True)
class PastTurn:
    number: int  # from 1, among those that stand
    opening: events.Asked | events.Typed
    time: int  # 0 if the log does not say
    files: tuple[FileChange, ...]  # what a rewind to it takes back, beyond one to the next


def past_turns(log: SessionLog) -> list[PastTurn]:
    """Return the turns that stand. This does blocking I/O."""
    if not (turns := log.history.turns):
        return []
    standing, files = log.stored.standing_events(log.history), _files_by_turn(log, turns[0])
    openings = (event for event in standing if isinstance(event, events.Asked | events.Typed))
    return [
        PastTurn(number, opening, opening.time, files[turn])
        for number, (turn, opening) in enumerate(zip(turns, openings, strict=False), 1)
    ]


def _files_by_turn(log: SessionLog, first: TurnRecord) -> dict[TurnRecord, tuple[FileChange, ...]]:
    """The changes of a turn that has left the conversation go with the turn before it."""
    files, changes = {}, list[Change]()
    for target in log.history.back_to(first):
        if target.files:
            with contextlib.suppress(UsageError):  # pruned
                changes[:0] = changes_of(target.turn, log.objects)
        if target.conversation:
            files[target.turn], changes = as_files(changes), []
    return files


def as_typed(opening: events.Asked | events.Typed) -> str:
    if isinstance(opening, events.Asked):
        return opening.task
    return ("!" if opening.action.language == "bash" else "/py ") + opening.action.code
