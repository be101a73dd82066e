"""Turns any Python value into the JSON that a person would expect for it, or says why it cannot."""

from __future__ import annotations

import decimal
import math
from decimal import Decimal
from fractions import Fraction
from typing import Any

from codeact_cli.portable.exact_json import narrowed
from codeact_cli.portable.plain import labelled, plain

_LARGEST_INT = 10**4000


def jsonable(value: Any) -> Any:
    """A number that a float would round stays a `Decimal`, which `exact_json` can write."""
    return _converted(plain(value))


def _converted(value: Any) -> Any:
    if value is None or isinstance(value, (bool, str)):
        return value
    if isinstance(value, (int, float, Decimal, Fraction)):
        return _number(value)
    if isinstance(value, dict):
        return labelled((_key(key), _converted(item)) for key, item in value.items())
    if isinstance(value, (list, tuple)):
        return list(map(_converted, value))
    if isinstance(value, set):
        return sorted(map(_converted, value), key=_sort_key)
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeError:
            remedy = "Decode them, encode them as base64, or write them to a file."
            raise ValueError(f"JSON cannot hold bytes that are not UTF-8. {remedy}") from None
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _number(number: int | float | Decimal | Fraction) -> Any:
    """NaN marks a missing value, as null does."""
    if isinstance(number, int):
        return number if abs(number) < _LARGEST_INT else Decimal(number)
    if isinstance(number, Fraction):
        number = _as_decimal(number)
    is_nan = number.is_nan() if isinstance(number, Decimal) else math.isnan(number)
    if is_nan:
        return None
    if number in (math.inf, -math.inf):
        raise ValueError("JSON has no infinity. Put None or text in its place.")
    return narrowed(number) if isinstance(number, Decimal) else number


def _as_decimal(fraction: Fraction) -> Decimal:
    digits = fraction.numerator.bit_length() + fraction.denominator.bit_length() + 1
    try:
        return decimal.Context(digits, traps=[decimal.Inexact]).divide(*fraction.as_integer_ratio())
    except decimal.Inexact:
        remedy = "Give str(x) to keep it, or float(x) to round it."
        raise ValueError(f"The fraction {fraction} has no exact form in JSON. {remedy}") from None


def _key(key: Any) -> str:
    if isinstance(key, tuple):
        return ", ".join(map(_key, key))
    return str(key if isinstance(key, (float, Decimal, Fraction)) else _converted(key))


def _sort_key(item: Any) -> tuple[bool, Any]:
    return (False, item) if isinstance(item, (int, float, Decimal)) else (True, str(item))
