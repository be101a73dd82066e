"""Prints a comparison's results, as a table for each suite."""

from bench.tables import print_table
from codeact_cli.batch.results import Line, figures
from evals.problems import Problem

_COLUMNS = ("passed", "95% interval", "mean steps", "mean input tokens", "mean output tokens")


def report(problems: list[Problem], results: dict[str, dict[str, Line]]) -> None:
    """On the problems at which every contender has had a fair try."""
    shared = [each for each in problems if all(each.id in run for run in results.values())]
    print(f"\nEvery contender has tried {len(shared)} of the {len(problems)} tasks.\n")
    for suite in dict.fromkeys(each.suite for each in shared):
        ids = [each.id for each in shared if each.suite == suite]
        rows = [{suite: name, **_summary([run[id] for id in ids])} for name, run in results.items()]
        print_table(list(rows[0]), (list(row.values()) for row in rows))


def _summary(lines: list[Line]) -> dict[str, str]:
    """With a lenient count for word problems, to tell a wrong number from a wrong form."""
    usual = figures(lines)
    summary = {column: usual[column] for column in _COLUMNS}
    if all("mentioned" in line for line in lines):
        summary["number mentioned"] = f"{sum(line['mentioned'] for line in lines)}/{len(lines)}"
    return summary
