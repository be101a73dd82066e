"""Ties the words of a task to the contents of a file, which a weak model does badly by itself."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator

CLUE_BYTES = 64 * 1024
_MOST = 3
_TASK_READ = 2000
_GLUED = re.compile(r"([A-Za-z_]{1,40}=|)(\d{1,20}(?:\.\d{1,9})?)([A-Za-z%]{0,9})")
_TOTALLED = re.compile(r"(?:how many|total number of) (\w+)")
_NOT_A_TOTAL = re.compile(r"\b(average|mean|median|different|distinct|which|who|each|per)\b")
_DELIMITERS = ",;\t|"
_JSON_TEXT = re.compile(r'"([^"\\\n]{1,40})"\s*:\s*"([^"\\\n]{1,40})"')
_WORD = re.compile(r"[\w/]+(?:[.:-]\w+)*")
_SMALL_WORDS = re.compile(
    r"[a-z]{1,2}|the|and|for|from|with|that|this|was|were|are|has|have|had|not|all|how|many|did"
    r"|does|what|which|who|into|each|one|per|there|file|lines?|words?|requests?|users?"
)


def clues(name: str, start: bytes, task: str) -> list[str]:
    """Lines to follow the preview of a file, given its first CLUE_BYTES."""
    text = start.decode("utf-8-sig", "replace")
    task = task[:_TASK_READ].replace(name, "")
    if name.endswith((".csv", ".tsv")):
        delimiter = max(_DELIMITERS, key=text.partition("\n")[0].count)
        how = [f"Read it with sep={json.dumps(delimiter)}."] if delimiter != "," else []
        cells = list(_cells(text, delimiter))
        how += _columns_to_add_up(cells, task.lower())
        values = _mentioned(cells, task)
    elif name.endswith((".json", ".jsonl")):
        how, values = [], _mentioned(_JSON_TEXT.findall(text), task)
    elif name.endswith(".log"):
        how, values = _number_patterns(text.partition("\n")[0]), _telling_words(text, task)
    else:
        return []
    return [*how, f"The task mentions {' and '.join(values[:_MOST])}."] if values else how


def _number_patterns(line: str) -> list[str]:
    """For numbers that are glued to a key or a unit."""
    glued = [found for found in map(_GLUED.fullmatch, line.split()) if found]
    patterns = {rf"{m[1]}([\d.]+){m[3]}": m[2] for m in glued if m[1] or m[3]}
    said = [f'The pattern r"{pattern}" finds numbers like {n}.' for pattern, n in patterns.items()]
    return said[:_MOST]


def _cells(text: str, delimiter: str) -> Iterator[tuple[str, str]]:
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    header = next(rows, [])
    for row in rows:
        yield from zip(header, row, strict=False)


def _columns_to_add_up(cells: Iterable[tuple[str, str]], task: str) -> list[str]:
    """Asked how many there are of what a column counts, a weak model counts the rows."""
    asked = [] if _NOT_A_TOTAL.search(task) else _TOTALLED.findall(task)
    columns = {key: None for key, value in cells if key.lower() in asked and value.isdigit()}
    return [f'Add up the column "{column}" with .sum().' for column in columns]


def _mentioned(fields: Iterable[tuple[str, str]], task: str) -> list[str]:
    """A number in a task is as often a bound as a value, so numbers are left out."""
    words = f" {' '.join(_WORD.findall(task.lower()))} "
    return [
        f"{key} {json.dumps(value, ensure_ascii=False)}"
        for key, value in dict.fromkeys(fields)
        if f" {value.lower()} " in words and _is_telling(value) and key.isprintable()
    ]


def _telling_words(text: str, task: str) -> list[str]:
    """Those in some lines and not in others, in the letter case that they have there."""
    asked = set(_WORD.findall(task.lower()))
    lines = [set(_WORD.findall(line)) for line in text.splitlines()]
    found = dict.fromkeys(word for word in _WORD.findall(text) if word.lower() in asked)
    return [f'"{w}"' for w in found if _is_telling(w) and not all(w in line for line in lines)]


def _is_telling(word: str) -> bool:
    return bool(word.strip("0123456789. ")) and not _SMALL_WORDS.fullmatch(word)
