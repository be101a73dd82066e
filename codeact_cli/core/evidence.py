"""What the tests have shown of a change, as data and in words."""

from dataclasses import dataclass, field, fields
from typing import Any

from codeact_cli.core.text import counted, listed, one_line

_LISTS = (
    *("fixed", "broken", "already_failing", "removed", "unproven", "flaky"),
    *("changed_assertions", "changed_settings", "runners"),
)
_NAMED = 5


@dataclass
class Evidence:
    """The lists hold the runners' own names for the tests."""

    fixed: list[str] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)
    already_failing: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    unproven: list[str] = field(default_factory=list)
    flaky: list[str] = field(default_factory=list)
    changed_assertions: list[str] = field(default_factory=list)
    changed_settings: list[str] = field(default_factory=list)  # paths
    still_passing: int = 0
    new: int = 0
    runners: list[str] = field(default_factory=list)
    by_status: list[str] = field(default_factory=list)  # the commands that gave nothing more
    messages: list[str] = field(default_factory=list)  # one for each broken test
    reasons: list[str] = field(default_factory=list)  # why it is not complete

    def __add__(self, other: "Evidence") -> "Evidence":
        names = (each.name for each in fields(self))
        return Evidence(**{name: getattr(self, name) + getattr(other, name) for name in names})

    def add_broken(self, name: str, message: str) -> None:
        self.broken.append(name)
        self.messages.append(message)

    @property
    def is_complete(self) -> bool:
        return not self.reasons

    @property
    def is_bad(self) -> bool:
        return bool(self.broken or self.removed)

    @property
    def is_in_doubt(self) -> bool:
        return self.is_bad or bool(self.reasons or self.changed_assertions or self.changed_settings)

    def public_fields(self) -> dict[str, Any]:
        return {
            "complete": self.is_complete,
            **{name: getattr(self, name) for name in _LISTS},
            "still_passing": self.still_passing,
            "new": self.new,
            "reason": "; ".join(self.reasons) or None,
            "summary": self.summary(),
        }

    def summary(self) -> str:
        lines = [f"Not verified: {'; '.join(self.reasons)}."] if self.reasons else []
        if self.runners and not (self.reasons and self.by_status and not self.is_bad):
            verb = "Tested" if self.is_in_doubt else "Verified"
            lines.append(f"{verb} by {' and '.join(dict.fromkeys(self.runners))}{self._counts()}")
        remarks = {
            "Broken": self.broken,
            "Removed or skipped": self.removed,
            "Flaky": self.flaky,
            "Assertions were changed in": self.changed_assertions,
            "The tests' settings were changed in": self.changed_settings,
        }
        for title, names in remarks.items():
            if names:
                lines.append(f"{title}: {listed([one_line(x, 150) for x in names], _NAMED)}.")
        return "\n".join(lines) or "No code has changed, so there is nothing to verify."

    def _counts(self) -> str:
        if self.by_status and len(self.runners) == 1:
            now = "fails" if self.broken else "passes only at times" if self.flaky else "passes"
            before = "" if self.flaky else f", and {'failed' if self.fixed else 'passed'} before"
            return f", by its exit status alone: it {now} now{before}."
        text = f": {len(self.fixed):,} fixed, {len(self.broken):,} broken, "
        text += f"{len(self.removed):,} removed, " if self.removed else ""
        text += _agreeing(self.still_passing, "still passes", "still pass")
        if failing := len(self.already_failing):
            text += f"; {_agreeing(failing, 'was', 'were')} failing before"
        if self.new:
            text += f". {counted(self.new, 'new test')}"
        if unproven := len(self.unproven):
            text += f"; {_agreeing(unproven, 'also passes', 'also pass')} without the change"
        if self.by_status:
            text += f". `{listed(self.by_status)}` counts as one test, as it gives only a status"
        return f"{text}."


def _agreeing(number: int, with_one: str, with_more: str) -> str:
    return f"{number:,} {with_one if number == 1 else with_more}"
