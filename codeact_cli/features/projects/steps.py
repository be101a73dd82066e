"""Runs each step of a preparation in a sandbox of its own, of one of two kinds.

One that fetches has the network and the user's credentials, but neither the project nor any code
of a package. One that builds has the code, and neither the network nor the credentials.
"""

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
from codeact_cli.core.records import Action
from codeact_cli.core.text import listed, one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.features.projects import cache, indexes
from codeact_cli.network import policy
from codeact_cli.network.dialling import resolve
from codeact_cli.network.gateway import Gateway
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.mounts import Additions, Mount
from codeact_cli.sandbox.recipe import Recipe
from codeact_cli.sandbox.sandbox import Sandbox

# As sandboxes see them. scripts/job.py names them too.
TOP = "/opt/project"
SCRIPTS, DOWNLOADS = f"{TOP}/codeact_scripts", f"{TOP}/downloads"
INPUT, OUTPUT, SCRATCH, TOOL_CACHE = (f"{TOP}/{name}" for name in ("in", "out", "tmp", "cache"))
TIME_LIMIT = 1200
_RESULT = "\ncodeact-result "
# With the image's own Python, which works whatever has become of the project's.
_COMMAND = """cd {top}
for python in $(type -ap python3 python); do
  [[ $python == {top}/* || $python == /workspace/* ]] || break
done
"$python" -E -s -B -u -m codeact_scripts.{script} {step} <<'END'
{job}
END"""
_UV = f"""#!/usr/bin/env python3
import sys
sys.path.append("{TOP}")
from codeact_scripts.installs import before_uv
before_uv(sys.argv[1:])
"""
_log = logging.getLogger(__name__)


class PreparationError(CodeactError):
    """Never fatal: it is reported, and the session goes on."""


@dataclass(frozen=True)
class Equipment:
    mounts: Sequence[Mount] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    path: Sequence[str] = ()  # goes before the image's own folders
    late_path: Sequence[str] = ()  # goes after them

    def __or__(self, other: "Equipment") -> "Equipment":
        return Equipment(
            [*self.mounts, *other.mounts],
            {**self.variables, **other.variables},
            [*self.path, *other.path],
            [*self.late_path, *other.late_path],
        )

    def additions(self) -> Additions:
        path = ":".join([*self.path, "$PATH", *self.late_path])
        return Additions(self.mounts, {**self.variables, "PATH": path})


def toolchain(mounts: Sequence[Mount], programs: str, recipe: Recipe) -> Equipment:
    """The user's own, unless the image that they chose or set up has one."""
    if recipe.is_users_own:
        return Equipment(mounts, late_path=[programs])
    return Equipment(mounts, path=[programs])


def shown(folder: Path, at: str, *, writable: bool = False) -> Equipment:
    return Equipment([Mount(at, folder, writable)])


@functools.cache
def scripts() -> Path:
    """A copy in the cache, since an engine may not be allowed to mount codeact's installation."""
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
    config: SandboxConfig
    workspace: WorkspaceConfig
    cache: cache.WorkspaceCache
    equipment: Equipment  # the session's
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
        equipment: Equipment,
        addresses: Iterable[str],
        *,
        only_those: bool = False,
    ) -> Any:
        """It reaches `addresses` and, for the tool's own default index, the web's usual ports."""
        named = {rule for url in (*addresses, *self.allowed) if (rule := indexes.host_of(url))}
        gateway = _Gateway(named | self.session.gateway.rules, reaches_web=not only_those)
        job = {**job, "certificates": await in_thread(self.settings.certificates)}
        return await self._run(step, job, equipment, gateway, sees_project=False)

    async def build(self, step: str, job: Mapping[str, Any], equipment: Equipment) -> Any:
        """Offline, with the session's environment and a read-only view of the project."""
        return await self._run(step, job, self.equipment | equipment, _Gateway(), sees_project=True)

    async def build_apart(self, step: str, job: Mapping[str, Any], equipment: Equipment) -> Any:
        """Offline, and out of the project's reach, so that the result can be shared."""
        return await self._run(step, job, equipment, _Gateway(), sees_project=False)

    async def in_session(self, step: str, job: Mapping[str, Any]) -> Any:
        """For a step that needs no protection, and should not wait for a sandbox to start."""
        interpreter = Interpreter(self.session, self._confined(), "preparing")
        try:
            return await self._outcome(interpreter, step, job)
        finally:
            await interpreter.discard()

    def _confined(self) -> SandboxConfig:
        """The session's image, and none of its permissions."""
        return SandboxConfig(
            sandbox=self.session.backend.name,
            image=self.config.image,
            setup=self.config.setup,
            built=self.session.recipe.record,
            memory=self.config.memory,
            cpus=self.config.cpus,
            read_only=True,
            timeout=TIME_LIMIT,
            max_output=1_000_000,
        )

    async def _run(
        self,
        step: str,
        job: Mapping[str, Any],
        equipment: Equipment,
        gateway: "_Gateway",
        sees_project: bool,
    ) -> Any:
        async with cache.scratch() as scratch:
            for name in ("tmp", "empty"):
                (scratch / name).mkdir()
            equipment |= shown(scripts(), SCRIPTS) | shown(scratch / "tmp", SCRATCH, writable=True)
            workspace = WorkspaceConfig(workspace=scratch / "empty", no_outer_git=True)
            if sees_project:
                workspace = dataclasses.replace(self.workspace, unhide=(), git_write=False)
            config = self._confined()
            # The session's copy will do, unless it shows files that are usually hidden.
            beside = self.session if sees_project and not self.workspace.unhide else None
            sandbox = Sandbox(
                config,
                workspace,
                lambda _: None,
                gateway,
                lambda _: equipment.additions(),
                beside=beside,
            )
            try:
                await sandbox.start()
                return await self._outcome(Interpreter(sandbox, config), step, job)
            except PreparationError as failure:
                if gateway.refused and gateway.rules:
                    refused = gateway.refused[0]
                    remedy = f"it needs {refused}, which --allow-host {refused} allows"
                    raise PreparationError(f"{remedy} ({failure})") from None
                raise
            finally:
                await sandbox.close()

    async def _outcome(self, interpreter: Interpreter, step: str, job: Mapping[str, Any]) -> Any:
        script, _, function = step.partition(".")
        command = _COMMAND.format(top=TOP, script=script, step=function, job=json.dumps(job))
        seen = await interpreter.run(Action("bash", command), on_output=self._on_output)
        output, found, result = self.settings.redact(seen.output).rpartition(_RESULT)
        _log.debug("%s took %.1f s:\n%s", step, seen.seconds, (output or result)[-4000:])
        try:
            outcome = json.loads(result.partition("\n")[0]) if found else {"error": result[-400:]}
            if "error" in outcome:
                raise PreparationError(one_line(str(outcome["error"]), 700).rstrip("."))
            return outcome["value"]
        except (ValueError, TypeError, KeyError):
            raise PreparationError("a step gave a result that cannot be read") from None

    def _on_output(self, text: str) -> None:
        lines = text.partition(_RESULT.strip())[0].strip().splitlines()
        if lines and re.search(r"\w", lines[-1]):
            self.on_progress(one_line(self.settings.redact(lines[-1]), 100))


class _Gateway(Gateway):
    """Asks nobody. Without arguments, it lets nothing out."""

    def __init__(self, rules: Iterable[HostRule] = (), *, reaches_web: bool = False) -> None:
        super().__init__((), lambda _: None)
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
