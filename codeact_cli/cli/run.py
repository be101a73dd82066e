from typing import Annotated, Any

import typer

from codeact_cli.cli.options import with_settings


@with_settings()
def run(
    task: Annotated[str, typer.Argument(metavar="TASK", help="What to do.")], **flags: Any
) -> None:
    """Do one task. The answer goes to stdout, and all else to stderr."""
    from codeact_cli.cli.signals import run_until_signalled
    from codeact_cli.terminal.one_shot import run_task

    raise typer.Exit(run_until_signalled(run_task(task, flags)))
