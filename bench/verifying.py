"""What verifying adds to a turn, against one run of the suite in the session's own sandbox."""

import tempfile
import time
from pathlib import Path

from bench.first_test import LIBRARY
from bench.installing import sandbox_image
from bench.projects.corpus import commit_all
from bench.tables import medians, print_table
from codeact_cli import Agent
from tests.scripted import ScriptedModel, bash

_EDIT = bash("echo 'UNUSED = 1' >>src/marshmallow/utils.py")


def report(runs: int) -> None:
    sandbox_image()
    suite, *verifying = medians(runs, _measure)
    names = ("verifying a first turn", "verifying a later turn")
    print_table(
        [f"{LIBRARY.name} {LIBRARY.version}", "time", "in runs of the suite"],
        [
            [name, f"{seconds:.2f} s", f"{seconds / suite:.2f}"]
            for name, seconds in zip(("the suite", *names), (suite, *verifying), strict=True)
        ],
    )


def _measure() -> tuple[float, ...]:
    model, times = ScriptedModel(), {}
    with tempfile.TemporaryDirectory(prefix="codeact-bench-") as folder:
        LIBRARY.unpack(workspace := Path(folder, "work"))
        commit_all(workspace)
        with Agent(
            workspace=workspace,
            model="openai/scripted",
            api_base=f"{model.url}/v1",
            no_session=True,
            on_event=lambda event: times.update({event["type"]: time.perf_counter()}),
        ) as agent:

            def seconds(action: str, start: str, end: str) -> float:
                model.script += [action, "Done."]
                verified = agent.run_sync("Go on.").verified
                assert not verified or verified["summary"].startswith("Verified"), verified
                return times[end] - times[start]

            _, suite = (seconds(bash(LIBRARY.test), "action", "observation") for _ in range(2))
            first, later = (seconds(_EDIT, "reply", "verified") for _ in range(2))
    model.stop()
    return suite, first, later
