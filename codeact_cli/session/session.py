"""One conversation with one sandbox. Every front end, and every sub-agent, works through this."""

import asyncio
import contextlib
import functools
import shlex
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from codeact_cli.agent import prompts
from codeact_cli.agent.attachments import Attacher, SentFile
from codeact_cli.agent.conversation import Conversation, Entry
from codeact_cli.agent.loop import Turn
from codeact_cli.agent.participant import TurnParticipant
from codeact_cli.agent.tool_calls import ToolCalls
from codeact_cli.config.forms import Port
from codeact_cli.core import events
from codeact_cli.core.bus import MAIN_AGENT, Subscriber, of_agent
from codeact_cli.core.errors import UsageError
from codeact_cli.core.records import Action, Outcome, Result, Usage
from codeact_cli.core.threads import in_thread, uninterrupted
from codeact_cli.features.plan.feature import planning
from codeact_cli.features.review.feature import NOTHING_TO_REVIEW, for_reviewer, review_task
from codeact_cli.features.skills.finding import Skill
from codeact_cli.sandbox.inputs import describe_inputs, supply_inputs
from codeact_cli.sandbox.interpreter import Interpreter, Variable
from codeact_cli.session.context import SessionContext
from codeact_cli.session.recorder import TurnRecorder
from codeact_cli.session.turns import TurnTaker
from codeact_cli.store.session_log import SessionLog
from codeact_cli.store.store import StoredSession
from codeact_cli.undo.forking import fork
from codeact_cli.undo.outline import PastTurn
from codeact_cli.undo.working_copy import Extent

MAX_DEPTH = 2


@dataclass(frozen=True)
class SessionStatus:
    id: str
    model: str
    effort: str | None
    sandbox: str
    is_on_copy: bool
    window: int  # the model's, in tokens
    context_used: float  # as a share of that
    spent: Usage


