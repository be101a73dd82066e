"""`codeact verify`: the command /verify, in a session that has no model and is not stored."""

import json
from dataclasses import replace

from codeact_cli.config.sections import Config, HooksConfig, ToolsConfig
from codeact_cli.core.bus import for_user
from codeact_cli.core.errors import LimitError, PartialError
from codeact_cli.core.events import Event, Notice, Verified, Working
from codeact_cli.core.public import public_form
from codeact_cli.core.questions import User
from codeact_cli.core.text import printable
from codeact_cli.session.runtime import Runtime
from codeact_cli.terminal.screen import StreamScreen
from codeact_cli.terminal.transcript import Transcript


async def verify_changes(base: str, config: Config) -> int:
    screen, verdicts = StreamScreen(), []
    transcript = Transcript(screen)

    def follow(event: Event) -> None:
        if isinstance(event, Verified):
            verdicts.append(event)
        elif isinstance(event, Notice | Working) and not config.terminal.quiet:
            transcript(event)

    config = config.with_values(no_session=True, copy=False, no_skills=True)
    config = replace(config, tools=ToolsConfig(), hooks=HooksConfig())
    try:
        async with Runtime().open(config, User(), for_user(follow), has_model=False) as session:
            await next(x for x in session.feature_commands if x.name == "verify")(base)
    finally:
        screen.show(None)
    (verdict,) = verdicts
    print(json.dumps(public_form(verdict)) if config.terminal.json else printable(verdict.text))
    if verdict.evidence.is_bad:
        return LimitError.exit_status
    return 0 if verdict.evidence.is_complete else PartialError.exit_status
