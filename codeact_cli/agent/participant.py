"""How a feature takes part in a turn, without the loop knowing of it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from codeact_cli.agent import prompts
from codeact_cli.core.events import Asked
from codeact_cli.core.questions import YES, Choice, Question, User
from codeact_cli.core.records import Action, Answer, Message, Outcome
from codeact_cli.sandbox.sandbox import Sandbox

if TYPE_CHECKING:
    from codeact_cli.agent.conversation import Entry

_EDIT = Choice("edit", "Edit")
_REFUSE = Choice(
    "no", "Refuse", words="REASON", asks_for_words="Why not? (for the model; Enter to skip)"
)


@dataclass(frozen=True)
class Rejection:
    reason: str  # for the model
    cause: str = ""  # for the user, if the fault may lie with what they set up, with a remedy


@dataclass(frozen=True)
class Rewrite:
    """Code that a program has put in place of the model's. The model's rules still hold for it."""

    action: Action


@dataclass(frozen=True)
class Step:
    number: int
    actions: tuple[Action, ...]  # those in the reply, which need not all have run
    outcome: Outcome | None  # of the last action that the turn has come to


class TurnParticipant:
    """A turn calls these methods on each participant in order. This base class changes nothing."""

    def examples(self) -> Sequence[Message]:
        """Return worked turns, which follow the system prompt."""
        return ()

    async def admit(self, words: str) -> str:
        """Judge what the user has said. Return more words for the model, or raise BlockedError."""
        return ""

    async def before_turn(self, asked: Asked) -> Asked:
        """Amend the task, as `with_demand` does."""
        return asked

    async def before_action(self, action: Action) -> Action | Rewrite | Rejection:
        """Judge an action of the model's. Another action that is returned counts as the user's."""
        return action

    async def before_run(self, action: Action, sandbox: Sandbox) -> None:
        """Get the sandbox ready for code that is about to run, whoever wrote it."""

    async def remarks_on(self, outcome: Outcome) -> str:
        """Return words to add to the output of an action of the model's."""
        return ""

    def screens_output(self, action: Action) -> bool:
        """Say whether the model may see this action's output only after `screen_output`."""
        return False

    async def screen_output(self, outcome: Outcome) -> Rejection | None:
        """The reason of a rejection takes the place of the output."""
        return None

    async def after_action(self, outcome: Outcome) -> None:
        """Hear of an action of the model's that ran. What this changes counts as the action's."""

    async def on_answer(self, answer: Answer, step: Step) -> Answer | Rejection:
        """Accept the model's answer, replace it, or send it back."""
        return answer

    async def after_step(self, step: Step) -> None:
        """Hear of a step that did not end the turn."""

    async def after_compaction(self, before: Sequence["Entry"]) -> None:
        """Tell the model again what it must not lose."""


def with_demand(asked: Asked, demand: str) -> Asked:
    """Return the task with further words for the model, which the user's screen does not show."""
    attachments = "\n\n".join(filter(None, [asked.attachments, demand]))
    return dataclasses.replace(asked, attachments=attachments)


async def ask_to_run(action: Action, user: User, why: str = "") -> Action | Rejection:
    """Have the user run, edit or refuse an action. The model hears `why` with a refusal."""
    choices = (YES, _EDIT, _REFUSE)
    question = Question("action", "Run it?", choices, action.code, action, widens=False)
    decision = await user.ask(question)
    if decision.choice == "edit":
        return dataclasses.replace(action, code=decision.words)
    if decision.choice == "no":
        reason = f"{why} {decision.words}".strip()
        return Rejection(prompts.remark("refused", reason=reason).strip())
    return action
