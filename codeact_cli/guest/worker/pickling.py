"""Pickles the model's objects so that its functions come back bound to the live globals.

Stored sessions refer to the underscored functions here by name, so those names must stay.
"""

from __future__ import annotations

import enum
import functools
import importlib
import io
import sys
import types
from typing import Any

cloudpickle = importlib.import_module("_codeact.cloudpickle")  # the host sends this along

_ATTRIBUTES = "name qualname module doc defaults kwdefaults annotations dict"
_IMMUTABLE = {str, bytes, int, float, tuple, frozenset, types.CodeType, types.BuiltinFunctionType}
_CACHED = type(functools.cache(print))


class Pickler(cloudpickle.Pickler):  # type: ignore[misc, name-defined]
    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=5)
        self.sources: set[str] = set()  # the actions whose code is in the pickle

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is types.CodeType:
            self.sources.add(obj.co_filename)
        elif _is_models_function(obj):
            # Left to cloudpickle, it would carry its own copy of each global that it uses.
            state = {f"__{name}__": getattr(obj, f"__{name}__") for name in _ATTRIBUTES.split()}
            return _function, (obj.__code__, obj.__closure__), state, None, None, _set_all
        elif type(obj) is types.CellType:  # it may hold its own function, so it is filled later
            state = {} if obj == types.CellType() else {"cell_contents": obj.cell_contents}
            return _cell, (), state, None, None, _set_all
        elif type(obj) is _CACHED and obj.__module__ == "__main__":
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        elif type(obj) is io.TextIOWrapper:  # cloudpickle would turn it into a copy of its text
            raise TypeError("cannot pickle an open file")
        return super().reducer_override(obj)

    def shareable(self) -> dict[int, Any]:
        """The objects pickled so far whose identity matters, by id."""
        return {
            key: obj
            for key, (_, obj) in self.memo.copy().items()
            if type(obj) not in _IMMUTABLE and _is_data(obj)
        }


def _is_models_function(obj: Any) -> bool:
    return type(obj) is types.FunctionType and obj.__globals__ is vars(sys.modules["__main__"])


def _is_data(obj: Any) -> bool:
    if type(obj) is types.FunctionType:
        return _is_models_function(obj)
    is_singleton = isinstance(obj, (type, types.ModuleType, enum.Enum))
    return not is_singleton and type(obj).__module__ != "numpy.dtypes"


def _function(code: types.CodeType, closure: Any) -> types.FunctionType:
    return types.FunctionType(code, vars(sys.modules["__main__"]), closure=closure)


def _cell() -> types.CellType:
    return types.CellType()


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _set_all(obj: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(obj, name, value)
