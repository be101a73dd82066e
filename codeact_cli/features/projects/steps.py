"""Runs each step of a preparation in a sandbox of its own, of one of two kinds.

One that fetches has the network and the user's credentials, but neither the project nor any code
of a package. One that builds has the code, and neither the network nor the credentials.
"""

import contextlib
import dataclasses
import functools
import json
import logging
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from codeact_cli.config.hosts import HostRule
from codeact_cli.config.sections import SandboxConfig, WorkspaceConfig
from codeact_cli.core import home
from codeact_cli.core.errors import CodeactError
from codeact_cli.core.events import Event
from codeact_cli.core.text import listed, one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.features.projects import cache, indexes
from codeact_cli.network import policy
from codeact_cli.network.dialling import resolve
from codeact_cli.network.gateway import Gateway
from codeact_cli.sandbox.base import base_beside, open_base
from codeact_cli.sandbox.mounts import Mount
from codeact_cli.sandbox.process import ProcessOutput
from codeact_cli.sandbox.recipe import Recipe
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.sandbox.spec import SandboxSpec, mount

# These are paths in the sandboxes. scripts/job.py names them too.
TOP = "/opt/project"
SCRIPTS, DOWNLOADS = f"{TOP}/codeact_scripts", f"{TOP}/downloads"
INPUT, OUTPUT, SCRATCH, TOOL_CACHE = (f"{TOP}/{name}" for name in ("in", "out", "tmp", "cache"))
TIME_LIMIT = 1200
# A step runs on the image's own Python, which works whatever has become of the project's.
_WITH_IMAGES_PYTHON = f"""
for python in $(type -ap python3 python); do
  [[ $python == {TOP}/* || $python == /workspace/* ]] || break
done
cd {TOP} && exec "$python" -E -s -B -u -m "$@"
"""
_UV = f"""#!/usr/bin/env python3
import sys
sys.path.append("{TOP}")
from codeact_scripts.installs import before_uv
before_uv(sys.argv[1:])
"""
_log = logging.getLogger(__name__)


class PreparationError(CodeactError):
    """This is never fatal: it is reported, and the session goes on."""


def toolchain(mounts: Sequence[Mount], programs: str, recipe: Recipe) -> SandboxSpec:
    """The user's own toolchain comes first, unless the image that they chose may have one."""
    if recipe.is_users_own:
        return SandboxSpec(mounts=tuple(mounts), late_path=(programs,))
    return SandboxSpec(mounts=tuple(mounts), path=(programs,))


@functools.cache
def scripts() -> Path:
    """Return a copy of the scripts, as an engine may be unable to mount codeact's own folder."""
    sources = sorted(Path(__file__).with_name("scripts").glob("*.py"))
    texts = {path.name: path.read_text(encoding="utf-8") for path in sources}
    folder = f"scripts/{cache.digest(texts, _UV)}"
    if not (stand_in := home.cache_folder() / folder / "bin/uv").exists():
        for name, text in texts.items():
            home.write_cached(f"{folder}/{name}", text)
        home.write_cached(f"{folder}/bin/uv", _UV)
    stand_in.chmod(0o755)
    return home.cache_folder() / folder


