from typing import Annotated

import typer

from codeact_cli.cli.options import Workspace, workspace_of

Which = Annotated[
    str | None,
    typer.Argument(metavar="[ID]", help="A session. Without it, the workspace's latest."),
]


def diff(context: typer.Context, session: Which = None, workspace: Workspace = None) -> None:
    """Show what the last turn changed."""
    from codeact_cli.terminal.sessions import show_diff

    show_diff(workspace_of(context, workspace), session)


def undo(context: typer.Context, session: Which = None, workspace: Workspace = None) -> None:
    """Take back the last turn. Files that you have edited since are left."""
    from codeact_cli.terminal.sessions import move

    move(workspace_of(context, workspace), session, forwards=False)


def redo(context: typer.Context, session: Which = None, workspace: Workspace = None) -> None:
    """Reverse the last undo."""
    from codeact_cli.terminal.sessions import move

    move(workspace_of(context, workspace), session, forwards=True)
