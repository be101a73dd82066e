"""Puts together what a turn is taken with, and sees that each turn has its ending."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence

from codeact_cli.actions.native import Function, NativeCalls
from codeact_cli.agent.compaction import Compactor
from codeact_cli.agent.conversation import Conversation
from codeact_cli.agent.loop import PlanRejectedError, Turn
from codeact_cli.agent.participant import Approval, Check, TurnParticipant
from codeact_cli.agent.replies import ReplyStreamer
from codeact_cli.agent.runner import ActionRunner
from codeact_cli.agent.user import User
from codeact_cli.core import events
from codeact_cli.core.debug import explained
from codeact_cli.core.errors import CodeactError
from codeact_cli.core.records import Action, Message, Outcome, Result
from codeact_cli.core.threads import in_thread
from codeact_cli.features.coaching.feature import Coach
from codeact_cli.features.instructions.feature import SubfolderInstructions
from codeact_cli.features.skills.feature import SkillLoader
from codeact_cli.features.user_hooks.feature import UserHooks
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.session.briefing import briefing_events, system_prompt
from codeact_cli.session.context import SessionContext
from codeact_cli.session.recorder import TurnRecorder


class TurnTaker:
    def __init__(
        self,
        resources: SessionContext,
        interpreter: Interpreter,
        conversation: Conversation,
        recorder: TurnRecorder | None,
        depth: int,
        emit: events.Sink,
    ) -> None:
        config, model = resources.config, resources.model
        self._resources = resources
        self._interpreter = interpreter
        self._conversation = conversation
        self._recorder = recorder
        self._depth = depth
        self._emit = emit
        recording = self._recorder.action if self._recorder else contextlib.nullcontext
        self.user_hooks = UserHooks(resources, recording, not depth, emit)
        self.hooks = self._gather_hooks()
        self.runner = ActionRunner(
            self._interpreter,
            config.agent.languages,
            resources.allowlist,
            self.hooks,
            resources.user,
            recording,
            resources.environment.ready_for,
            emit,
        )
        budget, variables = resources.budget, self._interpreter.variables
        native = _native_calls(resources)
        functions = native.definitions if native else ()
        self.compactor = Compactor(
            conversation, model, budget, variables, functions, self.hooks, emit
        )
        self.replies = ReplyStreamer(model, conversation, self.compactor, budget, native, emit)

    async def take(
        self, work: Callable[[Turn], Awaitable[None]], own_hooks: Sequence[TurnParticipant] = ()
    ) -> Result:
        """Every way out emits `Finished`: a failure, a cancellation and a bug too."""
        resources, spent_before = self._resources, self._resources.budget.spent
        user = User() if self._depth else resources.user  # what they add is for the main agent
        hooks = [*self.hooks, *own_hooks]
        turn = Turn(self.replies, self.runner, hooks, user, resources.config.agent, self._emit)
        if not self._depth:
            resources.delegation.start_turn()

        def finish(error: CodeactError | None = None, *, stopped: bool = False) -> Result:
            spent = resources.budget.spent - spent_before
            result = Result.of(error, turn.answer, turn.steps, spent)
            if stopped:
                result = Result("interrupted", None, turn.steps, spent, exit_status=130)
            try:
                if self._recorder:
                    self._recorder.report_changes()
            finally:
                self._emit(events.Finished(result))
            return result

        async with self._recorder.turn() if self._recorder else contextlib.nullcontext():
            try:
                await work(turn)
                await self._close_archives()
            except PlanRejectedError:
                return finish(stopped=True)
            except asyncio.CancelledError:
                finish(stopped=True)
                raise
            except Exception as error:
                return finish(explained(error))
            return finish()

    async def check(self, command: str, step: int) -> Outcome:
        """In an interpreter of its own, so that the model's `cd` or functions cannot sway it."""
        checker = Interpreter(self._resources.sandbox, self._resources.config.sandbox, "check")
        outcome = await self.runner.run(step, Action("bash", command), "check", checker)
        await checker.discard()
        return outcome

    async def brief(self) -> None:
        system = Message("system", await in_thread(system_prompt, self._resources, self._emit))
        examples = [message for hook in self.hooks for message in hook.examples()]
        for event in briefing_events((system, *examples), self._conversation):
            self._emit(event)

    def _gather_hooks(self) -> list[TurnParticipant]:
        resources, config = self._resources, self._resources.config.agent
        hooks: list[TurnParticipant] = []
        hooks.append(Coach(config, resources.model, resources.sandbox, self._emit))
        hooks.append(SubfolderInstructions(self._interpreter, self._conversation, self._emit))
        hooks.append(SkillLoader(resources.skills, self._conversation, self._emit))
        if not self._depth:
            hooks += resources.hooks
            hooks += [Check(config.check, self.check, self._interpreter)] if config.check else []
        hooks.append(self.user_hooks)  # after those that can refuse an answer, before any question
        hooks.append(Approval(resources.user, resources.needs_approval))
        return hooks

    async def _close_archives(self) -> None:
        """Within a run's only turn, or undo would take their last bytes for the user's edit."""
        resources = self._resources
        if resources.config.store.is_one_shot and resources.sandbox.has_open_files:
            async with self._recorder.action() if self._recorder else contextlib.nullcontext():
                await self._interpreter.close_archives()


def _native_calls(resources: SessionContext) -> NativeCalls | None:
    if resources.config.agent.actions == "code":
        return None
    tools = [Function(t.name, t.description, t.parameters) for t in resources.tools.values()]
    return NativeCalls(resources.config.agent.languages, tools)
