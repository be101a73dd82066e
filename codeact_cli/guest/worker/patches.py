"""Reads a patch in the format of apply_patch, and works out what it makes of a file's text.

The format has no line numbers. `@@` may name a line to search after, and chunks go in file order.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .editing import exact_text, marked_encoding, nearest_match

_FORMAT = """A patch looks like this:
*** Begin Patch
*** Update File: PATH
@@ a line above the change, such as its def
 a line that stays
-a line that goes
+a line that comes
*** Add File: PATH
+each line
*** Delete File: PATH
*** End Patch"""
_HEADER = re.compile(r"\*\*\* (Add|Delete|Update) File: *(.*?)\s*")
_MOVE = re.compile(r"\*\*\* Move to: *(.*?)\s*")
_LINE_NUMBERS = re.compile(r"-\d+(?:,\d+)? \+\d+(?:,\d+)? @@|@@$")  # of a unified diff
_PLAIN = str.maketrans(
    {
        **dict.fromkeys("‐‑‒–—―−", "-"),
        **dict.fromkeys("‘’‚‛", "'"),
        **dict.fromkeys("“”„‟", '"'),
        **dict.fromkeys([0xA0, *range(0x2002, 0x200B), 0x202F, 0x205F, 0x3000], " "),
    }
)
# Ways to compare two lines, from the strictest.
_LIKENESSES: tuple[Callable[[str], str], ...] = (
    str,
    str.rstrip,
    str.strip,
    lambda line: line.translate(_PLAIN).strip(),
)


class PatchError(ValueError):
    pass


class _Chunk:
    def __init__(self) -> None:
        self.anchors: list[str] = []
        self.lines: list[str] = []  # each starts with " ", "-" or "+"
        self.ends_file = False

    @property
    def old(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "+"]


class Section(NamedTuple):
    kind: str
    path: str
    lines: list[str]


# Reading a patch


def sections_of(patch: str) -> list[Section]:
    """What is around the patch, such as a heredoc's first and last lines, is passed over."""
    patch = re.sub(r"(?m)^[ \t]+(?=\*\*\* End Patch\s*\Z)", "", patch.replace("\r\n", "\n"))
    first = re.search(r"(?m)^([ \t]*)\*\*\* \w+ File:", patch)
    margin = first[1] if first else ""  # of a string that is indented like the code around it
    sections: list[Section] = []
    is_open = False
    for line in (each.removeprefix(margin) for each in patch.split("\n")):
        if header := _HEADER.fullmatch(line):
            if not is_open:
                raise PatchError(f"*** Begin Patch must come before {line[:80]!r}.")
            sections.append(Section(header[1], header[2], []))
        elif not is_open:
            is_open = line.rstrip().endswith("*** Begin Patch")
        elif line.startswith("*** End Patch"):
            is_open = False
        elif sections:
            sections[-1].lines.append(line)
        elif line.strip():
            raise PatchError(f"The patch names no file before {line[:80]!r}. {_FORMAT}")
    if is_open:
        raise PatchError("The patch lacks its last line, *** End Patch, so it may be cut short.")
    if not sections:
        raise PatchError(f"There is no patch, or it names no file. {_FORMAT}")
    return sections


def added_data(section: Section) -> bytes:
    lines = _without_blank_end(section.lines)
    if stray := next((line for line in lines if line and line[0] != "+"), None):
        raise PatchError(f"Each line of the new {section.path} must start with +: {stray[:80]!r}.")
    return _encoded("".join(f"{line[1:]}\n" for line in lines))


def destination(section: Section) -> str:
    """Where an update moves its file, if it does."""
    moved = _MOVE.fullmatch(section.lines[0]) if section.lines else None
    return moved[1] if moved else ""


def _chunks(path: str, lines: list[str]) -> list[_Chunk]:
    chunks = [_Chunk()]
    for line in _without_blank_end(lines):
        if line.startswith("@@"):
            if chunks[-1].lines:
                chunks.append(_Chunk())
            anchor = _LINE_NUMBERS.sub("", line[2:].strip()).strip()
            if anchor:
                chunks[-1].anchors.append(anchor)
        elif line.rstrip() == "*** End of File":
            chunks[-1].ends_file = True
        elif not line or line.startswith((" ", "+", "-")):
            chunks[-1].lines.append(line or " ")
        elif not line.startswith("\\ No newline"):
            raise PatchError(
                f"Each line for {path} must start with a space, - or +: {line[:80]!r} does not."
            )
    return [chunk for chunk in chunks if chunk.lines]


def _without_blank_end(lines: list[str]) -> list[str]:
    return lines[: max((number for number, line in enumerate(lines, 1) if line), default=0)]


# Changing a text


