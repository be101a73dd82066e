from typing import Annotated

import typer

from codeact_cli.cli.options import Workspace, settings_in

Which = Annotated[
    str | None,
    typer.Argument(metavar="[ID]", help="A session. Without it, the workspace's latest."),
]


def diff(context: typer.Context, session: Which = None, workspace: Workspace = None) -> None:
    """Show what the last turn changed or, after --copy, all that waits to be applied."""
    from codeact_cli.terminal.sessions import show_diff

    show_diff(settings_in(context, workspace), session)


def undo(context: typer.Context, session: Which = None, workspace: Workspace = None) -> None:
    """Take back the last turn. Files that you have edited since are left."""
    from codeact_cli.terminal.sessions import move

    move(settings_in(context, workspace), session, forwards=False)


def redo(context: typer.Context, session: Which = None, workspace: Workspace = None) -> None:
    """Reverse the last undo."""
    from codeact_cli.terminal.sessions import move

    move(settings_in(context, workspace), session, forwards=True)


def apply(
    context: typer.Context,
    session: Which = None,
    discard: Annotated[bool, typer.Option("--discard", help="Drop the changes instead.")] = False,
    workspace: Workspace = None,
) -> None:
    """Bring the changes made under --copy into the workspace."""
    from codeact_cli.terminal.sessions import settle_copy

    settle_copy(settings_in(context, workspace), session, keep=not discard)
