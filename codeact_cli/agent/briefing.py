"""What every request starts with."""

import datetime
from collections import Counter
from collections.abc import Iterator

from codeact_cli.actions.allowlist import Allowlist
from codeact_cli.agent.prompts import examples, system
from codeact_cli.agent.surroundings import Surroundings
from codeact_cli.events import Briefed, Notice, Sink
from codeact_cli.records import Message
from codeact_cli.text import listed
from codeact_cli.workspace import overview

_PACKAGES_NAMED = 24
_TOOLS_DESCRIBED = 12
_FENCES = {"python": "```py", "bash": "```bash"}


def brief(around: Surroundings, allowlist: Allowlist, emit: Sink) -> None:
    settings = around.settings
    parts = [*_how_to_act(around), system("date", date=datetime.date.today())]
    if not settings.no_python:
        packages = listed(around.sandbox.facts.packages, _PACKAGES_NAMED) or "no packages"
        version, imports = around.sandbox.facts.python, allowlist.describe()
        parts.append(system("python", python=version, imports=imports, packages=packages))
    place = [*_tools(around), *_place(around)] if settings.languages else []
    after: list[Message] = []
    if around.is_coached and settings.actions == "code" and not settings.no_python:
        # What differs from task to task comes last, so that a slow model reads the rest only once.
        after = [*examples(bool(around.tools)), Message("user", "\n".join(place).strip())]
    else:
        parts += place
    if instructions := overview.instructions(around.sandbox.folder):
        parts.append(system("instructions", text=instructions))
    if len(instructions) > overview.MAX_INSTRUCTIONS:
        limit = f"{overview.MAX_INSTRUCTIONS:,} characters"
        emit(Notice(f"The model gets only the first {limit} of AGENTS.md.", "warning"))
    emit(Briefed((Message("system", "\n".join(parts)), *after)))


def _how_to_act(around: Surroundings) -> Iterator[str]:
    settings = around.settings
    fences = " or ".join(_FENCES[language] for language in settings.languages)
    yield system("by_code", fences=fences) if settings.actions == "code" else system("by_calls")
    if settings.languages:
        yield system("running", timeout=f"{settings.timeout:g}", network=_network(around))
        yield system("verify")
    if not settings.no_python:
        yield system("helpers")
        yield from [] if around.is_coached else [system("delegation")]
        yield from [system("browser")] if settings.browser else []
    yield system("answer") + ("" if settings.no_python else f" {system('final_answer')}")


def _network(around: Surroundings) -> str:
    if around.sandbox.backend.has_network:
        return ""
    hosts = ", ".join(sorted(map(str, around.sandbox.gateway.rules)))
    return system("some_network", hosts=hosts) if hosts else system("no_network")


def _tools(around: Surroundings) -> Iterator[str]:
    """Beyond a few, the prompt stays the same size however many there are."""
    tools = around.tools
    if not tools or around.settings.actions == "tools" or around.settings.no_python:
        return
    if len(tools) <= _TOOLS_DESCRIBED:
        yield system("few_tools", tools="\n".join(f"- {tool.summary}" for tool in tools.values()))
        return
    servers = Counter(name.rpartition(".")[0] for name in tools if "." in name)
    groups = [f"{server}.* ({count})" for server, count in servers.items()]
    names = [name[:40] for name in (*groups, *(name for name in tools if "." not in name))]
    yield system("many_tools", count=len(tools), groups=listed(names, 10))


def _place(around: Surroundings) -> Iterator[str]:
    settings, sandbox = around.settings, around.sandbox
    yield system(
        "files",
        workspace=sandbox.backend.folders["workspace"],
        host_path=settings.original or settings.workspace,
        listing=overview.listing(sandbox.folder),
    )
    if settings.read_only:
        yield system("read_only")
    elif not settings.git_write and (settings.workspace / ".git").exists():
        yield system("git_read_only")
    if settings.mount:
        yield system("mounted", paths=", ".join(shared.target for shared in settings.mount))
