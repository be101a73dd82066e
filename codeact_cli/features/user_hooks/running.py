"""Runs the command of one of the user's hooks, on the host or in the sandbox."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from codeact_cli.features.user_hooks.reading import HookCommand
from codeact_cli.sandbox.process import ProcessResult
from codeact_cli.sandbox.sandbox import Sandbox

MAX_OUTPUT = 1_000_000  # bytes of stdout, and of stderr
_PROJECT_VARIABLES = ("CODEACT_PROJECT_DIR", "CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR")


async def run_on_host(hook: HookCommand, payload: Mapping[str, Any], root: Path) -> ProcessResult:
    """The output goes to files, so that a job which it leaves running holds nothing up."""
    environment = {
        **os.environ,
        **dict.fromkeys(_PROJECT_VARIABLES, str(root)),
        **(hook.plugin.variables if hook.plugin else {}),
        # Otherwise `python3 -c "import json"` would run a json.py that the model has written.
        "PYTHONSAFEPATH": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, [*hook.imports, os.environ.get("PYTHONPATH")])),
    }
    with (
        tempfile.TemporaryFile() as stdin,
        tempfile.TemporaryFile() as stdout,
        tempfile.TemporaryFile() as stderr,
    ):
        stdin.write(json.dumps(payload).encode() + b"\n")
        stdin.seek(0)
        process = await asyncio.create_subprocess_exec(
            *(shutil.which("bash") or "/bin/sh", "-c", hook.command),
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=root,
            env=environment,
            process_group=0,
        )
        try:
            status = await asyncio.wait_for(process.wait(), hook.seconds)
        except TimeoutError:
            return ProcessResult(None, "", "")
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        return ProcessResult(status, _start_of(stdout), _start_of(stderr))


async def run_in_sandbox(
    hook: HookCommand, payload: Mapping[str, Any], sandbox: Sandbox
) -> ProcessResult:
    return await sandbox.run(
        ["bash", "-c", hook.command],
        json.dumps(payload).encode() + b"\n",
        env=dict.fromkeys(_PROJECT_VARIABLES, sandbox.backend.folders.workspace),
        timeout=hook.seconds,
    )


def _start_of(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), MAX_OUTPUT, 0).decode(errors="replace")
