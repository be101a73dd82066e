"""Picks from a long output the lines in which tests and compilers report what failed."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

_WIDTH = 300
_MOST_OF_A_KIND = 200
_HEADLINES_FIRST = 40  # the details of the first failures matter more than later names
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_WORDS = ("FAIL", "fail", "rror", "ERROR", "xception", "not ok", "panic", "●", "✖", "✕", "×")
_KINDS = {
    "summary": r"""
        =*\ ?\d+\ (?:failed|passed|errors?)\b[^\n]{,200}\ in\ [\d.]+s | Ran\ \d+\ tests?\ in
        | FAILED\ \( | test\ result:\ FAILED | FAIL\t | Tests?(?:\ Suites|\ Files)?:?\ +\d+\ failed
        | \d+\ (?:passing|failing|examples?,\ \d+\ failures?)\b | [\#ℹ]\ (?:tests|pass|fail)\ \d
        | (?:\[ERROR\]\ )?Tests\ run:\ \d+,\ Failures:\ [1-9] | Found\ \d+\ errors?\b""",
    "headline": r"""
        FAIL(?:ED)?[: ] | ERROR(?::\ \w+\ \(|\ \S{1,200}\.py\b) | ---\ FAIL: | not\ ok\b | [●✖✕×][ ]
        | thread\ '[^\n]{,200}panicked | panic: | error(?:\[\w+\])?:\  | \[\ \ FAILED\ \ \]
        | \S{1,200}[\d)]:\ (?:fatal\ )?error\b""",
    "heading": r"_{3,}\ [^\n]{1,200}\ _{3,} | ----\ \S{1,200}\ stdout\ ---- | \d+\)\ \S",
    "cause": r"""
        [E>]\ {3} | [\w.]{,80}(?:Error|Exception)(?:\ \[\w+\])?(?::|$)
        | \S{1,200}:\d+:\ \w*Error$""",
    "progress": r"(?:\S{1,200}::[^\n]{1,200}|test[^\n]{1,200}\.\.\.)\ (?:FAILED|FAIL|ERROR)\b",
}
_LINE = re.compile(
    r"\n[ \t]{,16}(?:" + "|".join(f"(?P<{name}>{each})" for name, each in _KINDS.items()) + ")",
    re.VERBOSE | re.MULTILINE,
)
# For each kind its rank, and how many lines before and after it may help to understand it.
_WEIGHTS = {
    "summary": (0, 0, 0),
    "headline": (1, 2, 10),
    "heading": (2, 0, 10),
    "cause": (2, 4, 6),
    "progress": (3, 0, 0),
}


class FailureLine(NamedTuple):
    rank: int  # the lower, the more it matters
    number: int  # of its line
    text: str


class FailureFinder:
    def __init__(self) -> None:
        self._found: dict[int, FailureLine] = {}
        self._counts: Counter[str] = Counter()
        self._seen: set[str] = set()

    @property
    def is_sure(self) -> bool:
        """Whether it has found more than the names of exceptions, which source code holds too."""
        return any(line.rank <= _WEIGHTS["headline"][0] for line in self._found.values())

    def read(self, text: str, first: int) -> None:
        """Search a piece of the output, whose first line has the number `first`."""
        if not any(word in text for word in _WORDS):
            return
        text = "\n" + _COLOUR.sub("", text)
        lines, index, position = text.split("\n"), 0, 0
        for match in _LINE.finditer(text):
            index += text.count("\n", position, match.start() + 1)
            position, kind = match.start() + 1, str(match.lastgroup)
            line = lines[index][:_WIDTH]
            if self._counts[kind] >= _MOST_OF_A_KIND or line in self._seen:
                continue
            self._counts[kind] += 1
            if kind != "cause":  # each test keeps its own cause, however alike they are
                self._seen.add(line)
            rank, before, after = _WEIGHTS[kind]
            if kind == "headline" and self._counts[kind] > _HEADLINES_FIRST:
                rank += 3
            for near in range(max(index - before, 1), min(index + after + 1, len(lines))):
                own = rank if near == index else rank + 2 + abs(near - index)
                self._note(FailureLine(own, first + near - 1, lines[near].rstrip()[:_WIDTH]))

    def best(self, size: int, start: int = 0, end: float = float("inf")) -> list[FailureLine]:
        """Return the best lines from `start` to `end` that fit in `size` characters, numbered."""
        if self._counts.keys() <= {"heading"}:  # headings alone may be those of any list
            return []
        chosen = []
        for line in sorted(self._found.values()):
            if start <= line.number <= end:
                size -= len(f"{line.number}: {line.text}\n")
                if size < 0:
                    break
                chosen.append(line)
        return sorted(chosen, key=lambda line: line.number)

    def add(self, lines: list[FailureLine]) -> None:
        """Take over the lines that another finder has chosen."""
        for line in lines:
            self._counts["added"] += 1
            self._note(line)

    def _note(self, line: FailureLine) -> None:
        if line.text:
            self._found[line.number] = min(line, self._found.get(line.number, line))
