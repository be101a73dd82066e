"""From a fresh clone to the tests' result, against the same tools by hand on the host.

It needs the package index. The runs by hand are the only ones in which a project's code runs
outside a sandbox.
"""

import os
import re
import sys
import tempfile
import time
from pathlib import Path

from bench.installing import sandbox_image
from bench.projects.corpus import BIN, Project, commit_all, run
from bench.tables import medians, print_table
from bench.trial import Trial, fresh_trial
from tests.scripted import bash

LIBRARY = Project("python", "marshmallow", "4.4.0", test="pytest -q")


def report(runs: int) -> None:
    sandbox_image()
    figures = medians(runs, lambda: (*_with_codeact(), *_by_hand()))
    rows = zip(("empty caches", "a later launch"), figures[:2], figures[2:], strict=True)
    print_table(
        [f"{LIBRARY.name} {LIBRARY.version}", "codeact", "by hand", "ratio"],
        [
            [name, f"{ours:.2f} s", f"{hand:.2f} s", f"{ours / hand:.2f}"]
            for name, ours, hand in rows
        ],
    )


def _with_codeact() -> tuple[float, float]:
    with fresh_trial() as trial:
        _clone(trial.workspace)
        del trial.environment["CODEACT_PREPARE"]
        # The user's own variables may name the index, as they do for the runs by hand.
        cache = {"XDG_CACHE_HOME": str(trial.folder / "cache")}
        trial.environment = {**os.environ, **trial.environment, **cache}
        return _launch(trial), _launch(trial)


def _launch(trial: Trial) -> float:
    """The time until the model has the result."""
    trial.model.script = [bash(LIBRARY.test), "Done."]
    trial.measure("run", "Run the tests.")
    told = trial.model.told[-1]
    assert re.search(r"\d+ passed", told) and not re.search(r"\d+ (failed|error)", told), told
    return trial.model.arrivals[-1] - trial.started


def _by_hand() -> tuple[float, float]:
    with tempfile.TemporaryDirectory(prefix="codeact-bench-") as folder:
        _clone(clone := Path(folder, "work"))
        environment = {**os.environ, "UV_CACHE_DIR": f"{folder}/cache"}

        def seconds(*commands: list[object]) -> float:
            started = time.perf_counter()
            for command in commands:
                run(*command, cwd=clone, env=environment)
            return time.perf_counter() - started

        create = [BIN / "uv", "venv", "--python", sys.executable]
        install = [BIN / "uv", "pip", "install", "--python=.venv", "--editable=.", "--group=tests"]
        test = f".venv/bin/{LIBRARY.test}".split()
        return seconds(create, install, test), seconds(test)


def _clone(folder: Path) -> None:
    LIBRARY.unpack(folder)
    commit_all(folder)
