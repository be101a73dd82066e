"""Short tracebacks: the model's own lines, the last few frames and the message."""

from __future__ import annotations

import itertools
import os
import traceback

from .hints import hint

_GUEST = os.path.dirname(os.path.dirname(__file__))
_ACTION = "<action "
_BUDGET = 1750
_LINE_WIDTH = 140


def action_filename(number: int) -> str:
    return f"{_ACTION}{number}>"


def explain(error: BaseException) -> str:
    frames = _frames(error, own=4, last=2)
    if isinstance(error, KeyboardInterrupt):
        return "\n".join(["It was at:", *frames]) if frames else ""
    lines = [*frames, _message(error, 700)]
    if cause := _first_cause(error):
        lines = [*_frames(cause, own=1, last=1), _message(cause, 200), "That led to:", *lines]
    return "\n".join(filter(None, [_clip("\n".join(lines), _BUDGET), hint(error)]))


def _first_cause(error: BaseException) -> BaseException | None:
    chain = [error]
    while True:
        last = chain[-1]
        members = last.args[1] if type(last).__name__.endswith("ExceptionGroup") else [None]
        context = None if last.__suppress_context__ else last.__context__
        cause = members[0] or last.__cause__ or context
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
