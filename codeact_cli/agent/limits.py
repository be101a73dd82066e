"""What stops a turn that would go on too long: its cost, and a model that repeats itself."""

import re
from collections import Counter

from codeact_cli.agent import prompts
from codeact_cli.core.errors import LimitError
from codeact_cli.core.records import Outcome, Usage
from codeact_cli.core.text import one_line

_WARN_AT = 2
_STOP_AT = 4
_LOOKS_AT_A_JOB = 20  # While one runs, the same failure may only mean "not yet".
_HELP_THE_MODEL = "Give the model a hint in the task, or choose a stronger one with -m."


class Budget:
    """Budgets nest: a session's lies within that of its batch."""

    def __init__(self, max_cost: float | None = None, within: "Budget | None" = None) -> None:
        self.max_cost = max_cost
        self.spent = Usage()
        self._within = within

    def add(self, usage: Usage) -> None:
        self.spent += usage
        if self._within:
            self._within.add(usage)

    @property
    def is_spent(self) -> bool:
        return self.max_cost is not None and (self.spent.cost or 0) >= self.max_cost

    def check(self) -> None:
        """This comes before each call, so the last ones may take the total past the limit."""
        if self._within:
            self._within.check()
        if self.is_spent:
            cost, limit = self.spent.cost or 0, self.max_cost
            raise LimitError(
                f"Stopped at a cost of ${cost:.4f}. Raise --max-cost ({limit:g}) to go on."
            )


class Repeats:
    """Notices a model that keeps running the same failing action, or answers without acting."""

    def __init__(self) -> None:
        self._failures: Counter[int] = Counter()
        self._rejections = 0
        self._rejected_by = ""  # the cause for the last answer
        self._refused_by = ""  # the cause for the last action

    @property
    def obstacle(self) -> str:
        """The user's own rule that has last stood in the model's way, if any has."""
        return self._refused_by or self._rejected_by

    def note_rejection(self, cause: str) -> None:
        self._rejections += 1
        self._rejected_by = cause
        if self._rejections > _STOP_AT:
            raise LimitError(
                f"Stopped: {self._rejections} answers in a row did not pass, with no work between. "
                + (cause or _HELP_THE_MODEL)
            )

    def review(self, outcome: Outcome) -> str | None:
        """Return a warning for the model, if one is due. Raise if it has had its warnings."""
        self._rejections = 0
        self._refused_by = ""
        if outcome.was_withheld:
            self._refused_by = f"The model was told: {one_line(outcome.observation.output, 300)}"
        if not outcome.failed:
            self._failures.clear()  # Something has changed, so trying again makes sense.
            return None
        # Times, addresses and the action's own number differ even when nothing else does.
        symptom = re.sub(r"0x\w+|\d+\.\d+|<action \d+>|output-\d+", "", outcome.observation.output)
        failure = hash((outcome.action, symptom))
        self._failures[failure] += 1
        count = self._failures[failure]
        if count >= _STOP_AT and self._refused_by:
            raise LimitError(f"Stopped: an action was refused {count} times. {self._refused_by}")
        if outcome.has_running_jobs and count < _LOOKS_AT_A_JOB:
            return prompts.remark("polling") if count == _WARN_AT else None
        if count >= _STOP_AT:
            raise LimitError(
                f"Stopped: the model repeated the same failing action {count} times. "
                + _HELP_THE_MODEL
            )
        return prompts.remark("repeating", count=count) if count >= _WARN_AT else None
