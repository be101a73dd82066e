"""From settings to a running agent, and back to nothing."""

import asyncio
import contextlib
import functools
import secrets
import tempfile
import time
from collections.abc import AsyncIterator, Coroutine
from pathlib import Path
from typing import Any

from codeact_cli.agent.agent import Agent
from codeact_cli.agent.attachments import Attacher
from codeact_cli.agent.budget import Budget
from codeact_cli.agent.conversation import Conversation
from codeact_cli.agent.gates import Gate
from codeact_cli.agent.performer import Performer
from codeact_cli.agent.user import User
from codeact_cli.errors import CodeactError
from codeact_cli.events import Event, SessionStarted, Sink
from codeact_cli.model.choice import choose_name
from codeact_cli.model.slot import ModelSlot
from codeact_cli.pictures import Album
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.settings import Settings
from codeact_cli.threads import from_any_thread


@contextlib.asynccontextmanager
async def open_agent(settings: Settings, watcher: Sink, user: User) -> AsyncIterator[Agent]:
    conversation = Conversation()

    @from_any_thread
    def emit(event: Event) -> None:
        conversation.apply(event)
        watcher(event)

    schema = _schema_gate(settings)
    model_name = await choose_name(settings, emit)
    session_id = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
    album = Album(functools.cache(lambda: Path(tempfile.mkdtemp(prefix="codeact-images-"))))
    sandbox, models = Sandbox(settings, emit), ModelSlot(settings, emit)
    async with contextlib.AsyncExitStack() as cleanup:
        cleanup.push_async_callback(models.close)
        cleanup.push_async_callback(sandbox.close)
        await _side_by_side(sandbox.start(), models.load(model_name))
        emit(SessionStarted(session_id, model_name, sandbox.backend.name))
        agent = Agent(
            settings=settings,
            emit=emit,
            user=user,
            conversation=conversation,
            models=models,
            budget=Budget(settings.max_cost),
            sandbox=sandbox,
            performer=Performer(Interpreter(sandbox, settings, album=album), user, settings, emit),
            attacher=Attacher(sandbox, album, settings.workspace),
            schema=schema,
        )
        agent.brief()
        yield agent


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
