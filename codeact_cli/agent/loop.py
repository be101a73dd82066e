"""A turn: ask the model, run its code, show it the output, until it answers."""

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Callable, Sequence

from codeact_cli.actions.parser import Flaw, Reply
from codeact_cli.agent import intent, prompts
from codeact_cli.agent.limits import Repeats
from codeact_cli.agent.participant import Rejection, Step, TurnParticipant
from codeact_cli.agent.replies import ReplyStreamer
from codeact_cli.agent.runner import ActionRunner
from codeact_cli.config.sections import AgentConfig
from codeact_cli.core.errors import BlockedError, LimitError, ModelError
from codeact_cli.core.events import Asked, Notice, Replied, ReplyStarted, Sink, TextDelta, Told
from codeact_cli.core.questions import Question, User
from codeact_cli.core.records import Answer, Outcome, Result, Usage
from codeact_cli.core.text import counted

_FEW = 10  # steps


class Turn:
    """However a turn ends, `steps` and `answer` say how far it came."""

    def __init__(
        self,
        replies: ReplyStreamer,
        runner: ActionRunner,
        participants: Sequence[TurnParticipant],
        user: User,
        config: AgentConfig,
        emit: Sink,
    ) -> None:
        self.steps = 0
        self.answer: Answer | None = None
        self._replies = replies
        self._runner = runner
        self._participants = participants
        self._user = user
        self._config = config
        self._emit = emit
        self._most_steps = config.max_steps
        self._repeats = Repeats()
        self._last_outcome: Outcome | None = None
        self._doubts: set[Flaw] = set()  # that have been raised since the last action

    async def take(self, asked: Asked, before_work: Callable[["Turn"], Awaitable[None]]) -> None:
        for participant in self._participants:
            asked = await participant.before_turn(asked)
        self._emit(dataclasses.replace(asked, time=time.time_ns()))
        try:
            async with asyncio.timeout(self._config.max_time) as limit:
                await before_work(self)
                await self._work()
        except TimeoutError:
            if not limit.expired():
                raise
            seconds = f"{self._config.max_time:g} s"
            raise LimitError(f"Stopped after {seconds}. Raise --max-time to go on.") from None

    def conclude(self, result: Result) -> None:
        """End with what another agent came to, as if it were this one's own reply."""
        self.steps, self.answer = result.steps, result.answer
        if self.answer:
            step, text = max(self.steps, 1), self.answer.text
            self._emit(ReplyStarted(step, fences_run=False))
            self._emit(TextDelta(step, text))
            self._emit(Replied(step, text, Usage()))
        if result.status != "answered":
            raise (LimitError if result.status == "limit" else ModelError)(result.reason)

    async def draft(self, runner: ActionRunner, what: str) -> str:
        """Let the model work with another runner until it replies in prose, and return that.

        These replies are all step 0, and only those that run code count towards the limit.
        """
        while await self._may_take_step():
            reply = await self._replies.reply(0)
            if prose := await self._act_on(reply, runner, 0):
                return prose.text
            self.steps += 1
            for participant in self._participants:
                await participant.after_step(Step(self.steps, reply.actions, self._last_outcome))
        raise LimitError(self._out_of_steps(f"No {what}"))

    async def _work(self) -> None:
        while await self._may_take_step():
            for text in self._user.interjections():
                await self._pass_on(text)
            left = self._most_steps - self.steps
            if left == min(self._config.max_steps // 3, _FEW):
                self._emit(Told(prompts.remark("few_steps", steps=counted(left, "step"))))
            reply = await self._replies.reply(self.steps + 1, self._doubt)
            self.steps += 1
            proposed = await self._act_on(reply, self._runner, self.steps)
            step = Step(self.steps, reply.actions, self._last_outcome)
            if proposed and (accepted := await self._judge(proposed, step)):
                self.answer = accepted
                return
            for participant in self._participants:
                await participant.after_step(step)
        await self._ask_where_things_stand()
        raise LimitError(self._out_of_steps("Stopped"))

    def _doubt(self, reply: Reply, text: str) -> Reply:
        """Send an unclear reply back once. If it is as unclear again, it is the answer."""
        # A weak model often speaks to the user of the very code that it means to run.
        must_close = self._replies.is_weak and not self._last_outcome
        flaw: Flaw
        if reply.actions and intent.may_be_offer(text, must_close):
            flaw = "may_be_offer"
        elif (
            not reply.actions
            and self.steps + 1 < self._most_steps
            and intent.only_announces(reply.answer or text, has_acted=bool(self._last_outcome))
        ):
            flaw = "only_announces"
        else:
            return reply
        is_again, self._doubts = flaw in self._doubts, self._doubts | {flaw}
        return Reply(text, text, (), None if is_again else flaw, reply.answer)

    async def _pass_on(self, interjection: str) -> None:
        try:
            additions = [
                await participant.admit(interjection) for participant in self._participants
            ]
        except BlockedError as error:
            self._emit(Notice(str(error), "warning"))
            return
        for text in filter(None, additions):
            self._emit(Told(text))
        self._emit(Told(prompts.remark("interjection", text=interjection), by_user=True))

    def _out_of_steps(self, start: str) -> str:
        said = f"{start} after {counted(self.steps, 'step')}. Raise --max-steps to go on."
        return f"{said} {self._repeats.obstacle}".rstrip()

    async def _may_take_step(self) -> bool:
        if self.steps >= self._most_steps:
            text = f"The turn has taken {counted(self.steps, 'step')}. Go on?"
            if await self._user.agrees(Question("more_steps", text)):
                self._most_steps += self._config.max_steps
        return self.steps < self._most_steps

    async def _act_on(self, reply: Reply, runner: ActionRunner, step: int) -> Answer | None:
        if not reply.actions and not reply.flaw:
            return Answer(reply.answer or reply.text)

        if outcome := await runner.run_all(step, reply.actions):
            self._last_outcome, self._doubts = outcome, set()
            if warning := self._repeats.review(outcome):
                self._emit(Told(warning))
            if outcome.answer:
                return outcome.answer
        if reply.flaw:
            self._emit(Told(prompts.remark(reply.flaw)))
        return None

    async def _judge(self, answer: Answer, step: Step) -> Answer | None:
        for participant in self._participants:
            verdict = await participant.on_answer(answer, step)
            if isinstance(verdict, Rejection):
                self._emit(Told(verdict.reason))
                self._emit(Notice(f"Sent back: {verdict.reason.splitlines()[0]}"))
                self._repeats.note_rejection(verdict.cause)
                return None
            answer = verdict
        return answer

    async def _ask_where_things_stand(self) -> None:
        self._emit(Told(prompts.remark("last_call")))
        try:
            reply = await self._replies.reply(self.steps + 1)
        except ModelError as error:  # The limit is still what ended the turn.
            self._emit(Notice(str(error), "warning"))
            return
        if reply.flaw == "tool_markup":
            return
        if reply.prose and self._config.schema:  # Only valid JSON may reach stdout.
            self._emit(Notice(reply.prose))
        elif reply.prose:
            self.answer = Answer(reply.prose)
