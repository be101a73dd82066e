"""What one run of a suite showed."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Outcome = Literal["passed", "failed", "skipped", "unseen"]  # The runner never came to the last.
EVERY_GROUP = ""
NO_TESTS = 5  # the status with which pytest says so


class CaseId(NamedTuple):
    group: str  # its file, package or class
    name: str  # as its runner gives it


class Case(NamedTuple):
    outcome: Outcome
    message: str = ""


@dataclass
class Results:
    status: int = 0
    output: str = ""  # its end
    runners: list[str] = field(default_factory=list)
    cases: dict[CaseId, Case] = field(default_factory=dict)
    # These groups did not load or did not finish. This holds for their tests that are not listed.
    gaps: dict[str, Case] = field(default_factory=dict)

    def add(self, group: str, name: str, outcome: Outcome, message: str = "") -> None:
        """Two tests may have one name."""
        id, number = CaseId(group, name), 1
        while id in self.cases:
            id = CaseId(group, f"{name} #{(number := number + 1)}")
        self.cases[id] = Case(outcome, message)

    def of(self, id: CaseId) -> Case | None:
        around = (gap for group, gap in self.gaps.items() if is_in_group(id, group))
        return self.cases.get(id) or next(around, None)

    def outcome_of(self, id: CaseId) -> Outcome | None:
        return case.outcome if (case := self.of(id)) else None

    @property
    def has_failure(self) -> bool:
        return any(x.outcome == "failed" for x in (*self.cases.values(), *self.gaps.values()))


def is_in_group(id: CaseId, group: str) -> bool:
    return group == EVERY_GROUP or f"{id.group}/".startswith(f"{group}/")