@dataclass
class StepRunner:
    """All that a language has to work with."""

    session: Sandbox
    cache: cache.WorkspaceCache
    equipment: SandboxSpec  # the session's
    settings: indexes.IndexSettings
    on_progress: Callable[[str], None]
    # Returns those of the packages that may be fetched. One whose new version was refused is
    # there in its earlier version.
    permit: Callable[[Collection[str]], Awaitable[list[str]]]
    allowed: list[str] = field(default_factory=list)  # of the addresses that the project names

    @property
    def image(self) -> str:
        return self.session.backend.fingerprint or self.session.backend.image

    async def permit_all(self, packages: Collection[str]) -> None:
        if refused := sorted(set(packages) - set(await self.permit(packages))):
            raise PreparationError(f"it cannot do without {listed(refused)}")

    async def fetch(
        self,
        step: str,
        job: Mapping[str, Any],
        equipment: SandboxSpec,
        addresses: Iterable[str],
        *,
        only_those: bool = False,
    ) -> Any:
        """Run a step that reaches `addresses` and, for a default index, the web's usual ports."""
        named = {rule for url in (*addresses, *self.allowed) if (rule := indexes.host_of(url))}
        gateway = _Gateway(named | self.session.base.gateway.rules, reaches_web=not only_those)
        job = {**job, "certificates": await in_thread(self.settings.certificates)}
        return await self._run(step, job, equipment, gateway, sees_project=False)

    async def build(self, step: str, job: Mapping[str, Any], equipment: SandboxSpec) -> Any:
        """Run a step offline, with the session's packages and a read-only view of the project."""
        return await self._run(step, job, self.equipment | equipment, _Gateway(), sees_project=True)

    async def build_apart(self, step: str, job: Mapping[str, Any], equipment: SandboxSpec) -> Any:
        """Run a step offline and out of the project's reach, so that its result can be shared."""
        return await self._run(step, job, equipment, _Gateway(), sees_project=False)

    async def in_session(self, step: str, job: Mapping[str, Any]) -> Any:
        """Run a step that needs no protection in the session's sandbox, which is up already."""
        return await self._result_in(self.session, step, job)

    def _confined(self, workspace: WorkspaceConfig) -> SandboxSpec:
        """Return a spec with the session's image, and none of its permissions."""
        session = self.session.spec.options
        options = SandboxConfig(
            sandbox=self.session.backend.name,
            image=session.image,
            setup=session.setup,
            memory=session.memory,
            cpus=session.cpus,
            read_only=True,
        )
        return SandboxSpec(options, workspace, built=self.session.base.recipe.record)

    async def _run(
        self,
        step: str,
        job: Mapping[str, Any],
        equipment: SandboxSpec,
        gateway: "_Gateway",
        sees_project: bool,
    ) -> Any:
        async with cache.scratch() as scratch, contextlib.AsyncExitStack() as cleanup:
            for name in ("tmp", "empty"):
                (scratch / name).mkdir()
            own = self.session.spec.workspace
            workspace = WorkspaceConfig(workspace=scratch / "empty", no_outer_git=True)
            if sees_project:
                workspace = dataclasses.replace(own, unhide=(), git_write=False)
            spec = self._confined(workspace) | equipment | mount(scripts(), SCRIPTS)
            spec |= mount(scratch / "tmp", SCRATCH, writable=True)
            # The session's copy will do, unless it shows files that are usually hidden.
            if sees_project and not own.unhide:
                base = await base_beside(self.session.base, spec, _ignore, gateway)
            else:
                base = await cleanup.enter_async_context(open_base(spec, _ignore, gateway))
            sandbox = await cleanup.enter_async_context(Sandbox(spec, base, _ignore))
            try:
                return await self._result_in(sandbox, step, job)
            except PreparationError as failure:
                if gateway.refused and gateway.rules:
                    refused = gateway.refused[0]
                    remedy = f"it needs {refused}, which --allow-host {refused} allows"
                    raise PreparationError(f"{remedy} ({failure})") from None
                raise

    async def _result_in(self, sandbox: Sandbox, step: str, job: Mapping[str, Any]) -> Any:
        script, _, function = step.partition(".")
        status, result, progress = await sandbox.run(
            ["bash", "-c", _WITH_IMAGES_PYTHON, "step", f"codeact_scripts.{script}", function],
            json.dumps(job).encode(),
            timeout=TIME_LIMIT,
            on_output=self._on_output,
        )
        progress = self.settings.redact(progress)
        _log.debug("%s ended with status %s:\n%s", step, status, progress[-4000:])
        if status is None:
            raise PreparationError(f"a step was stopped at the limit of {TIME_LIMIT} s")
        try:
            outcome = (
                json.loads(self.settings.redact(result)) if result else {"error": progress[-400:]}
            )
            if "error" in outcome:
                raise PreparationError(one_line(str(outcome["error"]), 700).rstrip("."))
            return outcome["value"]
        except (ValueError, TypeError, KeyError):
            raise PreparationError("a step gave a result that cannot be read") from None

    def _on_output(self, output: ProcessOutput) -> None:
        lines = output.data.decode(errors="replace").strip().splitlines()
        if output.is_stderr and lines and re.search(r"\w", lines[-1]):
            self.on_progress(one_line(self.settings.redact(lines[-1]), 100))


def _ignore(_: Event) -> None:
    """A step's sandbox has nothing to tell the user."""


class _Gateway(Gateway):
    """This gateway asks nobody. Without arguments, it lets nothing out."""

    def __init__(self, rules: Iterable[HostRule] = (), *, reaches_web: bool = False) -> None:
        super().__init__((), _ignore)
        self.rules = set(rules)
        self.refused: list[HostRule] = []
        self._reaches_web = reaches_web

    async def admit(self, host: str, port: int, channel: object = None) -> list[str] | str:
        # A company's network may give the default index's name the address of its own mirror.
        is_on_web = self._reaches_web and port in (80, 443) and not policy.is_plainly_private(host)
        if is_on_web or policy.is_listed(self.rules, host, port):
            addresses = await resolve(host, port)
            if is_on_web or policy.may_connect(self.rules, host, port, addresses):
                return addresses
        self.refused[1:] = [HostRule(host, port)]
        return f"{host} cannot be reached while the environment is prepared"
