"""Which names are the model's variables, and how large they are."""

from __future__ import annotations

import itertools
import sys
from typing import Any

_SAMPLED = 100


def own(namespace: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in list(namespace.items())
        if not (name.startswith("__") and name.endswith("__"))
    }


def describe(namespace: dict[str, Any]) -> list[tuple[str, str, int]]:
    return [(name, _kind(value), size(value)) for name, value in own(namespace).items()]


def _kind(value: Any) -> str:
    kind = type(value)
    if kind.__module__.startswith(("numpy", "pandas")) and getattr(value, "shape", None):
        return f"{kind.__name__}[{', '.join(map(str, value.shape))}]"
    if kind in (str, bytes, list, tuple, set, dict):
        return f"{kind.__name__}[{len(value)}]"
    return "class" if isinstance(value, type) else kind.__name__


def size(value: Any, depth: int = 2) -> int:
    """An estimate: the size of a container's items is extrapolated from the first few."""
    try:
        total = max(sys.getsizeof(value), value.nbytes if type(value).__name__ == "ndarray" else 0)
    except Exception:
        return 0
    if depth and isinstance(value, (list, tuple, set, frozenset, dict)) and value:
        sample = list(
            itertools.islice(value.values() if isinstance(value, dict) else value, _SAMPLED)
        )
        total += sum(size(item, depth - 1) for item in sample) * len(value) // len(sample)
    return total


def reason(error: BaseException) -> str:
    """Why a variable could not be saved or restored."""
    return str(error).partition("\n")[0][:100] or type(error).__name__
