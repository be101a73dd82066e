"""The system prompt, from the parts in agent/prompts/system.toml that apply to a session."""

import datetime
import re
from collections import Counter
from collections.abc import Iterator

from codeact_cli.agent.conversation import Conversation
from codeact_cli.agent.prompts import remark, system
from codeact_cli.core.events import Briefed, Event, Sink, Told
from codeact_cli.core.records import Message
from codeact_cli.core.text import listed
from codeact_cli.features.instructions.feature import for_system_prompt
from codeact_cli.session.context import SessionContext
from codeact_cli.workspace import overview

_OWN_SIZE = 2850  # characters, without the user's tools, skills and instructions
_LEAST_LISTING = 150
_PACKAGES_NAMED = 24
_HIDDEN_NAMED = 20
_TOOLS_DESCRIBED = 12
# Lines that time alone changes.
_FACT = re.compile(r"^(?:Date|Installed|Prepared|Files): .*", re.MULTILINE)
_FENCES = {"python": "```py", "bash": "```bash"}


def system_prompt(resources: SessionContext, emit: Sink) -> str:
    """Blocks, as it reads the workspace."""
    agent, sandbox = resources.config.agent, resources.sandbox
    parts = [*_how_to_act(resources), system("date", date=datetime.date.today())]
    if not agent.no_python:
        packages = listed(sandbox.facts.packages, _PACKAGES_NAMED) or "no packages"
        version, imports = sandbox.facts.python, resources.allowlist.describe()
        parts.append(system("python", python=version, imports=imports, packages=packages))
    if agent.languages:
        parts += resources.environment.briefing(can_install=agent.imports != "strict")
        parts += _place(resources)
        room = max(_OWN_SIZE - len("\n".join(parts)), _LEAST_LISTING)
        parts += [*_tools(resources), *resources.skills.for_system_prompt()]
        parts.append(system("files", listing=overview.listing(sandbox.folder, room)))
    parts += for_system_prompt(resources.config.workspace, sandbox.folder, emit)
    return "\n".join(parts)


def briefing_events(fresh: tuple[Message, ...], conversation: Conversation) -> list[Event]:
    """A conversation that is under way keeps its briefing, unless more than facts has changed.

    The provider's cache and the model's signed reasoning hold only while a request starts the same.
    """
    old = conversation.briefing
    if not (old and conversation.entries) or _without_facts(old) != _without_facts(fresh):
        return [Briefed(fresh)]
    news = [line for line in _FACT.findall(fresh[0].text) if line not in _FACT.findall(old[0].text)]
    return [Told(remark("changed_since", lines="\n".join(news)))] if news else []


def _without_facts(briefing: tuple[Message, ...]) -> tuple[str, tuple[Message, ...]]:
    return _FACT.sub("", briefing[0].text), briefing[1:]


def _how_to_act(resources: SessionContext) -> Iterator[str]:
    agent, sandbox = resources.config.agent, resources.config.sandbox
    fences = " or ".join(_FENCES[language] for language in agent.languages)
    yield system("by_code", fences=fences) if agent.actions == "code" else system("by_calls")
    if agent.languages:
        most = sandbox.longest_timeout
        more = system("more_time", most=f"{most:g}") if most > sandbox.timeout else ""
        yield system(
            "running", timeout=f"{sandbox.timeout:g}", more_time=more, network=_network(resources)
        )
        yield system("verify")
        yield system("patches")
    if not agent.no_python:
        yield system("helpers")
        yield system("delegation")
        yield from [system("browser")] if sandbox.browser else []
    yield system("answer") + ("" if agent.no_python else f" {system('final_answer')}")


def _network(resources: SessionContext) -> str:
    if resources.sandbox.backend.has_network:
        return ""
    hosts = ", ".join(sorted(map(str, resources.sandbox.gateway.rules)))
    if not resources.sandbox.backend.closes_network:
        return system("proxied_network", hosts=hosts) if hosts else system("barred_network")
    return system("some_network", hosts=hosts) if hosts else system("no_network")


def _tools(resources: SessionContext) -> Iterator[str]:
    """Beyond a few, the prompt stays the same size however many there are."""
    tools, agent = resources.tools, resources.config.agent
    if not tools or agent.actions == "tools" or agent.no_python:
        return
    if len(tools) <= _TOOLS_DESCRIBED:
        described = "\n".join(f"- {tool.introduction}" for tool in tools.values())
        yield system("few_tools", tools=described)
        return
    servers = Counter(name.rpartition(".")[0] for name in tools if "." in name)
    groups = [f"{server}.* ({count})" for server, count in servers.items()]
    names = [name[:40] for name in (*groups, *(name for name in tools if "." not in name))]
    yield system("many_tools", count=len(tools), groups=listed(names, 10))


def _place(resources: SessionContext) -> Iterator[str]:
    config, on_host = resources.config, resources.config.workspace.workspace
    sandbox = resources.sandbox
    workspace = system("workspace", workspace=sandbox.backend.folders.workspace)
    # A batch task's folder is a disposable one, whose name would mean nothing to the user.
    is_own_path = config.store.log_only or sandbox.backend.folders.workspace == str(on_host)
    yield workspace if is_own_path else f"{workspace} {system('host_path', path=on_host)}"
    if config.sandbox.read_only:
        yield system("read_only")
    elif sandbox.exchange.copy.outer or sandbox.survey.repositories:
        yield system("git")
    if large := sorted(sandbox.exchange.copy.pair.too_large) if sandbox.backend.confines else ():
        yield system("too_large", paths=listed(large))
    if sandbox.hidden:
        yield system("hidden", paths=listed(sandbox.hidden, _HIDDEN_NAMED))
    if config.sandbox.mount:
        yield system("mounted", paths=", ".join(shared.target for shared in config.sandbox.mount))
