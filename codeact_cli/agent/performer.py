"""Carries out the actions of a reply, as far as the session's rules allow."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from codeact_cli.actions.allowlist import Allowlist
from codeact_cli.agent import prompts
from codeact_cli.events import ActionStarted, Notice, Observed, Printed, Sink, Told
from codeact_cli.records import Action, Answer, Observation
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.settings import Settings
from codeact_cli.text import shorten

_ANSWER_PREVIEW = 500
_TIME_TO_STOP = 5


@dataclass(frozen=True)
class Outcome:
    """The last action of a step, and what came of it."""

    action: Action
    observation: Observation
    answer: Answer | None = None

    @property
    def failed(self) -> bool:
        return self.observation.status != "ok"


class Performer:
    def __init__(
        self, interpreter: Interpreter, allowlist: Allowlist, settings: Settings, emit: Sink
    ) -> None:
        self.interpreter = interpreter
        self.allowlist = allowlist
        self._settings = settings
        self._emit = emit

    async def perform_all(self, step: int, actions: Sequence[Action]) -> Outcome | None:
        """Run them in order, up to the first failure or answer."""
        outcome = None
        for number, action in enumerate(actions, 1):
            outcome = await self._perform(step, action)
            if outcome.answer:
                break
            if outcome.failed and (left := len(actions) - number):
                self._emit(Told(prompts.remark("not_run", failed=number, count=left)))
                break
        return outcome

    async def _perform(self, step: int, action: Action) -> Outcome:
        if action.language not in self._settings.languages:
            return self._deny(
                step, action, prompts.remark("language_off", language=action.language)
            )
        outcome = await self.run(step, action)
        if module := outcome.observation.refused_import:
            self._emit(Notice(f"To let the model import it, pass --allow-import {module}."))
        return outcome

    def _deny(self, step: int, action: Action, reason: str) -> Outcome:
        observation = Observation("denied", reason, note=reason)
        self._emit(ActionStarted(step, action))
        self._emit(Observed(step, observation))
        return Outcome(action, observation)

    async def run(self, step: int, action: Action) -> Outcome:
        """If cancelled, stop the action and still record what it did."""
        self._emit(ActionStarted(step, action))
        stop = asyncio.Event()
        running = asyncio.create_task(
            self.interpreter.run(
                action, self.allowlist.policy(), lambda text: self._emit(Printed(text)), stop
            )
        )
        try:
            observation = await asyncio.shield(running)
        except asyncio.CancelledError:
            stop.set()
            observation = Observation("interrupted", "Interrupted.", note="Interrupted.")
            with contextlib.suppress(TimeoutError, asyncio.CancelledError):
                observation = await asyncio.wait_for(running, _TIME_TO_STOP)
            self._emit(Observed(step, observation))
            raise
        if answer := self.interpreter.answer:
            given = f"Final answer: {shorten(answer.text, _ANSWER_PREVIEW)}"
            output = "\n".join(filter(None, [observation.output.rstrip(), given]))
            observation = dataclasses.replace(observation, output=output)
        self._emit(Observed(step, observation))
        return Outcome(action, observation, answer)
