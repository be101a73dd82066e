"""Turns a reply's stream into the lines that a terminal draws."""

import itertools
from collections.abc import Iterable, Iterator

from codeact_cli.actions import patch_forms
from codeact_cli.actions.parser import Lines, ReplyLine, ReplyParser
from codeact_cli.core.events import CodeDelta, TextDelta
from codeact_cli.core.records import Action


class LiveReply:
    """What follows a block that runs is held back, so that the block's output can come first."""

    def __init__(self, fences_run: bool = True, holds_answer: bool = False) -> None:
        """With `holds_answer`, words wait for an action to follow. Without one they never come."""
        self._parser = ReplyParser(fences_run)
        self._reasoning = Lines()
        self._code = Lines()  # of a native call
        self._language = ""  # of that code, while it comes
        self._held: list[ReplyLine] | None = [] if holds_answer else None
        self._later: list[ReplyLine] = []
        self._is_in_action = self._is_past_action = False

    @property
    def unfinished(self) -> str:
        """The end of the line that the model is still writing."""
        return self._code.preview or self._parser.lines.preview or self._reasoning.preview

    def feed(self, delta: TextDelta) -> Iterator[ReplyLine]:
        if delta.is_reasoning:
            return self._up_to_output(_as_reasoning(self._reasoning.feed(delta.text)))
        lines = [*_as_reasoning(self._reasoning.flush()), *self._parser.feed(delta.text)]
        return self._up_to_output(self._unless_held(lines))

    def feed_code(self, delta: CodeDelta) -> Iterator[ReplyLine]:
        lines = []
        if delta.is_first:
            lines += [*_as_reasoning(self._reasoning.flush()), *self._end_of_code()]
            lines += self._parser.feed("\n") if self._parser.lines.preview else []
            lines.append(ReplyLine("opening", language=delta.language, runs=True))
            self._language = delta.language
        lines += (ReplyLine("code", line, self._language) for line in self._code.feed(delta.text))
        return self._up_to_output(self._unless_held(lines))

    def finish(self, is_acting: bool = False) -> Iterator[ReplyLine]:
        """`is_acting` says that native calls follow, so that the words were no answer."""
        lines = [*_as_reasoning(self._reasoning.flush()), *self._end_of_code()]
        lines += self._parser.finish()[0]
        if is_acting:
            lines, self._held = [*(self._held or []), *lines], None
        return self._up_to_output(self._unless_held(lines))

    def comes_next(self, action: Action) -> bool:
        """Whether the action is the next block that was held back."""
        rest = itertools.dropwhile(lambda line: not line.runs, self._later)
        block = itertools.takewhile(lambda line: line.kind != "closing", rest)
        return is_code_of(action, [line.text for line in block])

    def next_block(self) -> Iterator[ReplyLine]:
        """Yield what was held back, as far as the end of the next block that runs."""
        later, self._later, self._is_past_action = self._later, [], False
        return self._up_to_output(later)

    def _end_of_code(self) -> list[ReplyLine]:
        language, self._language = self._language, ""
        last = (ReplyLine("code", line, language) for line in self._code.flush())
        return [*last, ReplyLine("closing")] if language else []

    def _up_to_output(self, lines: Iterable[ReplyLine]) -> Iterator[ReplyLine]:
        for line in lines:
            if self._is_past_action:
                self._later.append(line)
                continue
            if line.kind == "opening":
                self._is_in_action = line.runs
            self._is_past_action = self._is_in_action and line.kind == "closing"
            yield line

    def _unless_held(self, lines: list[ReplyLine]) -> Iterator[ReplyLine]:
        for line in lines:
            if self._held is None or line.kind == "reasoning":
                yield line
            elif line.runs:
                yield from (*self._held, line)
                self._held = None
            else:
                self._held.append(line)


def is_code_of(action: Action, block: list[str]) -> bool:
    """The parser may have changed its indentation, or have wrapped a bare patch in a call."""
    code = "\n".join(block).strip("\n")
    if code.startswith(patch_forms.BEGIN):
        code = patch_forms.applying(code, action.language).code
    return "".join(action.code.split()) == "".join(code.split())


def _as_reasoning(lines: list[str]) -> Iterator[ReplyLine]:
    return (ReplyLine("reasoning", line) for line in lines)
