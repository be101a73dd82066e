"""`codeact batch` and `codeact report`."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from codeact_cli.batch.results import (
    Line,
    differences,
    figures,
    grouped,
    is_final,
    measures,
    own_fields,
    still_true,
    up_to_date,
)
from codeact_cli.batch.runs import BatchRun, buried, read_runs, run_of
from codeact_cli.batch.setups import RunSetup, setup_of
from codeact_cli.batch.task_runner import Runner
from codeact_cli.batch.tasks import BatchTask, fingerprints, read_tasks, shared_folders
from codeact_cli.config.sections import Config, TerminalConfig
from codeact_cli.core import events
from codeact_cli.core.errors import LimitError, UsageError
from codeact_cli.core.streams import reserve_stdout
from codeact_cli.core.text import counted, listed, one_line, printable
from codeact_cli.core.threads import from_any_thread, in_thread
from codeact_cli.model.choice import choose_name
from codeact_cli.portable import exact_json
from codeact_cli.store.log import Log
from codeact_cli.terminal.layout import columns
from codeact_cli.terminal.screen import PlainConsole, StreamScreen

_VERDICTS = {True: "pass", False: "FAIL", None: "-"}


async def run_batch(
    source: Path, target: Path, keep: Path | None, min_pass: float | None, config: Config
) -> int:
    if config.agent.approve == "always" or config.store.continue_ or config.store.resume:
        raise UsageError("A batch starts afresh and asks nobody. Drop --approve, -c and -r.")
    tasks = read_tasks(source)
    if target.exists() and not target.is_file():
        raise UsageError(f"{target} is not a regular file. Name one; --json prints results too.")
    runs = await in_thread(read_runs, target) if target.exists() else []
    notices: list[events.Event] = []
    config = config.with_values(model=await choose_name(config.model, notices.append))
    own = [path.resolve() for path in (source, target, keep) if path]
    setup = await in_thread(setup_of, config, shared_folders(tasks, source), own)
    earlier = run_of(setup, runs) or BatchRun(setup)
    digests = await in_thread(fingerprints, tasks, source)
    results = still_true(earlier.results, digests)
    tasks_file = os.path.relpath(source.resolve(), target.resolve().parent)
    due = [
        task for task in tasks if str(task.id) not in results or not is_final(results[str(task.id)])
    ]
    with (
        contextlib.closing(_open(target)) as log,
        _Display(config.terminal, len(tasks), len(due)) as display,
    ):

        def record(task: BatchTask, line: Line) -> None:
            line |= own_fields(task) | {"model": setup.model, "run_options": setup.options}
            line |= {"fingerprint": digests[str(task.id)], "tasks_file": tasks_file}
            _append(log, target, line)
            results[str(line["id"])] = {**line, "answer": None}
            display.show_result(line)

        runner = Runner(config, keep, from_any_thread(display))
        for notice in notices:
            display(notice)
        if runs and not earlier.results:
            whose = _difference(runs[-1].setup, setup)
            display.say(f"The results in {target} are {whose}, so none is reused.", "yellow")
        # A reader takes the last line for each id, so that must be this run's.
        done = {str(task.id) for task in tasks} - {str(task.id) for task in due}
        _append(log, target, *await in_thread(buried, earlier, done, runs, target))
        if changed := [id for id in earlier.results if id not in results]:
            display.say(f"These have changed, and are run again: {listed(changed)}.", "yellow")
        if due:
            await runner.run(due, record)
    lines = [results[str(task.id)] for task in tasks if str(task.id) in results]
    summary = figures(lines)
    shown = (f"{name} {summary[name]}" for name in ("tasks", "passed", "total cost"))
    display.say(" · ".join([str(setup.model), *shown]))
    if runner.exit_status:
        cause = "--max-cost was reached" if runner.exit_status == 3 else "Some tasks could not run"
        display.say(f"{cause}. Run the same command again to do what is missing.", "red")
    elif min_pass and (shortfall := _shortfall(lines, min_pass)):
        display.say(shortfall, "red")
        return LimitError.exit_status
    return runner.exit_status


def _shortfall(lines: list[Line], min_pass: float) -> str | None:
    known, wanted = measures(lines), f"--min-pass {min_pass * 100:g}%"
    if not known["graded"]:
        return f"No task was graded, so {wanted} is not met. Give each an `expect` or a `check`."
    if known["pass_rate"] < min_pass:
        return f"{known['passed']} of {known['graded']} passed, which is below {wanted}."
    return None


def _difference(earlier: RunSetup, now: RunSetup) -> str:
    if earlier.model != now.model:
        return f"from {earlier.model or 'an unknown model'}"
    return f"from other options ({listed(_options_that_differ([earlier, now]), 10)})"


def _options_that_differ(setups: list[RunSetup]) -> list[str]:
    known = [setup.options for setup in setups if setup.options is not None]
    names = sorted({name for options in known for name in options})
    return [name for name in names if any(each.get(name) != known[0].get(name) for each in known)]


def _append(log: Log, target: Path, *lines: Line) -> None:
    try:
        log.append(*lines)
    except OSError as error:
        raise UsageError(f"Cannot write {target}: {error.strerror}. Free some space.") from None


def _open(target: Path) -> Log:
    try:
        return Log(target, 0o666)
    except BlockingIOError:
        raise UsageError(
            f"Another batch is writing {target}. Wait, or name another file."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot write {target}: {error.strerror}. Check the path.") from None


class _Display(Progress):
    def __init__(self, config: TerminalConfig, total: int, due: int) -> None:
        console = StreamScreen().console
        parts = (
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.description}"),
            TimeRemainingColumn(),
        )
        hidden = config.quiet or not console.is_interactive
        super().__init__(
            *parts, console=console, disable=hidden, transient=True, redirect_stdout=False
        )
        self._config = config
        self._stdout = reserve_stdout()
        self._bar = self.add_task("", total=total, completed=total - due)
        self._passed = 0
        if due < total:
            self.say(f"{counted(total - due, 'task')} already done.", "dim")

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.Notice):
            self.say(event.text, "dim" if event.level == "info" else "yellow")
        elif isinstance(event, events.Working):
            self.update(self._bar, description=one_line(event.text, 40).replace("[", "("))

    def show_result(self, line: Line) -> None:
        self._passed += bool(line["passed"])
        self.update(self._bar, advance=1, description=f"{self._passed} passed")
        if self._config.json:
            print(exact_json.dumps(line), file=self._stdout, flush=True)
        if line["status"] == "failed":
            self.say(f"{line['id']}: {line['reason']}", "red")
        elif self.disable:
            verdict = {True: "passed", False: "did not pass", None: line["status"]}[line["passed"]]
            self.say(f"{line['id']}: {verdict}")

    def say(self, text: str, style: str = "") -> None:
        if style == "red" or not self._config.quiet:
            self.console.print(Text(printable(text), style))


class _ReportedRun(NamedTuple):
    name: str
    setup: RunSetup
    results: dict[str, Line]
    changed: list[str]  # the tasks that are left out, as they have changed since


def print_report(paths: list[Path], fields: list[str], as_json: bool) -> None:
    reported = []
    for path in paths:
        in_file = read_runs(path) or [BatchRun(RunSetup(None, None))]
        for number, each in enumerate(in_file, 1):
            name = one_line(str(path), 200) + (f" ({number})" if len(in_file) > 1 else "")
            results = up_to_date(each.results, path)
            changed = [id for id in each.results if id not in results]
            reported.append(_ReportedRun(name, each.setup, results, changed))
    if as_json:
        print(exact_json.dumps(_as_data(reported, fields)))
    else:
        _print_tables(reported, fields)


def _as_data(reported: list[_ReportedRun], fields: list[str]) -> dict[str, Any]:
    runs = [run.results for run in reported]
    groupings = {field: grouped(runs, field) for field in fields}
    described = [
        {
            "name": run.name,
            "model": run.setup.model,
            "options": run.setup.options,
            **measures(run.results.values()),
            "left_out": run.changed,
            "by": {
                field: {value: measures(lines[number]) for value, lines in groups.items()}
                for field, groups in groupings.items()
            },
        }
        for number, run in enumerate(reported)
    ]
    return {"runs": described, "same_tasks": _have_same_tasks(runs), "differ": differences(runs)}


def _have_same_tasks(runs: list[dict[str, Line]]) -> bool:
    versions = {(id, line.get("fingerprint")) for run in runs for id, line in run.items()}
    known = [id for id, digest in versions if digest]
    is_edited = len(known) > len(set(known))
    return not is_edited and len({frozenset(run) for run in runs}) == 1


def _print_tables(reported: list[_ReportedRun], fields: list[str]) -> None:
    names, setups = [run.name for run in reported], [run.setup for run in reported]
    runs = [run.results for run in reported]
    groupings = {field: grouped(runs, field) for field in fields}
    console = PlainConsole(sys.stdout, width=None if sys.stdout.isatty() else 1000)
    differing = _options_that_differ(setups)
    summaries = [
        _described(setup, differing) | figures(run.values())
        for setup, run in zip(setups, runs, strict=True)
    ]
    console.print(
        columns([["", *names], *([row, *(s[row] for s in summaries)] for row in summaries[0])])
    )
    for field, groups in groupings.items():
        rows = [[one_line(value, 60), *map(_in_brief, lines)] for value, lines in groups.items()]
        console.print("", columns([[one_line(field, 60), *names], *rows]))
    for name, _, _, changed in reported:
        if changed:
            console.print(
                Text(f"\nLeft out of {name}, as the task has changed: {listed(changed)}.")
            )
    if not _have_same_tasks(runs):
        console.print("\nThe runs do not hold the same tasks, so compare their figures with care.")
    if differ := differences(runs):
        rows = [[one_line(id, 80), *(_VERDICTS[x] for x in row)] for id, row in differ.items()]
        console.print("", columns([[f"{len(rows)} differ", *names], *rows]))


def _described(setup: RunSetup, options: list[str]) -> dict[str, str]:
    rows = {"model": setup.model or "unknown"}
    for name in options:
        is_known = setup.options is not None
        rows[f"--{name}"] = (setup.options or {}).get(name, "default" if is_known else "unknown")
    return {one_line(name, 60): one_line(str(value), 200) for name, value in rows.items()}


def _in_brief(lines: list[Line]) -> str:
    if (summary := figures(lines))["passed"] == "-":
        return f"{counted(len(lines), 'task')}, not graded" if lines else "-"
    return f"{summary['passed']}, {summary['95% interval']}"
