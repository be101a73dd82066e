"""A reply's stream as Markdown for an editor: word by word, and without the code that runs.

An editor would fetch an image that the text names, which is a way out of a sandbox with no
network. So images and HTML are escaped, as they are in an export.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from codeact_cli.actions.parser import ReplyLine, ReplyParser
from codeact_cli.core.text import printable
from codeact_cli.export.markdown import inert

_PIECE = re.compile(r"[^\n]*\n|[^\n]+")
_MAY_BECOME_MARKUP = "!`~\\ \t\r"
_LONGEST_HELD = 2000  # characters, beyond which the rest of a line waits for its end
_FENCE = "````"


class Chunk(NamedTuple):
    text: str
    is_reasoning: bool = False


class StreamedReply:
    def __init__(self, fences_run: bool) -> None:
        self._parser = ReplyParser(fences_run)
        self._prose, self._reasoning = _UnfinishedLine(), _UnfinishedLine()
        self._has_acted = False
        self._is_in_action = False

    def feed(self, text: str, is_reasoning: bool = False) -> Iterator[Chunk]:
        for piece in _PIECE.findall(text):
            yield from self._think(piece) if is_reasoning else self._say(piece)

    def finish(self) -> Iterator[Chunk]:
        yield from self._end_reasoning()
        for line in self._parser.finish()[0]:
            yield from self._finished(line)

    def _think(self, piece: str) -> Iterator[Chunk]:
        yield Chunk(self._reasoning.extend(piece.removesuffix("\n")), True)
        if piece.endswith("\n"):
            yield from (*self._end_reasoning(), Chunk("\n", True))

    def _end_reasoning(self) -> Iterator[Chunk]:
        line, self._reasoning = self._reasoning, _UnfinishedLine()
        yield Chunk(inert(line.held), True)

    def _say(self, piece: str) -> Iterator[Chunk]:
        yield from self._end_reasoning()
        for line in self._parser.feed(piece):
            yield from self._finished(line)
        if piece.endswith("\n"):
            self._prose = _UnfinishedLine()
        elif self._parser.is_in_prose and not self._has_acted:
            # What follows an action may be invented output, so it waits for the parser.
            yield Chunk(self._prose.extend(piece))

    def _finished(self, line: ReplyLine) -> Iterator[Chunk]:
        self._has_acted |= line.runs
        if line.runs or self._is_in_action:
            self._is_in_action = line.kind != "closing"
        elif line.kind in ("prose", "reasoning"):
            rest = line.text.removeprefix("".join(self._prose.given))
            yield Chunk(f"{inert(rest)}\n", line.kind == "reasoning")
        elif line.kind in ("opening", "closing"):
            language = re.sub(r"\W", "", line.language)
            line_break = "\n" if self._prose.given else ""
            yield Chunk(f"{line_break}{_FENCE}{language}\n")
        else:
            unable_to_close = printable(line.text).replace(_FENCE, "``\u200b``")
            yield Chunk(f"{unable_to_close}\n")


class _UnfinishedLine:
    """Gives out the start of a line, as far as nothing that follows could change its meaning."""

    def __init__(self) -> None:
        self.given: list[str] = []
        self.held = ""

    def extend(self, piece: str) -> str:
        is_stuck = len(self.held) > _LONGEST_HELD
        self.held += piece
        ready = "" if is_stuck else self.held.rstrip(_MAY_BECOME_MARKUP)
        if not ready or inert(ready) != ready:
            return ""
        self.given.append(ready)
        self.held = self.held[len(ready) :]
        return ready
