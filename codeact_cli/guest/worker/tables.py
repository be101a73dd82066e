"""Has pandas print as much of a table as the model can be shown, and say what it leaves out.

By itself it fits a terminal of 80 columns, and so hides most columns of an ordinary table.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

_WHOLE = 200  # a longer table is seldom printed to be read row by row
_NARROWEST_CELL = 3
_SHARE = 0.9  # of the limit, which leaves room for a title
_OPTIONS = ("max_rows", "min_rows", "max_columns", "max_colwidth", "width", "expand_frame_repr")


class Tables:
    def __init__(self, max_output: int = 10_000) -> None:
        self.max_output = max_output

    def adapt(self, pandas: Any) -> None:
        self._pandas = pandas
        self._defaults = self._options()
        for kind in (pandas.DataFrame, pandas.Series):
            kind.__repr__ = self._fitting(kind.__repr__)

    def _options(self) -> dict[str, Any]:
        return {name: self._pandas.get_option(f"display.{name}") for name in _OPTIONS}

    def _fitting(self, written: Callable[[Any], str]) -> Callable[[Any], str]:
        def fitted(table: Any) -> str:
            """The options that the code has set for itself take precedence."""
            own = dict(self._options().items() - self._defaults.items())
            room = int(self.max_output * _SHARE)
            for attempt in _attempts(table, room):
                options = {**attempt, "width": 10**6, "expand_frame_repr": False, **own}
                text = self._with(options, written, table)
                if "e+" in text and not self._pandas.get_option("display.float_format"):
                    text = self._with({**options, "float_format": _in_full}, written, table)
                text += _left_out(table, options["max_columns"], room // 2)
                if len(text) <= room:
                    break
            return text

        return fitted

    def _with(self, options: dict[str, Any], written: Callable[[Any], str], table: Any) -> str:
        pairs = [part for name, value in options.items() for part in (f"display.{name}", value)]
        with self._pandas.option_context(*pairs):
            return written(table)


def _attempts(table: Any, room: int) -> Iterator[dict[str, Any]]:
    """Long cells give way first, then rows, and columns last."""
    length, breadth = len(table), table.shape[1] if table.ndim == 2 else 1
    sizes = [(rows, None, cell) for rows in (_WHOLE, 20) for cell in (None, 100)]
    for rows, columns, cell in [*sizes, (10, None, 50), (4, None, 50), *_halved(breadth)]:
        cells = min(length, rows) * (columns or breadth)
        is_too_long_for_whole = rows == _WHOLE and length > _WHOLE
        if columns or (cells * _NARROWEST_CELL <= room and not is_too_long_for_whole):
            yield {"max_rows": rows, "min_rows": rows, "max_columns": columns, "max_colwidth": cell}


def _halved(breadth: int) -> Iterator[tuple[int, int, int]]:
    columns = min(breadth, 512)
    while (columns := columns // 4 * 2) > 2:
        yield 4, columns, 50
    yield 2, 2, 30


def _in_full(number: complex) -> str:
    """pandas would print 12345678.91 as 1.234568e+07."""
    is_large = abs(number) >= 1 and not number.imag
    return f"{round(float(number.real), 6): }" if is_large else f"{number: .6g}"


def _left_out(table: Any, shown: int | None, room: int) -> str:
    if table.ndim < 2 or not shown or shown >= table.shape[1]:
        return ""
    names = ", ".join(map(str, table.columns[shown // 2 : -(shown // 2) or None]))
    return f"\nNot shown: {names if len(names) <= room else names[:room] + '...'}"
