"""Makes room in the context before it runs out, seldom and by a lot, so that caches hit between."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence

from codeact_cli.actions.parser import read_reply
from codeact_cli.agent import prompts
from codeact_cli.agent.action_form import ActionForm
from codeact_cli.agent.conversation import Conversation, Entry, size_of
from codeact_cli.agent.limits import Budget
from codeact_cli.agent.participant import TurnParticipant
from codeact_cli.agent.reply_reading import whole_text
from codeact_cli.core.errors import ModelError, SandboxError
from codeact_cli.core.events import Event, Notice, Shrunk, Sink, Summarised, Working
from codeact_cli.core.text import listed, one_line, shorten
from codeact_cli.model.completion import Completion
from codeact_cli.model.failures import ContextOverflowError, PassingError
from codeact_cli.model.model import Model
from codeact_cli.sandbox.interpreter import Variable

ASSUMED_WINDOW = 128_000
_ROOM_FOR_REPLY = 16_000
_RECENT_STEPS = 3
_OLD_OBSERVATION = 300
_DIGEST = 2000
_FEW_WORDS = 200  # characters


class Compactor:
    def __init__(
        self,
        conversation: Conversation,
        model: Callable[[], Model],
        sub_model: Callable[[], Model],
        budget: Budget,
        variables: Callable[[], Awaitable[list[Variable]]],
        form: ActionForm,
        participants: Sequence[TurnParticipant],
        emit: Sink,
    ) -> None:
        self._conversation = conversation
        self._model = model
        self._sub_model = sub_model
        self._budget = budget
        self._variables = variables
        self._form = form
        self._participants = participants
        self._emit = emit
        self._bytes_per_token = 3.0
        self._refused_at: dict[str, int] = {}  # by model, the size of a request that overflowed

    @property
    def fullness(self) -> float:
        return self._conversation.size / self._bytes_per_token / self.window

    def calibrate(self, sent: Conversation, completion: Completion) -> None:
        if not completion.is_estimated:
            measured = sent.size / completion.usage.input_tokens
            self._bytes_per_token = min(max(measured, 1), 4)

    async def make_room(self) -> None:
        if self._conversation.size <= self._limit:
            return
        before = tuple(self._conversation.entries)
        uncuttable = self._conversation.uncuttable()
        target = (size_of(uncuttable) + self._limit) // 2
        shrunk = Shrunk(_RECENT_STEPS, _OLD_OBSERVATION)
        needs_summary = self._conversation.after(shrunk).size > target
        older = self._conversation.unmerged(self._conversation.start_of_last(_RECENT_STEPS))
        # A summary is better, and cheaper, if it is made from the whole steps that are cached.
        if not needs_summary or size_of(older) > self._limit:
            self._emit(shrunk)
        if needs_summary:
            await self._summarise(_RECENT_STEPS)
        if self._conversation.size > self._limit:
            _squeeze(self._conversation, target, self._emit)
        await self._remind(before)
        self._emit(Notice(f"The context was compacted, to {self.fullness:.0%} of the window."))

    def recover_from_overflow(self) -> bool:
        """Return whether the next request will be smaller."""
        too_much = self._refused_at[self._model().name] = self._conversation.size
        _squeeze(self._conversation, too_much * 2 // 3, self._emit)
        return self._conversation.size < too_much

    async def summarise(self, spared_steps: int) -> None:
        before = tuple(self._conversation.entries)
        await self._summarise(spared_steps)
        await self._remind(before)

    async def _remind(self, before: Sequence[Entry]) -> None:
        for participant in self._participants:
            await participant.after_compaction(before)

    async def _summarise(self, spared_steps: int) -> None:
        end = self._conversation.start_of_last(spared_steps)
        if end <= 2:
            return
        self._emit(Working("Summarising earlier steps"))
        summary = await self._ask_for_summary(end) or _digest(self._conversation, spared_steps)
        summary = shorten(summary, self._limit // 6)
        with contextlib.suppress(SandboxError):
            if live := [f"{v.name} ({v.kind})" for v in await self._variables()]:
                summary += "\n" + prompts.remark(
                    "variables", names=listed(live, self._limit // 200)
                )
        self._emit(Summarised(spared_steps, summary))

    async def _ask_for_summary(self, end: int) -> str:
        """The first request starts as a step's does, to hit the cache. The second asks for less."""
        model, cheaper = self._model(), self._sub_model()
        tokens = size_of(self._conversation.messages(end)) / self._bytes_per_token
        if tokens < 0.8 * (cheaper.window or ASSUMED_WINDOW):
            model = cheaper
        offered = self._form.functions if model is self._model() else ()
        for remark, functions in [("summarise", offered), ("summarise_briefly", ())]:
            request = self._conversation.messages(end, then=prompts.remark(remark))
            if size_of(request) > self._limit * 1.1:
                break
            try:
                text = await whole_text(model, request, self._budget, self._emit, functions)
            except (PassingError, ContextOverflowError):
                break
            except ModelError:  # The summary may have been cut short.
                continue
            if not _is_next_step(text):
                return text
        return ""

    @property
    def window(self) -> int:
        return self._model().window or ASSUMED_WINDOW

    @property
    def _limit(self) -> int:
        """The largest request, in bytes, that leaves room for the reply and for error."""
        reply = self._model().max_tokens or _ROOM_FOR_REPLY
        tokens = self.window - max(min(reply, self.window // 4), self.window // 8)
        limit = int(tokens * self._bytes_per_token)
        return min(limit, self._refused_at.get(self._model().name, 2 * limit) * 9 // 10)


def _is_next_step(text: str) -> bool:
    """Whether the model went on working, with a few words and a block. A summary may quote code."""
    reply = read_reply(text)[1]
    ends_with_block = bool(reply.actions) and text.endswith("```")
    return reply.flaw == "tool_markup" or (ends_with_block and len(reply.prose) < _FEW_WORDS)


def _squeeze(conversation: Conversation, target: int, emit: Sink) -> None:
    """Cut the context down to `target` bytes, as far as that can be done without the model."""
    for cut in _cuts(conversation):
        if conversation.size <= target:
            return
        emit(cut)


def _cuts(conversation: Conversation) -> Iterator[Event]:
    """Yield the cuts, from the one that loses least. None of them cuts the task."""
    yield Shrunk(_RECENT_STEPS, _OLD_OBSERVATION)
    for size in (8000, 4000, 2000, 1000):
        yield Shrunk(1, size)
    for steps in (_RECENT_STEPS, 1):
        if conversation.start_of_last(steps) > 2:
            yield Summarised(steps, _digest(conversation, steps))
    for size in (8000, 4000, 2000, 1000, 500, 200):
        yield Shrunk(0, size, replies_too=True)


def _digest(conversation: Conversation, spared_steps: int) -> str:
    older = conversation.entries[: conversation.start_of_last(spared_steps)]
    lines = [
        entry.message.text if entry.kind == "summary" else one_line(entry.message.text, 100)
        for entry in older[1:]
    ]
    outline = "\n".join(lines)
    return shorten(outline, min(len(outline) // 2, _DIGEST))
