"""Opens a session: from a configuration to a running sandbox, and back to nothing."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import importlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from codeact_cli.agent.limits import Budget
from codeact_cli.config.sections import Config
from codeact_cli.core import debug, home
from codeact_cli.core.bus import EventBus, Subscriber, for_user
from codeact_cli.core.errors import UsageError
from codeact_cli.core.events import Copied, Equipped, Event, Notice, Sink
from codeact_cli.core.questions import User
from codeact_cli.core.threads import in_thread, side_by_side, uninterrupted
from codeact_cli.git.branch_checkout import BranchCheckout
from codeact_cli.model.choice import choose_name
from codeact_cli.network.gateway import Gateway
from codeact_cli.sandbox.base import SandboxBase, build_image, open_base
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.session.context import CurrentModel, SessionContext
from codeact_cli.session.feature import Feature
from codeact_cli.session.feature_list import feature_classes
from codeact_cli.session.pool import Pool
from codeact_cli.store import store
from codeact_cli.store.pruning import prune_daily
from codeact_cli.store.session_log import SessionLog, new_id
from codeact_cli.undo.session_journal import SessionJournal, recover, recover_others
from codeact_cli.workspace import import_guard
from codeact_cli.workspace.host_scripts import refuse_within_mount

if TYPE_CHECKING:  # The container is started before the session and the model are imported.
    from codeact_cli.agent.tool import Tool
    from codeact_cli.session.session import Session

_HEAD_START = 0.3  # seconds for which all else waits for the sandbox to get under way


class Runtime:
    """What a process shares. Sessions that name the same model, or the same tools, get one."""

    def __init__(self, max_cost: float | None = None) -> None:
        self.budget = Budget(max_cost)  # for all the sessions together
        self._pool = Pool()

    @contextlib.asynccontextmanager
    async def open(
        self,
        config: Config,
        user: User,
        subscriber: Subscriber,
        id: str | None = None,
        *,
        has_model: bool = True,
        built: Equipped | None = None,
    ) -> AsyncIterator[Session]:
        """`subscriber` gets every event, those of the start included. `id` names a new session.

        A replay has no model, and uses the image that was `built` for the session that it replays.
        """
        stored = await in_thread(store.to_resume, config.store, config.workspace.workspace)
        bus = EventBus(stored.id if stored else id or new_id())
        bus.subscribe(subscriber)
        emit = bus.emitter()
        _start_debugging(config, emit)
        async with contextlib.AsyncExitStack() as cleanup:
            config = config.with_values(branch=_branch_of(config, stored))
            checkout = await _open_checkout(config, bool(stored), emit, cleanup)
            log, journal = await _open_storage(config, stored, bus, cleanup)
            if checkout:
                config = _within(checkout, config)
            if journal:  # A session that was begun with --copy stays so.
                config = config.with_values(copy=journal.holds_back)
            notices: list[Event] = []  # Drawing the first one would delay the sandbox's start.
            if has_model:
                config = config.with_values(model=await choose_name(config.model, notices.append))
            context = self._context(config, user, bus, log, is_resumed=bool(stored))
            context = dataclasses.replace(context, checkout=checkout)
            cleanup.push_async_callback(context.close_models)
            features = [kind(context) for kind in feature_classes()]
            closing_features = await cleanup.enter_async_context(_closing(features))

            built = built or await in_thread(_last_built, stored)
            spec = SandboxSpec(config.sandbox, config.workspace).continuing(built)
            for feature in features:
                spec = await feature.choose_image(spec)
            spec = await in_thread(_equipped, features, spec)
            gateway = Gateway(config.sandbox.allow_host, emit, user)
            base = await cleanup.enter_async_context(open_base(spec, emit, gateway, journal))
            sandbox = Sandbox(await in_thread(_equipped_for, base, features, spec), base, emit)
            cleanup.push_async_callback(sandbox.close)
            cleanup.push_async_callback(closing_features.aclose)  # They may still need the sandbox.
            await _start_beside(sandbox, lambda: _open_all(context, features, has_model))

            from codeact_cli.session.session import Session

            for notice in notices:
                emit(notice)
            session = Session(context, features, sandbox)
            cleanup.push_async_callback(session.close)
            await session.start(has_model=has_model)
            yield session

    @contextlib.asynccontextmanager
    async def prepared(self, config: Config, emit: Sink) -> AsyncIterator[Config]:
        """Hold ready all that many sessions will need. Open them with the yielded configuration."""
        _start_debugging(config, emit)
        config = config.with_values(model=await choose_name(config.model, emit))
        async with self._without_sandbox(config, emit) as (context, features):
            building = build_image(SandboxSpec(config.sandbox, config.workspace), emit)
            await side_by_side(building, _open_all(context, features, has_model=True))
            self._pool.forget_troubles()
            yield config.with_values(debug=False)

    async def list_tools(self, config: Config, emit: Sink) -> list[Tool]:
        """Return the tools that a session would list, without starting a sandbox."""
        async with self._without_sandbox(config, emit) as (_, features):
            await side_by_side(*(feature.open() for feature in features))
            return [tool for feature in features for tool in feature.tools() if tool.is_listed]

    @contextlib.asynccontextmanager
    async def _without_sandbox(
        self, config: Config, emit: Sink
    ) -> AsyncIterator[tuple[SessionContext, list[Feature]]]:
        bus = EventBus(new_id())
        bus.subscribe(for_user(emit))
        context = self._context(config, User(), bus)
        features = [kind(context) for kind in feature_classes()]
        async with contextlib.AsyncExitStack() as cleanup:
            cleanup.push_async_callback(context.close_models)
            await cleanup.enter_async_context(_closing(features))
            yield context, features

    def _context(
        self,
        config: Config,
        user: User,
        bus: EventBus,
        log: SessionLog | None = None,
        is_resumed: bool = False,
    ) -> SessionContext:
        emit = bus.emitter()
        model = CurrentModel(self._pool, emit)
        sub_model = CurrentModel(self._pool, emit) if config.model.sub_model else model
        budget = Budget(config.agent.max_cost, within=self.budget)
        return SessionContext(
            bus.session,
            config,
            user,
            bus,
            emit,
            model,
            sub_model,
            budget,
            self._pool,
            log,
            is_resumed,
        )


def _branch_of(config: Config, stored: store.StoredSession | None) -> str | None:
    """A session stays on the branch on which it began."""
    branch = stored.branch if stored else config.workspace.branch
    if stored and config.workspace.branch not in (None, branch):
        began = f"on {branch}" if branch else "without --branch"
        raise UsageError(f"Session {stored.id} began {began}. Drop --branch, or start another.")
    if branch and config.sandbox.copy:
        raise UsageError("--branch leaves your files alone already. Drop --copy.")
    if branch and config.store.log_only:
        raise UsageError("Each task of a batch has a disposable folder. Drop --branch.")
    return branch


async def _open_checkout(
    config: Config, goes_on: bool, emit: Sink, cleanup: contextlib.AsyncExitStack
) -> BranchCheckout | None:
    workspace = config.workspace
    if not workspace.branch:
        return None

    def open_it(branch: str) -> BranchCheckout:
        checkout = BranchCheckout(workspace.workspace, branch, emit)
        cleanup.push_async_callback(in_thread, checkout.close, removes=config.store.no_session)
        checkout.prepare(goes_on=goes_on, unhide=workspace.unhide)
        return checkout

    return await uninterrupted(in_thread(open_it, workspace.branch))


def _within(checkout: BranchCheckout, config: Config) -> Config:
    """The session works on the checkout as on any folder, and sees it at the user's own path.

    The host's git commits there, so the model may never change its settings.
    """
    own = config.workspace.workspace
    return config.with_values(
        workspace=checkout.workspace, origin=own, shown_at=own, git_commit=True, git_write=False
    )


async def _open_storage(
    config: Config,
    stored: store.StoredSession | None,
    bus: EventBus,
    cleanup: contextlib.AsyncExitStack,
) -> tuple[SessionLog | None, SessionJournal | None]:
    """Return the session's log, and the journal of its changes to files, where it has them."""
    if config.store.no_session:
        if config.sandbox.copy and not config.store.log_only:
            raise UsageError("--copy keeps its changes in the session. Drop --no-session.")
        return None, None
    emit = bus.emitter()
    log = await in_thread(_open_log, stored, bus.session, config, emit)
    cleanup.push_async_callback(in_thread, prune_daily)
    cleanup.callback(log.close)
    bus.subscribe(for_user(log.record))
    if config.store.log_only:
        return log, None
    return log, await in_thread(_open_journal, log, config, emit)


