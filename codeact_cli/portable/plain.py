"""Turns any value into Python's own types, so that it can leave the process with nothing lost."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import numbers
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

_KEPT = {
    *(type(None), bool, int, float, complex, str, bytes, Decimal, Fraction),
    *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta),
}
_LIBRARIES = ("numpy", "pandas", "polars", "pyarrow")


def plain(value: Any) -> Any:
    """Tables become lists of records, objects with fields dicts, and paths and the like text."""
    if type(value) not in _KEPT and _is_from_library(type(value)):
        value = _from_library(value)
    if type(value) in _KEPT:
        return value
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if hasattr(type(value), "model_dump"):  # pydantic
        return plain(value.model_dump())
    if (fields := _fields(value)) is not None:
        return labelled((_hashable(key), plain(item)) for key, item in fields)
    if isinstance(value, (set, frozenset)):
        return set(map(_hashable, value))
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if isinstance(value, Iterable) and not isinstance(value, (str, bytes, bytearray, memoryview)):
        return list(map(plain, value))
    return _scalar(value)


def labelled(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Make a dict, but refuse a repeated key, since one value would take another's place."""
    pairs = list(pairs)
    table = dict(pairs)
    if len(table) < len(pairs):
        label = Counter(label for label, _ in pairs).most_common(1)[0][0]
        raise ValueError(
            f"Two columns or keys would both be named {label!r}, so one would be lost. "
            "Rename or drop one."
        )
    return table


def _hashable(value: Any) -> Any:
    if isinstance(value, (tuple, frozenset)):
        return tuple(map(_hashable, value))
    made = plain(value)
    return str(value) if isinstance(made, (dict, list, set)) else made


def _fields(value: Any) -> Iterable[tuple[Any, Any]] | None:
    kind = type(value)
    if isinstance(value, Mapping):
        return value.items()
    if dataclasses.is_dataclass(kind):
        return [(each.name, getattr(value, each.name)) for each in dataclasses.fields(kind)]
    if hasattr(kind, "_asdict"):
        return list(value._asdict().items())
    if kind.__module__ == "sqlite3" and hasattr(kind, "keys"):
        return zip(value.keys(), value)
    return vars(value).items() if kind.__name__ == "SimpleNamespace" else None


def _scalar(value: Any) -> Any:
    if isinstance(value, (bytes, bytearray, memoryview)):
        return bytes(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, (float, Decimal)):
        return float(value) if isinstance(value, float) else Decimal(value)
    if isinstance(value, numbers.Rational):
        return Fraction(int(value.numerator), int(value.denominator))
    if isinstance(value, numbers.Real):  # of more precision than a float
        return Decimal(str(value))
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if callable(value) or (text := str(value)) == object.__repr__(value):
        raise TypeError(
            f"A {type(value).__name__} cannot be sent. Give text, numbers, lists or dicts."
        )
    return text


def _is_from_library(kind: type) -> bool:
    if kind in (dict, list):  # a short cut for a long list of records
        return False
    return any(each.__module__.partition(".")[0] in _LIBRARIES for each in kind.__mro__)


def _from_library(value: Any) -> Any:
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, (pandas.DataFrame, pandas.Series)):
            return _from_frame(value) if value.ndim == 2 else _from_series(value)
        if isinstance(value, pandas.Timestamp):
            return value if value.nanosecond else value.to_pydatetime()
        if isinstance(value, pandas.Timedelta):
            return value if value.nanoseconds else value.to_pytimedelta()
    if hasattr(value, "column_names"):  # Arrow, whose own records would lose a repeated name
        return _records(zip(value.column_names, (each.to_pylist() for each in value.columns)))
    if hasattr(value, "flags") and hasattr(value, "dtype") and hasattr(value, "tolist"):
        return _from_array(value)
    names = ("tolist", "to_pylist", "as_py", "to_dicts")
    return next((getattr(value, name)() for name in names if hasattr(value, name)), value)


def _from_array(array: Any) -> Any:
    """`tolist` would drop the names of fields, and turn fine times into bare integers."""
    if not (array.dtype.names or array.dtype.kind in "mM"):
        return array.tolist()
    if array.ndim:
        return list(array)
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    if str(array) == "NaT":
        return None
    coarse = array.astype(f"{array.dtype.kind}8[us]")
    is_exact = coarse == array and not isinstance(coarse.tolist(), int)
    return coarse.tolist() if is_exact else str(array)


def _from_series(series: Any) -> Any:
    index = series.index
    if _numbers_the_rows(index) and index.is_monotonic_increasing:
        return series.tolist()
    if index.is_unique:
        return dict(zip(index, series.tolist()))
    return _from_frame(series.to_frame("value" if series.name is None else series.name))


def _from_frame(frame: Any) -> list[dict[Any, Any]]:
    columns = [(_heading(label), column.tolist()) for label, column in frame.items()]
    labels = [] if _numbers_the_rows(frame.index) else list(_levels(frame.index))
    return _records([*(level for level in labels if level not in columns), *columns])


def _numbers_the_rows(index: Any) -> bool:
    """Whether the index only counts the rows. Any other may be data, such as years."""
    if not len(index):
        return True
    is_bare = list(index.names) == [None] and index.dtype.kind in "iu" and index.is_unique
    return bool(is_bare and index.min() == 0 and index.max() == len(index) - 1)


def _levels(index: Any) -> Iterator[tuple[Any, list[Any]]]:
    for number, name in enumerate(index.names):
        unnamed = f"level_{number}" if index.nlevels > 1 else "index"
        yield unnamed if name is None else _heading(name), index.get_level_values(number).tolist()


def _heading(label: Any) -> Any:
    """Among columns of several levels, pandas pads a plain name with empty ones."""
    if not isinstance(label, tuple):
        return label
    return ", ".join(str(part) for part in label if part != "")


def _records(columns: Iterable[tuple[Any, list[Any]]]) -> list[dict[Any, Any]]:
    table = labelled(columns)
    return [dict(zip(table, row)) for row in zip(*table.values())]
