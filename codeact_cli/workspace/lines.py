"""Compares and merges lists of lines, in time that grows with their length and not its square."""

import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

Lines = Sequence[bytes]
_DEPTH = 6  # how often the lines between two anchors are searched for anchors of their own
_LOOK_AHEAD = 50


class Edit(NamedTuple):
    """`old[start:end]` gives way to `new[new_start:new_end]`."""

    start: int
    end: int
    new_start: int
    new_end: int


def edits(old: Lines, new: Lines) -> list[Edit]:
    found, i, j = [], 0, 0
    for x, y in (*_pairs(old, new, Edit(0, len(old), 0, len(new)), _DEPTH), (len(old), len(new))):
        if (x, y) != (i, j):
            found.append(Edit(i, x, j, y))
        i, j = x + 1, y + 1
    return found


def merge(base: Lines, ours: Lines, theirs: Lines) -> list[bytes] | None:
    """Return both sides' edits together, or None if one side's could touch the other's."""
    mine, yours = _replacements(base, ours), _replacements(base, theirs)
    reached = {True: -1, False: -1}
    for (first, last), is_mine in sorted(
        (span, side is mine)
        for side, other in ((mine, yours), (yours, mine))
        for replacement, span in side.items()
        if replacement not in other
    ):
        if first <= reached[not is_mine]:
            return None
        reached[is_mine] = max(reached[is_mine], last)
    merged: list[bytes] = []
    position = 0
    for start, end, lines in sorted({*mine, *yours}):
        merged += [*base[position:start], *lines]
        position = end
    return [*merged, *base[position:]]


def _replacements(
    base: Lines, side: Lines
) -> dict[tuple[int, int, tuple[bytes, ...]], tuple[int, int]]:
    """Return each edit with the range of lines in which it could lie.

    Among lines that repeat, an edit could as well be higher or lower.
    """
    found, every = {}, edits(base, side)
    for number, (start, end, new_start, new_end) in enumerate(every):
        floor = every[number - 1].end if number else 0
        ceiling = every[number + 1].start if number + 1 < len(every) else len(base)
        up = down = 0
        while start - up > floor and base[end - up - 1] == side[new_end - up - 1]:
            up += 1
        while end + down < ceiling and base[start + down] == side[new_start + down]:
            down += 1
        found[start, end, tuple(side[new_start:new_end])] = start - up, end + down
    return found


def _pairs(old: Lines, new: Lines, span: Edit, depth: int) -> Iterator[tuple[int, int]]:
    """Yield the positions of lines that stay. This is patience diff: unique lines are anchors."""
    i, end, j, new_end = span
    while i < end and j < new_end and old[i] == new[j]:
        yield i, j
        i, j = i + 1, j + 1
    while i < end and j < new_end and old[end - 1] == new[new_end - 1]:
        end, new_end = end - 1, new_end - 1
    if i < end and j < new_end:
        anchors = _anchors(old, new, Edit(i, end, j, new_end)) if depth else []
        for x, y in anchors:
            yield from _pairs(old, new, Edit(i, x, j, y), depth - 1)
            yield x, y
            i, j = x + 1, y + 1
        rest = Edit(i, end, j, new_end)
        if anchors:
            yield from _pairs(old, new, rest, depth - 1)
        else:
            yield from _nearest(old, new, rest)
    yield from zip(range(end, span.end), range(new_end, span.new_end), strict=True)


def _anchors(old: Lines, new: Lines, span: Edit) -> list[tuple[int, int]]:
    """Return the longest run, in the same order on both sides, of lines that each has once."""
    in_old = Counter(old[span.start : span.end])
    in_new = Counter(new[span.new_start : span.new_end])
    place = {new[y]: y for y in range(span.new_start, span.new_end) if in_new[new[y]] == 1}
    ends: list[int] = []  # of the best run of each length so far
    before: dict[int, tuple[int, int | None]] = {}
    for x in range(span.start, span.end):
        if in_old[old[x]] == 1 and (y := place.get(old[x])) is not None:
            length = bisect.bisect_left(ends, y)
            before[y] = x, ends[length - 1] if length else None
            ends[length : length + 1] = [y]
    run, last = [], ends[-1] if ends else None
    while last is not None:
        run.append((before[last][0], last))
        last = before[last][1]
    return run[::-1]


def _nearest(old: Lines, new: Lines, span: Edit) -> Iterator[tuple[int, int]]:
    """Where every line repeats, go on after each difference from the nearest two that agree."""
    i, end, j, new_end = span
    while i < end and j < new_end:
        seen_old: dict[bytes, int] = {}
        seen_new: dict[bytes, int] = {}
        for ahead in range(_LOOK_AHEAD):
            x, y = min(i + ahead, end - 1), min(j + ahead, new_end - 1)
            seen_old.setdefault(old[x], x)
            seen_new.setdefault(new[y], y)
            if line := next((s for s in (old[x], new[y]) if s in seen_old and s in seen_new), None):
                x, y = seen_old[line], seen_new[line]
                yield x, y
                break
        i, j = x + 1, y + 1
