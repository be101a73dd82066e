"""Has the model write a plan before it works, and puts that plan to the user.

Until the plan is accepted, the model's code runs in a second sandbox, which can only read. The
session's own sandbox cannot change its mounts, and restarting it would end the user's servers.
"""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from codeact_cli.agent.participant import Rejection, TurnParticipant
from codeact_cli.core.errors import TurnStoppedError
from codeact_cli.core.events import Notice, Told
from codeact_cli.core.questions import Choice, Decision, Question
from codeact_cli.core.records import Action
from codeact_cli.session.command import Command, Task
from codeact_cli.session.feature import Feature

if TYPE_CHECKING:
    from codeact_cli.agent.loop import Turn
    from codeact_cli.agent.runner import ActionRunner

_WITH_CODE = (
    "First make a plan. You may read and run code for that, but until the plan is accepted your "
    "code runs in a separate sandbox, where the workspace is read-only and there are no tools and "
    "none of your earlier variables. When you know enough, reply with a short numbered plan and no "
    "code."
)
_WITHOUT_CODE = "First write a short numbered plan, and no code: nothing will run yet."
_AMENDED = "The user wants the plan changed: {change}\nWrite the new plan."
_ACCEPTED = "The plan is accepted. Carry it out now. What you defined while planning is gone."
_REJECTED = "The user rejected the plan. Do not carry it out."
_CHOICES = (
    Choice("yes", "Follow it"),
    Choice("amend", "Amend", words="HOW", asks_for_words="What should change?", needs_words=True),
    Choice("no", "No, keep planning"),
)


class Plan(Feature):
    def for_sub_agent(self) -> None:
        return None

    def commands(self) -> list[Command]:
        summary = "Agree on a plan first, for this task or the next."
        return [Command("plan", "[TASK]", summary, self._with_plan)]

    async def before_work(self, turn: Turn) -> None:
        if not self.session.config.agent.plan:
            return
        async with self._reading_runner() as runner:
            decision = await self._put_to_user(await turn.draft(runner, "plan"))
            while decision.choice == "amend":
                self.emit(Told(_AMENDED.format(change=decision.words), by_user=True))
                decision = await self._put_to_user(await turn.draft(runner, "plan"))
        if decision.choice == "no":
            self.emit(Told(_REJECTED))
            raise TurnStoppedError
        self.emit(Told(_ACCEPTED))

    async def _with_plan(self, task: str) -> Task:
        if not task:
            self.emit(Notice("The next task starts with a plan."))
        return Task(task, {"plan": True})

    async def _put_to_user(self, plan: str) -> Decision:
        question = Question(
            "plan",
            "Follow this plan?",
            _CHOICES,
            subject=plan,
            widens=False,
            unattended="yes",
            topic="switch_mode",
        )
        return await self.user.ask(question)

    @contextlib.asynccontextmanager
    async def _reading_runner(self) -> AsyncIterator[ActionRunner]:
        """The runner offers no tools, since a tool or a sub-agent could change the workspace."""
        session = self.session
        if not session.sandbox.backend.confines:
            self.emit(Told(_WITHOUT_CODE))
            yield session.new_runner(session.interpreter, [_NothingRuns()])
            return
        self.emit(Told(_WITH_CODE))
        async with session.sandbox.read_only_twin() as twin:
            yield session.new_runner(session.new_interpreter(twin), session.features)


class _NothingRuns(TurnParticipant):
    async def before_action(self, action: Action) -> Rejection:
        return Rejection(_WITHOUT_CODE)
