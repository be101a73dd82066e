"""The one reading of a reply, for display, execution and history alike.

Only whole lines are interpreted, so the result cannot depend on how the stream was cut
into chunks, and each character is looked at a bounded number of times.
"""

import re
from dataclasses import dataclass
from typing import Literal

from codeact_cli.actions import patch_forms
from codeact_cli.actions.blocks import (
    NO_FENCE,
    ActionBlock,
    Fence,
    ShownBlock,
    open_block,
    opening_fence,
)
from codeact_cli.core.records import Action

OBSERVATION_HEADER = "[output"
_INVENTED = re.compile(rf"[\s*#]*+(Observation\**:|{re.escape(OBSERVATION_HEADER)}[:,\]])")
_THINK = re.compile(r"\s*+<think(?:ing)?>")
_THOUGHT = re.compile(r"</think(?:ing)?>")
# Ways to speak of a tag without using it. Each comes first in a pattern, so that it wins.
_QUOTED = r"""``?+[^`]*+``?+|["'][<\[][^\s"']{,40}+["']"""
_PAIRED = rf"<think(?:ing)?>[^<]*+{_THOUGHT.pattern}"
_SENTENCE_GOES_ON = r"[.,;:)*]| [a-z|]"
_IN_A_SENTENCE = rf"[ (*/]{_THOUGHT.pattern}(?={_SENTENCE_GOES_ON})"
_CLOSING_IN_PROSE = re.compile(rf"{_QUOTED}|{_PAIRED}|{_IN_A_SENTENCE}|(?P<tag>{_THOUGHT.pattern})")
# To run a draft would be worse than to lose a reply, so here the tag must follow a word too.
_CLOSING_AFTER_CODE = re.compile(
    rf"{_QUOTED}|{_PAIRED}|(?<=[a-z])(?= ){_IN_A_SENTENCE}|(?P<tag>{_THOUGHT.pattern})"
)
_CLOSING_IN_CODE = re.compile(rf"""[^"'#<]*+(?P<tag>{_THOUGHT.pattern})""")  # of a dropped draft
# How the families of models write a tool call where no server turns it into a native one.
_CALL_TAGS = (
    r"<(?:\w{1,20}:)?(?:tool_calls?|tool_use|tool_code|function_calls?)>(?=\S|\s*+(?:$|[<{\[]))",
    r"<(?:\w{1,20}:)?invoke name=[^\s<>]*+>?+",
    r"<function[= ](?:name=)?[^\s<>]++>",
    r"\[TOOL_CALLS\]",
    r"<[|｜](?:tool.?call|python_tag|DSML)[^\s<>]*+>?+",
)
_TOOL_MARKUP = re.compile(
    rf"{_QUOTED}|(?P<tag>(?:{'|'.join(_CALL_TAGS)})(?![.,;:)*]| [a-z|]++(?: |[.,;:]))"
    r"|<execute_(?:bash|ipython)>|\bto=functions\.)"
)
_SAMPLE_MARGINS = ("    ", "\t", ">")  # of Markdown's indented code and quotations
_TOOL_FENCES = ("tool_code", "tool_call")
_PATCH_FENCES = ("", "diff", "patch", "text")
_PREVIEW = 1000

Flaw = Literal[
    "cut_off",
    "looping",
    "unclosed",
    "early_answer",
    "invented_output",
    "tool_markup",
    "shown_patch",
    "may_be_offer",
    "only_announces",
]


@dataclass(frozen=True)
class ReplyLine:
    """A finished line of a reply. A `literal` one is code inside a string or a heredoc."""

    kind: Literal["prose", "reasoning", "opening", "code", "literal", "closing"]
    text: str = ""
    language: str = ""
    runs: bool = False


@dataclass(frozen=True)
class Reply:
    text: str  # what history keeps: no reasoning, and nothing after the last action
    prose: str  # what comes before the first action
    actions: tuple[Action, ...]
    flaw: Flaw | None  # why some of the reply was set aside
    answer: str = ""  # what the user gets, if that is not all of `text`


