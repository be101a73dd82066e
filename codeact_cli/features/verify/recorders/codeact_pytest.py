"""A plugin for pytest that writes down each test's outcome, under its node id."""

from __future__ import annotations

import json
import os
from typing import Any

# A pytest that the tests themselves start must not load this, and nor must xdist's workers.
_plugins = os.environ.pop("PYTEST_PLUGINS", "").split(",")
if _others := ",".join(name for name in _plugins if name != __name__):
    os.environ["PYTEST_PLUGINS"] = _others
_RECORD = f"{os.environ['CODEACT_RESULTS']}/{os.getpid()}.pytest"
_ONLY = os.environ.get("CODEACT_ONLY", "").splitlines()


def _write(name: str, outcome: str, report: Any = None, is_file: bool = False) -> None:
    message = report.longreprtext[-1500:] if outcome == "failed" else ""
    with open(_RECORD, "a") as file:
        file.write(json.dumps([name, outcome, message, is_file]) + "\n")


def pytest_configure(config: Any) -> None:
    config.option.maxfail, config.option.continue_on_collection_errors = 0, True
    open(_RECORD, "a").close()


def pytest_collection_modifyitems(items: list[Any]) -> None:
    if _ONLY:
        items[:] = [item for item in items if os.path.realpath(str(item.fspath)) in _ONLY]


def pytest_collectreport(report: Any) -> None:
    if report.outcome != "passed":
        _write(report.nodeid, report.outcome, report, is_file=True)


def pytest_collection_finish(session: Any) -> None:
    for item in session.items:
        _write(item.nodeid, "unseen")


def pytest_runtest_logstart(nodeid: str) -> None:
    _write(nodeid, "started")


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == "call" or report.outcome != "passed":
        _write(report.nodeid, report.outcome, report)
