"""Runs the command of one of the user's hooks, on the host or in the sandbox."""

import asyncio
import contextlib
import dataclasses
import json
import os
import shlex
import shutil
import signal
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

from codeact_cli.config.sections import SandboxConfig
from codeact_cli.core.records import Action
from codeact_cli.features.user_hooks.reading import HookCommand
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.sandbox import Sandbox

MAX_OUTPUT = 400_000  # bytes of stdout, and of stderr
_PROJECT_VARIABLES = ("CODEACT_PROJECT_DIR", "CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR")
# In a shell of its own, so that no hook leaves a directory or a variable to the next.
_IN_SANDBOX = """(
out=$(mktemp) err=$(mktemp); trap 'rm -f "$out" "$err"' EXIT
{variables} bash -c {command} <<<{payload} >"$out" 2>"$err"
echo $?; head -c {most} "$out"; printf '\\n%s\\n' {divider}; head -c {most} "$err"
)"""


class Ending(NamedTuple):
    status: int | None  # None if it ran out of time
    stdout: str = ""
    stderr: str = ""


async def run_on_host(hook: HookCommand, payload: Mapping[str, Any], root: Path) -> Ending:
    """Its output goes to files, so that a job which it leaves running holds nothing up."""
    environment = {
        **os.environ,
        **dict.fromkeys(_PROJECT_VARIABLES, str(root)),
        # Or `python3 -c "import json"` would run a json.py that the model has written.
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
            return Ending(None)
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        return Ending(status, _start_of(stdout), _start_of(stderr))


async def run_in_sandbox(
    hook: HookCommand, payload: Mapping[str, Any], sandbox: Sandbox, config: SandboxConfig
) -> Ending:
    """In an interpreter of its own, so that the model's `cd` or functions cannot sway it."""
    workspace, divider = shlex.quote(sandbox.backend.folders.workspace), os.urandom(8).hex()
    code = _IN_SANDBOX.format(
        variables=" ".join(f"{name}={workspace}" for name in _PROJECT_VARIABLES),
        command=shlex.quote(hook.command),
        payload=shlex.quote(json.dumps(payload)),
        most=MAX_OUTPUT,
        divider=divider,
    )
    limits = dataclasses.replace(config, timeout=hook.seconds, max_output=1_000_000)
    interpreter = Interpreter(sandbox, limits, "background-hook" if hook.in_background else "hook")
    seen = await interpreter.run(Action("bash", code))
    status, _, rest = seen.output.partition("\n")
    if seen.status != "ok" or not status.isdecimal():
        return Ending(None) if seen.status == "timeout" else Ending(1, "", seen.output)
    stdout, _, stderr = rest.partition(f"\n{divider}\n")
    return Ending(int(status), stdout, stderr)


def _start_of(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), MAX_OUTPUT, 0).decode(errors="replace")