def _open_log(
    stored: store.StoredSession | None, id: str, config: Config, emit: Sink
) -> SessionLog:
    if stored and stored.workspace != config.workspace.workspace:
        stored = store.follow_move(stored, config.workspace.workspace)
    if stored:
        return SessionLog.reopen(stored, emit)
    return SessionLog.create(id, config.workspace.workspace, emit, config.workspace.branch)


def _open_journal(log: SessionLog, config: Config, emit: Sink) -> SessionJournal:
    recover_others(log.stored, emit)
    if log.history.has_begun:
        recover(log, emit)
    if config.sandbox.copy and not log.history.copied:
        emit(Copied())
    return SessionJournal(log, emit)


def _last_built(stored: store.StoredSession | None) -> Equipped | None:
    builds = [event for event in stored.read() if isinstance(event, Equipped)] if stored else []
    return builds[-1] if builds else None


def _closing(features: Sequence[Feature]) -> contextlib.AsyncExitStack:
    closing = contextlib.AsyncExitStack()
    for feature in features:
        closing.push_async_callback(feature.close)
    return closing


def _equipped(features: Sequence[Feature], spec: SandboxSpec) -> SandboxSpec:
    """Let the features shape the sandbox, and keep it from changing what runs on the host."""
    for feature in features:
        spec = feature.equip(spec)
    for shared in spec.options.mount:
        if shared.writable:
            refuse_within_mount(shared.source, [*spec.guarded, home.config_file()])
    import_guard.share_all(spec.workspace, spec.options)
    return spec