class Session:
    """`Runtime.open` makes one. Calls that change it take turns, and closing it cancels them."""

    def __init__(
        self,
        resources: SessionContext,
        log: SessionLog | None = None,
        depth: int = 0,
    ) -> None:
        """Without a `log`, there is no undo. A sub-agent has a `depth` above 0."""
        config, sandbox = resources.config, resources.sandbox
        self._resources = resources
        self._depth = depth
        self._name = f"agent-{next(resources.sub_agent_numbers)}" if depth else MAIN_AGENT
        self._emit = emit = resources.bus.emitter(self._name)
        self._one_at_a_time = asyncio.Lock()
        self._stoppable: asyncio.Task[object] | None = None  # which holds that lock
        self._is_closed = False
        self._conversation = conversation = Conversation()
        self._interpreter = Interpreter(sandbox, config.sandbox, self._name, resources.images)
        kept = log.stored.inputs if log else None
        self._attacher = Attacher(sandbox, resources.images, config.workspace.workspace, kept)
        self._recorder = None
        if log:
            self._recorder = TurnRecorder(
                log, self._interpreter, conversation, config, resources.user.sees_edits, emit
            )
        self._turns = TurnTaker(
            resources, self._interpreter, conversation, self._recorder, depth, emit
        )

    async def __aenter__(self) -> Self:
        resources = self._resources
        self._unsubscribe = self.subscribe(of_agent(self._name, self._follow))
        own_tools = resources.delegation.tools(self._ask_sub_agent)
        ToolCalls(resources.tools, own_tools, self._interpreter, resources.user, self._emit).offer()
        if not self._depth:
            await resources.skills.find()
        if self._recorder:
            await self._recorder.resume()
            await self._put_inputs_back()
        await self._turns.brief()
        await self._turns.user_hooks.start("resume" if self._conversation.entries else "startup")
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_closed = True
        self.cancel()
        await uninterrupted(self._one_at_a_time.acquire())
        self._one_at_a_time.release()
        self._unsubscribe()
        if self._recorder:
            self._recorder.close()
        if self._depth:  # the main agent's goes with the sandbox
            del self._resources.sandbox.functions[self._name]
            await self._interpreter.discard()
        await self._turns.user_hooks.end("exit")
        if not self._depth:
            self._resources.sandbox.inputs.close()

    def subscribe(self, subscriber: Subscriber) -> Callable[[], None]:
        """Return the function that ends the subscription."""
        return self._resources.bus.subscribe(subscriber)

    # Turns

    async def ask(
        self,
        task: str,
        files: Sequence[Path | SentFile] = (),
        *,
        piped: AsyncIterator[bytes] | None = None,
        quote: bool = False,
        plan: bool = False,
        hooks: Sequence[TurnParticipant] = (),
    ) -> Result:
        """Take a turn. With `quote`, the model gets short files whole, rather than a preview.

        If a file cannot be attached or a hook drops the task, that is raised, and no turn begins.
        Any later failure is a result. `hooks` judge this turn's answer, after the session's own.
        """
        async with self._exclusively():
            asked = await self._attacher.attach(task, files, piped, quote)
            asked = await self._turns.user_hooks.admit(asked)
            plan = plan or (self._resources.config.agent.plan and not self._depth)
            reader = functools.partial(planning, self._resources, self._turns.hooks, self._emit)
            return await self._turns.take(lambda t: t.take(asked, reader if plan else None), hooks)

    def cancel(self) -> None:
        """Cancel the call under way, unless it is an undo or the like, or has had its ending."""
        if self._stoppable and not self._stoppable.cancelling():
            self._stoppable.cancel()

    async def execute(self, action: Action) -> Result:
        """Take a turn that is one action of the user's own. The model sees it afterwards."""

        async def run(_: Turn) -> None:
            self._emit(events.Typed(action, time.time_ns()))
            await self._turns.runner.run(0, action, "user")

        async with self._exclusively():
            return await self._turns.take(run)

    async def install(self, packages: Sequence[str]) -> Result:
        """Take a turn that installs Python packages, which the user has thereby allowed."""
        with self._resources.environment.permissions.granting(packages):
            return await self.execute(
                Action("bash", shlex.join(["pip", "install", "-q", *packages]))
            )

    async def review(self, focus: str = "") -> Result:
        """Take a turn in which an agent that cannot write reviews the uncommitted changes.

        It starts from a fresh context. Only its findings enter this one.
        """

        task = f"Review the uncommitted changes. {focus}".strip()

        async def run(turn: Turn) -> None:
            self._emit(events.Asked(task, time=time.time_ns()))
            self._emit(events.Working("Reviewing"))
            async with (
                for_reviewer(self._resources) as resources,
                self._sub_agent(resources, MAX_DEPTH) as reviewer,
            ):
                own_diff = functools.partial(self.diff, "session")
                asking = await review_task(resources, self.status.window, own_diff, focus)
                result = await reviewer.ask(asking) if asking else NOTHING_TO_REVIEW
            turn.conclude(result)

        async with self._exclusively():
            await self._turns.user_hooks.submit(task)
            return await self._turns.take(run)

    async def aside(self, question: str) -> str:
        """Answer from the context, during a turn too. Nothing runs, and nothing is kept."""
        await self._turns.user_hooks.submit(question)
        return await self._turns.replies.aside(question)

    async def check(self, command: str) -> Outcome:
        """Run a command between turns. Undo takes no note of what it changes."""
        async with self._exclusively():
            return await self._turns.check(command, 0)

    # What it holds

    @property
    def status(self) -> SessionStatus:
        resources = self._resources
        return SessionStatus(
            id=resources.id,
            model=resources.model().name,
            effort=resources.model().effort,
            sandbox=resources.sandbox.backend.name,
            is_on_copy=resources.config.sandbox.copy,
            window=self._turns.compactor.window,
            context_used=self._turns.compactor.fullness,
            spent=resources.budget.spent,
        )

    @property
    def context(self) -> Sequence[Entry]:
        """The conversation as the model has it."""
        return tuple(self._conversation.entries)

    @property
    def skills(self) -> Sequence[Skill]:
        """Those that a task of the form `/NAME arguments` invokes."""
        return [skill for skill in self._resources.skills.all if skill.is_for_user]

    @property
    def stored(self) -> StoredSession:
        return self._needed_recorder().stored

    async def variables(self) -> list[Variable]:
        return await self._interpreter.variables()

    async def diff(self, extent: Extent = "last_turn") -> list[str]:
        """Under --copy, all that waits in the copy takes the place of a turn's changes."""
        return await in_thread(list, self._needed_recorder().diff(extent))

    async def turns(self) -> list[PastTurn]:
        return await in_thread(self._needed_recorder().turns)

    async def fork(self, number: int | None = None) -> str:
        """Return the id of a new session, which is this one as it was after that turn."""
        async with self._exclusively(may_stop=False):
            return (await in_thread(fork, self.stored, number)).id

    # Changes between turns

    async def undo(self) -> None:
        """Take back the last turn's files, variables and messages."""
        async with self._exclusively(may_stop=False):
            await self._needed_recorder().undo()
            await self._put_inputs_back()
            await self._put_packages_back()

    async def rewind(self, number: int, part: events.Part = "all") -> None:
        """Go back to before that turn, counted from 1."""
        async with self._exclusively(may_stop=False):
            await self._needed_recorder().rewind(number, part)
            await self._put_inputs_back()
            if part != "conversation":
                await self._put_packages_back()

    async def redo(self) -> None:
        async with self._exclusively(may_stop=False):
            await self._needed_recorder().redo()
            await self._put_inputs_back()

    async def apply(self) -> None:
        """Bring the changes that wait in the copy into the workspace."""
        async with self._exclusively(may_stop=False):
            await self._needed_copy().apply()

    async def discard(self) -> None:
        async with self._exclusively(may_stop=False):
            await self._needed_copy().discard()

    async def set_model(self, name: str) -> None:
        async with self._exclusively():
            await self._resources.model.switch(name)
            await self._turns.brief()

    async def set_effort(self, effort: str | None) -> None:
        """None leaves it to the provider."""
        async with self._exclusively():
            await self._resources.model.set_effort(effort)

    def allow_import(self, module: str) -> None:
        self._turns.runner.allow_import(module)

    async def publish(self, port: Port) -> None:
        await self._resources.ports.publish(port)

    async def compact(self) -> None:
        """Replace all but the last step by a summary."""
        async with self._exclusively():
            await self._turns.compactor.summarise(1)

    async def clear(self) -> None:
        """Forget the conversation. The sandbox stays as it is."""
        async with self._exclusively():
            await self._turns.user_hooks.end("clear")
            self._emit(events.Cleared())
            await self._resources.skills.find()
            await self._turns.brief()
            await self._turns.user_hooks.start("clear")

    async def reset(self) -> None:
        """Start a new sandbox. The conversation stays as it is."""
        async with self._exclusively():
            sandbox = self._resources.sandbox
            await sandbox.restart()
            await supply_inputs(sandbox)
            self._emit(events.Told(" ".join([prompts.remark("reset"), *describe_inputs(sandbox)])))
            if self._recorder:
                await self._recorder.note_reset()

    @contextlib.asynccontextmanager
    async def _exclusively(self, may_stop: bool = True) -> AsyncIterator[None]:
        async with self._one_at_a_time:
            if self._is_closed:
                raise UsageError("The session has been closed. Open another.")
            self._stoppable = asyncio.current_task() if may_stop else None
            try:
                yield
            finally:
                self._stoppable = None

    async def _put_inputs_back(self) -> None:
        if self.stored.log.exists():
            await self._attacher.resume(self.stored.standing_events(), self._emit)

    async def _put_packages_back(self) -> None:
        if await self._resources.environment.drop_edits():
            recovered = await self._interpreter.restart()
            text = f"Python was restarted, as it may have loaded an edited package. {recovered}"
            self._emit(events.Notice(text))
            self._emit(events.Told(text))

    def _follow(self, event: events.Event) -> None:
        self._conversation.apply(event)
        if isinstance(event, events.Finished):
            self._stoppable = None  # what is left is the saving of the variables

    async def _ask_sub_agent(self, task: str) -> Result:
        if self._depth >= MAX_DEPTH:
            raise RuntimeError(f"sub-agents may be nested {MAX_DEPTH} deep. Do this one yourself")
        async with self._sub_agent(self._resources, self._depth + 1) as sub_agent:
            return await sub_agent.ask(task)

    @contextlib.asynccontextmanager
    async def _sub_agent(self, resources: SessionContext, depth: int) -> AsyncIterator["Session"]:
        async with Session(resources, depth=depth) as sub_agent:
            noting = _noting_actions(sub_agent._name, resources.bus.emitter())
            unsubscribe = self.subscribe(of_agent(sub_agent._name, noting))
            try:
                yield sub_agent
            finally:
                unsubscribe()

    def _needed_recorder(self) -> TurnRecorder:
        if not self._recorder:
            raise UsageError("With --no-session nothing is stored. Start codeact without it.")
        return self._recorder

    def _needed_copy(self) -> TurnRecorder:
        if not self._resources.config.sandbox.copy:
            raise UsageError("Without --copy, changes go straight into the workspace. See /undo.")
        return self._needed_recorder()


def _noting_actions(agent: str, emit: events.Sink) -> events.Sink:
    """A sub-agent's words stay in its own context. The session's history notes what it ran."""
    started: list[Action] = []

    def note(event: events.Event) -> None:
        if isinstance(event, events.ActionStarted):
            started.append(event.action)
        elif isinstance(event, events.Observed) and event.origin != "check":
            emit(events.Delegated(agent, started.pop(), event.observation))

    return note
