"""The `codeact` command. Each subcommand imports what it needs only once it runs."""

import sys

import typer

from codeact_cli.cli import doctor, run, sandbox
from codeact_cli.errors import CodeactError

app = typer.Typer(
    help="A coding agent that acts by writing code, in a sandbox.",
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run.run)
app.command()(doctor.doctor)
app.add_typer(sandbox.app, name="sandbox")


def main() -> None:
    try:
        app(prog_name="codeact")
    except CodeactError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
