"""Every option, declared once, in the section of the package that reads it.

Flags, CODEACT_* variables, config.toml and the keywords of `Agent` are flat, and derive from this.
A section that needs another's option declares a plain field of that name, and gets the same value.
"""

import dataclasses
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from codeact_cli.config.backends import BACKENDS
from codeact_cli.config.forms import (
    HEADER,
    HOST,
    MEMORY,
    MODULE,
    MOUNT,
    PACKAGE,
    PARAMETERS,
    PORT,
    SCHEMA,
    SECONDS,
    SWITCH,
    URL,
    VARIABLE,
    Form,
    Port,
    Shared,
    choice,
    many,
    number,
    path,
    text,
)
from codeact_cli.config.hosts import HostRule
from codeact_cli.core.records import ActionLanguage
from codeact_cli.wire.frozen import Frozen

Value = TypeVar("Value")
_GROUPS = ("Model", "Limits", "Code", "Sandbox", "In and out", "Sessions", "Tools")
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class Option(Frozen):
    group: str  # its heading in the manual
    form: Form
    help: str
    short: str | None
    name: str
    default: Any


def _option(
    group: str, form: Form, default: Value, help: str, short: str | None = None, name: str = ""
) -> Value:
    option = Option(group, form, help, short, name, default)
    return dataclasses.field(default=default, metadata={"option": option})


class ModelServer(NamedTuple):
    """A model, with what one source of options gave for its server alone."""

    model: str | None
    api_base: str | None
    api_key_file: Path | None
    model_param: tuple[tuple[str, str], ...]
    header: tuple[str, ...]
    is_unclaimed: bool = False  # config.toml gave the address without saying for which model.


# fmt: off
class ModelConfig(Frozen):
    model: str | None = _option("Model", text("NAME"), None,
        "PROVIDER/MODEL, or a name from config.toml. Without it, your API keys decide.", "-m")
    sub_model: str | None = _option("Model", text("NAME"), None,
        "A cheaper model for llm(), agent() and summaries.")
    api_base: str | None = _option("Model", URL, None,
        "The address of the model's server, such as an OpenAI-compatible one.")
    api_key_file: Path | None = _option("Model", path("FILE"), None,
        "A file that holds the API key.")
    header: tuple[str, ...] = _option("Model", many(HEADER), (),
        "Send this header to the model's server.")
    context_window: int | None = _option("Model", number("TOKENS", int, 1024), None,
        "The size of the model's context.")
    effort: str | None = _option("Model", choice(*EFFORTS), None,
        "How hard the model thinks. Without it, the provider decides.")
    model_param: tuple[tuple[str, str], ...] = _option("Model", PARAMETERS, (),
        "Set this field in each request, as in top_k=20. null removes one.")
    temperature: float | None = _option("Model", number("NUMBER", float, 0, 2), None,
        "Not sent unless given.")
    max_tokens: int | None = _option("Model", number("TOKENS", int, 1), None,
        "The longest reply.")
    vision: Literal["auto", "on", "off"] = _option("Model", choice("auto", "on", "off"), "auto",
        "Send images to the model. auto: if it is known to take them.")
    stream_timeout: float = _option("Model", SECONDS, 60,
        "Retry a reply that stalls for this long. Its first words may take ten times as long.")
    jobs: int = 1  # The number of sessions that share the model.
    named: tuple[tuple[str, tuple[tuple[str, Any], ...]], ...] = ()  # Each [models.NAME] table.
    # Reading the options moves the fields of a `ModelServer` here, the oldest first.
    # `choice.locate` fills those in again, with what is meant for the chosen model.
    servers: tuple[ModelServer, ...] = ()

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in self.model_param}


