"""From settings to a running agent, and back to nothing."""

import asyncio
import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import AsyncIterator, Coroutine
from pathlib import Path
from typing import Any

from codeact_cli import home
from codeact_cli.agent.agent import Agent
from codeact_cli.agent.attachments import Attacher
from codeact_cli.agent.budget import Budget
from codeact_cli.agent.compaction import Compactor
from codeact_cli.agent.conversation import Conversation
from codeact_cli.agent.gates import Gate
from codeact_cli.agent.keeper import Keeper
from codeact_cli.agent.performer import Performer
from codeact_cli.agent.user import User
from codeact_cli.errors import CodeactError, UsageError
from codeact_cli.events import Event, Notice, SessionStarted, Sink
from codeact_cli.model.choice import choose_name
from codeact_cli.model.slot import ModelSlot
from codeact_cli.network.gateway import Gateway
from codeact_cli.pictures import Album
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.recipe import advice
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.sandbox.state import FOR_REPL, FOR_RUN, StateCarrier
from codeact_cli.session.checkpoints import Checkpoints
from codeact_cli.session.pruning import prune_daily
from codeact_cli.session.resuming import to_resume
from codeact_cli.session.session import Session, new_id
from codeact_cli.session.working_copy import WorkingCopy
from codeact_cli.settings import Settings
from codeact_cli.threads import from_any_thread, in_thread


@contextlib.asynccontextmanager
async def open_agent(
    settings: Settings, watcher: Sink, user: User, *, interactive: bool = False
) -> AsyncIterator[Agent]:
    conversation, session = Conversation(), None

    @from_any_thread
    def emit(event: Event) -> None:
        if session:
            session.record(event)
        conversation.apply(event)
        watcher(event)

    async with contextlib.AsyncExitStack() as cleanup:
        schema = _schema_gate(settings)
        session = _open_session(settings, emit, cleanup)
        model_name = await choose_name(settings, emit)
        original, copy = settings.workspace, None
        if settings.copy or (session and session.history.copied):
            copy, settings = await _move_to_copy(session, settings)
        sandbox = Sandbox(settings, emit, Gateway(settings.allow_host, emit, user.allow_host))
        models = ModelSlot(settings, emit)
        cleanup.push_async_callback(models.close)
        cleanup.push_async_callback(sandbox.close)
        await _side_by_side(sandbox.start(), models.load(model_name))
        session_id = session.stored.id if session else new_id()
        emit(SessionStarted(session_id, model_name, sandbox.backend.name))
        _give_advice(settings, sandbox, emit)

        album, budget = _album(session), Budget(settings.max_cost)
        interpreter = Interpreter(sandbox, settings, album=album)
        performer, keeper = Performer(interpreter, user, settings, emit), None
        if session:
            checkpoints = Checkpoints(session, sandbox.folder)
            carrier = StateCarrier(
                interpreter, session.objects, FOR_REPL if interactive else FOR_RUN
            )
            keeper = Keeper(session, checkpoints, copy, carrier, conversation, emit)
            performer.preparations.append(keeper.before_action)
        agent = Agent(
            settings=settings,
            emit=emit,
            user=user,
            conversation=conversation,
            models=models,
            budget=budget,
            sandbox=sandbox,
            performer=performer,
            attacher=Attacher(sandbox, album, original),
            compactor=Compactor(conversation, models, budget, interpreter.variables, emit),
            keeper=keeper,
            schema=schema,
        )
        if keeper and keeper.session.history.stretch:
            await keeper.resume()
        agent.brief()
        yield agent


def _open_session(
    settings: Settings, emit: Sink, cleanup: contextlib.AsyncExitStack
) -> Session | None:
    if settings.no_session:
        return None
    if stored := to_resume(settings):
        session = Session.reopen(stored, emit)
    else:
        session = Session.create(new_id(), settings.workspace, emit)
    cleanup.push_async_callback(in_thread, prune_daily)
    cleanup.callback(session.close)
    return session


async def _move_to_copy(
    session: Session | None, settings: Settings
) -> tuple[WorkingCopy, Settings]:
    if not session:
        raise UsageError(
            "--copy keeps its copy in the session. Drop --no-session, or use --read-only."
        )
    copy = WorkingCopy(session, settings)
    if not session.history.copied:
        await in_thread(copy.create)
    return copy, dataclasses.replace(
        settings, copy=True, workspace=copy.folder.root, original=settings.workspace
    )


def _give_advice(settings: Settings, sandbox: Sandbox, emit: Sink) -> None:
    if settings.workspace_is_temporary:
        where = f"so the workspace is the empty temporary folder {settings.workspace}"
        emit(
            Notice(f"This is a home or root folder, {where}. To use this one, pass -C .", "warning")
        )
    if lack := advice(settings, sandbox.facts.packages):
        emit(Notice(lack))


def _album(session: Session | None) -> Album:
    if session:
        return Album(lambda: home.private_folder(session.stored.images))
    return Album(functools.cache(lambda: Path(tempfile.mkdtemp(prefix="codeact-images-"))))


def _schema_gate(settings: Settings) -> Gate | None:
    if not settings.schema:
        return None
    from codeact_cli.agent.schema import SchemaGate

    return SchemaGate(settings.schema)


async def _side_by_side(*work: Coroutine[Any, Any, None]) -> None:
    try:
        async with asyncio.TaskGroup() as group:
            for coroutine in work:
                group.create_task(coroutine)
    except* CodeactError as failures:
        raise failures.exceptions[0] from None
