"""From a configuration to a running session, and back to nothing."""

from __future__ import annotations

import asyncio
import contextlib
import importlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from codeact_cli.agent.limits import Budget
from codeact_cli.agent.user import User
from codeact_cli.config.sections import Config
from codeact_cli.config.sources import read_user_file
from codeact_cli.core import debug
from codeact_cli.core.bus import EventBus, Subscriber
from codeact_cli.core.errors import UsageError
from codeact_cli.core.events import Notice, Sink
from codeact_cli.core.threads import in_thread, side_by_side
from codeact_cli.features.user_hooks.reading import load_hooks
from codeact_cli.model.choice import choose_name
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.session.pool import Pool
from codeact_cli.session.site import open_site
from codeact_cli.store import store
from codeact_cli.store.session_log import new_id

if TYPE_CHECKING:  # the container is started before these are imported
    from codeact_cli.agent.participant import TurnParticipant
    from codeact_cli.agent.tool import Tool
    from codeact_cli.model.model import Model
    from codeact_cli.session.assembly import Loan
    from codeact_cli.session.session import Session

Value = TypeVar("Value")
_HEAD_START = 0.3


class Runtime:
    """What a process shares. Sessions that name the same model, or the same tools, get one."""

    def __init__(self, max_cost: float | None = None) -> None:
        self.budget = Budget(max_cost)  # for all the sessions together
        self._models: Pool[Model] = Pool()
        self._tools: Pool[dict[str, Tool]] = Pool()

    @contextlib.asynccontextmanager
    async def prepared(self, config: Config, emit: Sink) -> AsyncIterator[Config]:
        """Hold ready all that many sessions will need. Open them with the yielded configuration."""
        _start_debugging(config, emit)
        load_hooks(config.hooks)  # to refuse a wrong file once, and not in each session
        config = config.with_values(model=await choose_name(config.model, emit))
        sandbox = Sandbox(config.sandbox, config.workspace, emit)
        async with contextlib.AsyncExitStack() as cleanup:
            await side_by_side(sandbox.prepare(), self._borrow(config, emit, cleanup))
            self._models.forget_troubles()
            self._tools.forget_troubles()
            yield config.with_values(debug=False)

    @contextlib.asynccontextmanager
    async def open(
        self,
        config: Config,
        user: User,
        subscriber: Subscriber,
        hooks: Sequence[TurnParticipant] = (),
        id: str | None = None,
    ) -> AsyncIterator[Session]:
        """`subscriber` gets every event, those of the start included. `id` names a new session."""
        stored = await in_thread(store.to_resume, config.store, config.workspace.workspace)
        session_id = stored.id if stored else id or new_id()
        bus = EventBus(session_id)
        bus.subscribe(subscriber)
        emit = bus.emitter()
        _start_debugging(config, emit)
        async with contextlib.AsyncExitStack() as cleanup:
            site = await cleanup.enter_async_context(
                open_site(config, stored, session_id, user, bus)
            )
            if config.agent.schema:
                hooks = [*hooks, await in_thread(_schema_hook, config.agent.schema)]
            loan = await _beside_start(
                site.sandbox, lambda: self._borrow(site.config, emit, cleanup)
            )
            from codeact_cli.session.assembly import assemble

            budget = Budget(config.agent.max_cost, within=self.budget)
            session = await assemble(session_id, site, loan, budget, user, bus, hooks)
            yield await cleanup.enter_async_context(session)

    async def _borrow(self, config: Config, emit: Sink, cleanup: contextlib.AsyncExitStack) -> Loan:
        await in_thread(importlib.import_module, "codeact_cli.session.assembly")
        from codeact_cli.session.assembly import borrow

        return await borrow(config, self._models, self._tools, emit, cleanup)


async def _beside_start(sandbox: Sandbox, work: Callable[[], Awaitable[Value]]) -> Value:
    """The sandbox goes first, as it takes longest, and two imports at once only slow each other."""
    under_way = asyncio.Event()

    async def start() -> None:
        await sandbox.start()
        under_way.set()

    async def follow() -> Value:
        with contextlib.suppress(TimeoutError):  # such as while an image is built
            await asyncio.wait_for(under_way.wait(), _HEAD_START)
        return await work()

    return cast(Value, (await side_by_side(start(), follow()))[1])


def _start_debugging(config: Config, emit: Sink) -> None:
    if config.store.debug:
        try:
            emit(Notice(f"The debug log is {debug.start_debugging()}", "warning"))
        except OSError as error:
            raise UsageError(f"Cannot write a debug log: {error}. Check CODEACT_HOME.") from None


def _schema_hook(given: Path | str) -> TurnParticipant:
    from codeact_cli.agent.json_schema import Schema  # jsonschema is slow to import

    if isinstance(given, str):
        return Schema(given, "--schema")
    return Schema(read_user_file(given), str(given))
