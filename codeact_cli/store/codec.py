"""Events as the JSON objects of the log. tests/store/test_format.py pins each field's name."""

import dataclasses
import functools
import os
import types
import typing
from pathlib import Path
from typing import Any

from codeact_cli.core import events
from codeact_cli.core.records import Answer
from codeact_cli.core.text import shorten

LONGEST_ANSWER = 100_000
TYPES: dict[str, type[events.Event]] = {
    "session_started": events.SessionStarted,
    "briefed": events.Briefed,
    "asked": events.Asked,
    "typed": events.Typed,
    "replied": events.Replied,
    "action_started": events.ActionStarted,
    "observed": events.Observed,
    "called": events.Called,
    "delegated": events.Delegated,
    "told": events.Told,
    "cleared": events.Cleared,
    "shrunk": events.Shrunk,
    "summarised": events.Summarised,
    "retracted": events.Retracted,
    "withdrawn": events.Withdrawn,
    "finished": events.Finished,
    "checkpointed": events.Checkpointed,
    "changed": events.Changed,
    "git_changed": events.GitChanged,
    "git_withheld": events.GitWithheld,
    "pushed": events.Pushed,
    "set_aside": events.SetAside,
    "moving": events.PlanStarted,
    "saved": events.Saved,
    "copied": events.Copied,
    "equipped": events.Equipped,
    "contacted": events.Contacted,
    "undone": events.Undone,
    "redone": events.Redone,
    "forked": events.Forked,
}
_NAMES = {kind: name for name, kind in TYPES.items()}


def encode(event: events.Event) -> dict[str, Any]:
    return {"type": _NAMES[type(event)], **_plain(event)}


def line_start(kind: type[events.Event]) -> bytes:
    """Return how each line of the log that holds such an event begins."""
    return b'{"type": "%s"' % _NAMES[kind].encode()


def decode(record: Any, images: Path) -> events.Event:
    """Raises ValueError unless the record is a whole event."""
    try:
        event: events.Event = _typed(record, TYPES[record["type"]], images)
    except (LookupError, TypeError) as error:
        raise ValueError(error) from None
    return event


def _plain(value: Any, name: str = "") -> Any:
    if isinstance(value, Answer) and len(value.text) > LONGEST_ANSWER:
        value = Answer(shorten(value.text, LONGEST_ANSWER))
    if name == "images":  # by name alone, so that the data folder can be moved
        return [os.path.basename(path) for path in value]
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if dataclasses.is_dataclass(value):
        return {name: _plain(item, name) for name, item in vars(value).items()}
    return value


def _typed(value: Any, kind: Any, images: Path, name: str = "") -> Any:
    if name == "images":
        return tuple(str(images / os.path.basename(image)) for image in value)
    if isinstance(kind, types.UnionType):
        return None if value is None else _typed(value, typing.get_args(kind)[0], images)
    if typing.get_origin(kind) is tuple:
        return tuple(_typed(item, typing.get_args(kind)[0], images) for item in value)
    if fields := _fields(kind):
        return kind(**{n: _typed(value[n], k, images, n) for n, k in fields.items() if n in value})
    if kind is str and not isinstance(value, str):
        raise TypeError(f"{name} is not text")
    return kind() if dataclasses.is_dataclass(kind) else value  # type: ignore[operator]


@functools.cache
def _fields(kind: Any) -> dict[str, Any]:
    return typing.get_type_hints(kind) if dataclasses.is_dataclass(kind) else {}
