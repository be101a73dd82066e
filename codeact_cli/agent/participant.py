"""How a feature takes part in a turn without the loop knowing of it."""

import dataclasses
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from codeact_cli.agent import prompts
from codeact_cli.agent.conversation import Entry
from codeact_cli.agent.user import User
from codeact_cli.core.events import Asked
from codeact_cli.core.records import Action, Answer, Message, Observation, Outcome
from codeact_cli.core.text import listed, one_line
from codeact_cli.sandbox.interpreter import Interpreter

_CANNOT_START = ("Exit status 126.", "Exit status 127.")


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
    """Each method is called on every hook in order. This base class changes nothing."""

    def examples(self) -> Sequence[Message]:
        """Worked turns, to follow the system prompt."""
        return ()

    async def before_turn(self, asked: Asked) -> Asked:
        return asked

    async def admits_interjection(self, text: str) -> bool:
        """Whether the model may have what the user has typed in mid-turn."""
        return True

    async def before_action(self, action: Action) -> Action | Rewrite | Rejection:
        """Another action that is returned as it is counts as the user's own."""
        return action

    def screens_output(self, action: Action) -> bool:
        """Whether the model may see this action's output only after `screen_output`."""
        return False

    async def screen_output(self, outcome: Outcome) -> Rejection | None:
        """The reason of a rejection takes the place of the output."""
        return None

    async def after_action(self, outcome: Outcome) -> None:
        """Follows each of a reply's actions that ran. What it changes counts as the action's."""

    async def on_answer(self, answer: Answer, step: Step) -> Answer | Rejection:
        return answer

    async def after_step(self, step: Step) -> None:
        """Follows each step that did not end the turn."""

    async def after_compaction(self, before: Sequence[Entry]) -> None:
        """May tell the model again what it must not lose."""


def with_demand(asked: Asked, demand: str) -> Asked:
    attachments = "\n\n".join(filter(None, [asked.attachments, demand]))
    return dataclasses.replace(asked, attachments=attachments)


class Approval(TurnParticipant):
    """`--approve always`: the user runs, edits or refuses each action."""

    def __init__(self, user: User, is_due: Callable[[], bool]) -> None:
        self._user = user
        self._is_due = is_due

    async def before_action(self, action: Action) -> Action | Rejection:
        if not self._is_due():
            return action
        verdict = await self._user.approve(action)
        if isinstance(verdict, str):
            return Rejection(prompts.remark("refused", reason=verdict).strip())
        return verdict


class Check(TurnParticipant):
    """`--check`: a command must succeed in the sandbox before an answer counts."""

    def __init__(
        self, command: str, run: Callable[[str, int], Awaitable[Outcome]], interpreter: Interpreter
    ) -> None:
        """The command does not get what `interpreter` has exported, which could make it pass."""
        self._interpreter = interpreter
        self._command = command
        self._run = run

    async def before_turn(self, asked: Asked) -> Asked:
        return with_demand(asked, prompts.remark("check", command=self._command))

    async def on_answer(self, answer: Answer, step: Step) -> Answer | Rejection:
        outcome = await self._run(self._command, step.number)
        if not outcome.failed:
            return answer
        output = outcome.observation.output
        reason = prompts.remark("check_failed", command=self._command, output=output)
        if names := listed(self._interpreter.exported, 20):
            reason += "\n" + prompts.remark("check_lacks_variables", names=names)
        return Rejection(reason, self._cause(outcome.observation))

    def _cause(self, seen: Observation) -> str:
        """Even a command that cannot start goes back to the model, whose task may be to make it."""
        printed = seen.output.removesuffix(seen.note).strip()
        said = one_line((printed or seen.note).rpartition("\n")[2], 200).rstrip(".")
        check = f"--check `{one_line(self._command, 80)}`"
        if seen.note.startswith(_CANNOT_START):
            return f"{check} cannot start: {said}. Correct it, or install it with --with."
        return f"{check} fails: {said}. Correct it if it is wrong, or add a hint to the task."
