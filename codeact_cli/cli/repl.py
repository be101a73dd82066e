from typing import Annotated, Any

import typer

from codeact_cli import __version__
from codeact_cli.cli import starting
from codeact_cli.cli.options import with_settings


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"codeact {__version__}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", callback=_print_version, is_eager=True, help="Show the version."
)


@with_settings()
def repl(context: typer.Context, version: Annotated[bool, _VERSION] = False, **flags: Any) -> None:
    """A coding agent that acts by writing code, in a sandbox.

    Without a command it starts a conversation; with piped input it does what `run` does.
    """
    context.obj = flags
    if not context.invoked_subcommand:
        raise typer.Exit(starting.converse(flags))
