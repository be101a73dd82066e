"""A guest that is a child process of codeact's."""

import asyncio
import contextlib
import os
import shlex
import signal
import tempfile
from collections.abc import Mapping

from codeact_cli.sandbox.backends import GuestProcess

_TIME_TO_END = 5


async def spawn(
    command: list[str], environment: Mapping[str, str], clean_up: list[list[str]]
) -> GuestProcess:
    """A shell waits for the guest and then cleans up, which it does even if codeact is killed."""
    script = "; ".join(['"$@"', "exec <&- >&- 2>&-", *map(shlex.join, clean_up)])
    stderr = tempfile.TemporaryFile()  # noqa: SIM115
    shell = await asyncio.create_subprocess_exec(
        *("/bin/sh", "-c", script, "sh", *command),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=stderr,
        env=environment,
        limit=1024**2,
        start_new_session=True,  # out of the reach of Ctrl-C, and away from the terminal
    )
    assert shell.stdin
    assert shell.stdout

    async def remove() -> None:
        stderr.close()
        try:
            await asyncio.wait_for(shell.wait(), _TIME_TO_END)
        except TimeoutError:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)

    def complaints() -> str:
        return os.pread(stderr.fileno(), 4000, 0).decode(errors="replace")

    return GuestProcess(shell.stdout, shell.stdin, complaints, remove)


def removal_of(folder: str) -> list[list[str]]:
    return [["chmod", "-R", "u+rwX", folder], ["rm", "-rf", folder]]