class _Text:
    """A file's lines, which keep their own ends. Chunks are placed in it as it was."""

    def __init__(self, path: str, text: str) -> None:
        self._path = path
        self._mark = "\ufeff" if text.startswith("\ufeff") else ""
        pieces = re.split(r"(\r?\n)", text[len(self._mark) :])
        self._is_ended = not pieces[-1]
        self._lines, self._ends = pieces[::2], pieces[1::2]
        if self._is_ended:
            self._lines.pop()
        self._ends.append(self._ends[-1] if self._ends else "\n")
        self._compared: dict[Callable[[str], str], list[str]] = {}

    def patched(self, chunks: list[_Chunk]) -> str:
        placed: list[tuple[int, _Chunk]] = []
        cursor = 0
        for chunk in chunks:
            start = self._place(chunk, cursor)
            placed.append((start, chunk))
            cursor = start + len(chunk.old)
        result: list[tuple[str, str]] = []
        cursor = 0
        for start, chunk in sorted(placed, key=lambda each: each[0]):
            for line in chunk.lines:
                result += self._kept(cursor, start + 1 if line[0] == " " else start)
                if start < cursor and line[0] != " ":
                    raise PatchError(f"Two chunks overlap in {self._path}, at line {start + 1}.")
                if line[0] == "+":
                    result.append((line[1:], self._ends[max(start - 1, 0)]))
                else:
                    start += 1
                cursor = max(cursor, start)
        result += self._kept(cursor, len(self._lines))
        if result and not self._is_ended:
            result[-1] = (result[-1][0], "")
        return self._mark + "".join(line + end for line, end in result)

    def _kept(self, start: int, end: int) -> Iterator[tuple[str, str]]:
        return zip(self._lines[start:end], self._ends[start:end])

    def _place(self, chunk: _Chunk, cursor: int) -> int:
        """Return the index of the line at which the chunk starts."""
        above = -1
        for anchor in chunk.anchors:
            above = self._find_anchor(anchor, max(cursor, above + 1), above + 1)
        if not chunk.old:
            return above + 1 if chunk.anchors and not chunk.ends_file else len(self._lines)
        # The first line of a chunk often repeats its anchor.
        found = self._find(chunk.old, max(cursor, above))
        if not found and len(earlier := self._find(chunk.old, max(above, 0))) == 1:
            found = earlier  # out of order, but beyond doubt
        if not found and chunk.lines[-1] == " ":  # a blank line may only part it from the next
            chunk.lines.pop()
            return self._place(chunk, cursor)
        if not found:
            wanted, after = "\n".join(chunk.old), max(cursor, above)
            where = f"{self._path} after line {after}" if after else self._path
            nearest = nearest_match("\n".join(self._lines), wanted)
            raise PatchError(f"These lines are not in {where}:\n{wanted}\n{nearest}")
        return found[-1] if chunk.ends_file else found[0]

    def _find_anchor(self, anchor: str, cursor: int, earliest: int) -> int:
        """An anchor may be only part of its line, and a second chunk may name it again."""
        found = self._find([anchor], earliest, _LIKENESSES[2:]) or [
            index
            for index, line in enumerate(self._lines[earliest:], earliest)
            if re.search(rf"{re.escape(anchor)}(?!\w)", line)
        ]
        if not found:
            nearest = nearest_match("\n".join(self._lines), anchor)
            raise PatchError(f"The line after @@ is not in {self._path}: {anchor}\n{nearest}")
        return next((index for index in found if index >= cursor), found[-1])

    def _find(
        self, wanted: list[str], start: int, ways: tuple[Callable[[str], str], ...] = _LIKENESSES
    ) -> list[int]:
        """Every place from `start` on, by the strictest comparison that finds any."""
        for way in ways:
            if way not in self._compared:
                self._compared[way] = list(map(way, self._lines))
            lines, sought = self._compared[way], list(map(way, wanted))
            if found := [
                index
                for index in range(start, len(lines))
                if lines[index] == sought[0] and lines[index : index + len(sought)] == sought
            ]:
                return found
        return []


def patched(data: bytes, section: Section) -> bytes:
    path, moves = section.path, bool(destination(section))
    chunks = _chunks(path, section.lines[1:] if moves else section.lines)
    if not chunks:
        if not moves:
            raise PatchError(f"The patch has no changes for {path}. {_FORMAT}")
        return data
    encoding = marked_encoding(data) or "utf-8"
    if (text := exact_text(data, encoding)) is None:
        if b"\0" in data or not all(line.isascii() for chunk in chunks for line in chunk.lines):
            raise PatchError(f"{path} is not UTF-8. Use edit_file(path, old, new, encoding=...).")
        encoding, text = "latin-1", data.decode("latin-1")  # this leaves every byte as it is
    return _encoded(_Text(path, text).patched(chunks), encoding)


def _encoded(text: str, encoding: str = "utf-8") -> bytes:
    try:
        return text.encode(encoding)
    except UnicodeEncodeError as error:
        raise PatchError(f"The patch holds {error.object[error.start]!a}, no character.") from None
