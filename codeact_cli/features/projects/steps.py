"""Runs the steps of preparing, in sandboxes that reach nothing but the indexes."""

import asyncio
import contextlib
import functools
import json
import logging
import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from codeact_cli.config.sections import SandboxConfig, WorkspaceConfig
from codeact_cli.core.events import Event, Sink, Working
from codeact_cli.core.text import one_line, printable
from codeact_cli.features.projects import cache
from codeact_cli.features.projects.indexes.access import IndexAccess, Occasion
from codeact_cli.features.projects.toolchains import PreparationError
from codeact_cli.sandbox.base import open_base
from codeact_cli.sandbox.process import ProcessOutput
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.sandbox.spec import SandboxSpec

TIME_LIMIT = 1200
# A chore runs on the image's own Python, which works whatever has become of the project's.
_CHORE = """
for python in $(type -ap python3 python); do
  [[ $python == $CODEACT_PROJECT/* || $python == /workspace/* ]] || break
done
exec "$python" -I -B "$CODEACT_CHORES" "$@"
"""
_log = logging.getLogger(__name__)


class Progress:
    """Call it with a line. The user sees the latest, but only while an action waits."""

    def __init__(self, emit: Sink) -> None:
        self._emit = emit
        self._latest = "Preparing the environment"
        self._watchers: set[object] = set()

    def __call__(self, line: str) -> None:
        self._latest = line
        if self._watchers:
            self._emit(Working(line))

    @contextlib.contextmanager
    def shown_after(self, seconds: float) -> Iterator[None]:
        def show() -> None:
            self._watchers.add(timer)
            self(self._latest)

        timer = asyncio.get_running_loop().call_later(seconds, show)
        try:
            yield
        finally:
            timer.cancel()
            self._watchers.discard(timer)


@dataclass(frozen=True)
class Steps:
    """Each method raises PreparationError with the cause, if its step fails."""

    sandbox: Sandbox
    on_progress: Callable[[str], None]
    directory: str = "/"
    variables: Mapping[str, str] = field(default_factory=dict)

    async def run(self, *argv: str, stdin: str = "", is_quiet: bool = False) -> str:
        """Return what it printed on stdout."""
        tail = bytearray()

        def follow(output: ProcessOutput) -> None:
            tail[:] = (tail + output.data)[-20_000:]
            last_line = output.data.decode(errors="replace").strip().rpartition("\n")[2]
            if re.search(r"\w", last_line) and not is_quiet:
                self.on_progress(one_line(last_line, 100))

        starting = self.sandbox.spawn(argv, env=self.variables, directory=self.directory)
        with self.sandbox.explained(f"run {argv[0]}"), await starting as process:
            status, stdout, _ = await process.communicate(
                stdin.encode(), timeout=TIME_LIMIT, on_output=follow
            )
        output = printable(tail.decode(errors="replace"))
        _log.debug("%s ended with status %s:\n%s", argv, status, output)
        if status is None:
            raise PreparationError(f"a step was stopped at the limit of {TIME_LIMIT} s")
        if status:
            raise PreparationError(_cause_in(output) or f"{argv[0]} ended with status {status}")
        return stdout

    async def bash(self, script: str, *arguments: str, is_quiet: bool = False) -> str:
        return await self.run("bash", "-c", script, "bash", *arguments, is_quiet=is_quiet)

    async def chore(self, name: str, *arguments: str) -> list[str]:
        """Call a function of scripts/chores.py. The project's code may have forged the result."""
        printed = await self.bash(_CHORE, name, *arguments, is_quiet=True)
        with contextlib.suppress(ValueError, TypeError):
            return list(map(str, json.loads(printed) or []))
        raise PreparationError("a step gave a result that cannot be read")


def confined(
    session: Sandbox, workspace: WorkspaceConfig, access: IndexAccess, occasion: Occasion
) -> SandboxSpec:
    """Return a spec with the session's image, and none of its permissions."""
    own = session.spec.options
    options = SandboxConfig(
        sandbox=session.backend.name, memory=own.memory, cpus=own.cpus, read_only=True
    )
    intercept = functools.partial(access.serve, lambda: occasion)
    return SandboxSpec(options, workspace, intercept=intercept)


@contextlib.asynccontextmanager
async def empty_sandbox(
    session: Sandbox,
    equipment: SandboxSpec,
    access: IndexAccess,
    occasion: Occasion,
    is_plain: bool,
) -> AsyncIterator[Sandbox]:
    """Start a sandbox with nothing of the workspace, so that all workspaces can trust its work."""
    async with cache.scratch() as empty:
        workspace = WorkspaceConfig(workspace=empty, no_outer_git=True)
        spec = confined(session, workspace, access, occasion) | equipment
        like = session.base
        if is_plain:
            like = replace(like, backend=like.backend.without_layers())
        async with (
            open_base(spec, ignore, like=like) as base,
            Sandbox(spec, base, ignore) as sandbox,
        ):
            yield sandbox


def ignore(_: Event) -> None:
    """A step's sandbox has nothing to tell the user."""


def _cause_in(output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    causes = [line for line in lines if re.search(r"(?i)\berr(or)?\b|Error|^cause|^[×╰├]", line)]
    chosen = dict.fromkeys([*causes[:2], *causes[-2:]] if causes else lines[-3:])
    return " / ".join(line[:250] for line in chosen).rstrip(".")
