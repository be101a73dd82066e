"""The commands that run an agent or look at its set-up."""

import itertools
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
import typer.core
import typer.main

from codeact_cli import __version__
from codeact_cli.cli import sessions, set_up
from codeact_cli.cli.help_pages import GroupedOptions, write_overview
from codeact_cli.cli.options import (
    AsJson,
    all_flags,
    finish,
    leave_unchecked,
    plain_config,
    with_options,
)
from codeact_cli.config.forms import RATE

_BARE_TASK = "[OPTIONS]"  # stands for the command's name where a task comes without one


class _Commands(typer.core.TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        write_overview(self, ctx, formatter)

    def resolve_command(self, context: Any, arguments: list[str]) -> Any:
        """One bare word is taken for a command, so that a typing error never starts the model."""
        first = arguments[0]
        if first in self.commands:
            return super().resolve_command(context, arguments)
        if not re.fullmatch(r"[\w-]*", first, re.ASCII):
            return _BARE_TASK, self.commands["run"], arguments
        if not context.resilient_parsing:
            import difflib

            words = list(itertools.takewhile(lambda word: not word.startswith("-"), arguments))
            close = difflib.get_close_matches(first.lower(), self.commands, 1)
            guess = f" Did you mean {close[0]}?" if close else ""
            remedy = f"To give a task: codeact run {shlex.quote(' '.join(words))}"
            context.fail(f"No such command {first!r}.{guess} {remedy}")
        return super().resolve_command(context, arguments)


app = typer.Typer(
    cls=_Commands,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
sandbox_app = typer.Typer(help="Build and remove sandbox images.", no_args_is_help=True)


def invoke(arguments: list[str]) -> None:
    group: Any = typer.main.get_command(app)
    for command in (group, group.commands["run"]):
        leave_unchecked(command.get_params(typer.Context(command, **group.context_settings)))
    if os.environ.get("_CODEACT_COMPLETE"):
        from codeact_cli.cli.shell_values import offer_values

        offer_values(group)
    group(arguments, prog_name="codeact")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"codeact {__version__}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", callback=_print_version, is_eager=True, help="Show the version."
)
_TASK = typer.Argument(metavar="TASK", help="What to do. Without it, or with -, stdin says.")
_BASE = typer.Option("--base", metavar="REF", help="Take all the changes since this commit.")
_OUTPUT = typer.Option(
    "--output", "-o", metavar="RESULTS.jsonl", help="Where results are appended."
)
_JOBS = typer.Option("--jobs", "-j", metavar="N", min=1, max=256, help="Tasks at a time.")
_KEEP = typer.Option("--keep", metavar="FOLDER", help="Keep each task's workspace in here.")
_HOST = typer.Option("--host", metavar="ADDRESS", help="The address to listen on.")
_PORT = typer.Option("--port", metavar="PORT", min=0, max=65535, help="0 picks a free one.")
_NAMES = typer.Option("--server-name", metavar="NAME", help="Also answer to this host name.")
_SESSIONS = typer.Option("--max-sessions", metavar="N", min=1, help="Sessions at a time.")
_IDLE = typer.Option(
    "--idle-timeout", metavar="SECONDS", min=1, help="A session then gives up its sandbox."
)
_FOCUS = typer.Argument(metavar="FOCUS", help="What to look at most.")
_MIN_PASS = typer.Option(
    "--min-pass", metavar="RATE", help="Exit with 3 if fewer pass than this, as in 0.9 or 90%."
)
_BY = typer.Option("--by", metavar="FIELD", help="Also group by this field of the tasks.")
_QUERY = typer.Argument(metavar="QUERY", help="List only those that fit, the best first.")


@app.callback(invoke_without_command=True)
@with_options()
def repl(context: typer.Context, version: Annotated[bool, _VERSION] = False, **flags: Any) -> None:
    context.obj = flags
    if not context.invoked_subcommand:
        _start(None, flags, may_converse=True)


@app.command(cls=GroupedOptions)
@with_options()
def run(context: typer.Context, task: Annotated[str | None, _TASK] = None, **flags: Any) -> None:
    """Do one task. The answer goes to stdout, and all else to stderr."""
    _start(task, all_flags(context, flags), may_converse=context.info_name == _BARE_TASK)


def _start(task: str | None, flags: dict[str, Any], may_converse: bool) -> None:
    if may_converse and sys.stdin and sys.stdin.isatty():
        from codeact_cli.terminal.repl.repl import converse

        finish(converse(flags, task and os.fsencode(task).decode(errors="replace")))
    from codeact_cli.terminal.one_shot import run_task

    finish(run_task(task, flags))


@app.command(cls=GroupedOptions, short_help="Have a fresh agent review the changes.")
@with_options()
def review(
    context: typer.Context,
    focus: Annotated[str, _FOCUS] = "",
    base: Annotated[str, _BASE] = "HEAD",
    **flags: Any,
) -> None:
    """Have an agent that cannot write review the uncommitted changes.

    The exit status is 3 if it has findings, and 0 if it has none.
    """
    from codeact_cli.terminal.reviewing import review_changes

    finish(review_changes(base, focus, plain_config(context, flags)))


@app.command(cls=GroupedOptions)
@with_options()
def verify(context: typer.Context, base: Annotated[str, _BASE] = "HEAD", **flags: Any) -> None:
    """Say which tests the uncommitted changes fix and break. It needs no model."""
    from codeact_cli.terminal.verifying import verify_changes

    finish(verify_changes(base, plain_config(context, flags)))


@app.command(cls=GroupedOptions)
@with_options()
def batch(
    context: typer.Context,
    tasks: Annotated[Path, typer.Argument(metavar="TASKS", help="JSON lines, JSON or CSV.")],
    output: Annotated[Path, _OUTPUT],
    jobs: Annotated[int, _JOBS] = 4,
    keep: Annotated[Path | None, _KEEP] = None,
    min_pass: Annotated[str | None, _MIN_PASS] = None,
    **flags: Any,
) -> None:
    """Do many tasks, each in its own sandbox, and grade them. A rerun does what is missing."""
    from codeact_cli.terminal.batches import run_batch

    try:
        rate = None if min_pass is None else RATE.parse(min_pass)
    except ValueError:
        context.fail(f"--min-pass must be {RATE.expected}, not {min_pass!r}.")
    config = plain_config(context, flags).with_values(jobs=jobs)
    finish(run_batch(tasks, output, keep, rate, config))


@app.command(cls=GroupedOptions, short_help="Serve an editor, by the Agent Client Protocol.")
@with_options()
def acp(context: typer.Context, **flags: Any) -> None:
    """Serve an editor, by the Agent Client Protocol on stdin and stdout."""
    from codeact_cli.acp.agent import serve_editor

    finish(serve_editor(all_flags(context, flags)))


@app.command(cls=GroupedOptions)
@with_options()
def serve(
    context: typer.Context,
    host: Annotated[str, _HOST] = "127.0.0.1",
    port: Annotated[int, _PORT] = 8765,
    names: Annotated[list[str] | None, _NAMES] = None,
    max_sessions: Annotated[int, _SESSIONS] = 100,
    idle_timeout: Annotated[int, _IDLE] = 600,
    **flags: Any,
) -> None:
    """Serve sessions over HTTP. The first line on stdout gives the address and the token."""
    from codeact_cli.serve import server

    options = server.ServerOptions(host, port, names or (), max_sessions, idle_timeout)
    finish(server.serve(options, all_flags(context, flags)))


@app.command()
def report(
    context: typer.Context,
    results: Annotated[list[Path], typer.Argument(metavar="RESULTS.jsonl")],
    by: Annotated[list[str] | None, _BY] = None,
    as_json: AsJson = False,
) -> None:
    """Compare the results of batches."""
    from codeact_cli.terminal.batches import print_report

    print_report(results, by or [], as_json or context.obj["json"])


@app.command(cls=GroupedOptions)
@with_options("Tools")
def tools(context: typer.Context, query: Annotated[str, _QUERY] = "", **flags: Any) -> None:
    """List the tools that the model would be offered."""
    from codeact_cli.terminal.inspection import list_tools

    finish(list_tools(plain_config(context, flags), query))


@app.command(cls=GroupedOptions, short_help="Check the sandbox and the model.")
@with_options("Model", "Limits", "Sandbox")
def doctor(
    context: typer.Context,
    live: Annotated[
        bool, typer.Option("--live", help="Spend a few tokens to try code, images and the cache.")
    ] = False,
    **flags: Any,
) -> None:
    """Check the sandbox and the model, and say how to mend what is wrong."""
    from codeact_cli.terminal.inspection import report_findings

    finish(report_findings(plain_config(context, flags), live))


@sandbox_app.command(cls=GroupedOptions, short_help="Build the image, and print its name.")
@with_options("Sandbox", "Tools")
def build(context: typer.Context, **flags: Any) -> None:
    """Build what a sandbox starts from, unless it is up to date, and print its name."""
    from codeact_cli.terminal.inspection import build_sandbox

    finish(build_sandbox(plain_config(context, flags)))


@sandbox_app.command(short_help="Remove cached images and environments.")
def prune(
    everything: Annotated[bool, typer.Option("--all", help="The default image too.")] = False,
) -> None:
    """Remove the stopped containers, cached images and environments that codeact made."""
    from codeact_cli.sandbox import leftovers
    from codeact_cli.session.feature_list import feature_classes

    of_features = (feature.prune() for feature in feature_classes())
    for removed in itertools.chain(leftovers.prune(everything), *of_features):
        print(f"Removed the {removed}.")


app.add_typer(sessions.changes_app)
app.add_typer(set_up.app)
app.add_typer(sessions.app, name="sessions")
app.add_typer(sandbox_app, name="sandbox")
