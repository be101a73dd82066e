"""What a person would look up next after an error, so that the model need not spend a step."""

from __future__ import annotations

import contextlib
import itertools
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterable
from typing import Any

_LISTED = 20
_WIDTH = 400


def hint(error: BaseException) -> str:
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
    """Of the first table or dict that lacks the key, among those on the model's failing line."""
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
    return f"{shown[:_WIDTH]} ..." if first[_LISTED:] or shown[_WIDTH:] else shown
