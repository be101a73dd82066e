"""One conversation with one sandbox. Every front end, feature and sub-agent works through this."""

import asyncio
import contextlib
import dataclasses
import functools
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codeact_cli.actions.allowlist import Allowlist
from codeact_cli.agent import prompts
from codeact_cli.agent.action_form import ActionForm
from codeact_cli.agent.attachments import Attacher, SentFile
from codeact_cli.agent.compaction import Compactor
from codeact_cli.agent.conversation import Conversation
from codeact_cli.agent.loop import Turn
from codeact_cli.agent.participant import TurnParticipant, with_demand
from codeact_cli.agent.replies import ReplyStreamer
from codeact_cli.agent.runner import ActionRunner
from codeact_cli.agent.tool_calls import ToolCalls
from codeact_cli.config.sections import Config
from codeact_cli.core import events, home
from codeact_cli.core.bus import MAIN_AGENT, Subscriber, of_agent
from codeact_cli.core.debug import explained
from codeact_cli.core.errors import CodeactError, PartialError, TurnStoppedError, UsageError
from codeact_cli.core.images import ImageStore
from codeact_cli.core.questions import User
from codeact_cli.core.records import Action, Outcome, Result, Usage
from codeact_cli.core.threads import in_thread, uninterrupted
from codeact_cli.sandbox.inputs import Inputs
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.session.briefing import briefing_events, opening_notices
from codeact_cli.session.command import Command
from codeact_cli.session.context import SessionContext
from codeact_cli.session.feature import Beginning, Feature
from codeact_cli.session.recorder import TurnRecorder
from codeact_cli.store.store import StoredSession
from codeact_cli.undo.forking import fork
from codeact_cli.undo.outline import PastTurn
from codeact_cli.undo.working_copy import Extent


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
        context: SessionContext,
        features: Sequence[Feature],
        sandbox: Sandbox,
        parent: "Session | None" = None,
        has_tools: bool = True,
    ) -> None:
        """A sub-agent has a `parent`, and has its own conversation and interpreter."""
        config, log = context.config, context.log
        self.context = context
        self.config = config  # During a turn, this holds the turn's own options too.
        self.features = features
        self.sandbox = sandbox
        self.shares_files = bool(parent and parent.sandbox.exchange is sandbox.exchange)
        self.depth: int = parent.depth + 1 if parent else 0
        self.name = f"agent-{next(context.sub_agent_numbers)}" if parent else MAIN_AGENT
        self.emit = context.bus.emitter(self.name)
        self.conversation = Conversation()
        self.images: ImageStore = parent.images if parent else _image_store(context)
        self.allowlist: Allowlist = parent.allowlist if parent else _allowlist(config, sandbox)
        self.interpreter = self.new_interpreter(sandbox)
        for feature in features:
            feature.session = self
        self.tools = [tool for feature in features for tool in feature.tools()] if has_tools else []

        self._inputs = Inputs(sandbox, log.stored.inputs if log and not parent else None)
        self._attacher = Attacher(sandbox, self._inputs, self.images)
        self._recorder = None
        if log and not (parent or config.store.log_only):
            self._recorder = TurnRecorder(
                log, self.interpreter, self.conversation, config, context.user.sees_edits, self.emit
            )
        self.runner = self.new_runner(self.interpreter, features)
        self.form = ActionForm(config.agent, context.model, self.conversation, self.tools)
        self._compactor, self._replies = self._model_side()
        self._one_at_a_time = asyncio.Lock()
        self._stoppable: asyncio.Task[object] | None = None  # the task that holds that lock
        self._is_closed = False
        self._unsubscribe = self.subscribe(of_agent(self.name, self._follow))
        ToolCalls(self.tools, self.interpreter, context.user, self.emit).offer()

    async def start(self, *, has_model: bool = True) -> None:
        if has_model:
            model, backend = self.context.model().name, self.sandbox.backend.name
            max_output = self.interpreter.max_output
            self.emit(events.SessionStarted(self.context.id, model, backend, max_output))
            for notice in await in_thread(list, opening_notices(self)):
                self.emit(notice)
        if self.sandbox.base.recipe.is_custom:
            self.emit(self.sandbox.base.recipe.record)
        for feature in self.features:
            await feature.start()
        self.sandbox.keep_set_up(self._set_up)
        if self._recorder:
            await self._recorder.resume()
            await self._put_inputs_back()
        if has_model:
            await self._brief()
            await self._begin_conversation("resume" if self.context.is_resumed else "startup")

    async def close(self) -> None:
        self._is_closed = True
        self.cancel()
        await uninterrupted(self._one_at_a_time.acquire())
        self._one_at_a_time.release()
        self._unsubscribe()
        if self._recorder:
            self._recorder.close()
        self._inputs.close()

    def subscribe(self, subscriber: Subscriber) -> Callable[[], None]:
        """Return the function that ends the subscription."""
        return self.context.bus.subscribe(subscriber)

    @property
    def status(self) -> SessionStatus:
        return SessionStatus(
            id=self.context.id,
            model=self.context.model().name,
            effort=self.context.model().effort,
            sandbox=self.sandbox.backend.name,
            is_on_copy=self.config.sandbox.copy,
            window=self._compactor.window,
            context_used=self._compactor.fullness,
            spent=self.context.budget.spent,
        )

    @property
    def is_busy(self) -> bool:
        """Whether a turn, an undo or the like is under way. Only `cancel` may stop that."""
        return self._one_at_a_time.locked()

    @property
    def feature_commands(self) -> list[Command]:
        return [command for feature in self.features for command in feature.commands()]

    # Turns

    async def ask(
        self,
        task: str,
        files: Sequence[Path | SentFile] = (),
        *,
        piped: AsyncIterator[bytes] | None = None,
        quote: bool = False,
        **options: Any,
    ) -> Result:
        """Take a turn. With `quote`, the model gets short files whole, rather than a preview.

        If a file cannot be attached or a feature drops the task, that is raised, and no turn
        begins. Any later failure is a result. `options`, such as `plan`, hold for this turn alone.
        """

        async def before_work(turn: Turn) -> None:
            for feature in self.features:
                await feature.before_work(turn)

        async with self._exclusively():
            asked = await self._attacher.attach(task, files, piped, quote)
            asked = with_demand(asked, await self._admit(task))
            self.config = self.context.config.with_values(**options)
            try:
                return await self._take(lambda turn: turn.take(asked, before_work))
            finally:
                self.config = self.context.config

    async def execute(self, action: Action) -> Result:
        """Take a turn that is one action of the user's own. The model sees it afterwards."""

        async def run(_: Turn) -> None:
            self.emit(events.Typed(action, time.time_ns()))
            await self.runner.run(0, action, "user")

        async with self._exclusively():
            return await self._take(run)

    async def take_turn(self, task: str, work: Callable[[], Awaitable[Result]]) -> Result:
        """Take a turn in which a feature does the `work`. The model sees its task and answer."""

        async def run(turn: Turn) -> None:
            self.emit(events.Asked(task, time=time.time_ns()))
            turn.conclude(await work())

        async with self._exclusively():
            await self._admit(task)
            return await self._take(run)

    async def aside(self, question: str) -> str:
        """Answer from the context, during a turn too. Nothing runs, and nothing is kept."""
        await self._admit(question)
        return await self._replies.aside(question)

    async def check(self, command: str) -> Outcome:
        """Run a command between turns, and show it as a check."""
        async with self._exclusively():
            return await self.runner.run_check(0, command, self.config.sandbox.timeout)

    def cancel(self) -> None:
        """Cancel the call under way, unless it is an undo or the like, or has had its ending."""
        if self._stoppable and not self._stoppable.cancelling():
            self._stoppable.cancel()

    # For features

    def recording(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Wrap work whose changes to files belong to the turn."""
        return self._recorder.action() if self._recorder else contextlib.nullcontext()

    def between_turns(self, may_stop: bool = False) -> contextlib.AbstractAsyncContextManager[None]:
        """Wrap a command's work that no turn may overlap."""
        return self._exclusively(may_stop)

    def new_interpreter(self, sandbox: Sandbox) -> Interpreter:
        def window() -> int | None:
            return self.context.model().window

        return Interpreter(sandbox, self.config.sandbox, self.name, self.images, window)

    def new_runner(
        self, interpreter: Interpreter, participants: Sequence[TurnParticipant]
    ) -> ActionRunner:
        is_own = interpreter is self.interpreter
        return ActionRunner(
            interpreter,
            self.config.agent.languages,
            self.allowlist,
            participants,
            self.context.user,
            self.recording if is_own else contextlib.nullcontext,
            self.emit,
        )

    async def ask_sub_agent(
        self,
        task: str,
        sandbox: Sandbox | None = None,
        *,
        has_tools: bool = True,
        options: Mapping[str, Any] | None = None,
        is_cheap: bool = False,
        schema: str | None = None,
        watch: events.Sink = lambda _: None,
    ) -> Result:
        """Have an agent with a fresh context do a task, in this sandbox or in another."""
        config = self.context.config.with_values(**options or {}, schema=None)
        model = self.context.sub_model if is_cheap else self.context.model
        context = dataclasses.replace(self.context, config=config, model=model)
        features = [own for feature in self.features if (own := feature.for_sub_agent())]
        for feature in features:
            feature.context, feature.config = context, context.config
        sub_agent = Session(context, features, sandbox or self.sandbox, self, has_tools)
        async with contextlib.AsyncExitStack() as cleanup:
            cleanup.push_async_callback(sub_agent.interpreter.close)
            cleanup.push_async_callback(sub_agent.close)
            noting = _noting_actions(sub_agent.name, self.context.emit)
            cleanup.callback(self.subscribe(of_agent(sub_agent.name, noting)))
            cleanup.callback(self.subscribe(of_agent(sub_agent.name, watch)))
            await sub_agent._brief()
            return await sub_agent.ask(task, schema=schema)

    # Its history

    @property
    def stored(self) -> StoredSession:
        return self._needed_recorder().stored

    async def diff(self, extent: Extent = "last_turn") -> list[str]:
        """Under --copy, all that waits in the copy takes the place of a turn's changes."""
        return await in_thread(list, self._needed_recorder().diff(extent))

    async def turns(self) -> list[PastTurn]:
        return await in_thread(self._needed_recorder().turns)

    async def fork(self, number: int | None = None) -> str:
        """Return the id of a new session, which is this one as it was after that turn."""
        async with self._exclusively(may_stop=False):
            return (await in_thread(fork, self.stored, number)).id

    async def undo(self) -> None:
        """Take back the last turn's files, variables and messages."""
        await self._move(self._needed_recorder().undo)

    async def rewind(self, number: int, part: events.Part = "all") -> None:
        """Go back to before that turn, counted from 1."""
        move = functools.partial(self._needed_recorder().rewind, number, part)
        await self._move(move, has_files=part != "conversation")

    async def redo(self) -> None:
        await self._move(self._needed_recorder().redo)

    async def apply(self) -> None:
        """Bring the changes that wait in the copy into the workspace."""
        async with self._exclusively(may_stop=False):
            await self._needed_copy().apply()

    async def discard(self) -> None:
        async with self._exclusively(may_stop=False):
            await self._needed_copy().discard()

    # Changes between turns

    async def set_model(self, name: str) -> None:
        async with self._exclusively():
            await self.context.model.switch(name)
            await self._brief()

    async def set_effort(self, effort: str | None) -> None:
        """None leaves the effort to the provider."""
        async with self._exclusively():
            await self.context.model.set_effort(effort)

    async def compact(self) -> None:
        """Replace all but the last step by a summary."""
        async with self._exclusively():
            await self._compactor.summarise(1)

    async def clear(self) -> None:
        """Forget the conversation. The sandbox stays as it is."""
        async with self._exclusively():
            for feature in self.features:
                await feature.on_clear()
            self.emit(events.Cleared())
            await self._brief()
            await self._begin_conversation("clear")

    async def reset(self) -> None:
        """Start a new sandbox. The conversation stays as it is."""
        async with self._exclusively():
            await self.sandbox.restart()
            news = self.sandbox.exchange.take_news()
            self.emit(events.Told(" ".join([prompts.remark("reset"), *news])))
            if self._recorder:
                await self._recorder.note_reset()

    async def _take(self, work: Callable[[Turn], Awaitable[None]]) -> Result:
        """Every way out of a turn emits `Finished`: a failure, a cancellation and a bug too."""
        budget = self.context.budget
        spent_before = budget.spent
        user = User() if self.depth else self.context.user  # What they type is for the main agent.
        turn = Turn(self._replies, self.runner, self.features, user, self.config.agent, self.emit)

        def finish(error: CodeactError | None = None, *, stopped: bool = False) -> Result:
            spent = budget.spent - spent_before
            result = Result.of(error, turn.answer, turn.steps, spent)
            if stopped:
                result = Result("interrupted", None, turn.steps, spent, exit_status=130)
            try:
                if self._recorder:
                    self._recorder.report_changes()
            finally:
                self.emit(events.Finished(result))
            return result

        async with contextlib.AsyncExitStack() as ending:
            for feature in self.features:
                ending.push_async_callback(feature.after_turn)
            if self._recorder:
                await ending.enter_async_context(self._recorder.turn())
            try:
                try:
                    await work(turn)
                    await self._close_archives()
                finally:
                    await uninterrupted(self._after_work(turn))
            except TurnStoppedError:
                return finish(stopped=True)
            except asyncio.CancelledError:
                finish(stopped=not turn.answer)
                raise
            except Exception as error:
                return finish(explained(error))
            return finish()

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

    def _model_side(self) -> tuple[Compactor, ReplyStreamer]:
        model, budget, conversation = self.context.model, self.context.budget, self.conversation
        compactor = Compactor(
            conversation,
            model,
            self.context.sub_model,
            budget,
            self.interpreter.variables,
            self.form,
            self.features,
            self.emit,
        )
        return compactor, ReplyStreamer(
            model, conversation, compactor, budget, self.form, self.emit
        )

    async def _admit(self, words: str) -> str:
        additions = [await feature.admit(words) for feature in self.features]
        return "\n\n".join(filter(None, additions))

    async def _brief(self) -> None:
        for event in await in_thread(briefing_events, self):
            self.emit(event)

    async def _begin_conversation(self, how: Beginning) -> None:
        for feature in self.features:
            await feature.on_conversation(how)

    async def _set_up(self, sandbox: Sandbox) -> None:
        """If one feature fails here, the others and the sandbox are still of use."""
        await self._inputs.supply(sandbox)
        for feature in self.features:
            try:
                await feature.on_sandbox(sandbox)
            except Exception as error:
                if sandbox.link.ended:  # The next guest is set up from the start.
                    return
                text = f"{type(feature).__name__} could not set the sandbox up. {explained(error)}"
                self.emit(events.Notice(text, "warning"))

    async def _after_work(self, turn: Turn) -> None:
        for feature in self.features:
            await feature.after_work(turn)

    async def _close_archives(self) -> None:
        """A run has only one turn, and an archive's last bytes must be written within it."""
        if self.config.store.is_one_shot and self.sandbox.has_open_files:
            async with self.recording():
                await self.interpreter.close_archives()

    async def _put_inputs_back(self) -> None:
        if self.stored.log.exists():
            await self._attacher.resume(self.stored.standing_events(), self.emit)

    async def _move(self, move: Callable[[], Awaitable[None]], has_files: bool = True) -> None:
        """Move through the history. The rest of the session follows even a move that is partial."""
        async with self._exclusively(may_stop=False):
            partial = None
            try:
                await move()
            except PartialError as error:
                partial = error
            await self._put_inputs_back()
            for feature in self.features if has_files else ():
                await feature.after_undo()
            if partial:
                raise partial

    def _follow(self, event: events.Event) -> None:
        self.conversation.apply(event)
        if isinstance(event, events.Finished):
            self._stoppable = None  # All that is left to do is to save the variables.

    def _needed_recorder(self) -> TurnRecorder:
        if not self._recorder:
            raise UsageError("With --no-session nothing is stored. Start codeact without it.")
        return self._recorder

    def _needed_copy(self) -> TurnRecorder:
        if not self.config.sandbox.copy:
            raise UsageError("Without --copy, changes go straight into the workspace. See /undo.")
        return self._needed_recorder()


def _allowlist(config: Config, sandbox: Sandbox) -> Allowlist:
    is_strict = config.agent.imports == "strict"
    return Allowlist(is_strict, list(config.agent.allow_import), sandbox.base.recipe.packages)


def _image_store(context: SessionContext) -> ImageStore:
    if log := context.log:
        return ImageStore(lambda: home.private_folder(log.stored.images))
    return ImageStore(functools.cache(lambda: Path(tempfile.mkdtemp(prefix="codeact-images-"))))


def _noting_actions(agent: str, emit: events.Sink) -> events.Sink:
    """A sub-agent's words stay in its own context. The session's history notes what it ran."""
    started: list[Action] = []

    def note(event: events.Event) -> None:
        if isinstance(event, events.ActionStarted):
            started.append(event.action)
        elif isinstance(event, events.Observed) and event.origin != "check":
            emit(events.Delegated(agent, started.pop(), event.observation))

    return note
