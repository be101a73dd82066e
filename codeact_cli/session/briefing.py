"""What is said as a session starts: the system prompt, and notices for the user."""

from __future__ import annotations

import datetime
import re
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from codeact_cli.agent.compaction import ASSUMED_WINDOW
from codeact_cli.agent.prompts import remark, system
from codeact_cli.core.events import Briefed, Event, Notice, Told
from codeact_cli.core.records import Message
from codeact_cli.core.text import counted, listed
from codeact_cli.workspace import overview
from codeact_cli.workspace.secrets import example_of

if TYPE_CHECKING:
    from codeact_cli.session.session import Session

_OWN_SIZE = 2600  # characters, without the tools and what the features add
_LEAST_LISTING = 150
_PACKAGES_NAMED = 24
_HIDDEN_NAMED = 20
_TOOLS_DESCRIBED = 12
# These lines of the prompt can change while the options stay the same.
_FACT = re.compile(r"^(?:Date|Installed|Programs|Prepared|Files): .*", re.MULTILINE)


def briefing_events(session: Session) -> list[Event]:
    """Return the events that give the model its prompt and examples. This does blocking I/O.

    A conversation that is under way keeps those that it has, unless more than facts has changed:
    the provider's cache and the model's signed reasoning hold only while a request starts the same.
    """
    examples = [message for feature in session.features for message in feature.examples()]
    fresh = (Message("system", _system_prompt(session)), *examples)
    old = session.conversation.briefing
    if not (old and session.conversation.entries) or _without_facts(old) != _without_facts(fresh):
        return [Briefed(fresh)]
    news = [line for line in _FACT.findall(fresh[0].text) if line not in _FACT.findall(old[0].text)]
    return [Told(remark("changed_since", lines="\n".join(news)))] if news else []


def opening_notices(session: Session) -> Iterator[Notice]:
    """Say where the options do not have the effect that the user may expect."""
    config, sandbox, model = session.config, session.sandbox, session.context.model()
    if config.workspace.workspace_is_temporary:
        where = f"so the workspace is the empty temporary folder {config.workspace.workspace}"
        yield Notice(f"This is a home or root folder, {where}. To use this one: -C .", "warning")
    if config.agent.max_cost is not None and not (model.has_price or model.is_small):
        unless = "so --max-cost holds only if its server gives one"
        yield Notice(f"{model.name} has no known price, {unless}.", "warning")
    if not (model.is_known or model.is_at_own_server or model.window):
        taken = f"its window is taken to be {ASSUMED_WINDOW:,} tokens, and it gets no images"
        yield Notice(f"{model.name} is unknown, so {taken}. See --context-window and --vision.")
    copy = sandbox.exchange.copy
    if copy.outer and sandbox.backend.confines:
        users = session.context.checkout.user if session.context.checkout else copy.outer
        history = f"the history of the whole repository in {users.common}"
        yield Notice(f"The sandbox can read {history}. To keep it out: --no-outer-git")
    elif copy.root != copy.tree and sandbox.backend.confines:
        why = "it lies above the workspace, and this sandbox gets only the workspace"
        yield Notice(f"git will not find the repository, since {why}.", "warning")
    if "*" in config.agent.allow_import:
        yield Notice("All imports are allowed. Only the sandbox holds the code.", "warning")
    if left_out := listed(sandbox.base.recipe.left_out):
        why = "the project names a source of its own, which pip would ignore"
        yield Notice(f"--with left out {left_out}: {why}.", "warning")


def _system_prompt(session: Session) -> str:
    agent, sandbox = session.config.agent, session.sandbox
    parts = [*_how_to_act(session), system("date", date=datetime.date.today())]
    if not agent.no_python:
        packages = listed(sandbox.image_info.packages, _PACKAGES_NAMED) or "no packages"
        version, imports = sandbox.image_info.python, session.allowlist.describe()
        parts.append(system("python", python=version, imports=imports, packages=packages))
    if "bash" in agent.languages and (programs := listed(sandbox.image_info.programs, 20)):
        parts.append(system("programs", programs=programs))
    if agent.languages:
        parts += _place(session)
        room = max(_OWN_SIZE - len("\n".join(parts)), _LEAST_LISTING)
        parts.append(system("files", listing=overview.listing(sandbox.folder, room)))
        parts += _tools(session)
    for feature in session.features:
        parts += feature.system_prompt()
    return "\n".join(parts)


def _without_facts(briefing: tuple[Message, ...]) -> tuple[str, tuple[Message, ...]]:
    return _FACT.sub("", briefing[0].text), briefing[1:]


def _how_to_act(session: Session) -> Iterator[str]:
    agent, sandbox = session.config.agent, session.config.sandbox
    yield system("role")
    yield session.form.instructions()
    if agent.languages:
        most = sandbox.longest_timeout
        more = system("more_time", most=f"{most:g}") if most > sandbox.timeout else ""
        limits = {"steps": counted(agent.max_steps, "step"), "timeout": f"{sandbox.timeout:g}"}
        yield system("running", **limits, more_time=more, network=_network(session))
        yield system("patches")
    if not agent.no_python:
        yield system("helpers")
        if sandbox.browser:
            yield system("browser")
    if agent.languages:
        yield system("conduct")
    yield system("answer") + ("" if agent.no_python else f" {system('final_answer')}")


def _network(session: Session) -> str:
    if session.sandbox.backend.has_network:
        return ""
    hosts = ", ".join(sorted(map(str, session.sandbox.base.gateway.rules)))
    if not session.sandbox.backend.closes_network:
        return system("proxied_network", hosts=hosts) if hosts else system("barred_network")
    return system("some_network", hosts=hosts) if hosts else system("no_network")


def _tools(session: Session) -> Iterator[str]:
    """Beyond a few tools, the prompt stays the same size however many there are."""
    agent = session.config.agent
    tools = {tool.name: tool for tool in session.tools if tool.is_listed}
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


def _place(session: Session) -> Iterator[str]:
    config, on_host = session.config, session.config.workspace.project
    sandbox = session.sandbox
    workspace = system("workspace", workspace=sandbox.backend.folders.workspace)
    # A batch task's folder is a disposable one, whose name would mean nothing to the user.
    is_own_path = config.store.log_only or sandbox.backend.folders.workspace == str(on_host)
    yield workspace if is_own_path else f"{workspace} {system('host_path', path=on_host)}"
    if config.sandbox.read_only:
        yield system("read_only")
    elif sandbox.exchange.copy.outer or sandbox.survey.repositories:
        yield system("git")
    is_asked = session.context.user.types_commands and not config.agent.no_python
    large = sorted(sandbox.exchange.copy.folders.too_large)
    if large and sandbox.backend.confines:
        way = system("ask_for", kind="folder") if is_asked else system("raise_max_copy")
        yield system("too_large", paths=listed(large), way=way)
    if sandbox.hidden:
        way = system("ask_for", kind="file") if is_asked else system("unhide")
        yield system("hidden", paths=listed(sandbox.hidden, _HIDDEN_NAMED), way=way)
    if examples := list(filter(None, (example_of(x, sandbox.folder) for x in sandbox.hidden))):
        yield system("examples", paths=listed(list(dict.fromkeys(examples)), 3))
    if mounts := sandbox.spec.options.mount:
        yield system("mounted", paths=", ".join(shared.target for shared in mounts))
