"""`codeact verify`: the command /verify, in a session that has no model."""

import json
from dataclasses import replace

from codeact_cli.config.sections import Config, HooksConfig
from codeact_cli.core.errors import LimitError, PartialError
from codeact_cli.core.events import Verified
from codeact_cli.core.public import public_form
from codeact_cli.core.text import printable
from codeact_cli.terminal.feature_command import run_feature_command


async def verify_changes(base: str, config: Config) -> int:
    config = replace(config, hooks=HooksConfig())
    verdict = await run_feature_command("verify", base, config, Verified, has_model=False)
    print(json.dumps(public_form(verdict)) if config.terminal.json else printable(verdict.text))
    if verdict.evidence.is_bad:
        return LimitError.exit_status
    return 0 if verdict.evidence.is_complete else PartialError.exit_status
