"""Turns any Python value into the JSON that a person would expect for it."""

from __future__ import annotations

import dataclasses
import decimal
import enum
import math
import numbers
import sys
from collections.abc import Iterable, Mapping
from typing import Any


def jsonable(value: Any) -> Any:
    if type(value).__module__.partition(".")[0] in ("numpy", "pandas"):
        value = _from_data_library(value)
    if value is None or isinstance(value, (bool, str)):
        return value
    if hasattr(type(value), "model_dump"):  # pydantic
        return jsonable(value.model_dump())
    if isinstance(value, Mapping):
        return {_key(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, (set, frozenset)):
        return sorted(map(jsonable, value), key=_sort_key)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: jsonable(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, Iterable) and not isinstance(value, (bytes, bytearray)):
        return [jsonable(item) for item in value]
    return _scalar(value)


def _scalar(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return jsonable(value.value)
    if isinstance(value, (bytes, bytearray)):
        return value.decode(errors="replace")
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, (numbers.Real, decimal.Decimal)):
        return float(value) if math.isfinite(value) else None
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _from_data_library(value: Any) -> Any:
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, (pandas.DataFrame, pandas.Series)):
            return _from_table(value)
    if getattr(getattr(value, "dtype", None), "kind", "") == "M" and hasattr(value, "flags"):
        value = value.astype("datetime64[us]")  # finer times would become bare integers
    return value.tolist() if hasattr(value, "tolist") else value


def _from_table(table: Any) -> Any:
    """An index of labels is data; one that only numbers the rows is not."""
    numbered = table.index.names == [None] and table.index.dtype.kind == "i"
    if table.ndim == 2:
        return (table if numbered else table.reset_index(allow_duplicates=True)).to_dict("records")
    if numbered:
        return table.tolist()
    return table.to_dict() if table.index.is_unique else _from_table(table.to_frame())


def _key(key: Any) -> str:
    plain = jsonable(key)
    return ", ".join(map(str, plain)) if isinstance(plain, list) else str(plain)


def _sort_key(item: Any) -> tuple[bool, Any]:
    return (False, item) if isinstance(item, (int, float)) else (True, str(item))
