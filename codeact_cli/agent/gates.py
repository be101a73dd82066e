"""What an answer must pass before it ends the turn."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from codeact_cli.agent import prompts
from codeact_cli.agent.performer import Outcome
from codeact_cli.records import Answer


@dataclass(frozen=True)
class Proposal:
    answer: Answer
    step: int
    last_outcome: Outcome | None


# Returns the answer to pass it on, or the words with which to send the model back.
Gate = Callable[[Proposal], Awaitable[Answer | str]]


class NotAfterAnError:
    """Weak models answer straight after an exception. They are sent back, once."""

    def __init__(self) -> None:
        self._used = False

    async def __call__(self, proposal: Proposal) -> Answer | str:
        if self._used or not (proposal.last_outcome and proposal.last_outcome.failed):
            return proposal.answer
        self._used = True
        return prompts.remark("answered_after_error")