class AgentConfig(Frozen):
    coaching: Literal["auto", "on", "off"] = _option("Model", choice("auto", "on", "off"), "auto",
        "Examples and reminders for weak models. auto: for local/ and Ollama ones.")
    actions: Literal["auto", "code", "tools"] = _option(
        "Model", choice("auto", "code", "tools"), "auto",
        "code: by fenced blocks. auto: by native calls too, if known. tools: by calls only.")
    max_steps: int = _option("Limits", number("N", int, 1), 200,
        "Replies in one turn.")
    max_cost: float | None = _option("Limits", number("USD", float, 0), None,
        "Stop once this much has been spent.")
    max_time: float | None = _option("Limits", SECONDS, None,
        "Time for one turn.")
    max_agents: int = _option("Limits", number("N", int, 0, 50), 20,
        "Sub-agents in one turn.")
    max_llm_calls: int = _option("Limits", number("N", int, 0), 1000,
        "Calls of llm() in one turn.")
    imports: Literal["default", "strict"] = _option("Code", choice("default", "strict"), "default",
        "What the model may import. strict: pure computation, and no bash.")
    allow_import: tuple[str, ...] = _option("Code", many(MODULE), (),
        "Also allow this package, or '*' for all.")
    no_bash: bool = _option("Code", SWITCH, False,
        "Do not run bash.")
    no_python: bool = _option("Code", SWITCH, False,
        "Do not run Python.")
    approve: Literal["never", "always"] = _option("Code", choice("never", "always"), "never",
        "Ask before each action.")
    plan: bool = _option("Code", SWITCH, False,
        "Get a plan first, to accept or amend. Until then the workspace is read-only.")
    check: str | None = _option("Code", text("CMD"), None,
        "A command that must succeed in the sandbox before an answer counts.")
    verify: Literal["auto", "strict", "never"] = _option(
        "Code", choice("auto", "strict", "never"), "auto",
        "Test each change against the old files. strict: only a verified answer counts.")
    verify_with: str | None = _option("Code", text("CMD"), None,
        "The command that runs the tests. Without it, the project's usual one.")
    verify_time: float = _option("Limits", SECONDS, 120,
        "Time for verifying a change.")
    schema: Path | str | None = _option("In and out", SCHEMA, None,
        "A JSON Schema that the answer must match, in a file or written out.")

    @property
    def languages(self) -> list[ActionLanguage]:
        """Those in which the model may act."""
        python: list[ActionLanguage] = [] if self.no_python else ["python"]
        return python if self.no_bash or self.imports == "strict" else [*python, "bash"]


class WorkspaceConfig(Frozen):
    workspace: Path = _option("Sandbox", path("FOLDER"), Path(),
        "The folder to work in.", "-C")
    unhide: tuple[str, ...] = _option("Sandbox", many(text("PATH")), (),
        "Show a file that would be hidden, such as .env.")
    git_commit: bool = _option("Sandbox", SWITCH, False,
        "Let what the model does in git reach your repository unasked, but for hooks and settings.")
    git_write: bool = _option("Sandbox", SWITCH, False,
        "The same, with git's hooks and settings too.")
    git_push: bool = _option("Sandbox", SWITCH, False,
        "Let the model push unasked, but not by force, to delete, or to the default branch.")
    branch: str | None = _option("Sandbox", text("NAME"), None,
        "Work on this branch, in commits, and leave your own files, index and HEAD alone.")
    no_outer_git: bool = _option("Sandbox", SWITCH, False,
        "In a subfolder, a linked worktree or a submodule, show nothing of the repository outside.")
    no_skills: bool = _option("Tools", SWITCH, False,
        "Offer no skills or command files, neither the project's nor your own.")
    max_copy: int = _option("Sandbox", MEMORY, 4 * 1024**3,
        "The size of the sandbox's copy of the workspace. What does not fit is read-only.")
    copied_whole: tuple[str, ...] = ()  # what the user has allowed beyond `max_copy`
    shown_at: Path | None = None  # for a disposable folder: the path that the sandbox gives it
    hidden: tuple[Path, ...] = ()  # for a part of a served folder: what is hidden in the whole
    workspace_is_named: bool = True  # or else it is just where codeact was started
    workspace_is_temporary: bool = False
    api_key_file: Path | None = None
    mcp_config: tuple[Path, ...] = ()
    origin: Path | None = None  # for a branch's checkout: the user's folder that it stands for

    @property
    def project(self) -> Path:
        """The folder for which the user's lasting decisions are kept."""
        return self.origin or self.workspace


