"""`codeact review`: the command /review, with its findings as data and as an exit status."""

import shlex
import sys

from codeact_cli.config.sections import Config
from codeact_cli.core.errors import LimitError
from codeact_cli.core.events import Finished
from codeact_cli.core.public import result_fields
from codeact_cli.core.text import printable
from codeact_cli.portable import exact_json
from codeact_cli.terminal.feature_command import run_feature_command
from codeact_cli.terminal.review_findings import findings_in


async def review_changes(base: str, focus: str, config: Config) -> int:
    argument = f"--base {shlex.quote(base)} {focus}"
    finished = await run_feature_command("review", argument, config, Finished, has_model=True)
    result = finished.result
    if result.exit_status:
        print(printable(result.reason or "Interrupted."), file=sys.stderr)
        return result.exit_status
    answer = result.answer.text if result.answer else ""
    # With no changes the model is not asked, and the answer is codeact's own.
    findings = findings_in(answer) if result.steps else []
    if config.terminal.json:
        listing = [finding._asdict() for finding in findings]
        print(exact_json.dumps({"type": "review", "findings": listing, **result_fields(result)}))
    else:
        print(printable(answer))
    return LimitError.exit_status if findings else 0
