"""An agent with its model and its sandbox, as front ends use it."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from codeact_cli.agent import prompts
from codeact_cli.agent.attachments import Attacher, Attachment
from codeact_cli.agent.briefing import brief
from codeact_cli.agent.budget import Budget
from codeact_cli.agent.compaction import Compactor
from codeact_cli.agent.conversation import Conversation
from codeact_cli.agent.gates import CheckGate, Gate, NotAfterAnError
from codeact_cli.agent.keeper import Keeper
from codeact_cli.agent.loop import Turn
from codeact_cli.agent.performer import Performer
from codeact_cli.agent.replies import Replier
from codeact_cli.agent.user import User
from codeact_cli.events import Asked, Cleared, Sink, Told, Typed
from codeact_cli.model.slot import ModelSlot
from codeact_cli.records import Action, Result
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.settings import Settings
from codeact_cli.workspace import overview


@dataclass
class Agent:
    settings: Settings
    emit: Sink
    user: User
    conversation: Conversation
    models: ModelSlot
    budget: Budget
    sandbox: Sandbox
    performer: Performer
    attacher: Attacher
    compactor: Compactor
    keeper: Keeper | None  # None if nothing is stored
    schema: Gate | None

    async def turn(
        self, task: str, attachments: Sequence[Attachment] = (), *, plan: bool = False
    ) -> Result:
        gates = self._gates()
        texts = [attachment.text for attachment in attachments]
        if self._is_coached:
            texts += overview.named_files(self.sandbox.folder, task)
        texts += [gate.demand for gate in gates if gate.demand]
        images = tuple(attachment.image for attachment in attachments if attachment.image)
        replier = Replier(self.models, self.conversation, self.compactor, self.budget, self.emit)
        turn = Turn(replier, self.performer, gates, self.user, self.settings, self.emit)
        asked = Asked(task, "\n\n".join(texts), images)
        async with self._kept():
            return await turn.take(asked, plan or self.settings.plan)

    async def run_for_user(self, action: Action) -> None:
        async with self._kept():
            self.emit(Typed(action))
            await self.performer.run(0, action, "user")

    def brief(self) -> None:
        brief(self.settings, self.sandbox, self.performer.allowlist, self._is_coached, self.emit)

    async def switch_model(self, name: str) -> None:
        await self.models.load(name)
        self.brief()

    def allow_import(self, module: str) -> None:
        self.performer.allow_import(module)
        self.emit(Told(prompts.remark("import_allowed", module=module)))

    def clear(self) -> None:
        """Forget the conversation. The sandbox stays as it is."""
        self.emit(Cleared())
        self.brief()

    async def reset(self) -> None:
        """Start a new sandbox. The conversation stays as it is."""
        await self.sandbox.restart()
        self.emit(Told(prompts.remark("reset")))

    @property
    def _is_coached(self) -> bool:
        coaching = self.settings.coaching
        return self.models.current.endpoint.is_small if coaching == "auto" else coaching == "on"

    def _kept(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self.keeper.keeping() if self.keeper else contextlib.nullcontext()

    def _gates(self) -> list[Gate]:
        gates = [NotAfterAnError() if self._is_coached else None, self.schema]
        if command := self.settings.check:
            # In an interpreter of its own, so that the model's `cd` or functions cannot sway it.
            checker = Interpreter(self.sandbox, self.settings, "check")
            gates.append(CheckGate(command, checker, self.performer))
        return [gate for gate in gates if gate]
