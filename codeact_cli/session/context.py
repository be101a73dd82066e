"""What a session shares with its sub-agents."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from codeact_cli.actions.allowlist import Allowlist
from codeact_cli.agent.limits import Budget
from codeact_cli.agent.participant import TurnParticipant
from codeact_cli.agent.tool import Tool
from codeact_cli.agent.user import User
from codeact_cli.config.models import overlaid
from codeact_cli.config.sections import Config, ModelConfig
from codeact_cli.core.bus import EventBus
from codeact_cli.core.events import Sink
from codeact_cli.core.images import ImageStore
from codeact_cli.features.ports.feature import Ports
from codeact_cli.features.projects.project_setup import ProjectSetup
from codeact_cli.features.skills.feature import Skills
from codeact_cli.features.sub_agents.feature import Delegation
from codeact_cli.features.user_hooks.reading import HookCommand
from codeact_cli.model.choice import open_model, switched
from codeact_cli.model.model import Model
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.session.pool import Pool


class ModelSlot:
    """A session's model, which the user may swap for another. Calling it gives the current one."""

    _model: Model
    _config: ModelConfig

    def __init__(self, pool: Pool[Model], emit: Sink) -> None:
        self._pool = pool
        self._emit = emit
        self._loan = contextlib.AsyncExitStack()

    def __call__(self) -> Model:
        return self._model

    async def load(self, config: ModelConfig) -> None:
        """If this fails, the model that was there stays."""
        loan = contextlib.AsyncExitStack()
        borrowing = self._pool.borrow(config, functools.partial(open_model, config), self._emit)
        self._model, self._config = await loan.enter_async_context(borrowing), config
        earlier, self._loan = self._loan, loan
        await earlier.aclose()

    async def switch(self, name: str) -> None:
        await self.load(switched(self._config, name))

    async def set_effort(self, effort: str | None) -> None:
        await self.load(overlaid(self._config, {"effort": effort}, insists=True))

    async def close(self) -> None:
        await self._loan.aclose()


@dataclass(frozen=True)
class SessionContext:
    """A sub-agent has its own context and interpreter, and these in common with its session."""

    id: str
    config: Config
    bus: EventBus
    user: User
    model: ModelSlot
    budget: Budget
    sandbox: Sandbox
    environment: ProjectSetup
    ports: Ports
    allowlist: Allowlist
    tools: Mapping[str, Tool]
    skills: Skills
    delegation: Delegation
    images: ImageStore
    hooks: Sequence[TurnParticipant]  # for the main agent alone
    hook_commands: Sequence[HookCommand]  # the user's
    transcript: Path | None  # the session's log
    sub_agent_numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    def needs_approval(self) -> bool:
        return self.config.agent.approve == "always" or self.user.approves_each
