"""Gets the model's next reply: streamed, parsed, paid for, and never empty."""

import dataclasses
import re
from collections.abc import Callable

from codeact_cli.actions import patch_forms
from codeact_cli.actions.native import is_written_call
from codeact_cli.actions.parser import Reply, read_reply
from codeact_cli.agent import prompts
from codeact_cli.agent.action_form import ActionForm
from codeact_cli.agent.compaction import Compactor
from codeact_cli.agent.conversation import Conversation
from codeact_cli.agent.limits import Budget
from codeact_cli.agent.reply_reading import ReplyReader, whole_text
from codeact_cli.core.errors import ModelError
from codeact_cli.core.events import Notice, Replied, Sink, Told, Withdrawn
from codeact_cli.core.records import ContextPart
from codeact_cli.core.text import one_line, shorten
from codeact_cli.model.completion import Completion
from codeact_cli.model.failures import ContextOverflowError, NoSuchPathError, RefusedRequestError
from codeact_cli.model.model import Model

# It gets a reply with all of its text, and may set its actions aside before any is recorded.
Judge = Callable[[Reply, str], Reply]
_TRIES_IF_EMPTY = 3
_NO_CALLS = re.compile(
    r"(?i)\b(tools?|tool.(use|calling|choice)|function.calling)\b.{,60}(support|permit|require|allow)"
    r"|(support|unknown|unrecognized|unexpected).{,40}\b(tools?|function.calling)\b"
)
_SET_ASIDE = {
    "cut_off": "The reply reached the token limit, so none of it was used.",
    "looping": "The reply kept repeating itself, so none of it was used.",
    "tool_markup": "The model wrote a tool call in a form that cannot run, so it was sent back.",
    "shown_patch": "The model wrote a patch in a block that does not run, so it was sent back.",
    "may_be_offer": "That block may be meant for you, so it was not run, and the model is asked.",
    "only_announces": "The model did nothing yet, so it is asked to go on.",
}
_PARTS: dict[ContextPart, str] = {
    "reasoning": "The model's earlier reasoning has",
    "old_images": "The earlier images have",
    "new_images": "The latest images have",
    "output": "The latest output has",
    "failed_turn": "The end of the previous turn has",
    "latest": "What it was last told has",
}


