"""Where a session works: all that must be settled before its sandbox can start."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Sequence

from codeact_cli.agent.user import User
from codeact_cli.config.hooks import HookCommand
from codeact_cli.config.sections import Config, WorkspaceConfig
from codeact_cli.core.bus import EventBus, for_user
from codeact_cli.core.errors import UsageError
from codeact_cli.core.events import Equipped, Event, Sink
from codeact_cli.core.threads import in_thread
from codeact_cli.environment.environment import Environment
from codeact_cli.model.choice import choose_name
from codeact_cli.network.gateway import Gateway
from codeact_cli.runtime.host_code import guard_host_code
from codeact_cli.sandbox.commits import Commits
from codeact_cli.sandbox.ports import Ports
from codeact_cli.sandbox.recipe import continued
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.store import store
from codeact_cli.store.pruning import prune_daily
from codeact_cli.store.session_log import SessionLog
from codeact_cli.store.working_copy import WorkingCopy


@dataclasses.dataclass(frozen=True)
class Site:
    config: Config  # with the model chosen
    log: SessionLog | None
    copy: WorkingCopy | None
    sandbox: Sandbox
    environment: Environment
    ports: Ports
    hook_commands: Sequence[HookCommand]  # the user's
    is_resumed: bool
    held_notices: Sequence[Event]  # as drawing the first one would delay the sandbox's start


@contextlib.asynccontextmanager
async def open_site(
    config: Config, stored: store.Stored | None, id: str, user: User, bus: EventBus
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
        copy = await _find_copy(log, config, emit)
        held: list[Event] = []
        config = config.with_values(model=await choose_name(config.model, held.append))
        if copy:
            config = config.with_values(copy=True)

        gateway = Gateway(config.sandbox.allow_host, emit, user.allow_host)
        workspace = _worked_on(config.workspace, log, copy)
        environment = await in_thread(_environment, config, workspace, stored, user, emit)
        sandbox = Sandbox(environment.sandbox_config, workspace, emit, gateway, environment.equip)
        Commits(sandbox, config.workspace, user.allow_commits, emit).offer()
        cleanup.push_async_callback(sandbox.close)
        cleanup.push_async_callback(environment.close)
        ports = cleanup.enter_context(contextlib.closing(Ports(sandbox, emit)))
        sandbox.on_server = ports.mention if user.can_publish else None
        is_resumed = bool(stored)
        yield Site(config, log, copy, sandbox, environment, ports, hook_commands, is_resumed, held)


def _open_log(stored: store.Stored | None, id: str, config: Config, emit: Sink) -> SessionLog:
    if stored and stored.workspace != config.workspace.workspace:
        stored = store.follow_move(stored, config.workspace.workspace)
    if stored:
        return SessionLog.reopen(stored, emit)
    return SessionLog.create(id, config.workspace.workspace, emit)


async def _find_copy(log: SessionLog | None, config: Config, emit: Sink) -> WorkingCopy | None:
    """A session that was begun on a copy stays on it."""
    if config.store.log_only or not (config.sandbox.copy or (log and log.history.copied)):
        return None
    if not log:
        raise UsageError("--copy keeps its copy in the session. Drop --no-session.")
    copy = WorkingCopy(log, emit)
    if not log.history.copied:
        await in_thread(copy.create, config.workspace)
    return copy


def _worked_on(
    workspace: WorkspaceConfig, log: SessionLog | None, copy: WorkingCopy | None
) -> WorkspaceConfig:
    if not (copy and log and log.history.copied):
        return workspace
    protected = log.history.copied.protected
    return dataclasses.replace(workspace, workspace=copy.folder.root, protected=protected)


def _environment(
    config: Config, workspace: WorkspaceConfig, stored: store.Stored | None, user: User, emit: Sink
) -> Environment:
    earlier = [event for event in stored.read() if isinstance(event, Equipped)] if stored else []
    sandbox = continued(config.sandbox, earlier[-1] if earlier else None)
    return Environment(config.environment, sandbox, workspace, user.allow_install, emit)
