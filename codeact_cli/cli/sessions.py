"""The commands on stored sessions, which need no model."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from codeact_cli.cli.help_pages import GroupedOptions
from codeact_cli.cli.options import AsJson, Workspace, plain_config, with_options
from codeact_cli.config.sections import WorkspaceConfig

if TYPE_CHECKING:
    from codeact_cli.store.store import StoredSession

app = typer.Typer(
    help="List, read, fork, export, replay and remove saved sessions.", no_args_is_help=True
)
changes_app = typer.Typer()
Which = Annotated[
    str | None,
    typer.Argument(metavar="ID", help="A session. Without it, the workspace's latest."),
]


@app.command("list", short_help="List sessions, the latest first.")
def list_sessions(
    context: typer.Context, workspace: Workspace = None, as_json: AsJson = False
) -> None:
    """List sessions, the latest first: all of them, or with -C those of one workspace."""
    from codeact_cli.store import store
    from codeact_cli.terminal.sessions import print_sessions

    is_named = workspace or context.obj["workspace"]
    only = _workspace(context, workspace).workspace if is_named else None
    print_sessions(store.newest_first(only), as_json or context.obj["json"])


@app.command()
def show(context: typer.Context, session: Which = None, workspace: Workspace = None) -> None:
    """Print a session's conversation."""
    from codeact_cli.terminal.past import show_session

    show_session(_find(context, session, workspace))


@app.command(short_help="Make a new session from this one.")
def fork(
    context: typer.Context,
    session: Which = None,
    turn: Annotated[
        int | None, typer.Option(metavar="N", help="As it was after this turn, counted from 1.")
    ] = None,
    workspace: Workspace = None,
) -> None:
    """Make a new session with this one's conversation and variables, and print its id."""
    from codeact_cli.undo import forking

    print(forking.fork(_find(context, session, workspace), turn).id)


@app.command(short_help="Write a session as a page, a notebook or a script.")
def export(
    context: typer.Context,
    session: Which = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="In place of stdout.")
    ] = None,
    kind: Annotated[
        Literal["md", "html", "ipynb", "py"] | None,
        typer.Option("--format", help="Without it, the suffix of FILE decides, or else md."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite FILE if it exists.")] = False,
    workspace: Workspace = None,
) -> None:
    """Write a session as Markdown, a web page, a Jupyter notebook, or a script of its actions."""
    from codeact_cli.export import export_to, render
    from codeact_cli.terminal.sessions import confirm

    stored = _find(context, session, workspace)
    if output:
        if not force and os.path.isfile(output):
            confirm(f"{output} exists.", "Overwrite it?", "Choose another name")
            force = True
        export_to(output, stored, kind, overwrite=force)
    else:
        sys.stdout.buffer.write(render(stored, kind or "md"))


@app.command(cls=GroupedOptions, short_help="Run a session's actions again, with no model.")
@with_options("Limits", "Sandbox", "Tools")
def replay(
    context: typer.Context,
    session: Which = None,
    keep: Annotated[
        Path | None,
        typer.Option("--keep", metavar="FOLDER", help="Make the copy in this new folder, to stay."),
    ] = None,
    call_tools: Annotated[
        bool, typer.Option("--call-tools", help="Call tools again, whatever that does.")
    ] = False,
    files: Annotated[
        list[Path] | None,
        typer.Option("--file", "-f", metavar="FILE", help="Use this in place of an attached file."),
    ] = None,
    **flags: Any,
) -> None:
    """Run a session's actions on a copy of today's files, with no model, and compare the output."""
    from codeact_cli.core.threads import run_until_signalled
    from codeact_cli.terminal.replay_report import report_replay

    stored = _find(context, session, flags["workspace"])
    workspace = flags["workspace"] or context.obj["workspace"] or stored.workspace
    config = plain_config(context, {**flags, "workspace": workspace})
    paths = [Path(os.path.expanduser(p)).absolute() for p in files or context.obj["file"] or ()]
    raise typer.Exit(run_until_signalled(report_replay(stored, config, keep, call_tools, paths)))


@app.command("rm", short_help="Remove sessions.")
def remove(
    sessions: Annotated[list[str], typer.Argument(metavar="ID")],
    force: Annotated[
        bool, typer.Option("--force", "-f", help="Even if it has the only copy of some work.")
    ] = False,
) -> None:
    """Remove sessions, with the copies of files and variables that only they need."""
    from codeact_cli.terminal.sessions import remove_sessions

    remove_sessions(sessions, force)


def _find(context: typer.Context, reference: str | None, workspace: str | None) -> "StoredSession":
    from codeact_cli.store import store

    if reference is not None:
        return store.find(reference)
    return store.latest(_workspace(context, workspace).workspace)


@changes_app.command(short_help="Show what the last turn changed, as a patch.")
def diff(
    context: typer.Context,
    session: Which = None,
    whole: Annotated[bool, typer.Option("--all", help="All that the session changed.")] = False,
    workspace: Workspace = None,
) -> None:
    """Show what the last turn changed or, after --copy, all that waits to be applied."""
    from codeact_cli.terminal.sessions import show_diff

    show_diff(_workspace(context, workspace), session, whole)


@changes_app.command(short_help="Take back the last turn, and keep your own edits.")
def undo(
    context: typer.Context,
    session: Which = None,
    to: Annotated[
        int | None, typer.Option(metavar="N", help="Go back to before this turn, counted from 1.")
    ] = None,
    files_only: Annotated[
        bool, typer.Option("--files-only", help="Keep the conversation and the variables.")
    ] = False,
    workspace: Workspace = None,
) -> None:
    """Take back the last turn that changed files, and keep your own edits."""
    from codeact_cli.terminal.sessions import say
    from codeact_cli.undo import timeline

    timeline.undo(
        _workspace(context, workspace), session, say, to, "files" if files_only else "all"
    )


@changes_app.command()
def redo(context: typer.Context, session: Which = None, workspace: Workspace = None) -> None:
    """Reverse the last undo."""
    from codeact_cli.terminal.sessions import say
    from codeact_cli.undo import timeline

    timeline.redo(_workspace(context, workspace), session, say)


@changes_app.command()
def apply(
    context: typer.Context,
    session: Which = None,
    discard: Annotated[bool, typer.Option("--discard", help="Drop the changes instead.")] = False,
    workspace: Workspace = None,
) -> None:
    """Bring the changes made under --copy into the workspace."""
    from codeact_cli.terminal.sessions import settle_copy

    settle_copy(_workspace(context, workspace), session, keep=not discard)


@changes_app.command(short_help="Get back earlier versions of files.")
def recover(
    context: typer.Context,
    kept: Annotated[
        str | None, typer.Argument(metavar="ID", help="Without it, list what is kept.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FOLDER", help="A new folder.")
    ] = None,
    workspace: Workspace = None,
) -> None:
    """Get back files as they were before an action, an undo or an apply."""
    from codeact_cli.terminal import sessions

    if kept is None:
        sessions.list_backups(_workspace(context, workspace).workspace)
    else:
        sessions.recover(kept, output)


def _workspace(context: typer.Context, named: str | None) -> WorkspaceConfig:
    return plain_config(context, {"workspace": named}).workspace