class ReplyStreamer:
    def __init__(
        self,
        model: Callable[[], Model],
        conversation: Conversation,
        compactor: Compactor,
        budget: Budget,
        form: ActionForm,
        emit: Sink,
    ) -> None:
        self._budget = budget
        self._model = model
        self._conversation = conversation
        self._compactor = compactor
        self._form = form
        self._emit = emit

    @property
    def is_weak(self) -> bool:
        return self._model().is_small

    async def reply(self, step: int, judge: Judge = lambda reply, _: reply) -> Reply:
        for tries in range(_TRIES_IF_EMPTY):
            if tries:
                self._emit(Notice("The model's reply was empty. Asking again.", "warning"))
            reader, completion = await self._complete(step)
            if completion.ending and completion.stop == "refused":
                self._withdraw("latest", "The model refused")  # or it would refuse again
                why = f" ({one_line(completion.ending.detail, 500)})" * bool(
                    completion.ending.detail
                )
                remedy = "Reword the task, or choose another model with -m or /model."
                raise ModelError(f"The model refused to reply{why}. {remedy}")
            reply = self._with_calls(reader.finish(completion), completion)
            calls = completion.calls if self._form.calls and completion.stop != "malformed" else ()
            if not (calls or reply.flaw):
                reply = judge(reply, read_reply(completion.text, fences_run=False)[1].text)
            if reply.flaw in _SET_ASIDE:
                self._emit(Notice(_SET_ASIDE[reply.flaw], "warning"))
            if reply.text or calls:
                self._emit(Replied(step, reply.text, completion.usage, completion.thoughts, calls))
                return reply
        raise ModelError(
            f"The model gave {_TRIES_IF_EMPTY} empty replies, or only reasoning. "
            "Raise --max-tokens, or choose another model with -m."
        )

    async def aside(self, question: str) -> str:
        """The request starts as a step's does, to hit the cache. The context stays as it is."""
        request = self._conversation.messages(then=prompts.remark("aside", question=question))
        try:
            return await whole_text(
                self._model(), request, self._budget, self._emit, self._form.functions
            )
        except ModelError as error:
            raise ModelError(f"The side question got no answer: {error}") from None

    def _with_calls(self, reply: Reply, completion: Completion) -> Reply:
        """A native call runs if it was offered, or is a patch. Any other is sent back, as text."""
        if completion.stop == "malformed":
            return Reply(reply.text or prompts.remark("unreadable_call"), "", (), "tool_markup")
        offered = (function["name"] for function in self._form.functions)
        if completion.stop == "end" and is_written_call(reply.text, offered):
            return dataclasses.replace(reply, flaw="tool_markup")
        if completion.stop != "tool" or reply.flaw == "looping":
            return reply
        if (native := self._form.calls) and completion.calls:
            quoting = read_reply(completion.text, fences_run=False)[1]
            actions = tuple(map(native.action, completion.calls))
            return dataclasses.replace(quoting, actions=actions, flaw=None)
        found = [patch for call in completion.calls if (patch := patch_forms.patch_in(call))]
        if found and len(found) == len(completion.calls) and not reply.flaw:
            codes = (patch_forms.applying(patch, "bash").code for patch in found)
            blocks = (f"```bash\n{code}\n```" for code in codes)
            return read_reply("\n".join([reply.text, *blocks]))[1]
        calls = [shorten(f"{call.name} {call.arguments}", 1000) for call in completion.calls]
        text = "\n".join([reply.text, *calls]).strip()
        return dataclasses.replace(reply, text=text, flaw=reply.flaw or "tool_markup")

    async def _complete(self, step: int) -> tuple[ReplyReader, Completion]:
        """What may have caused a refusal leaves the context only once that has proved to help."""
        self._budget.check()
        await self._compactor.make_room()
        model = self._model()
        left_out: dict[ContextPart, str] = {}  # with the refusal that each answers
        while True:
            context = self._conversation.after(*map(Withdrawn, left_out))
            messages, functions = context.messages(), self._form.functions
            reader = ReplyReader(self._form.fences_run, step, self._emit)
            try:
                completion = await model.complete(
                    messages, self._emit, reader, functions, self._budget.add
                )
            except (RefusedRequestError, NoSuchPathError) as refusal:
                if self._gives_up_calls(refusal):
                    continue
                if not isinstance(refusal, RefusedRequestError):
                    raise
                if part := self._answer_to(refusal, context):
                    left_out[part] = refusal.cause
            else:
                for part, cause in left_out.items():
                    self._withdraw(part, cause)
                self._compactor.calibrate(context, completion)
                return reader, completion

    def _gives_up_calls(self, refusal: ModelError) -> bool:
        """A gateway may not pass on what the model behind it takes."""
        form = self._form
        if not (form.is_automatic and form.calls and _NO_CALLS.search(str(refusal))):
            return False
        self._model().takes_calls = False
        self._emit(Notice("The server takes no native calls, so the model acts by fenced blocks."))
        self._emit(Told(form.instructions()))
        return True

    def _answer_to(self, refusal: RefusedRequestError, sent: Conversation) -> ContextPart | None:
        """Return the part to leave out, or None if the context was cut. Raise if nothing helps."""
        if part := next(filter(sent.holds, refusal.suspects), None):
            return part
        if isinstance(refusal, ContextOverflowError):
            if self._compactor.recover_from_overflow():
                self._emit(Notice("The context overflowed. Retrying with less.", "warning"))
                return None
            # Compaction never cuts a task, even one that is too large.
            if sent.holds("failed_turn"):
                return "failed_turn"
        raise refusal

    def _withdraw(self, part: ContextPart, cause: str) -> None:
        self._emit(Withdrawn(part))
        self._emit(Notice(f"{cause}. {_PARTS[part]} left the context.", "warning"))
