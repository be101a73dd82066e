"""Every command, with its help, its errors and its completion."""

import typer
import typer.main

from codeact_cli.cli import batch, changes, doctor, repl, run, sandbox, sessions, tools

app = typer.Typer(
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.callback(invoke_without_command=True)(repl.repl)
for command in (
    *(run.run, batch.batch, batch.report, tools.tools, doctor.doctor),
    *(changes.diff, changes.undo, changes.redo, changes.apply),
):
    app.command()(command)
app.add_typer(sessions.app, name="sessions")
app.add_typer(sandbox.app, name="sandbox")


def invoke(arguments: list[str]) -> int:
    if arguments in (["--help"], ["-h"]):  # parsing even that much would import pydantic
        group = typer.main.get_command(app)
        print(group.get_help(typer.Context(group, info_name="codeact", **group.context_settings)))
    else:
        app(arguments, prog_name="codeact")
    return 0
