"""What has been spent, against what may be."""

from codeact_cli.errors import LimitError
from codeact_cli.records import Usage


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

    def check(self) -> None:
        """Called before each call, so the last one may take the total past the limit."""
        if self._within:
            self._within.check()
        cost = self.spent.cost or 0
        if self.max_cost is not None and cost >= self.max_cost:
            raise LimitError(
                f"Stopped at a cost of ${cost:.4f}. Raise --max-cost ({self.max_cost:g}) to go on."
            )
