"""Draws a stored session's turns as the REPL drew them."""

import contextlib
import sys
from collections import deque
from collections.abc import Iterable, Iterator

from codeact_cli.core import events
from codeact_cli.core.text import counted
from codeact_cli.store.history import History
from codeact_cli.store.store import StoredSession
from codeact_cli.terminal.layout import minute
from codeact_cli.terminal.screen import StreamScreen
from codeact_cli.terminal.transcript import ConversationTranscript
from codeact_cli.workspace.changes import as_files, describe, read_changes
from codeact_cli.workspace.diffs import previews

_TURNS_RECALLED = 3
_STEPS_RECALLED = 3


def show_session(stored: StoredSession) -> None:
    screen = StreamScreen(sys.stdout, animated=False)
    transcript = ConversationTranscript(screen, echoes=True, folds=False)
    history = stored.history()
    for number, turn in enumerate(_turns(stored, history), 1):
        draw_past(transcript, _as_it_happened(number, turn, stored, history))


def last_turns(stored: StoredSession) -> list[events.Event]:
    """Return the events of the last steps of the last turns. This does blocking I/O."""
    history = stored.history()
    return [
        event
        for number, turn in deque(enumerate(_turns(stored, history), 1), _TURNS_RECALLED)
        for event in _as_it_happened(number, _last_steps(turn), stored, history)
    ]


def draw_past(transcript: ConversationTranscript, happened: Iterable[events.Event]) -> None:
    for event in happened:
        match event:
            case events.Asked(task) | events.Told(task, by_user=True):
                transcript.echo(task, always=True)
        transcript(event)
        if isinstance(event, events.Finished):
            transcript.space()
    transcript.is_in_turn = False  # The last turn may have been cut off.
    transcript.draw_unrun()
    transcript.space()


def _turns(stored: StoredSession, history: History) -> Iterator[list[events.Event]]:
    turn: list[events.Event] = []
    for event in stored.standing_events(history):
        if isinstance(event, events.Asked | events.Typed):
            if turn:
                yield turn
            turn = [event]
        elif turn:
            turn.append(event)
    if turn:
        yield turn


def _last_steps(turn: list[events.Event]) -> list[events.Event]:
    starts = [index for index, event in enumerate(turn) if isinstance(event, events.Replied)]
    if (skipped := len(starts) - _STEPS_RECALLED) <= 0:
        return turn
    gap = f"… {counted(skipped, 'earlier step')} (`codeact sessions show` has all)"
    return [turn[0], events.Notice(gap), *turn[starts[skipped] :]]


def _as_it_happened(
    number: int, turn: list[events.Event], stored: StoredSession, history: History
) -> Iterator[events.Event]:
    """Yield the turn's events with the transient ones, which the log does not keep."""
    is_undone = number <= len(history.turns) and history.turns[number - 1] not in history.in_files
    has_calls = any(isinstance(event, events.Replied) and event.calls for event in turn)
    for event in turn:
        match event:
            case events.Asked(time=time) | events.Typed(time=time):
                yield events.Notice(f"Turn {number}" + (f", {minute(time / 1e9)}" if time else ""))
            case events.Replied(step, text):
                yield from (events.ReplyStarted(step, not has_calls), events.TextDelta(step, text))
            case events.Observed(observation=seen):
                yield events.Printed(seen.output.removesuffix(seen.note))
            case events.Changed(name):
                with contextlib.suppress(OSError):  # The changes may have been pruned.
                    changes = read_changes([name], stored.objects())
                    if not is_undone:
                        yield events.Edited(*previews(changes, stored.objects()))
                    elif files := describe(as_files(changes)):
                        yield events.Notice(f"Changed {files}. That has been taken back.")
        yield event
