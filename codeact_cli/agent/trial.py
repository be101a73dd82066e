"""`doctor --live`: a short conversation that tries what a session needs of its model."""

import io
import random
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from codeact_cli.actions.parser import Reply
from codeact_cli.agent import prompts
from codeact_cli.agent.action_form import ActionForm
from codeact_cli.agent.conversation import Conversation
from codeact_cli.agent.reply_reading import ReplyReader
from codeact_cli.config.sections import AgentConfig
from codeact_cli.core import events
from codeact_cli.core.images import ImageStore
from codeact_cli.core.records import Action, Message, Observation, Usage
from codeact_cli.core.text import counted, one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.model.model import Model

_COLOURS = ("red", "green", "blue", "yellow")
_PADDING = "This line only makes the prompt long enough to be cached.\n"
_TOKENS_OF_PADDING = 10  # Each line of padding has at least this many.


class TrialResult(NamedTuple):
    subject: str
    has_passed: bool
    detail: str


class Trial:
    """None of the model's code runs. It is handed an output that it could not have guessed."""

    def __init__(self, model: Model, config: AgentConfig, emit: events.Sink) -> None:
        self._model = model
        self._emit = emit
        self._conversation = Conversation()
        in_python = AgentConfig(actions=config.actions, no_bash=True)
        self._form = ActionForm(in_python, lambda: model, self._conversation)
        self.spent = Usage()

    async def outcomes(self) -> AsyncIterator[TrialResult]:
        """A failure of the provider is raised."""
        how = f"{prompts.system('role')}\n{self._form.instructions()}"
        # A local server has no cache to report, and reads slowly.
        lines = 0 if self._model.is_small else self._model.least_cached // _TOKENS_OF_PADDING
        system = Message("system", f"{_PADDING * lines}{how}\n{prompts.system('answer')}")
        self._conversation.apply(events.Briefed((system,)))

        reply, actions = await self._ask(events.Asked(prompts.remark("trial_task")))
        if not actions:
            yield TrialResult(
                "block", False, f"It wrote no code, but {_quoted(reply)}. Try --coaching on."
            )
            return
        form = "by a native call" if actions[0].call_id else "in a fence"
        yield TrialResult("block", True, f"it wrote {one_line(actions[0].code, 60)}, {form}")

        number = str(random.randrange(1000, 10_000))
        self._conversation.apply(events.ActionStarted(1, actions[0]))
        reply, _ = await self._ask(events.Observed(1, Observation("ok", number)))
        yield _judge("next step", number, reply, "it read the output")
        if self._model.takes_images:
            yield await self._show_image()
        if not self._model.is_small:
            yield self._judge_cache()

    async def _show_image(self) -> TrialResult:
        colour = random.choice(_COLOURS)
        with tempfile.TemporaryDirectory(prefix="codeact-trial-") as folder:
            path = ImageStore(lambda: Path(folder)).add(await in_thread(_square, colour))
            reply, _ = await self._ask(events.Asked(prompts.remark("trial_image"), images=(path,)))
        return _judge("image", colour, reply, "it saw the colour")

    def _judge_cache(self) -> TrialResult:
        if cached := self.spent.cached_tokens:
            return TrialResult("cache", True, f"{counted(cached, 'token')} came from the cache")
        return TrialResult("cache", False, "No hit was reported. Long sessions may cost more.")

    async def _ask(self, event: events.Event) -> tuple[Reply, tuple[Action, ...]]:
        self._conversation.apply(event)
        native, reader = self._form.calls, ReplyReader(self._form.fences_run)
        messages, functions = self._conversation.messages(), self._form.functions
        completion = await self._model.complete(messages, self._emit, reader, functions, self._pay)
        reply, calls = reader.finish(completion), completion.calls if native else ()
        replied = events.Replied(0, reply.text, completion.usage, completion.thoughts, calls)
        self._conversation.apply(replied)
        return reply, tuple(map(native.action, calls)) if native and calls else reply.actions

    def _pay(self, usage: Usage) -> None:
        self.spent += usage


def _judge(subject: str, expected: str, reply: Reply, success: str) -> TrialResult:
    if expected in reply.text.lower().replace(",", ""):
        return TrialResult(subject, True, success)
    return TrialResult(subject, False, f"The answer was {expected}, but it said {_quoted(reply)}.")


def _quoted(reply: Reply) -> str:
    cut = " before the token limit" if reply.flaw == "cut_off" else ""
    return f'"{one_line(reply.text, 80)}"{cut}'


def _square(colour: str) -> bytes:
    from PIL import Image

    Image.new("RGB", (64, 64), colour).save(png := io.BytesIO(), "png")
    return png.getvalue()
