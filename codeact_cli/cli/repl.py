import sys
from typing import Annotated, Any

import typer

from codeact_cli import __version__
from codeact_cli.cli.options import with_settings
from codeact_cli.cli.run import run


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
    if context.invoked_subcommand:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        run(context, None, **flags)
    from codeact_cli.cli.signals import run_until_signalled

    raise typer.Exit(run_until_signalled(_converse(flags)))


async def _converse(flags: dict[str, Any]) -> int:
    from codeact_cli.terminal.repl.loop import Repl

    return await Repl(flags).run()
