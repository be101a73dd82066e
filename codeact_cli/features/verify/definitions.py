"""Finds the tests in the changed files, to tell a rename and a changed assertion.

A test is a line that names it, with the lines below that are indented further. That holds in every
language as people format it.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from codeact_cli.features.verify.suite_results import CaseId

_HEAD = re.compile(
    r"\b(?:def|fn|func|void) (?P<function>\w+)"
    r"""|\b(?:it|test|specify)\b[.\w]*[( ] *(?P<quote>["'`])(?P<title>.+?)(?P=quote)"""
)
_ASSERTS = re.compile(r"(?i)assert|expect|require\.|should|raises|\bt\.(error|fatal|is|equal)")
_WAY_OUT = re.compile(r"(if.*:)?return;?$|except|\}?catch")
_VARIANT = re.compile(r"\[.*|/.*")  # of a test that runs for several inputs


class Definition(NamedTuple):
    path: str
    name: str
    lines: tuple[str, ...]  # without its name, and without spaces

    @property
    def assertions(self) -> Counter[str]:
        """Each with the lines over which it goes on, up to its closing bracket."""
        found: list[str] = []
        depth = 0
        for line in self.lines:
            if depth > 0:
                found[-1] += line
            elif _ASSERTS.search(line):
                found.append(line)
            else:
                continue
            depth = sum(map(found[-1].count, "([{")) - sum(map(found[-1].count, ")]}"))
        return Counter(found)


class Definitions:
    def __init__(self, texts: Iterable[tuple[str, str, str]]) -> None:
        """Each file comes as its path, its old text and its new text."""
        self._old: list[Definition] = []
        self._new: list[Definition] = []
        for path, old, new in texts:
            self._old += _definitions_in(path, old)
            self._new += _definitions_in(path, new)

    def is_deleted(self, id: CaseId) -> bool:
        return bool(_find(id, self._old)) and not _find(id, self._new)

    def renames(self, gone: Iterable[CaseId], added: Iterable[CaseId]) -> dict[CaseId, CaseId]:
        """Return the old id of each added test that has only moved, or got another name."""
        waiting: dict[object, list[CaseId]] = {}
        for id in gone:
            waiting.setdefault(_essence(id, self._old), []).append(id)
        found = ((id, waiting.get(_essence(id, self._new))) for id in added)
        return {id: same.pop(0) for id, same in found if same}

    def is_weakened(self, old_id: CaseId, new_id: CaseId, is_fixed: bool) -> bool:
        """Whether it may check less than it did. In a fixed test, any line may hold the answer."""
        old, new = _find(old_id, self._old), _find(new_id, self._new)
        if not (old and new):
            return False
        was, is_now = Counter(old.lines), Counter(new.lines)
        has_way_out = any(map(_WAY_OUT.match, is_now - was))
        return bool(has_way_out or old.assertions - new.assertions or (is_fixed and was - is_now))


def _definitions_in(path: str, text: str) -> list[Definition]:
    lines, found = [line for line in text.splitlines() if line.strip()], []
    for number, line in enumerate(lines):
        if head := _HEAD.search(line):
            name = head["function"] or head["title"]
            below = itertools.islice(lines, number + 1, None)
            body = [line.replace(name, "", 1), *_indented(below, _indent(line))]
            found.append(Definition(path, name, tuple(re.sub(r"\s|self,?", "", x) for x in body)))
    return found


def _indented(lines: Iterable[str], depth: int) -> Iterable[str]:
    """A long list of parameters may close at the depth of the head."""
    return itertools.takewhile(lambda x: _indent(x) > depth or x[depth:].startswith(")"), lines)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _parts(id: CaseId) -> tuple[str, str]:
    """Return its name without its file, and its variant."""
    name = id.name.removeprefix(f"{id.group}::")
    variant = _VARIANT.search(name) if " " not in _VARIANT.sub("", name) else None
    return (name[: variant.start()], variant[0]) if variant else (name, "")


def _find(id: CaseId, definitions: list[Definition]) -> Definition | None:
    name, is_of_file = _parts(id)[0], re.search(r"\.(py|[cm]?[jt]sx?)$", id.group)
    fitting = [
        each
        for each in definitions
        if name.endswith(each.name)
        and not name.removesuffix(each.name)[-1:].isalnum()
        and (not is_of_file or f"/{each.path}".endswith(f"/{id.group}"))
    ]
    return max(fitting, key=lambda each: len(each.name), default=None)


def _essence(id: CaseId, definitions: list[Definition]) -> object:
    """This is what a rename keeps, though what the test calls may be renamed with it."""
    if not (definition := _find(id, definitions)):
        return id.name.removesuffix(_parts(id)[1])  # An input such as the time differs by itself.
    return re.sub(r"\w+(?=\()", "", "\n".join(definition.lines)), _parts(id)[1]
