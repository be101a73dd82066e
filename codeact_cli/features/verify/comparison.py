"""Sorts the tests of one suite by what the change did to them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from codeact_cli.core.evidence import Evidence
from codeact_cli.core.text import counted, one_line
from codeact_cli.features.verify.definitions import Definitions
from codeact_cli.features.verify.suite_results import NO_TESTS, CaseId, Results, is_in_group
from codeact_cli.session.feature import Suite

_CANNOT_START = (126, 127)


@dataclass
class Runs:
    now: Results
    before: Results
    on_old_code: Results  # of today's tests
    again: Results | None = None  # today's files for a second time

    @property
    def has_no_tests(self) -> bool:
        """pytest says so by its status, and the others by success."""
        return all(
            run.runners and run.status in (0, NO_TESTS) and not (run.cases or run.gaps)
            for run in (self.now, self.before)
        )


def compare(suite: Suite, runs: Runs, definitions: Definitions) -> Evidence:
    command, now, before = suite.command, runs.now, runs.before
    if now.status in _CANNOT_START and before.status in _CANNOT_START:
        return Evidence(reasons=[f"`{command}` cannot start: {_last_words(now)}"])
    if not (now.cases or before.cases):
        return _by_status(command, runs)

    evidence = _Sorter(command, runs, definitions).sort()
    evidence.runners = now.runners or before.runners
    if now.status and not now.has_failure:
        if before.status:
            evidence.reasons.append(f"`{command}` fails though no test does: {_last_words(now)}")
        else:
            evidence.add_broken(command, now.output)
    if not evidence.is_bad:
        evidence.reasons += _blind_spots(suite, runs)
    return evidence


def _blind_spots(suite: Suite, runs: Runs) -> Iterator[str]:
    """Yield the ways in which an old failure may hide a new one."""
    now, before = runs.now, runs.before
    earlier_steps = (suite.script or suite.command).rpartition("&&")[0]
    if now.status and any(runner in earlier_steps for runner in now.runners):
        yield f"`{suite.command}` stops at a failure, and may have more tests after it"
    if not any(case.outcome == "passed" for case in now.cases.values()):
        yield f"no test of `{suite.command}` passes"
    for group, gap in now.gaps.items():
        if gap.outcome == "failed" and group not in before.gaps:
            yield f"{group or 'the code'} no longer loads"


def _by_status(command: str, runs: Runs) -> Evidence:
    """The command is the one test, then."""
    now, before = runs.now, runs.before
    evidence = Evidence(runners=[f"`{command}`"], by_status=[command])
    if runs.has_no_tests:
        evidence.reasons.append(f"`{command}` finds no tests")
    elif now.status and runs.again and not runs.again.status:
        evidence.flaky.append(command)
    elif now.status and before.status and before.status != NO_TESTS:
        evidence.already_failing.append(command)
        cause = _last_words(now)
        evidence.reasons.append(f"`{command}` fails with and without the change: {cause}")
    elif now.status:
        evidence.add_broken(command, now.output)
    elif before.status:
        evidence.fixed.append(command)
    else:
        evidence.still_passing = 1
    return evidence


class _Sorter:
    def __init__(self, command: str, runs: Runs, definitions: Definitions) -> None:
        self._runs, self._definitions = runs, definitions
        self._evidence = Evidence()
        self._unseen = self._newly_flaky = 0
        now, before = runs.now, runs.before
        gone = [id for id in before.cases if not now.of(id)]
        self._renames = definitions.renames(gone, (id for id in now.cases if not before.of(id)))
        renamed = set(self._renames.values())
        self._ids = [id for id in {**now.cases, **before.cases} if id not in renamed]
        # A file that does not load stands for its tests, where none of those is known.
        for group, gap in {**before.gaps, **now.gaps}.items():
            if gap.outcome == "failed" and not any(is_in_group(id, group) for id in self._ids):
                self._ids.append(CaseId(group, group or command))
        self._namesakes = Counter(id.name for id in self._ids)
        self._groups_seen = {id.group for id in now.cases}

    def sort(self) -> Evidence:
        for id in self._ids:
            self._place(id)
        if self._unseen or any(gap.outcome == "unseen" for gap in self._runs.now.gaps.values()):
            some = counted(self._unseen, "test") if self._unseen else "some tests"
            self._evidence.reasons.append(f"a run ended early, so {some} could not be compared")
        if self._newly_flaky:
            some = counted(self._newly_flaky, "test")
            self._evidence.reasons.append(f"{some} passed before, and failed in one of two runs")
        return self._evidence

    def _place(self, id: CaseId) -> None:
        runs, evidence = self._runs, self._evidence
        name = id.name if self._namesakes[id.name] == 1 else f"{id.name} ({id.group})"
        old, case = runs.before.outcome_of(self._renames.get(id, id)), runs.now.of(id)
        new, second = case and case.outcome, runs.again and runs.again.outcome_of(id)
        if {new, second} == {"passed", "failed"}:
            evidence.flaky.append(name)
            self._newly_flaky += old == "passed"
        elif new == "passed":
            self._place_passing(id, name)
        elif new == "failed" and old == "failed":
            evidence.already_failing.append(name)
        elif new == "unseen" or (new, old) == ("failed", "unseen"):
            self._unseen += 1
        elif case and new == "failed":
            evidence.new += old is None
            evidence.add_broken(name, case.message)
        elif new is None and not self._is_known_to_be_gone(id):
            self._unseen += 1
        elif old and old != new:
            evidence.removed.append(name)

    def _place_passing(self, id: CaseId, name: str) -> None:
        runs, evidence, old_id = self._runs, self._evidence, self._renames.get(id, id)
        old, on_old_code = runs.before.outcome_of(old_id), runs.on_old_code.outcome_of(id)
        if old == "passed" and id not in runs.on_old_code.cases:
            on_old_code = None  # It may only share a file with a test that cannot load there.
        evidence.new += old is None
        if is_fixed := "failed" in (old, on_old_code):
            evidence.fixed.append(name)
        elif old is None and on_old_code == "passed":
            evidence.unproven.append(name)
        elif old == "passed":
            evidence.still_passing += 1
        needs_no_fix = old_id in runs.before.cases and (old, on_old_code) == ("failed", "passed")
        if old and (needs_no_fix or self._definitions.is_weakened(old_id, id, is_fixed)):
            evidence.changed_assertions.append(name)

    def _is_known_to_be_gone(self, id: CaseId) -> bool:
        """After a failure, a command may never have come to the rest."""
        has_ended = not self._runs.now.status
        return has_ended or id.group in self._groups_seen or self._definitions.is_deleted(id)


def _last_words(run: Results) -> str:
    return one_line(run.output.strip().rpartition("\n")[2], 200).rstrip(".") or "it says nothing"
