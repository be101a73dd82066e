"""`codeact batch` and `codeact report`."""

import contextlib
import os
import sys
from pathlib import Path

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from codeact_cli.batch.results import (
    Line,
    differences,
    figures,
    grouped,
    is_final,
    own_fields,
    still_true,
    up_to_date,
)
from codeact_cli.batch.runs import BatchRun, buried, read_runs, run_of
from codeact_cli.batch.setups import RunSetup, setup_of
from codeact_cli.batch.task_runner import Runner
from codeact_cli.batch.tasks import BatchTask, fingerprints, read_tasks
from codeact_cli.config.sections import Config, TerminalConfig
from codeact_cli.core import events
from codeact_cli.core.errors import UsageError
from codeact_cli.core.streams import reserve_stdout
from codeact_cli.core.text import counted, listed, one_line, printable
from codeact_cli.core.threads import from_any_thread, in_thread
from codeact_cli.model.choice import choose_name
from codeact_cli.portable import exact_json
from codeact_cli.store.log import Log
from codeact_cli.terminal.layout import columns
from codeact_cli.terminal.screen import PlainConsole, StreamScreen


async def run_batch(source: Path, target: Path, keep: Path | None, config: Config) -> int:
    if config.agent.approve == "always" or config.store.continue_ or config.store.resume:
        raise UsageError("A batch starts afresh and asks nobody. Drop --approve, -c and -r.")
    tasks = read_tasks(source)
    if target.exists() and not target.is_file():
        raise UsageError(f"{target} is not a regular file. Name one; --json prints results too.")
    runs = await in_thread(read_runs, target) if target.exists() else []
    notices: list[events.Event] = []
    config = config.with_values(model=await choose_name(config.model, notices.append))
    setup = await in_thread(setup_of, config)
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
    summary = figures([results[str(task.id)] for task in tasks if str(task.id) in results])
    shown = (f"{name} {summary[name]}" for name in ("tasks", "passed", "total cost"))
    display.say(" · ".join([str(setup.model), *shown]))
    if runner.exit_status:
        cause = "--max-cost was reached" if runner.exit_status == 3 else "Some tasks could not run"
        display.say(f"{cause}. Run the same command again to do what is missing.", "red")
    return runner.exit_status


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


def print_report(paths: list[Path], fields: list[str]) -> None:
    names, setups, stored, runs = [], [], [], []
    for path in paths:
        in_file = read_runs(path) or [BatchRun(RunSetup(None, None))]
        for number, each in enumerate(in_file, 1):
            names.append(one_line(str(path), 200) + (f" ({number})" if len(in_file) > 1 else ""))
            setups.append(each.setup)
            stored.append(each.results)
            runs.append(up_to_date(each.results, path))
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
    for name, whole, run in zip(names, stored, runs, strict=True):
        if changed := [id for id in whole if id not in run]:
            console.print(
                Text(f"\nLeft out of {name}, as the task has changed: {listed(changed)}.")
            )
    versions = {(id, line.get("fingerprint")) for run in runs for id, line in run.items()}
    known = [id for id, digest in versions if digest]
    is_edited = len(known) > len(set(known))
    if is_edited or len({frozenset(run) for run in runs}) > 1:
        console.print("\nThe runs do not hold the same tasks, so compare their figures with care.")
    if rows := [[one_line(id, 80), *verdicts] for id, *verdicts in differences(runs)]:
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