class SandboxConfig(Frozen):
    timeout: float = _option("Limits", SECONDS, 120,
        "Time for each action.")
    max_timeout: float | None = _option("Limits", SECONDS, None,
        "The longest time that the model may give one action. Without it, ten times --timeout.")
    max_output: int | None = _option("Limits", number("CHARS", int, 100, 1_000_000), None,
        "How much of each output the model sees. Without it, 10,000 to 60,000, by its window.")
    memory: int = _option("Limits", MEMORY, 4 * 1024**3,
        "The sandbox's memory.")
    cpus: float | None = _option("Limits", number("N", float, 0.01), None,
        "The sandbox's processor cores. Without it, at most 4.")
    sandbox: str = _option("Sandbox", choice("auto", *BACKENDS), "auto",
        "What isolates the code. auto: Docker, or else bubblewrap. host: nothing does.")
    image: str | None = _option("Sandbox", text("IMAGE"), None,
        "Any image with bash and Python 3.9 or later, in place of the default.")
    namespace: str | None = _option("Sandbox", text("NAME"), None,
        "The Kubernetes namespace. Without it, that of the current context.")
    runtime_class: str | None = _option("Sandbox", text("NAME"), None,
        "The Kubernetes runtime class, such as gvisor.")
    with_: tuple[str, ...] = _option("Sandbox", many(PACKAGE), (),
        "Install a Python package, a requirements.txt or a pyproject.toml.", name="with")
    setup: str | None = _option("Sandbox", text("CMD"), None,
        "Run this once beforehand, with network, and cache what it installs.")
    read_only: bool = _option("Sandbox", SWITCH, False,
        "Do not let the workspace be changed.")
    copy: bool = _option("Sandbox", SWITCH, False,
        "Hold the model's changes back, until you apply or discard them.")
    mount: tuple[Shared, ...] = _option("Sandbox", many(MOUNT), (),
        "Share another file or folder, read-only unless it ends in :rw.")
    env: tuple[str, ...] = _option("Sandbox", many(VARIABLE), (),
        "Set a variable in the sandbox, or pass on your own.")
    allow_host: tuple[HostRule, ...] = _option("Sandbox", many(HOST), (),
        "Let the sandbox reach this host. *.example.com covers subdomains.")
    publish: tuple[Port, ...] = _option("Sandbox", many(PORT), (),
        "Let this machine's loopback reach a server in the sandbox.")
    network: Literal["none", "full"] = _option("Sandbox", choice("none", "full"), "none",
        "full: share this machine's network, with no allowlist.")
    accept_open_network: bool = _option("Sandbox", SWITCH, False,
        "Go on where the sandbox's network cannot be promised to be off, as on Blaxel.")
    browser: bool = _option("Tools", SWITCH, False,
        "Use an image with Chromium, and offer a Playwright page.")

    @property
    def longest_timeout(self) -> float:
        return max(self.timeout, self.max_timeout or 10 * self.timeout)


class EnvironmentConfig(Frozen):
    prepare: Literal["auto", "never"] = _option("Sandbox", choice("auto", "never"), "auto",
        "Install what the project declares: its dependencies, its toolchain and itself.")
    installs: Literal["ask", "allow", "never"] = _option(
        "Sandbox", choice("ask", "allow", "never"), "ask",
        "Whether the model may add packages. ask: in the REPL, and elsewhere never.")
    dev_container: Literal["ask", "allow", "never"] = _option(
        "Sandbox", choice("ask", "allow", "never"), "ask",
        "Whether to build and use the project's dev container. ask: in the REPL or an editor.")
    services: Literal["ask", "allow", "never"] = _option(
        "Sandbox", choice("ask", "allow", "never"), "ask",
        "Whether to start the project's databases and the like. ask: in the REPL or an editor.")


