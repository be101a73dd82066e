"""Follows a reply as it streams, and judges whether it ended properly."""

import dataclasses
import time
from collections.abc import Sequence

from codeact_cli.actions.native import StreamedCode
from codeact_cli.actions.parser import Repetition, Reply, ReplyParser, read_reply
from codeact_cli.agent.limits import Budget
from codeact_cli.core.errors import ModelError
from codeact_cli.core.events import CodeDelta, ReplyStarted, Sink, TextDelta
from codeact_cli.core.records import Message
from codeact_cli.core.text import shorten
from codeact_cli.model.completion import Completion
from codeact_cli.model.model import Listener, Model
from codeact_cli.model.provider import CallPiece, Functions

# Text may repeat for a good reason, and data in code often does. A loop goes on and on.
_SECONDS_OF_REPEATED_PROSE = 2
_SECONDS_OF_REPEATED_CODE = 10
_LINES_OF_REPEATED_PROSE = 1000
_KEPT_OF_A_LOOP = 1500


class ReplyReader(Listener):
    def __init__(self, fences_run: bool, step: int = 0, emit: Sink = lambda _: None) -> None:
        self._fences_run = fences_run
        self._step = step
        self._emit = emit

    def begin(self) -> None:
        self._parser = ReplyParser(self._fences_run)
        self._repetition = Repetition()
        self._repeating_since: float | None = None
        self._repeated_lines = 0
        self._loops = False
        self._codes: dict[object, StreamedCode] = {}  # of each native call
        self._shown: object = None  # the call that is being shown
        self._emit(ReplyStarted(self._step, self._fences_run))

    def think(self) -> None:
        self._emit(TextDelta(self._step, "", is_reasoning=True))

    def call(self, piece: CallPiece) -> None:
        code = self._codes.setdefault(piece.key, StreamedCode(piece.name))
        if (text := code.feed(piece.arguments)) and piece.key == list(self._codes)[-1]:
            self._emit(CodeDelta(self._step, code.language, text, piece.key != self._shown))
            self._shown = piece.key

    def hear(self, text: str, reasoning: str) -> bool:
        if self._loops:
            return False
        if reasoning:
            self._emit(TextDelta(self._step, reasoning, is_reasoning=True))
        if text:
            self._emit(TextDelta(self._step, text))
            self._parser.feed(text)
        self._loops = self._has_repeated_too_long(text or reasoning)
        return not (self._loops or self._parser.has_invented_output)

    def finish(self, completion: Completion) -> Reply:
        """A reply that was cut off, or that looped, has a flaw and no actions."""
        is_cut = self._loops or completion.stop == "length"
        reply = self._parser.finish(cut_off=is_cut)[1]
        if is_cut and self._repeating_since:  # The model would only take the loop up again.
            return Reply(shorten(reply.text, _KEPT_OF_A_LOOP), "", (), "looping")
        if is_cut:
            return dataclasses.replace(reply, prose="")
        if completion.final_text.strip() in ("", completion.text.strip()):
            return reply
        # The final message may repeat a block of the commentary before it.
        final = read_reply(completion.final_text, self._fences_run)[1]
        return dataclasses.replace(
            reply, actions=tuple(dict.fromkeys(reply.actions)), answer=final.text
        )

    def _has_repeated_too_long(self, piece: str) -> bool:
        if not self._repetition.feed(piece):
            self._repeating_since, self._repeated_lines = None, 0
            return False
        self._repeating_since = self._repeating_since or time.monotonic()
        seconds = time.monotonic() - self._repeating_since
        if self._parser.is_in_block:
            return seconds > _SECONDS_OF_REPEATED_CODE
        self._repeated_lines += piece.count("\n")
        is_long = self._repeated_lines > _LINES_OF_REPEATED_PROSE
        return is_long or seconds > _SECONDS_OF_REPEATED_PROSE


async def whole_text(
    model: Model, messages: Sequence[Message], budget: Budget, emit: Sink, functions: Functions = ()
) -> str:
    """Return the model's words, without reasoning, or raise ModelError if they were cut."""
    budget.check()
    reader = ReplyReader(fences_run=False)
    completion = await model.complete(messages, emit, reader, functions, budget.add)
    reply = reader.finish(completion)
    if completion.stop == "refused":
        raise ModelError("the model refused to reply")
    if reply.flaw == "looping":
        raise ModelError("the reply kept repeating itself")
    if reply.flaw == "cut_off":
        raise ModelError("the token limit cut the reply short. Ask for less at a time")
    if completion.stop in ("tool", "malformed"):
        raise ModelError("the model called a tool, and gave no reply")
    return reply.answer or reply.text
