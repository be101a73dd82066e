"""Puts a session together on its site. This is imported while the sandbox starts."""

import contextlib
import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from codeact_cli.actions.allowlist import Allowlist
from codeact_cli.agent.limits import Budget
from codeact_cli.agent.participant import TurnParticipant
from codeact_cli.agent.tool import Tool
from codeact_cli.agent.user import User
from codeact_cli.config.sections import Config
from codeact_cli.core import home
from codeact_cli.core.bus import EventBus
from codeact_cli.core.events import Notice, SessionStarted, Sink
from codeact_cli.core.images import ImageStore
from codeact_cli.core.threads import in_thread, side_by_side
from codeact_cli.features.skills.feature import Skills
from codeact_cli.features.sub_agents.feature import Delegation
from codeact_cli.features.tools.toolbox import open_tools
from codeact_cli.model.model import Model
from codeact_cli.sandbox.output import usual_size
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.session.context import ModelSlot, SessionContext
from codeact_cli.session.pool import Pool
from codeact_cli.session.session import Session
from codeact_cli.session.site import Site
from codeact_cli.store.session_log import SessionLog


class Loan(NamedTuple):
    """What a session borrows from its process."""

    model: ModelSlot
    tools: dict[str, Tool]


async def borrow(
    config: Config,
    models: Pool[Model],
    toolboxes: Pool[dict[str, Tool]],
    emit: Sink,
    cleanup: contextlib.AsyncExitStack,
) -> Loan:
    model = ModelSlot(models, emit)
    cleanup.push_async_callback(model.close)
    borrowing = toolboxes.borrow(config.tools, functools.partial(open_tools, config.tools), emit)
    _, tools = await side_by_side(model.load(config.model), cleanup.enter_async_context(borrowing))
    return Loan(model, tools)


async def assemble(
    id: str,
    site: Site,
    loan: Loan,
    budget: Budget,
    user: User,
    bus: EventBus,
    hooks: Sequence[TurnParticipant],
) -> Session:
    config, log, sandbox, model, emit = (
        site.config,
        site.log,
        site.sandbox,
        loan.model,
        bus.emitter(),
    )
    sandbox.window = lambda: model().window
    max_output = config.sandbox.max_output or usual_size(sandbox.window())
    for notice in site.held_notices:
        emit(notice)
    emit(SessionStarted(id, model().name, sandbox.backend.name, max_output))
    for port in config.sandbox.publish:
        await site.ports.publish(port)
    await in_thread(_give_advice, config, model(), sandbox, emit)
    await site.environment.start(resumes=site.is_resumed)

    resources = SessionContext(
        id=id,
        config=config,
        bus=bus,
        user=user,
        model=model,
        budget=budget,
        sandbox=sandbox,
        environment=site.environment,
        ports=site.ports,
        allowlist=_allowlist(config, sandbox),
        tools=loan.tools,
        skills=Skills(config.workspace, sandbox, model, emit),
        delegation=Delegation(config.agent, model, budget, emit),
        images=_image_store(log),
        hooks=hooks,
        hook_commands=site.hook_commands,
        transcript=log.stored.log if log else None,
    )
    return Session(resources, None if config.store.log_only else log)


def _allowlist(config: Config, sandbox: Sandbox) -> Allowlist:
    is_strict = config.agent.imports == "strict"
    return Allowlist(is_strict, list(config.agent.allow_import), sandbox.recipe.packages)


def _image_store(log: SessionLog | None) -> ImageStore:
    if log:
        return ImageStore(lambda: home.private_folder(log.stored.images))
    return ImageStore(functools.cache(lambda: Path(tempfile.mkdtemp(prefix="codeact-images-"))))


def _give_advice(config: Config, model: Model, sandbox: Sandbox, emit: Sink) -> None:
    if config.workspace.workspace_is_temporary:
        where = f"so the workspace is the empty temporary folder {config.workspace.workspace}"
        emit(Notice(f"This is a home or root folder, {where}. To use this one: -C .", "warning"))
    if config.agent.max_cost is not None and not (model.has_price or model.is_small):
        unless = "so --max-cost holds only if its server gives one"
        emit(Notice(f"{model.name} has no known price, {unless}.", "warning"))
    copy = sandbox.exchange.copy
    if copy.outer and sandbox.backend.confines:
        history = f"the history of the whole repository in {copy.outer.common}"
        emit(Notice(f"The sandbox can read {history}. To keep it out: --no-outer-git"))
    elif copy.root != copy.tree and sandbox.backend.confines:
        why = "it lies above the workspace, and this sandbox gets only the workspace"
        emit(Notice(f"git will not find the repository, since {why}.", "warning"))
    if "*" in config.agent.allow_import:
        emit(Notice("All imports are allowed. Only the sandbox holds the code.", "warning"))
