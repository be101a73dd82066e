"""Writes a function's types as the model's code will meet them, on the far side of the wire."""

import dataclasses
import datetime
import enum
import inspect
import os
import types
import typing
import uuid
from collections import abc
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Literal, Union

import pydantic

_ARRIVE_AS_THEY_ARE = (
    *(bool, int, float, complex, str, bytes, Decimal, Fraction),
    *(datetime.datetime, datetime.date, datetime.time, datetime.timedelta),
)
_OF_LIBRARIES = {"DataFrame": "list[dict]", "Series": "dict | list", "ndarray": "list"}
_DEEPEST_FIELDS = 3


def written(kind: Any, around: tuple[type, ...] = ()) -> str:
    """`around` holds the classes whose fields are being written."""
    origin, inner = typing.get_origin(kind) or kind, typing.get_args(kind)
    if kind is None or kind is types.NoneType:
        return "None"
    if origin is Literal:
        return " | ".join(map(repr, inner))
    if origin is Annotated:
        return written(inner[0], around)
    if origin in (Union, types.UnionType):
        return " | ".join(dict.fromkeys(written(each, around) for each in inner))
    if alias := getattr(kind, "__supertype__", None):  # a NewType
        return written(alias, around)
    if not isinstance(origin, type):
        return "Any"
    if (fields := _fields(origin)) is not None:
        if origin in around or len(around) == _DEEPEST_FIELDS:
            return "dict"
        pairs = (f"{name!r}: {written(each, (*around, origin))}" for name, each in fields.items())
        return f"{{{', '.join(pairs)}}}"
    return _single(origin) or _container(origin, inner, around)


def _single(kind: type) -> str | None:
    if issubclass(kind, enum.Enum):
        return " | ".join(repr(member.value) for member in kind)
    if issubclass(kind, os.PathLike | uuid.UUID):
        return "str"
    known = (each.__name__ for each in _ARRIVE_AS_THEY_ARE if issubclass(kind, each))
    return next(known, _OF_LIBRARIES.get(kind.__name__))


def _container(kind: type, inner: tuple[Any, ...], around: tuple[type, ...]) -> str:
    if issubclass(kind, abc.Mapping):
        name = "dict"
    elif issubclass(kind, abc.Set | tuple):
        name = "tuple" if issubclass(kind, tuple) else "set"
    elif issubclass(kind, abc.Iterable | abc.AsyncIterable):
        name, inner = "list", inner[:1]
    else:
        return "Any"
    parts = ("..." if each is ... else written(each, around) for each in inner)
    return f"{name}[{', '.join(parts)}]" if inner else name


def _fields(kind: type) -> dict[str, Any] | None:
    """Of a class whose instances travel as dicts."""
    if issubclass(kind, pydantic.BaseModel):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__total__") or hasattr(kind, "_asdict"):  # a TypedDict, or a named tuple
        names = list(getattr(kind, "_fields", None) or inspect.get_annotations(kind))
    else:
        return None
    try:
        hints = typing.get_type_hints(kind)
    except NameError:  # imported only for the type checker
        hints = {}
    return {name: hints.get(name, Any) for name in names}
