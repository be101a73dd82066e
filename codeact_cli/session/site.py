"""Where a session works: all that must be settled before its sandbox can start."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Sequence

from codeact_cli.agent.user import User
from codeact_cli.config.sections import Config
from codeact_cli.core.bus import EventBus, for_user
from codeact_cli.core.errors import UsageError
from codeact_cli.core.events import Copied, Equipped, Event, Sink
from codeact_cli.core.threads import in_thread
from codeact_cli.features.ports.feature import Ports
from codeact_cli.features.projects.project_setup import ProjectSetup
from codeact_cli.features.user_hooks.reading import HookCommand
from codeact_cli.model.choice import choose_name
from codeact_cli.network.gateway import Gateway
from codeact_cli.sandbox.recipe import continued
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.session.host_code import guard_host_code
from codeact_cli.store import store
from codeact_cli.store.pruning import prune_daily
from codeact_cli.store.session_log import SessionLog
from codeact_cli.undo.session_journal import SessionJournal, recover, recover_others


@dataclasses.dataclass(frozen=True)
class Site:
    config: Config  # with the model chosen
    log: SessionLog | None
    sandbox: Sandbox
    environment: ProjectSetup
    ports: Ports
    hook_commands: Sequence[HookCommand]  # the user's
    is_resumed: bool
    held_notices: Sequence[Event]  # as drawing the first one would delay the sandbox's start


@contextlib.asynccontextmanager
async def open_site(
    config: Config, stored: store.StoredSession | None, id: str, user: User, bus: EventBus
) -> AsyncIterator[Site]:
    """`stored` is the session that goes on, if any. The sandbox has yet to be started."""
    emit = bus.emitter()
    config, hook_commands = guard_host_code(config, emit)
    async with contextlib.AsyncExitStack() as cleanup:
        log = None
        if not config.store.no_session:
            log = await in_thread(_open_log, stored, id, config, emit)
            cleanup.push_async_callback(in_thread, prune_daily)
            cleanup.callback(log.close)
            bus.subscribe(for_user(log.record))
        journal = None
        if log and not config.store.log_only:
            journal = await in_thread(_open_journal, log, config, emit)
            config = config.with_values(copy=journal.holds_back)
        elif config.sandbox.copy and not config.store.log_only:
            raise UsageError("--copy keeps its changes in the session. Drop --no-session.")
        held: list[Event] = []
        config = config.with_values(model=await choose_name(config.model, held.append))

        gateway = Gateway(config.sandbox.allow_host, emit, user.allow_host)
        environment = await in_thread(_environment, config, stored, user, emit)
        sandbox = Sandbox(
            environment.sandbox_config,
            config.workspace,
            emit,
            gateway,
            environment.equip,
            journal=journal,
            ask_to_commit=user.allow_commits,
        )
        cleanup.push_async_callback(sandbox.close)
        cleanup.push_async_callback(environment.close)
        ports = cleanup.enter_context(contextlib.closing(Ports(sandbox, emit)))
        sandbox.on_server = ports.mention if user.can_publish else None
        is_resumed = bool(stored)
        yield Site(config, log, sandbox, environment, ports, hook_commands, is_resumed, held)


def _open_log(
    stored: store.StoredSession | None, id: str, config: Config, emit: Sink
) -> SessionLog:
    if stored and stored.workspace != config.workspace.workspace:
        stored = store.follow_move(stored, config.workspace.workspace)
    if stored:
        return SessionLog.reopen(stored, emit)
    return SessionLog.create(id, config.workspace.workspace, emit)


def _open_journal(log: SessionLog, config: Config, emit: Sink) -> SessionJournal:
    """A session that was begun with --copy stays so."""
    recover_others(log.stored, emit)
    if log.history.stretch:
        recover(log, emit)
    if config.sandbox.copy and not log.history.copied:
        emit(Copied())
    return SessionJournal(log, emit)


def _environment(
    config: Config, stored: store.StoredSession | None, user: User, emit: Sink
) -> ProjectSetup:
    earlier = [event for event in stored.read() if isinstance(event, Equipped)] if stored else []
    sandbox = continued(config.sandbox, earlier[-1] if earlier else None)
    return ProjectSetup(config.environment, sandbox, config.workspace, user.allow_install, emit)
