"""The two ways to start an agent."""

import sys
from typing import Any


def run(task: str | None, flags: dict[str, Any]) -> int:
    from codeact_cli.cli.signals import run_until_signalled
    from codeact_cli.terminal.one_shot import run_task

    return run_until_signalled(run_task(task, flags))


def converse(flags: dict[str, Any]) -> int:
    if not (sys.stdin and sys.stdin.isatty()):
        return run(None, flags)
    from codeact_cli.cli.signals import run_until_signalled
    from codeact_cli.terminal.repl.loop import Repl

    async def in_loop() -> int:
        return await Repl(flags).run()

    return run_until_signalled(in_loop())
