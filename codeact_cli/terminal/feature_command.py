"""Runs one slash command from the shell, in a session that is not stored."""

from dataclasses import replace
from typing import TypeVar

from codeact_cli.config.sections import Config, ToolsConfig
from codeact_cli.core.bus import for_user
from codeact_cli.core.events import Event, Notice, Working
from codeact_cli.core.questions import User
from codeact_cli.core.threads import in_thread
from codeact_cli.git.branch_checkout import require_branch
from codeact_cli.session.runtime import Runtime
from codeact_cli.terminal.screen import StreamScreen
from codeact_cli.terminal.transcript import Transcript

Ending = TypeVar("Ending", bound=Event)


async def run_feature_command(
    name: str, argument: str, config: Config, ends_with: type[Ending], *, has_model: bool
) -> Ending:
    """Return the event that the command `ends_with`. Notices and progress go to stderr."""
    screen = StreamScreen()
    transcript, endings = Transcript(screen), []

    def follow(event: Event) -> None:
        if isinstance(event, ends_with):
            endings.append(event)
        elif isinstance(event, Notice | Working) and not config.terminal.quiet:
            transcript(event)

    config = config.with_values(no_session=True, copy=False, no_skills=True)
    config = replace(config, tools=ToolsConfig(no_project_mcp=True))
    if config.workspace.branch:
        await in_thread(require_branch, config.workspace.workspace, config.workspace.branch)
    try:
        async with Runtime().open(config, User(), for_user(follow), has_model=has_model) as session:
            await next(x for x in session.feature_commands if x.name == name)(argument)
    finally:
        screen.show(None)
    (ending,) = endings
    return ending
