"""From settings to a running agent, and back to nothing."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator

from codeact_cli.actions.allowlist import Allowlist
from codeact_cli.agent.briefing import brief
from codeact_cli.agent.budget import Budget
from codeact_cli.agent.conversation import Conversation
from codeact_cli.agent.gates import Gate, NotAfterAnError
from codeact_cli.agent.loop import Turn
from codeact_cli.agent.performer import Performer
from codeact_cli.agent.replies import Replier
from codeact_cli.errors import CodeactError
from codeact_cli.events import Asked, Event, Notice, SessionStarted, Sink
from codeact_cli.model import choice
from codeact_cli.model.model import Model
from codeact_cli.records import Result
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.settings import Settings
from codeact_cli.threads import from_any_thread
from codeact_cli.workspace import overview
from codeact_cli.workspace.folder import Folder


class Session:
    def __init__(self, settings: Settings, watcher: Sink, cleanup: contextlib.AsyncExitStack):
        self.id = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
        self.settings = settings
        self.emit = from_any_thread(self._dispatch)
        self._watcher = watcher
        self._cleanup = cleanup
        self.conversation = Conversation()
        self.budget = Budget(settings.max_cost)
        self.allowlist = Allowlist(settings.imports == "strict", list(settings.allow_import))
        self.sandbox = Sandbox(settings, self.emit)
        interpreter = Interpreter(self.sandbox, settings)
        self._performer = Performer(interpreter, self.allowlist, settings, self.emit)

    def _dispatch(self, event: Event) -> None:
        self.conversation.apply(event)
        self._watcher(event)

    async def start(self) -> None:
        name = await choice.choose_name(self.settings, self.emit)
        self._cleanup.push_async_callback(self.sandbox.close)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self.sandbox.start())
                group.create_task(self._load_model(name))
        except* CodeactError as failures:
            raise failures.exceptions[0] from None
        self.emit(SessionStarted(self.id, name, self.sandbox.backend.name))
        if "*" in self.allowlist.extra:
            self.emit(
                Notice("All imports are allowed. Only the sandbox holds the code.", "warning")
            )
        brief(self.settings, self.sandbox, self.allowlist, self._is_coached, self.emit)

    async def turn(self, task: str) -> Result:
        gates: list[Gate] = [NotAfterAnError()] if self._is_coached else []
        folder = Folder(self.settings.workspace)
        previews = overview.named_files(folder, task) if self._is_coached else []
        replier = Replier(self.model, self.conversation, self.budget, self.emit)
        turn = Turn(replier, self._performer, gates, self.settings, self.emit)
        return await turn.take(Asked(task, "\n\n".join(previews)))

    @property
    def _is_coached(self) -> bool:
        coaching = self.settings.coaching
        return self.model.endpoint.is_small if coaching == "auto" else coaching == "on"

    async def _load_model(self, name: str) -> None:
        endpoint = await choice.locate(name, self.settings, self.emit, self._cleanup)
        self.model = Model(endpoint, self.settings)
        self._cleanup.push_async_callback(self.model.close)
        if self.settings.max_cost is not None and not (endpoint.row or endpoint.is_small):
            warning = (
                f"{name} has no known price, so --max-cost holds only if its server gives one."
            )
            self.emit(Notice(warning, "warning"))


@contextlib.asynccontextmanager
async def open_session(settings: Settings, watcher: Sink) -> AsyncIterator[Session]:
    async with contextlib.AsyncExitStack() as cleanup:
        session = Session(settings, watcher, cleanup)
        await session.start()
        yield session
