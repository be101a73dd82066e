"""The commands that read stored sessions, or undo their files, with no sandbox and no model."""

import contextlib
import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from codeact_cli import events
from codeact_cli.errors import UsageError
from codeact_cli.records import Action
from codeact_cli.session import store
from codeact_cli.session.checkpoints import Checkpoints, last_diff
from codeact_cli.session.session import Session
from codeact_cli.session.store import Stored
from codeact_cli.terminal.layout import coloured
from codeact_cli.terminal.screen import PlainConsole
from codeact_cli.text import one_line, printable
from codeact_cli.workspace.folder import Folder


def session_rows(sessions: Iterable[Stored]) -> list[tuple[str, ...]]:
    return [
        (
            stored.id,
            time.strftime("%Y-%m-%d %H:%M", time.localtime(stored.log.stat().st_mtime)),
            one_line(str(stored.workspace), 200),
            one_line(_title(stored), 60),
        )
        for stored in sessions
    ]


def _title(stored: Stored) -> str:
    if stored.format > store.FORMAT:
        return "(written by a newer codeact)"
    for event in stored.read():
        match event:
            case events.Asked(title) | events.Typed(action=Action(code=title)):
                return title
    return ""


def move(workspace: Path, reference: str | None, *, forwards: bool) -> None:
    with _opened(workspace, reference, forwards) as (_, checkpoints):
        for notice in checkpoints.redo() if forwards else checkpoints.undo():
            print(printable(notice.text))


def show_diff(workspace: Path, reference: str | None) -> None:
    with _opened(workspace, reference, forwards=False) as (session, _):
        print_diff(last_diff(session.history, session.objects))


def print_diff(lines: Iterable[str]) -> None:
    if sys.stdout.isatty():
        PlainConsole(sys.stdout, soft_wrap=True).print(*coloured(lines), sep="\n")
    else:  # exactly, so that `patch` can take it
        sys.stdout.buffer.writelines(os.fsencode(f"{line}\n") for line in lines)


@contextlib.contextmanager
def _opened(
    workspace: Path, reference: str | None, forwards: bool
) -> Iterator[tuple[Session, Checkpoints]]:
    stored = store.find(reference) if reference else _next_to_move(workspace, forwards)
    with contextlib.closing(Session.reopen(stored, _warn)) as session:
        checkpoints = Checkpoints(session, Folder(stored.workspace))
        checkpoints.recover()
        yield session, checkpoints


def _next_to_move(workspace: Path, forwards: bool) -> Stored:
    """Each `run` is a session of its own, so undoing again reaches the one before."""
    for stored in store.newest_first(workspace):
        history = stored.history()
        if history.undone if forwards else history.turns:
            return stored
    wanted = "was undone" if forwards else "still stands"
    raise UsageError(f"{workspace} has no turn that {wanted}. Name another workspace with -C.")


def _warn(event: events.Event) -> None:
    if isinstance(event, events.Notice):
        print(printable(event.text), file=sys.stderr)