def _equipped_for(base: SandboxBase, features: Sequence[Feature], spec: SandboxSpec) -> SandboxSpec:
    settled = (spec.layers, spec.guarded)
    for feature in features:
        spec = feature.equip_for(base, spec)
        assert (spec.layers, spec.guarded) == settled, "layers and guards belong in equip()"
    return spec


async def _open_all(context: SessionContext, features: Sequence[Feature], has_model: bool) -> None:
    await in_thread(importlib.import_module, "codeact_cli.session.session")
    loading = [context.load_models()] if has_model else []
    await side_by_side(*loading, *(feature.open() for feature in features))


async def _start_beside(sandbox: Sandbox, work: Callable[[], Awaitable[None]]) -> None:
    """The sandbox goes first, as it takes longest, and two imports at once only slow each other."""
    under_way = asyncio.Event()

    async def start() -> None:
        await sandbox.start()
        under_way.set()

    async def follow() -> None:
        with contextlib.suppress(TimeoutError):  # An image that is new takes long to start.
            await asyncio.wait_for(under_way.wait(), _HEAD_START)
        await work()

    await side_by_side(start(), follow())


def _start_debugging(config: Config, emit: Sink) -> None:
    if config.store.debug:
        try:
            emit(Notice(f"The debug log is {debug.start_debugging()}", "warning"))
        except OSError as error:
            raise UsageError(f"Cannot write a debug log: {error}. Check CODEACT_HOME.") from None
