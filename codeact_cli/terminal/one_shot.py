"""`codeact run`: one task, from its flags and its standard input to an exit status."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Mapping
from typing import Any

from codeact_cli.agent.attachments import check_size, opened
from codeact_cli.config.sections import Config
from codeact_cli.core.bus import for_user
from codeact_cli.core.debug import explained
from codeact_cli.core.errors import PartialError, UsageError
from codeact_cli.core.events import Finished, Notice, Sink
from codeact_cli.core.questions import User
from codeact_cli.core.records import Result
from codeact_cli.core.streams import reserve_stdout
from codeact_cli.core.text import byte_size, decoded
from codeact_cli.sandbox.transfer import chunks_of
from codeact_cli.session.configuring import config_for
from codeact_cli.session.runtime import Runtime
from codeact_cli.terminal.run_output import RunOutput
from codeact_cli.workspace.contents import binary_kind
from codeact_cli.workspace.folder import Folder

MAX_TASK = 1024**2
_SECONDS_BEFORE_REMINDER = 1.0


async def run_task(argument: str | None, flags: Mapping[str, Any]) -> int:
    stdout = reserve_stdout()
    # This first output reports errors in the options.
    output = RunOutput(stdout, bool(flags["json"]), bool(flags["quiet"]))
    try:
        config = config_for(flags).with_values(is_one_shot=True)
        is_stored = not config.store.no_session
        output = RunOutput(stdout, config.terminal.json, config.terminal.quiet, is_stored)
        result = await _run(argument, config, output)
    except Exception as error:
        if output.result:  # The turn has had its ending.
            raise
        result = Result.of(explained(error))
        output(Finished(result))
    except asyncio.CancelledError:
        if not output.result:
            output(Finished(Result("interrupted")))
        if not (output.result and output.has_skipped_verifying):
            raise
        result = output.result
    finally:
        output.end()
    if result.exit_status or output.failed_to_write:
        return result.exit_status or 1
    return PartialError.exit_status if output.unsaved else 0


async def _run(argument: str | None, config: Config, output: RunOutput) -> Result:
    user, files = _find_user(config, output), config.terminal.file
    reads_stdin = not config.terminal.no_stdin
    task = await _find_task(argument, reads_stdin)
    for path in files:
        if not path.is_fifo():  # A FIFO can be opened only once.
            with opened(path, Folder(config.workspace.workspace)):
                pass  # A bad file is refused now, rather than after the sandbox has started.
    has_data = reads_stdin and argument not in (None, "-") and _is_piped()
    async with Runtime().open(config, user, for_user(output)) as session:
        result = await session.ask(task, files, piped=_read_data(output) if has_data else None)
        output.end()
        if session.status.is_on_copy:
            output.offer_copy(await session.diff(), session.status.id)
        return result


async def _find_task(argument: str | None, reads_stdin: bool) -> str:
    if argument == "-" or (argument is None and _is_piped()):
        argument = await _read_task() if sys.stdin and reads_stdin else ""
    if not argument or not argument.strip():
        raise UsageError('There is no task. Give one, as in: codeact run "count the files".')
    return os.fsencode(argument).decode(errors="replace")


def _find_user(config: Config, output: RunOutput) -> User:
    agent, has_tools = config.agent, config.tools.tools or config.tools.approve_tool
    has_hooks = config.hooks.hooks or config.hooks.hook_tables
    if agent.approve == "never" and not (agent.plan or has_tools or has_hooks):
        return User()
    from codeact_cli.terminal.dialog import Dialog
    from codeact_cli.terminal.keyboard import PlainKeyboard

    if keyboard := PlainKeyboard.find():
        return Dialog(keyboard, output.transcript)
    if agent.approve == "always":
        raise UsageError("--approve always needs a terminal to ask on. Run in one, or drop it.")
    if agent.plan:
        output(Notice("There is no terminal to ask on, so the plan will be followed as it is."))
    return User()


def _is_piped() -> bool:
    return sys.stdin is not None and not sys.stdin.isatty()


async def _read_data(emit: Sink) -> AsyncIterator[bytes]:
    """Slow input is waited for, however long it takes; the user is told why nothing happens."""
    check_size(sys.stdin.buffer, "Standard input")
    notice = Notice("Waiting for standard input to end. If it is not meant for me: --no-stdin.")
    loop = asyncio.get_running_loop()
    reminder = loop.call_later(_SECONDS_BEFORE_REMINDER, emit, notice)
    try:
        async for chunk in chunks_of(sys.stdin.buffer):
            left = reminder.when() - loop.time()
            reminder.cancel()  # Time spent waiting for the sandbox does not count.
            yield chunk
            if left > 0:
                reminder = loop.call_later(left, emit, notice)
    finally:
        reminder.cancel()


async def _read_task() -> str:
    task = b""
    async for chunk in chunks_of(sys.stdin.buffer):
        task += chunk
        if len(task) > MAX_TASK:
            raise UsageError(
                f"A task may have {byte_size(MAX_TASK)} at most. "
                'To pipe in data, give the task as an argument: codeact run "summarise this".'
            )
    if kind := binary_kind("", task):
        raise UsageError(
            f"The task on standard input is {kind}. If it is data, give the task as an argument."
        )
    return decoded(task).strip()
