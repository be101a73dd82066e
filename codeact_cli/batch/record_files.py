"""Reads a file of records as people save them: JSON lines, one JSON array, or CSV."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any

from codeact_cli.batch.numerals import without_grouping
from codeact_cli.portable import exact_json

Placed = tuple[str, Any]  # where a record is, with the record or the ValueError in its place
_DELIMITERS = ",;\t"


def records_in(text: str, suffix: str) -> Iterator[Placed]:
    start = text.lstrip()[:1]
    if suffix in (".csv", ".tsv") or not (suffix in (".json", ".jsonl") or start in "[{"):
        return _rows(text)
    whole = _parsed(text)
    if isinstance(whole, list):
        return ((f"item {number}", item) for number, item in enumerate(whole, 1))
    if isinstance(whole, dict) or (start == "[" and "\n[" not in text.strip()):
        return iter([(f"line {getattr(whole, 'lineno', 1)}", whole)])
    lines = enumerate(re.split(r"[\r\n]", text), 1)
    return ((f"line {number}", _parsed(line)) for number, line in lines if line.strip())


def _parsed(text: str) -> Any:
    try:
        return exact_json.loads(text, parse_constant=lambda _: None)  # pandas' NaN: not given
    except RecursionError:
        return ValueError("nested too deeply")
    except ValueError as error:
        return error


def _rows(text: str) -> Iterator[Placed]:
    """The header is the first row that has a `task`. A title may stand above it."""
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
        try:
            header = next(filter(_is_header, reader), None)
        except csv.Error:
            continue
        if header:
            return _below(reader, [name.strip() for name in header], delimiter)
    return iter([("line 1", ValueError("not JSON, and no row is a header with `id` and `task`"))])


def _is_header(row: list[str]) -> bool:
    return {"id", "task"} <= {name.strip().lower() for name in row}


def _below(reader: Any, names: list[str], delimiter: str) -> Iterator[Placed]:
    if repeated := [name for name in names if name and names.count(name) > 1]:
        yield f"line {reader.line_num}", ValueError(f"two columns are named `{repeated[0]}`")
        return
    line = reader.line_num + 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield f"line {line}", _record(names, row, delimiter)
            line = reader.line_num + 1
    except csv.Error as error:
        yield f"line {line}", ValueError(f"its quotes are not paired ({error})")


def _record(names: list[str], row: list[str], delimiter: str) -> dict[str, Any] | ValueError:
    if any(map(str.strip, row[len(names) :])):
        return ValueError(f"more cells than columns. Put text that holds {delimiter!r} in quotes")
    record: dict[str, Any] = {}
    for name, cell in zip(names, row, strict=False):
        if not (name and (cell := cell.strip())):
            continue
        try:
            record[name] = _value(name.lower(), cell, delimiter)
        except ValueError as error:
            return error
    return record


def _value(name: str, cell: str, delimiter: str) -> Any:
    if name == "id" and re.fullmatch(r"(0|[1-9]\d{,17})(\.0)?", cell):
        return int(cell.removesuffix(".0"))
    if name == "files":
        return _parsed(cell)
    if name == "expect":  # spreadsheets part cells with semicolons where the comma is decimal
        return without_grouping(cell, comma_may_be_decimal=delimiter != ",")
    return cell