class ToolsConfig(Frozen):
    tool_timeout: float = _option("Limits", SECONDS, 120,
        "Time for each call of a tool.")
    tools: tuple[Path, ...] = _option("Tools", many(path("FILE.py")), (),
        "Offer this file's @tool functions. They run on the host.")
    mcp_config: tuple[Path, ...] = _option("Tools", many(path("FILE")), (),
        "Offer the tools of the servers in this mcpServers file.")
    no_project_mcp: bool = _option("Tools", SWITCH, False,
        "Do not offer to start the servers of the workspace's .mcp.json.")
    approve_tool: tuple[str, ...] = _option("Tools", many(text("PATTERN")), (),
        "Ask before each call of these tools, as in 'mcp.git.*'.")
    web: bool = _option("Tools", SWITCH, False,
        "Offer web_search() and fetch_page().")
    searxng: str | None = _option("Tools", URL, None,
        "Search through this SearXNG server.")
    functions: tuple[Callable[..., Any], ...] = ()  # those of the Python API
    mcp_servers: tuple[tuple[str, Any], ...] = ()  # those in config.toml, and an editor's
    allow_host: tuple[HostRule, ...] = ()
    workspace: Path = Path()


class HooksConfig(Frozen):
    hooks: tuple[Path, ...] = _option("Tools", many(path("FILE.json")), (),
        "Run this file's hooks, written as for Claude Code, Codex or Gemini CLI.")
    hook_tables: tuple[dict[str, Any], ...] = ()  # those in config.toml
    hooks_are_named: bool = False  # for this run, and not in config.toml or a variable


class StoreConfig(Frozen):
    continue_: bool = _option("Sessions", SWITCH, False,
        "Continue this workspace's latest session.", "-c", name="continue")
    resume: str | None = _option("Sessions", text("ID"), None,
        "Continue this session, in its own workspace.", "-r")
    no_session: bool = _option("Sessions", SWITCH, False,
        "Store nothing, so that there is no resume and no undo.")
    debug: bool = _option("Sessions", SWITCH, False,
        "Write a log of requests, retries, frames and timings, and print its path.")
    branch: str | None = None
    log_only: bool = False  # for a disposable workspace, which needs no undo and no resume
    is_one_shot: bool = False  # a script is waiting, so saving variables gets less time and room


class TerminalConfig(Frozen):
    file: tuple[Path, ...] = _option("In and out", many(path("FILE")), (),
        "Copy this file into the sandbox, and tell the model about it.", "-f")
    no_stdin: bool = _option("In and out", SWITCH, False,
        "Do not read standard input.")
    json: bool = _option("In and out", SWITCH, False,
        "Print events on stdout, one JSON object a line.")
    quiet: bool = _option("In and out", SWITCH, False,
        "Print only errors on stderr.", "-q")
    no_notify: bool = _option("In and out", SWITCH, False,
        "Do not ring or notify when a question waits in the REPL, or a long turn ends.")
# fmt: on


class Config(Frozen):
    model: ModelConfig = ModelConfig()
    agent: AgentConfig = AgentConfig()
    workspace: WorkspaceConfig = WorkspaceConfig()
    sandbox: SandboxConfig = SandboxConfig()
    environment: EnvironmentConfig = EnvironmentConfig()
    tools: ToolsConfig = ToolsConfig()
    hooks: HooksConfig = HooksConfig()
    store: StoreConfig = StoreConfig()
    terminal: TerminalConfig = TerminalConfig()

    def with_values(self, **values: Any) -> "Config":
        """Each value goes to every section that has a field of its name."""

        known = {name for section in vars(self).values() for name in vars(section)}
        assert known.issuperset(values), f"no section has {set(values) - known}"

        def changed(section: Any) -> Any:
            own = {name: values[name] for name in vars(section) if name in values}
            return dataclasses.replace(section, **own)

        return Config(**{name: changed(section) for name, section in vars(self).items()})


@functools.cache
def options() -> dict[str, Option]:
    """Each option by the name of its field. Its own `name` is the flag without its dashes."""
    fields = (field for section in vars(Config()).values() for field in dataclasses.fields(section))
    declared = {field.name: field.metadata["option"] for field in fields if field.metadata}
    return {
        field: dataclasses.replace(option, name=option.name or field.replace("_", "-"))
        for field, option in sorted(declared.items(), key=lambda item: _GROUPS.index(item[1].group))
    }
