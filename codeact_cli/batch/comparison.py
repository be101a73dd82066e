"""The figures of runs, side by side."""

import math
import statistics
from collections.abc import Collection, Sequence

from codeact_cli.batch.results import Line, is_final

_Z = 1.96
_VERDICTS = {True: "pass", False: "FAIL", None: "-"}


def interval(passed: int, graded: int) -> tuple[float, float]:
    """Wilson's, at 95%, which stays sound for few tasks and for rates near 0 or 1."""
    centre = (passed + _Z**2 / 2) / (graded + _Z**2)
    spread = _Z * math.sqrt(passed * (graded - passed) / graded + _Z**2 / 4) / (graded + _Z**2)
    return max(centre - spread, 0), min(centre + spread, 1)


def figures(lines: Collection[Line]) -> dict[str, str]:
    def mean(name: str, form: str) -> str:
        values = [line[name] for line in lines if line.get(name) is not None]
        return format(statistics.fmean(values), form) if values else "-"

    graded = [line["passed"] for line in lines if line["passed"] is not None]
    costs = [line["cost"] for line in lines if line.get("cost") is not None]
    passed = sum(graded)
    return {
        "tasks": f"{len(lines):,}",
        "passed": f"{passed}/{len(graded)} ({passed / len(graded):.0%})" if graded else "-",
        "95% interval": "{:.0%} to {:.0%}".format(*interval(passed, len(graded)))
        if graded
        else "-",
        "to be tried again": f"{sum(not is_final(line) for line in lines):,}",
        "mean steps": mean("steps", ".1f"),
        "mean input tokens": mean("input_tokens", ",.0f"),
        "mean output tokens": mean("output_tokens", ",.0f"),
        "mean seconds": mean("seconds", ",.1f"),
        "total cost": f"${sum(costs):,.4f}" if costs else "unpriced",
    }


def differences(runs: Sequence[dict[str, Line]]) -> list[list[str]]:
    """The tasks that passed in one run and failed in another, each with its verdict in each."""
    ids = dict.fromkeys(id for run in runs for id in run)
    verdicts = {id: [run.get(id, {}).get("passed") for run in runs] for id in ids}
    return [
        [id, *(_VERDICTS[v] for v in row)]
        for id, row in verdicts.items()
        if {True, False} <= set(row)
    ]
