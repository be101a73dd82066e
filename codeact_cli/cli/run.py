from typing import Annotated, Any

import typer

from codeact_cli.cli import starting
from codeact_cli.cli.options import all_flags, with_settings

_TASK = typer.Argument(metavar="[TASK]", help="What to do. Without it, or with -, stdin says.")


@with_settings()
def run(context: typer.Context, task: Annotated[str | None, _TASK] = None, **flags: Any) -> None:
    """Do one task. The answer goes to stdout, and all else to stderr."""
    raise typer.Exit(starting.run(task, all_flags(context, flags)))
