"""JSON that keeps every digit: a number that a float would round is a `Decimal`."""

from __future__ import annotations

import json
import os
import re
from decimal import Decimal
from typing import Any

MOST_DIGITS = 100_000  # 1e999999999 is short to write, and ruinous to compute with
_LARGEST_WHOLE_FLOAT = 2**53  # beyond it, floats skip whole numbers
_LONGEST_INT = 4000  # Python neither reads nor writes an int of many more digits


def dumps(value: Any, **options: Any) -> str:
    """`json` cannot write a number of our own, so each goes as marked text and is unquoted."""
    marks: list[str] = []

    def marked(number: Any) -> str:
        if not (isinstance(number, Decimal) and number.is_finite()):
            raise TypeError(f"JSON cannot hold {number!r}")
        marks.append(marks[0] if marks else os.urandom(16).hex())
        return f"{marks[0]}{number}"

    text = json.dumps(value, default=marked, **options)
    return re.sub(f'"{marks[0]}([^"]+)"', r"\1", text) if marks else text


def loads(text: str | bytes, **options: Any) -> Any:
    return json.loads(text, parse_float=_fraction, parse_int=_whole, **options)


def loads_strictly(text: str) -> Any:
    """Refuses what Python's reader would let pass: NaN, and a name that is there twice."""
    return loads(text, parse_constant=refuse_constant, object_pairs_hook=_without_repeats)


def decimal(text: str) -> Decimal:
    try:
        number = Decimal(text)
    except ArithmeticError:
        raise ValueError(f"{text[:40]} is out of range") from None
    if number.is_finite() and max(len(text), abs(number.adjusted())) > MOST_DIGITS:
        raise ValueError(f"a number may have {MOST_DIGITS:,} digits at most")
    return number


def narrowed(number: Decimal) -> int | float | Decimal:
    """Return the number as the plainest type that is written with the same value."""
    near = float(number)
    if abs(near) < _LARGEST_WHOLE_FLOAT and Decimal(repr(near)) == number:
        return near
    is_whole = number.adjusted() < _LONGEST_INT and number == number.to_integral_value()
    return int(number) if is_whole else number


def _fraction(text: str) -> int | float | Decimal:
    number = float(text)
    return number if repr(number) == text else narrowed(decimal(text))


def _whole(text: str) -> int | Decimal:
    return int(text) if len(text) <= _LONGEST_INT else decimal(text)


def refuse_constant(name: str) -> None:
    raise ValueError(f"JSON has no {name}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        raise ValueError("an object has the same name twice")
    return table
