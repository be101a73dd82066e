"""Makes a new session of another's conversation and variables."""

import dataclasses
import shutil
from collections.abc import Iterator
from pathlib import Path

from codeact_cli.core import events, home
from codeact_cli.core.errors import UsageError
from codeact_cli.store.history import History
from codeact_cli.store.session_log import SessionLog, new_id
from codeact_cli.store.store import FORMAT, StoredSession
from codeact_cli.undo.session_journal import waiting_files
from codeact_cli.undo.undoing import numbered
from codeact_cli.undo.working_copy import as_waiting
from codeact_cli.workspace.copying import remove_tree

# Were the fork to inherit these, two sessions could each undo the same change.
_ABOUT_FILES = (
    *(events.Checkpointed, events.Changed, events.GitChanged, events.GitWithheld),
    *(events.SetAside, events.Copied, events.PlanStarted, events.Undone, events.Redone),
)


def fork(original: StoredSession, number: int | None = None) -> StoredSession:
    """Fork the session as it was after turn `number`, or as it is.

    It may be open meanwhile. This does blocking I/O.
    """
    history = original.history() if original.log.exists() else History()
    if not history.turns:
        raise UsageError("The session has no turn yet, so there is nothing to fork.")
    last = history.turns[-1] if number is None else numbered(original, history, number)
    inherited = _inherited(original, history, history.turns.index(last) + 1)
    forked = dataclasses.replace(original, id=new_id(), format=FORMAT)
    try:
        own = _own_events(original, history)
        home.private_folder(forked.folder)
        for folder in filter(Path.is_dir, (original.images, original.inputs)):
            shutil.copytree(folder, forked.folder / folder.name)
        if original.origin:
            shutil.copy(original.moved_to, forked.moved_to)
        SessionLog.write_whole(forked, [*inherited, *own])
    except OSError as error:
        remove_tree(forked.folder)
        raise UsageError(f"Cannot write the fork in {forked.folder}: {error.strerror}.") from None
    return forked


def _own_events(original: StoredSession, history: History) -> list[events.Event]:
    """Under --copy, the changes that wait in the original wait in the fork too."""
    if not history.copied:
        return [events.Forked(original.id)]
    log = SessionLog.read_only(original)
    copied = as_waiting(log, waiting_files(log), keeps_git=True)
    return [copied, events.Forked(original.id, copied.waiting)]


def _inherited(original: StoredSession, history: History, turns: int) -> Iterator[events.Event]:
    for event in original.standing_events(history):
        if isinstance(event, events.Asked | events.Typed):
            turns -= 1
        if turns < 0:
            return
        if not isinstance(event, _ABOUT_FILES):
            yield event
