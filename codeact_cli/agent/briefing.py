"""What every request starts with."""

import datetime
from collections.abc import Iterator

from codeact_cli.actions.allowlist import Allowlist
from codeact_cli.agent import prompts
from codeact_cli.events import Briefed, Notice, Sink
from codeact_cli.records import Message
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.settings import Settings
from codeact_cli.workspace import overview

_PACKAGES_NAMED = 24
_FENCES = {"python": "```py", "bash": "```bash"}


def brief(
    settings: Settings, sandbox: Sandbox, allowlist: Allowlist, coached: bool, emit: Sink
) -> None:
    folder = sandbox.folder
    packages = sandbox.facts.packages
    text = prompts.system(
        fences=" or ".join(_FENCES[language] for language in settings.languages),
        timeout=f"{settings.timeout:g}",
        date=datetime.date.today().isoformat(),
        python=sandbox.facts.python,
        imports=allowlist.describe(),
        packages=", ".join(packages[:_PACKAGES_NAMED] or ["no packages"])
        + (" and more" if packages[_PACKAGES_NAMED:] else ""),
        workspace=sandbox.backend.folders["workspace"],
        host_path=settings.original or settings.workspace,
        listing=overview.listing(folder),
        network=_network(sandbox),
        boundaries="".join(f"\n{line}" for line in _boundaries(settings)),
    )
    if instructions := overview.instructions(folder):
        text += "\n\n" + prompts.remark("instructions", text=instructions)
    if len(instructions) > overview.MAX_INSTRUCTIONS:
        limit = f"{overview.MAX_INSTRUCTIONS:,} characters"
        emit(Notice(f"The model gets only the first {limit} of AGENTS.md.", "warning"))
    emit(Briefed((Message("system", text), *(prompts.examples() if coached else []))))


def _network(sandbox: Sandbox) -> str:
    if sandbox.backend.has_network:
        return ""
    hosts = ", ".join(sorted(map(str, sandbox.gateway.rules)))
    return prompts.remark("some_network", hosts=hosts) if hosts else prompts.remark("no_network")


def _boundaries(settings: Settings) -> Iterator[str]:
    if settings.read_only:
        yield prompts.remark("read_only")
    elif not settings.git_write and (settings.workspace / ".git").exists():
        yield prompts.remark("git_read_only")
    if settings.mount:
        yield prompts.remark("mounted", paths=", ".join(shared.target for shared in settings.mount))
