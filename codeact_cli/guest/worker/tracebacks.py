"""Short tracebacks: the model's own lines, the last few frames, the message and a hint."""

from __future__ import annotations

import builtins
import contextlib
import itertools
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterable
from typing import Any

_GUEST = os.path.dirname(os.path.dirname(__file__))
_ACTION = "<action "
_GROUP = getattr(builtins, "BaseExceptionGroup", ())  # new in Python 3.11
_BUDGET = 1750
_LINE_WIDTH = 140
_LISTED = 20
_WIDTH = 400


def action_filename(number: int) -> str:
    return f"{_ACTION}{number}>"


def explain(error: BaseException) -> str:
    try:
        return _explain(error)
    except BaseException:  # an exception of the model's own may do anything when it is looked at
        return f"{type(error).__name__}, which could not be described."


def _explain(error: BaseException) -> str:
    frames = _frames(error, own=4, last=2)
    if isinstance(error, KeyboardInterrupt):
        return "\n".join(["It was at:", *frames]) if frames else ""
    lines = [*frames, _message(error, 700)]
    if cause := _first_cause(error):
        lines = [*_frames(cause, own=1, last=1), _message(cause, 200), "That led to:", *lines]
    return "\n".join(filter(None, [_clip("\n".join(lines), _BUDGET), _hint(error)]))


def _first_cause(error: BaseException) -> BaseException | None:
    chain = [error]
    while True:
        last = chain[-1]
        members = getattr(last, "exceptions", None) if isinstance(last, _GROUP) else None
        context = None if last.__suppress_context__ else last.__context__
        cause = members[0] if members else last.__cause__ or context
        if cause is None or cause in chain or len(chain) > 100:
            return chain[-1] if len(chain) > 1 else None
        chain.append(cause)


def _frames(error: BaseException, own: int, last: int) -> list[str]:
    """The outermost of the model's frames, the innermost `own` of them, and the `last` of all."""
    places = [
        (frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    places = [place for place in places if not place[0].startswith((_GUEST, "<frozen "))]
    places = list(itertools.dropwhile(lambda place: not place[0].startswith(_ACTION), places))
    runs = [(place, len(list(repeats))) for place, repeats in itertools.groupby(places)]
    models = [i for i, (place, _) in enumerate(runs) if place[0].startswith(_ACTION)]
    kept = {*models[:1], *models[-own:], *range(len(runs))[-last:]}

    lines = []
    for is_kept, group in itertools.groupby(enumerate(runs), lambda item: item[0] in kept):
        if is_kept:
            lines += [_frame(*place, repeats) for _, (place, repeats) in group]
        else:
            lines.append(f"  ... {sum(repeats for _, (_, repeats) in group)} more frames")
    return lines


def _frame(filename: str, line: int, function: str, repeats: int) -> str:
    source = traceback.FrameSummary(filename, line, function).line
    text = f'  File "{filename.rpartition("-packages/")[2]}", line {line}, in {function}'
    if repeats > 1:
        text += f" ({repeats} times)"
    return f"{text}\n    {_clip(source, _LINE_WIDTH)}" if source else text


def _message(error: BaseException, size: int) -> str:
    # With the traceback, newer Pythons add "Did you mean ...?".
    summary = traceback.TracebackException(type(error), error, error.__traceback__, limit=0)
    text = "".join(summary.format_exception_only()).rstrip()
    return _clip(text.replace("_codeact.worker.calls.", ""), size)


def _clip(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[: size // 2]} ... {text[-size // 2 :]}"


def _hint(error: BaseException) -> str:
    """Return what a person would look up next, so that the model need not spend a step on it."""
    if isinstance(error, EOFError) and "reading a line" in str(error):
        return "Nobody can type here, so input() does not work. Put the values in the code."
    if isinstance(error, MemoryError):
        return "That needs more memory than the sandbox has. Work on smaller pieces."
    if isinstance(error, IsADirectoryError):
        return "Leave out the folders, with `if os.path.isfile(path)` or `if path.is_file()`."
    with contextlib.suppress(Exception):  # the model's objects and paths may be anything
        if isinstance(error, FileNotFoundError):
            return _neighbours(os.fsdecode(error.filename))
        if isinstance(error, KeyError):
            return _keys(error)
    return ""


def _neighbours(path: str) -> str:
    folder = os.path.dirname(path) or "."
    if not os.path.isdir(folder):
        return f"There is no folder {folder}."
    with os.scandir(folder) as entries:
        names = sorted(entry.name for entry in itertools.islice(entries, _LISTED + 1))
    return f"{os.path.abspath(folder)} holds: {_listed(names)}"


def _keys(error: KeyError) -> str:
    """List the keys of the first table or dict on the model's failing line that lacks the key."""
    frames = traceback.walk_tb(error.__traceback__)
    frame, line = [f for f in frames if f[0].f_code.co_filename.startswith("<action")][-1]
    variables = {**frame.f_globals, **frame.f_locals}
    table = getattr(sys.modules.get("pandas"), "DataFrame", dict)
    source = linecache.getline(frame.f_code.co_filename, line)
    for name in re.findall(r"(\w+)(?:\[|\.(?:groupby|sort_values|loc)\b)", source):
        value = variables.get(name)
        if isinstance(value, (dict, table)) and error.args[0] not in value:
            kind = "keys" if isinstance(value, dict) else "columns"
            return f"The {kind} of {name}: {_listed(value)}"
    return ""


def _listed(items: Iterable[Any]) -> str:
    first = [repr(item) for item in itertools.islice(items, _LISTED + 1)]
    shown = ", ".join(first[:_LISTED]) or "nothing"
    is_cut = len(first) > _LISTED or len(shown) > _WIDTH
    return f"{shown[:_WIDTH]} ..." if is_cut else shown
