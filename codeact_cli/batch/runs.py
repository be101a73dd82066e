"""A file of results holds one run for each model and set of options that wrote to it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from codeact_cli.batch.results import Line, each_result
from codeact_cli.batch.setups import RunSetup
from codeact_cli.core.events import SessionStarted
from codeact_cli.store import store


@dataclass
class BatchRun:
    setup: RunSetup
    results: dict[str, Line] = field(default_factory=dict)  # by id, and without the answers
    places: dict[str, int] = field(default_factory=dict)  # by id, the number of its line


def read_runs(path: Path) -> list[BatchRun]:
    """In the order in which they began. Blocks."""
    lines = [(number, {**line, "answer": None}) for number, line in each_result(path)]
    unlabelled = {str(line["id"]): line for _, line in lines if not _has_setup(line)}
    oldest = RunSetup(_model_of_sessions(unlabelled.values()), None)
    runs: list[BatchRun] = []
    for number, line in lines:
        if _has_setup(line):
            setup = RunSetup(line.get("model"), line["run_options"])
        else:
            setup = oldest
            if "model" in line:  # the task's own field, from before results needed the name
                line["task_model"] = line.pop("model")
        if not (run := run_of(setup, runs)):
            runs.append(run := BatchRun(setup))
        if setup.options is not None:
            run.setup = setup
        run.results[str(line["id"])], run.places[str(line["id"])] = line, number
    return runs


def run_of(setup: RunSetup, runs: list[BatchRun]) -> BatchRun | None:
    return next((run for run in runs if setup.continues(run.setup)), None)


def buried(own: BatchRun, ids: Iterable[str], runs: list[BatchRun], path: Path) -> list[Line]:
    """Return those of its results, whole, that come before another run's for the same task."""
    places = {
        own.places[id] for id in ids if any(run.places.get(id, 0) > own.places[id] for run in runs)
    }
    return [line for number, line in each_result(path) if number in places] if places else []


def _has_setup(line: Line) -> bool:
    return isinstance(line.get("run_options"), dict)


def _model_of_sessions(lines: Iterable[Line]) -> str | None:
    """Results that name no model may still have their sessions, which do."""
    models = set()
    for line in lines:
        if (stored := store.with_id(str(line.get("session")))) and stored.format <= store.FORMAT:
            starts = (event for event in stored.read() if isinstance(event, SessionStarted))
            if start := next(starts, None):
                models.add(start.model)
    return models.pop() if len(models) == 1 else None
