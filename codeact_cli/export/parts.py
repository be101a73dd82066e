"""What every format is made of: things asked, things said and things run."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from keyword import iskeyword
from pathlib import Path

from codeact_cli.actions.parser import ReplyLine, read_reply
from codeact_cli.core import events
from codeact_cli.core.records import Action, Answer, Input, Observation
from codeact_cli.store.store import StoredSession


@dataclass(frozen=True)
class UserMessage:
    text: str
    inputs: tuple[Input, ...] = ()
    workspace_files: tuple[str, ...] = ()  # those that were attached


@dataclass(frozen=True)
class Words:
    lines: list[ReplyLine]  # of a reply, without its actions


@dataclass(frozen=True)
class RanAction:
    action: Action
    observation: Observation


@dataclass(frozen=True)
class TurnEnd:
    text: str  # an answer that code gave, or why there is none
    answer: Answer | None = None


Part = UserMessage | Words | RanAction | TurnEnd


@dataclass(frozen=True)
class Document:
    title: str
    parts: list[Part]
    workspace: Path
    inputs: Path  # the folder of the session's copies
    calls: list[str]  # the tools that its code called
    equipped: events.Equipped | None
    started: events.SessionStarted  # the latest of its starts

    @property
    def packages(self) -> tuple[str, ...]:
        return self.equipped.packages if self.equipped else ()

    @property
    def tools(self) -> list[str]:
        """The names by which the code knew the tools that it called."""
        names = {name.partition(".")[0] for name in self.calls}
        return sorted(name for name in names if name.isidentifier() and not iskeyword(name))


def document_of(stored: StoredSession) -> Document:
    happened = list(stored.standing_events())
    calls = sorted({event.name for event in happened if isinstance(event, events.Called)})
    equipped = next((e for e in reversed(happened) if isinstance(e, events.Equipped)), None)
    starts = (e for e in reversed(happened) if isinstance(e, events.SessionStarted))
    started = next(starts, events.SessionStarted(stored.id, "", ""))
    title, parts = f"codeact session {stored.id}", list(_parts_of(happened))
    return Document(title, parts, stored.workspace, stored.inputs, calls, equipped, started)


def without_answer(output: str) -> str:
    """An observation ends with the start of the answer, which the turn's `TurnEnd` has whole."""
    return re.sub(r"(?ms)^Final answer: .{0,600}\Z", "", output).rstrip("\n")


def _parts_of(happened: Iterable[events.Event]) -> Iterator[Part]:
    action, fences_run = None, True  # A model that has acted by a call only quotes.
    for event in happened:
        match event:
            case events.Asked(text):
                yield UserMessage(text, event.inputs, event.workspace_files)
            case events.Told(text, True):
                yield UserMessage(text)
            case events.Replied(text=text, calls=calls):
                fences_run &= not calls
                action, lines = None, _without_actions(text, fences_run)
                if any(line.text.strip() for line in lines):
                    yield Words(lines)
            case events.ActionStarted(origin="model" | "user"):
                action = event.action
            case events.Observed(origin="model" | "user") if action:
                yield RanAction(action, event.observation)
            case events.Finished(result) if result.status != "answered":
                yield TurnEnd(result.reason or "Interrupted.")
            case events.Finished(result) if result.answer and action:
                yield TurnEnd(result.answer.text, result.answer)


def _without_actions(reply: str, fences_run: bool) -> list[ReplyLine]:
    lines, in_action = [], False
    for line in read_reply(reply, fences_run)[0]:
        in_action = in_action or line.runs
        if not in_action:
            lines.append(line)
        if line.kind == "closing":
            in_action = False
    return lines