class Lines:
    """Cuts a stream of text into lines."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self.preview = ""  # the end of the unfinished line

    def feed(self, chunk: str) -> list[str]:
        *finished, unfinished = chunk.split("\n")
        if finished:
            finished[0] = "".join([*self._parts, finished[0]])
            self._parts, self.preview = [], ""
        self._parts.append(unfinished)
        self.preview = (self.preview + unfinished)[-_PREVIEW:]
        return [line.removesuffix("\r") for line in finished]

    def flush(self) -> list[str]:
        return self.feed("\n") if self.preview else []


class ReplyParser:
    def __init__(self, fences_run: bool = True) -> None:
        self._fences_run = fences_run
        self._open_block = open_block if fences_run else ShownBlock
        self.lines = Lines()
        self._shown: list[ReplyLine] = []
        self._thinking = False
        self._start_over()

    def _start_over(self) -> None:
        self._kept: list[str] = []
        self._has_announced_sample = False
        self._prose_end: int | None = None
        self._actions: list[Action] = []
        self._actions_end = 0
        self._block: ShownBlock | ActionBlock | None = None
        self._flaw: Flaw | None = None
        # The rest can then matter only if it shows that all so far was reasoning.
        self.has_invented_output = False

    @property
    def is_in_block(self) -> bool:
        return self._block is not None

    @property
    def is_in_prose(self) -> bool:
        return not (self._block or self._thinking or self._flaw)

    def feed(self, chunk: str) -> list[ReplyLine]:
        for line in self.lines.feed(chunk):
            self._read(line)
        return self._take_shown()

    def finish(self, *, cut_off: bool = False) -> tuple[list[ReplyLine], Reply]:
        """`cut_off` says that the model did not end the reply itself. Then none of it runs."""
        for line in self.lines.flush():
            self._read(line)
        if isinstance(self._block, ActionBlock):
            self._kept.append(" " * self._block.fence.indent + self._block.fence.marker)
        if self._block:
            self._close(self._block, at_end=True)
        if cut_off:
            self._flaw, self._actions, self._actions_end = "cut_off", [], 0

        text = "\n".join(self._kept[: self._actions_end or None]).strip()
        prose = "\n".join(self._kept[: self._prose_end]).strip()
        return self._take_shown(), Reply(text, prose, tuple(self._actions), self._flaw)

    def _show(self, line: ReplyLine) -> None:
        if not self._flaw:
            self._shown.append(line)

    def _take_shown(self) -> list[ReplyLine]:
        shown, self._shown = self._shown, []
        return shown

    def _read(self, line: str) -> None:
        rest: str | None = line
        while rest is not None:
            if self._thinking:
                rest = self._read_reasoning(rest)
            elif self._block:
                rest = self._read_code(self._block, rest)
            else:
                rest = self._read_prose(rest)

    # Each reader returns the part of its line that is still to be read, if any.

    def _read_reasoning(self, line: str) -> str | None:
        thought, *after = _THOUGHT.split(line, maxsplit=1)
        if thought or not after:
            self._show(ReplyLine("reasoning", thought))
        self._thinking = not after
        return after[0].lstrip() or None if after else None

    def _read_prose(self, line: str) -> str | None:
        if self._is_sample(line):
            self._keep_prose(line)
            return None
        if think := _THINK.match(line):
            self._thinking = True
            return line[think.end() :] or None
        if tag := _find(_CLOSING_AFTER_CODE if self._actions else _CLOSING_IN_PROSE, line):
            return self._after_reasoning(line, tag)
        if self._actions and _INVENTED.match(line):
            self._flaw, self.has_invented_output = self._flaw or "invented_output", True
        elif self._fences_run and line.rstrip() == patch_forms.BEGIN:
            self._open(NO_FENCE)
            return line
        elif fence := opening_fence(line):
            self._open(fence)
            self._kept.append(fence.marker + fence.tag if fence.prose_before else line)
        else:
            self._keep_prose(line)
            if _find(_TOOL_MARKUP, line):
                self._flaw = self._flaw or "tool_markup"
        return None

    def _open(self, fence: Fence) -> None:
        block = self._block = self._open_block(fence)
        runs = isinstance(block, ActionBlock)
        if fence.prose_before:
            self._keep_prose(fence.prose_before)
        if runs and self._prose_end is None:
            self._prose_end = len(self._kept)
        self._show(ReplyLine("opening", language=block.language, runs=runs))

    def _is_sample(self, line: str) -> bool:
        """Whether the line is set off after a colon, so that any tags in it are only shown."""
        is_set_off = line.startswith(_SAMPLE_MARGINS) and not opening_fence(line)
        return is_set_off and self._has_announced_sample and not self._actions

    def _after_reasoning(self, line: str, closing_tag: re.Match[str]) -> str | None:
        """Some chat templates open the reasoning for the model, so that it only closes it."""
        if self._block:
            self._show(ReplyLine("closing"))
        self._start_over()
        if thought := line[: closing_tag.start("tag")].strip():
            self._show(ReplyLine("reasoning", thought))
        return line[closing_tag.end() :].lstrip() or None

    def _keep_prose(self, line: str) -> None:
        self._kept.append(line)
        self._has_announced_sample = self._has_announced_sample or line.rstrip().endswith(":")
        self._show(ReplyLine("prose", line))

    def _read_code(self, block: ShownBlock | ActionBlock, line: str) -> str | None:
        kind: Literal["code", "literal"] = "literal" if block.in_literal else "code"
        may_be_draft = (
            not block.ends_mid_literal if isinstance(block, ActionBlock) else self._actions
        )
        if may_be_draft and (tag := _CLOSING_IN_CODE.match(line)):
            return self._after_reasoning(line, tag)
        taken = block.take(line)
        self._kept.append(block.fence.marker if taken.rest else line)
        if taken.code is not None:
            self._show(ReplyLine(kind, taken.code, block.language))
        if taken.closed:
            self._close(block)
        return taken.rest or None

    def _close(self, block: ShownBlock | ActionBlock, at_end: bool = False) -> None:
        self._block = None
        self._show(ReplyLine("closing"))
        if block.language in _TOOL_FENCES:
            self._flaw = self._flaw or "tool_markup"
        if self._fences_run and _may_be_meant_to_apply(block):
            self._flaw = self._flaw or "shown_patch"
        if not isinstance(block, ActionBlock) or self._flaw:
            return
        if at_end and block.ends_mid_literal:
            self._flaw = "unclosed"
        elif self._actions and block.calls_final_answer:
            self._flaw = "early_answer"
        else:
            self._actions.append(block.action())
            self._actions_end = len(self._kept)


def _may_be_meant_to_apply(block: ShownBlock | ActionBlock) -> bool:
    """It may also be a recap, or what the user asked to see, so the model is asked which."""
    is_usual = block.fence.marker.startswith("`") and block.language in _PATCH_FENCES
    return isinstance(block, ShownBlock) and block.holds_patch and is_usual


def _find(pattern: re.Pattern[str], line: str) -> re.Match[str] | None:
    return next((match for match in pattern.finditer(line) if match["tag"]), None)


class Repetition:
    """Notices a stream that has come to say the same thing over and over."""

    _SPAN = 4000  # characters that must repeat exactly
    _LONGEST_PERIOD = 3000
    _LEAST_REPEATS = 6
    _EVERY = 500

    def __init__(self) -> None:
        self._tail = ""
        self._unchecked = ""
        self._is_looping = False

    def feed(self, chunk: str) -> bool:
        self._unchecked += chunk
        if len(self._unchecked) >= self._EVERY:
            tail = (self._tail + self._unchecked)[-self._LONGEST_PERIOD * self._LEAST_REPEATS :]
            self._tail, self._unchecked = tail, ""
            end = tail[-self._LONGEST_PERIOD :]
            period = len(tail) - len(end) - tail.rfind(end, 0, -1)
            span = max(self._SPAN, period * self._LEAST_REPEATS)
            self._is_looping = len(tail) >= span and tail[-span:-period] == tail[period - span :]
        return self._is_looping


def read_reply(text: str, fences_run: bool = True) -> tuple[list[ReplyLine], Reply]:
    """For a reply that is already whole."""
    parser = ReplyParser(fences_run)
    first = parser.feed(text)
    last, reply = parser.finish()
    return first + last, reply
