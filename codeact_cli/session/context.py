"""What a session has before its sandbox starts, and shares with its features and sub-agents."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from codeact_cli.agent.limits import Budget
from codeact_cli.config.models import overlaid
from codeact_cli.config.sections import Config, ModelConfig
from codeact_cli.core.bus import EventBus
from codeact_cli.core.events import Sink
from codeact_cli.core.questions import User
from codeact_cli.git.branch_checkout import BranchCheckout
from codeact_cli.model.choice import open_model
from codeact_cli.session.pool import Pool
from codeact_cli.store.session_log import SessionLog

if TYPE_CHECKING:
    from codeact_cli.model.model import Model


class CurrentModel:
    """A session's model, which the user may swap for another. Calling this gives the model."""

    _model: Model
    _config: ModelConfig

    def __init__(self, pool: Pool, emit: Sink) -> None:
        self._pool = pool
        self._emit = emit
        self._borrowed = contextlib.AsyncExitStack()

    def __call__(self) -> Model:
        return self._model

    async def load(self, config: ModelConfig) -> None:
        """If this fails, the model that was there stays."""
        borrowed = contextlib.AsyncExitStack()
        borrowing = self._pool.borrow(config, functools.partial(open_model, config), self._emit)
        self._model, self._config = await borrowed.enter_async_context(borrowing), config
        earlier, self._borrowed = self._borrowed, borrowed
        await earlier.aclose()

    async def switch(self, name: str) -> None:
        await self.load(overlaid(self._config, {"model": name}))

    async def set_effort(self, effort: str | None) -> None:
        await self.load(overlaid(self._config, {"effort": effort}))

    async def close(self) -> None:
        await self._borrowed.aclose()


@dataclass(frozen=True)
class SessionContext:
    id: str
    config: Config
    user: User
    bus: EventBus
    emit: Sink  # for the main agent
    model: CurrentModel  # can be called once the features are open
    sub_model: CurrentModel  # that of --sub-model, or else the same
    budget: Budget
    pool: Pool  # of what the sessions of this process share
    log: SessionLog | None = None
    is_resumed: bool = False
    checkout: BranchCheckout | None = None  # under --branch
    sub_agent_numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    async def load_models(self) -> None:
        config = self.config.model
        await self.model.load(config)
        if config.sub_model:  # What suits the main model's size and thinking may not suit this one.
            plain = dataclasses.replace(config, context_window=None, max_tokens=None, effort=None)
            await self.sub_model.load(overlaid(plain, {"model": config.sub_model}))

    async def close_models(self) -> None:
        await self.sub_model.close()
        await self.model.close()

    @property
    def approves_each_action(self) -> bool:
        return self.config.agent.approve == "always" or self.user.approves_each
