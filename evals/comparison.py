"""One comparison, kept in a folder: a file of results and the transcripts of each contender."""

import contextlib
import dataclasses
import hashlib
import json
import sys
import time
from pathlib import Path

from bench.installing import REQUIREMENTS
from codeact_cli.batch.results import Line, is_final, read_results
from codeact_cli.core.errors import UsageError
from codeact_cli.store.log import Log
from evals.contenders import CONTENDERS, Attempt
from evals.grading import mentions, passes
from evals.problems import Problem
from evals.serving import Server
from evals.settings import LIMITS
from evals.workspaces import workspace


class Comparison:
    def __init__(self, folder: Path, model: str, problems: list[Problem], names: list[str]) -> None:
        self._folder, self._names = folder, names
        self._refuse_other_settings(model, problems)

    def due(self, problems: list[Problem]) -> list[tuple[Problem, str]]:
        """Problem by problem, so that a run that is stopped has got as far with each contender."""
        done = self.results()
        return [(each, name) for each in problems for name in done if each.id not in done[name]]

    def run(self, problem: Problem, name: str, server: Server, image: str) -> None:
        transcript = self._folder / name / f"{problem.id}.log"
        transcript.parent.mkdir(exist_ok=True)
        with contextlib.closing(self._open(name)) as log, workspace(problem.files) as folder:
            started = time.monotonic()
            line = CONTENDERS[name](Attempt(problem, folder, server, image, transcript))
            line["seconds"] = round(time.monotonic() - started, 1)
            said = line.pop("answer")  # it may quote the task, so only the transcript keeps it
            # What an agent says once it has run out of steps is no answer.
            is_answer = line["status"] == "answered" and said is not None
            passed = passes(problem, str(said) if is_answer else None, folder, image)
            if problem.expect:
                line["mentioned"] = mentions(problem, str(said))
            log.append({"id": problem.id, "suite": problem.suite, "passed": passed, **line})
        verdict = "passed" if passed else "did not pass"
        verdict = verdict if is_final(line) else f"could not run; see {transcript}"
        print(f"{problem.id}, {name}: {verdict}", file=sys.stderr)

    def results(self) -> dict[str, dict[str, Line]]:
        """By contender, and then by problem."""
        return {name: self._results(name) for name in self._names}

    def _results(self, name: str) -> dict[str, Line]:
        path = self._folder / f"{name}.jsonl"
        lines = read_results(path) if path.exists() else {}
        return {id: line for id, line in lines.items() if is_final(line)}

    def _open(self, name: str) -> Log:
        try:
            return Log(self._folder / f"{name}.jsonl", 0o666)
        except BlockingIOError:
            raise UsageError(f"Another run is writing to {self._folder}. Wait for it.") from None

    def _refuse_other_settings(self, model: str, problems: list[Problem]) -> None:
        tasks = json.dumps(list(map(dataclasses.asdict, problems)))
        digest = hashlib.sha256(tasks.encode()).hexdigest()[:16]
        settings = {"model": model, "tasks": digest, **LIMITS, **REQUIREMENTS}
        path = self._folder / "settings.json"
        try:
            if not path.exists():
                self._folder.mkdir(parents=True, exist_ok=True)
                path.write_text(json.dumps(settings, indent=2))
            earlier = json.loads(path.read_text())
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot use {path}: {error}. Name another folder with OUT.") from None
        if changed := [name for name in settings if earlier.get(name) != settings[name]]:
            raise UsageError(
                f"{self._folder} holds results with other settings ({', '.join(changed)}). "
                "Name another folder with OUT."
            )
