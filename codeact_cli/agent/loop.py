"""A turn: ask the model, run its code, show it the output, until it answers."""

import asyncio
from collections.abc import Sequence

from codeact_cli.agent import prompts
from codeact_cli.agent.gates import Gate, Proposal
from codeact_cli.agent.performer import Outcome, Performer
from codeact_cli.agent.repeats import Repeats
from codeact_cli.agent.replies import Replier
from codeact_cli.errors import CodeactError, LimitError, ModelError
from codeact_cli.events import Asked, Finished, Notice, Sink, Told
from codeact_cli.records import Answer, Result
from codeact_cli.settings import Settings


class Turn:
    def __init__(
        self,
        replier: Replier,
        performer: Performer,
        gates: Sequence[Gate],
        settings: Settings,
        emit: Sink,
    ) -> None:
        self._replier = replier
        self._performer = performer
        self._gates = gates
        self._settings = settings
        self._emit = emit
        self._repeats = Repeats()
        self._steps = 0
        self._last_outcome: Outcome | None = None
        self._answer: Answer | None = None

    async def take(self, asked: Asked) -> Result:
        """Every way out, cancellation included, emits `Finished`."""
        self._emit(asked)
        try:
            async with asyncio.timeout(self._settings.max_time):
                await self._work()
        except TimeoutError:
            limit = f"{self._settings.max_time:g} s"
            return self._finish(LimitError(f"Stopped after {limit}. Raise --max-time to go on."))
        except CodeactError as error:
            return self._finish(error)
        except asyncio.CancelledError:
            self._emit(Finished(Result("interrupted", None, self._steps, self._replier.spent)))
            raise
        return self._finish()

    async def _work(self) -> None:
        while self._steps < self._settings.max_steps:
            if proposed := await self._step():
                self._answer = await self._pass_gates(proposed)
            if self._answer:
                return
        await self._ask_where_things_stand()
        raise LimitError(f"Stopped after {self._steps} steps. Raise --max-steps to go on.")

    async def _step(self) -> Answer | None:
        reply = await self._replier.reply(self._steps + 1)
        self._steps += 1
        if not reply.actions and not reply.flaw:
            return Answer(reply.text)

        if outcome := await self._performer.perform_all(self._steps, reply.actions):
            self._last_outcome = outcome
            if outcome.answer:
                return outcome.answer
            if warning := self._repeats.review(outcome):
                self._emit(Told(warning))
        if reply.flaw:
            self._emit(Told(prompts.remark(reply.flaw)))
        return None

    async def _pass_gates(self, answer: Answer) -> Answer | None:
        for gate in self._gates:
            verdict = await gate(Proposal(answer, self._steps, self._last_outcome))
            if isinstance(verdict, str):
                self._emit(Told(verdict))
                return None
            answer = verdict
        return answer

    async def _ask_where_things_stand(self) -> None:
        self._emit(Told(prompts.remark("last_call")))
        try:
            reply = await self._replier.reply(self._steps + 1)
        except ModelError as error:  # the limit is still what ended the turn
            self._emit(Notice(str(error), "warning"))
        else:
            self._answer = Answer(reply.prose) if reply.prose else None

    def _finish(self, error: CodeactError | None = None) -> Result:
        result = Result.of(error, self._answer, self._steps, self._replier.spent)
        self._emit(Finished(result))
        return result
