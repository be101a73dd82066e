"""What the REPL's pickers offer: a turn, the part of it to rewind, and a session."""

import itertools
import time
from collections.abc import Sequence
from pathlib import Path

from codeact_cli.core import events
from codeact_cli.core.errors import UsageError
from codeact_cli.core.text import counted, listed
from codeact_cli.core.threads import in_thread
from codeact_cli.store import store
from codeact_cli.terminal.keyboard import Keyboard, PickerRow
from codeact_cli.terminal.sessions import session_rows
from codeact_cli.undo.outline import PastTurn, as_typed

_SESSIONS_SEARCHED = 1000


async def turn(keyboard: Keyboard, turns: list[PastTurn], number: int | None) -> PastTurn | None:
    """The user is asked only if no `number` is given."""
    if not turns:
        raise UsageError("There is no turn to rewind.")
    if number is not None:
        if not 1 <= number <= len(turns):
            raise UsageError(f"There is no turn {number}. /rewind alone lists them.")
        return turns[number - 1]
    choices = [
        PickerRow(f"{each.number}. {as_typed(each.opening)}", _when(each.time) + _files([each]))
        for each in reversed(turns)
    ]
    index = await keyboard.pick("Go back to before which turn?", choices)
    return None if index is None else turns[-1 - index]


async def part(keyboard: Keyboard, turns: Sequence[PastTurn]) -> events.Part | None:
    """`turns` are those that would be taken back."""
    said = f"{counted(len(turns), 'turn')} and the variables"
    choices: dict[events.Part, PickerRow] = {
        "all": PickerRow("Everything", f"{said}; {_files(turns)}"),
        "files": PickerRow("Files only", _files(turns)),
        "conversation": PickerRow("Conversation only", said),
    }
    question = f"Take back what, from turn {turns[0].number} on?"
    index = await keyboard.pick(question, list(choices.values()))
    return None if index is None else list(choices)[index]


async def session(keyboard: Keyboard, workspace: Path, current: str | None) -> str | None:
    """Its id. This workspace's sessions come first."""
    if not (rows := await in_thread(_other_sessions, workspace, current)):
        raise UsageError("There is no other session.")
    choices = [
        PickerRow(title, " · ".join([when, id] if place == str(workspace) else [when, id, place]))
        for id, when, place, title in rows
    ]
    index = await keyboard.pick("Go on with which session?", choices)
    return None if index is None else rows[index][0]


def _other_sessions(workspace: Path, current: str | None) -> list[tuple[str, ...]]:
    others = (stored for stored in store.newest_first() if stored.id != current)
    own_first = sorted(others, key=lambda stored: stored.workspace != workspace)
    return session_rows(itertools.islice(own_first, _SESSIONS_SEARCHED), title_size=300)


def _files(turns: Sequence[PastTurn]) -> str:
    paths = dict.fromkeys(file.path for each in turns for file in each.files)
    return listed(list(paths)) or "no files"


def _when(nanoseconds: int) -> str:
    then = time.localtime(nanoseconds / 1e9)
    form = "%H:%M · " if then[:3] == time.localtime()[:3] else "%Y-%m-%d %H:%M · "
    return time.strftime(form, then) if nanoseconds else ""
