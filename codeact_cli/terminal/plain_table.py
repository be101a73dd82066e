"""A table with one line for each row, however long, so that `grep` finds whole rows."""

from collections.abc import Sequence

from codeact_cli.core.text import one_line

_WIDEST = 44  # A longer cell pushes the rest of its own row to the right.


def print_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[one_line(cell, 1000) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _WIDEST) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
