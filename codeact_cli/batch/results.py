"""Reads and compares files of results. If a task has several lines, the last one counts."""

import codecs
import math
import statistics
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from codeact_cli.batch.tasks import BatchTask, fingerprints, read_tasks
from codeact_cli.core.errors import UsageError
from codeact_cli.core.records import Answer
from codeact_cli.core.text import listed
from codeact_cli.portable import exact_json

Line = dict[str, Any]
_NUMBERS = ("steps", "input_tokens", "output_tokens", "cost", "seconds")
_OURS = (
    *("passed", "status", "answer", "reason", "session", "retry", "fingerprint", "tasks_file"),
    *("model", "run_options", "verified"),
)
_Z = 1.96


def read_results(path: Path) -> dict[str, Line]:
    """By id, and without the answers, which may be large."""
    return {str(line["id"]): {**line, "answer": None} for _, line in each_result(path)}


def each_result(path: Path) -> Iterator[tuple[int, Line]]:
    """Each with the number of its line."""
    for number, text in _numbered_lines(path):
        try:
            line = exact_json.loads(text)
        except ValueError:
            if text.startswith(b"{") and not text.endswith(b"\n"):  # torn by a crash
                break
            line = None
        if not _is_result(line):
            raise UsageError(
                f"{path}, line {number}, is not a result. Remove it, or name another file."
            )
        yield number, line


def own_fields(task: BatchTask) -> Line:
    """The user's. One with a name that results need, such as `answer`, becomes `task_answer`."""
    taken = (*_OURS, *_NUMBERS)
    return {f"task_{name}" if name in taken else name: value for name, value in task.own.items()}


def still_true(results: dict[str, Line], fingerprints: dict[str, str]) -> dict[str, Line]:
    """Leave out the results whose task has changed. One without a fingerprint cannot tell."""
    return {
        id: line
        for id, line in results.items()
        if id not in fingerprints or line.get("fingerprint") in (None, fingerprints[id])
    }


def up_to_date(results: dict[str, Line], path: Path) -> dict[str, Line]:
    """As the files of tasks are today, where they can still be read."""
    for name in {str(line["tasks_file"]) for line in results.values() if "tasks_file" in line}:
        try:
            tasks = read_tasks(source := path.resolve().parent / name)
        except UsageError:
            continue
        tasks = [task for task in tasks if results.get(str(task.id), {}).get("tasks_file") == name]
        edited = {str(task.id): results[str(task.id)] | own_fields(task) for task in tasks}
        results = still_true(results | edited, fingerprints(tasks, source))
    return results


def grouped(runs: Sequence[dict[str, Line]], field: str) -> dict[str, list[list[Line]]]:
    """For each value of the field, the lines of each run that have it."""
    names = {name for run in runs for line in run.values() for name in line} - {"answer"}
    if (field := f"task_{field}" if f"task_{field}" in names else field) not in names:
        known = listed(sorted(names - {"id", *_OURS, *_NUMBERS}), 20) or "none"
        raise UsageError(f"No result has the field {field}. The tasks' own fields are: {known}.")
    groups: dict[str, list[list[Line]]] = {}
    for number, run in enumerate(runs):
        for line in run.values():
            value = "(none)" if line.get(field) is None else Answer(line[field]).text
            groups.setdefault(value, [[] for _ in runs])[number].append(line)
    return dict(sorted(groups.items(), key=lambda group: _in_natural_order(group[0])))


def _in_natural_order(value: str) -> tuple[bool, int, str]:
    return value == "(none)", len(value) if value.isdigit() else 0, value


def _numbered_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Those that are not blank."""
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if (line := line.removeprefix(codecs.BOM_UTF8)).strip():
                    yield number, line
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def is_final(line: Line) -> bool:
    """Whether the task had a fair try. If not, running the batch again gives it another."""
    return line.get("status") not in ("failed", "interrupted") and not line.get("retry")


def _is_result(line: Any) -> bool:
    match line:
        case {"id": str() | int(), "passed": bool() | None}:
            return all(isinstance(line.get(name), int | float | None) for name in _NUMBERS)
    return False


def interval(passed: int, graded: int) -> tuple[float, float]:
    """Wilson's, at 95%, which stays sound for few tasks and for rates near 0 or 1."""
    centre = (passed + _Z**2 / 2) / (graded + _Z**2)
    spread = _Z * math.sqrt(passed * (graded - passed) / graded + _Z**2 / 4) / (graded + _Z**2)
    return max(centre - spread, 0), min(centre + spread, 1)


def measures(lines: Collection[Line]) -> dict[str, Any]:
    """None stands for what no task has: a grade, a price or a count."""

    def mean(name: str) -> float | None:
        values = [line[name] for line in lines if line.get(name) is not None]
        return statistics.fmean(values) if values else None

    grades = [line["passed"] for line in lines if line["passed"] is not None]
    costs = [line["cost"] for line in lines if line.get("cost") is not None]
    return {
        "tasks": len(lines),
        "graded": len(grades),
        "passed": sum(grades),
        "pass_rate": sum(grades) / len(grades) if grades else None,
        "interval": list(interval(sum(grades), len(grades))) if grades else None,
        "to_be_tried_again": sum(not is_final(line) for line in lines),
        "mean_steps": mean("steps"),
        "mean_input_tokens": mean("input_tokens"),
        "mean_output_tokens": mean("output_tokens"),
        "mean_seconds": mean("seconds"),
        "total_cost": sum(costs) if costs else None,
    }


def figures(lines: Collection[Line]) -> dict[str, str]:
    """Return the measures in words."""
    known = measures(lines)

    def shown(name: str, form: str, otherwise: str = "-") -> str:
        return otherwise if known[name] is None else form.format(known[name], **known)

    return {
        "tasks": shown("tasks", "{:,}"),
        "passed": shown("pass_rate", "{passed}/{graded} ({pass_rate:.0%})"),
        "95% interval": shown("interval", "{interval[0]:.0%} to {interval[1]:.0%}"),
        "to be tried again": shown("to_be_tried_again", "{:,}"),
        "mean steps": shown("mean_steps", "{:.1f}"),
        "mean input tokens": shown("mean_input_tokens", "{:,.0f}"),
        "mean output tokens": shown("mean_output_tokens", "{:,.0f}"),
        "mean seconds": shown("mean_seconds", "{:,.1f}"),
        "total cost": shown("total_cost", "${:,.4f}", "unpriced"),
    }


def differences(runs: Sequence[dict[str, Line]]) -> dict[str, list[bool | None]]:
    """The tasks that passed in one run and failed in another, each with its verdict in each."""
    ids = dict.fromkeys(id for run in runs for id in run)
    verdicts = {id: [run.get(id, {}).get("passed") for run in runs] for id in ids}
    return {id: row for id, row in verdicts.items() if {True, False} <= set(row)}
