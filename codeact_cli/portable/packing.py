"""Carries plain values to a tool and back, in JSON that marks each type that it lacks.

Unlike a pickle, what the sandbox packs can build nothing on the host but these types.
"""

from __future__ import annotations

import base64
import datetime
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

from codeact_cli.portable.exact_json import decimal

_LARGEST_INT = 10**4000  # Python writes no int of many more digits, except in hexadecimal


def _each(items: Any) -> list[Any]:
    return list(map(pack, items))


# Each type, with how it is written, and how it is made again from that.
_MARKED: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    bytes: (lambda data: base64.b64encode(data).decode(), base64.b64decode),
    int: (hex, lambda text: int(text, 16)),
    Decimal: (str, decimal),
    Fraction: (lambda n: _each(n.as_integer_ratio()), lambda parts: Fraction(*map(int, parts))),
    complex: (lambda n: [n.real, n.imag], lambda parts: complex(*parts)),
    datetime.datetime: (datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    datetime.date: (datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.time: (datetime.time.isoformat, datetime.time.fromisoformat),
    datetime.timedelta: (
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    tuple: (_each, tuple),
    set: (_each, set),
    dict: (lambda table: list(map(_each, table.items())), dict),
}
_MAKERS = {f"${kind.__name__}": make for kind, (_, make) in _MARKED.items()}


def pack(value: Any) -> Any:
    """`value` is what `plain` gives."""
    kind = bytes if isinstance(value, bytes) else type(value)
    if kind is list:
        return _each(value)
    if kind is dict and all(type(key) is str and key not in _MAKERS for key in value):
        return {key: pack(item) for key, item in value.items()}
    if kind not in _MARKED or (kind is int and abs(value) < _LARGEST_INT):
        return value
    return {f"${kind.__name__}": _MARKED[kind][0](value)}


def unpack(packed: Any, data: type[bytes] = bytes) -> Any:
    """Undo `pack`. Bytes are made with the class `data`."""
    if isinstance(packed, list):
        return [unpack(item, data) for item in packed]
    if not isinstance(packed, dict):
        return packed
    if len(packed) == 1 and (mark := next(iter(packed))) in _MAKERS:
        value = _MAKERS[mark](unpack(packed[mark], data))
        return data(value) if isinstance(value, bytes) else value
    return {key: unpack(item, data) for key, item in packed.items()}
