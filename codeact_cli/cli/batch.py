from pathlib import Path
from typing import Annotated, Any

import typer

from codeact_cli.cli.options import all_flags, with_settings

_OUTPUT = typer.Option(
    "--output", "-o", metavar="RESULTS.jsonl", help="Where results are appended."
)
_JOBS = typer.Option("--jobs", "-j", metavar="N", min=1, max=256, help="Tasks at a time.")
_KEEP = typer.Option("--keep", metavar="FOLDER", help="Keep each task's workspace in here.")


@with_settings()
def batch(
    context: typer.Context,
    tasks: Annotated[Path, typer.Argument(metavar="TASKS.jsonl")],
    output: Annotated[Path, _OUTPUT],
    jobs: Annotated[int, _JOBS] = 4,
    keep: Annotated[Path | None, _KEEP] = None,
    **flags: Any,
) -> None:
    """Do many tasks, each in its own sandbox, and grade them. A rerun does what is missing."""
    from codeact_cli.cli.signals import run_until_signalled
    from codeact_cli.terminal.batches import run_batch

    raise typer.Exit(
        run_until_signalled(run_batch(tasks, output, jobs, keep, all_flags(context, flags)))
    )


def report(results: Annotated[list[Path], typer.Argument(metavar="RESULTS.jsonl...")]) -> None:
    """Compare the results of batches."""
    from codeact_cli.terminal.batches import print_report

    print_report(results)
