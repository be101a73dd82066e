"""One task, from its flags to an exit status."""

import asyncio
from collections.abc import Mapping
from typing import Any

from codeact_cli.errors import CodeactError, UsageError
from codeact_cli.events import Finished
from codeact_cli.records import Result
from codeact_cli.settings.sources import load_settings
from codeact_cli.terminal.run_output import RunOutput
from codeact_cli.wiring import open_session


async def run_task(task: str, flags: Mapping[str, Any]) -> int:
    output = RunOutput(bool(flags["json"]), bool(flags["quiet"]))  # for errors in the settings
    try:
        settings = load_settings(flags)
        output = RunOutput(settings.json, settings.quiet)
        if not task.strip():
            raise UsageError('The task is empty. Say what to do: codeact run "count the files".')
        async with open_session(settings, output) as session:
            return (await session.turn(task)).exit_status
    except CodeactError as error:
        output(Finished(Result.of(error)))
        return error.exit_status
    except asyncio.CancelledError:
        if not output.result:
            output(Finished(Result("interrupted")))
        raise
