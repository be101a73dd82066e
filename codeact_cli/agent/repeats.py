"""Notices a model that keeps running the same failing action."""

import re
from collections import Counter

from codeact_cli.agent import prompts
from codeact_cli.agent.performer import Outcome
from codeact_cli.errors import LimitError

_WARN_AT = 2
_STOP_AT = 4


class Repeats:
    def __init__(self) -> None:
        self._failures: Counter[int] = Counter()

    def review(self, outcome: Outcome) -> str | None:
        """Return a warning for the model, if one is due. Raise if it has had its warnings."""
        if not outcome.failed:
            self._failures.clear()  # something has changed, so trying again makes sense
            return None
        # Times, addresses and the action's own number differ even when nothing else does.
        symptom = re.sub(r"0x\w+|\d+\.\d+|<action \d+>|output-\d+", "", outcome.observation.output)
        failure = hash((outcome.action, symptom))
        self._failures[failure] += 1
        count = self._failures[failure]
        if count >= _STOP_AT:
            raise LimitError(
                f"Stopped: the model repeated the same failing action {count} times. "
                "Give it a hint in the task, or choose a stronger model with -m."
            )
        return prompts.remark("repeating", count=count) if count >= _WARN_AT else None
