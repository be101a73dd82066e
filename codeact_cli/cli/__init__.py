"""The `codeact` command. Each subcommand imports what it needs only once it runs."""

import os
import sys

import typer

from codeact_cli.cli import batch, changes, doctor, repl, run, sandbox, sessions, tools
from codeact_cli.errors import CodeactError

app = typer.Typer(
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.callback(invoke_without_command=True)(repl.repl)
for command in (
    run.run,
    batch.batch,
    batch.report,
    tools.tools,
    changes.diff,
    changes.undo,
    changes.redo,
    changes.apply,
    doctor.doctor,
):
    app.command()(command)
app.add_typer(sessions.app, name="sessions")
app.add_typer(sandbox.app, name="sandbox")


def main() -> None:
    for name in ("stdout", "stderr"):  # closed, as by `>&-`; or in a locale that lacks characters
        stream = getattr(sys, name) or open(os.devnull, "w")  # noqa: SIM115
        stream.reconfigure(errors="replace")
        setattr(sys, name, stream)
    try:
        app(prog_name="codeact")
    except CodeactError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
