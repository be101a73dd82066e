"""Reads the user's hooks, written as Claude Code, Codex and Gemini CLI have them."""

import math
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from codeact_cli.config.sections import HooksConfig
from codeact_cli.config.sources import read_user_json
from codeact_cli.core import home
from codeact_cli.core.errors import UsageError
from codeact_cli.core.text import one_line
from codeact_cli.features.user_hooks import conditions, plugin_paths
from codeact_cli.workspace.plugins import Plugin, plugin_of

_ON_ACTIONS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")
_EVENTS = ("SessionStart", "SessionEnd", "UserPromptSubmit", "Stop", "SubagentStop", *_ON_ACTIONS)
_GEMINIS_EVENTS = {
    "BeforeAgent": "UserPromptSubmit",
    "BeforeTool": "PreToolUse",
    "AfterTool": "PostToolUse",
    "AfterAgent": "Stop",
}
GEMINIS_TOOLS = {"Bash": "run_shell_command", "Edit": "replace", "Write": "write_file"}
_CODEXS_TOOLS = {"Edit": "apply_patch", "Write": "apply_patch"}
_SECONDS = 600
_SECONDS_AT_THE_END = 10
_PLACEHOLDER = re.compile(r"(\$\{(?:CODEACT|CLAUDE|GEMINI)_PROJECT_DIR\})")


@dataclass(frozen=True)
class HookCommand:
    event: str  # as Claude Code names it
    written_event: str
    matcher: str  # a regular expression; empty for all
    command: str
    seconds: float
    name: str
    condition: str  # as in Bash(git push *)
    in_sandbox: bool
    in_background: bool
    problem: str  # why it never runs
    file: Path = field(compare=False)  # in which it is written
    imports: tuple[str, ...] = ()  # the folders from which its scripts may import
    plugin: Plugin | None = None

    def __str__(self) -> str:
        return f"{self.written_event} hook `{one_line(self.name or self.command, 80)}`"

    @property
    def is_geminis(self) -> bool:
        return self.event != self.written_event

    def matches(self, subject: str) -> bool:
        """`subject` is a tool, or the cause of a session's start or end."""
        return _matches(self.matcher, subject)

    @property
    def watches_files(self) -> bool:
        """A hook that matches everything has heard of the action, and is spared its files."""
        is_general = self.matches("anything")
        wants_files = self.matches("Edit") or self.matches("Write")
        return self.event == "PostToolUse" and wants_files and not is_general

    @property
    def screens_output(self) -> bool:
        """When Gemini's AfterTool objects, its reason takes the place of the output."""
        return self.written_event == "AfterTool" and not self.in_background

    def admits(self, tool: str, text: str) -> bool:
        """Whether its condition holds for this code, or for this file's path."""
        if not (named := conditions.tool_in(self.condition)):
            return True
        return _is_named(tool, named) and conditions.holds(self.condition, tool, text)


def load_hooks(config: HooksConfig) -> list[HookCommand]:
    """The hooks of config.toml come first, and one that is given twice counts once."""
    sources = [(home.config_file(), table) for table in config.hook_tables]
    sources += [(path, _table_in(path)) for path in config.hooks]
    return list(dict.fromkeys(hook for path, table in sources for hook in _hooks(table, path)))


def _table_in(path: Path) -> dict[str, Any]:
    settings = read_user_json(path)
    if isinstance(settings, dict) and not settings.keys().isdisjoint(_EVENTS):
        settings = {"hooks": {key: x for key, x in settings.items() if isinstance(x, list)}}
    if not isinstance(settings, dict) or not isinstance(table := settings.get("hooks"), dict):
        raise UsageError(f'{path} has no hooks. Write them as {{"hooks": {{"Stop": [...]}}}}.')
    switches = settings.get("hooksConfig")
    switches = switches if isinstance(switches, dict) else {}
    return {} if settings.get("disableAllHooks") is True else {**switches, **table}


def _hooks(table: Mapping[str, Any], path: Path) -> Iterator[HookCommand]:
    if table.get("enabled") is False:
        return
    disabled = table.get("disabled")
    is_geminis = ".gemini" in path.parts or not _GEMINIS_EVENTS.keys().isdisjoint(table)
    plugin = plugin_of(path, repr(table))
    for event, groups in table.items():
        if event in ("enabled", "disabled", "notifications"):
            continue
        where = f"{one_line(event, 40)} in {path}"
        for matcher, entry in _entries(groups, where):
            hook = _hook(event, matcher, entry, 0.001 if is_geminis else 1, path, plugin, where)
            if not (isinstance(disabled, list) and (hook.name or hook.command) in disabled):
                yield hook


def _entries(groups: Any, where: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """A group that is itself a command spares config.toml a level of tables."""
    for group in groups if isinstance(groups, list) else [None]:
        entries = group.get("hooks", [group]) if isinstance(group, dict) else None
        if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
            form = '[{"matcher": "Bash", "hooks": [{"type": "command", "command": "..."}]}]'
            raise UsageError(f"{where} must have the form {form}.")
        assert isinstance(group, dict)
        matcher = _field(group, "matcher", "", where).strip()
        if re.fullmatch(r"[\w|, -]+", matcher):  # A plain name must match a whole name.
            matcher = f"^(?:{re.sub('[|, ]+', '|', matcher)})$"
        try:
            re.compile(matcher := "" if matcher == "*" else matcher)
        except re.error as error:
            raise UsageError(f"A matcher of {where} is no regular expression: {error}.") from None
        yield from ((matcher, entry) for entry in entries)


def _hook(
    written: str,
    matcher: str,
    entry: dict[str, Any],
    unit: float,
    path: Path,
    plugin: Plugin | None,
    where: str,
) -> HookCommand:
    event = _GEMINIS_EVENTS.get(written, written)
    kind, command = _field(entry, "type", "command", where), _field(entry, "command", "", where)
    if kind == "command" and (not command.strip() or "\0" in command):
        raise UsageError(f"A hook of {where} has no command. Give it one.")
    name = _field(entry, "name", "", where) or ("" if command else kind)
    if (arguments := entry.get("args")) is not None:
        if type(arguments) is not list or any(type(a) is not str or "\0" in a for a in arguments):
            raise UsageError(f"`args` of {where} must be a list of texts.")
        name = name or " ".join([command, *arguments])
        words = [
            plugin_paths.in_argument(x, plugin) if plugin else x for x in (command, *arguments)
        ]
        command = " ".join(["exec", *map(_as_one_word, words)])
    elif plugin:
        name, command = name or command, plugin_paths.in_command(command, plugin)
    condition = _field(entry, "if", "", where).strip()
    usual = _SECONDS_AT_THE_END if event == "SessionEnd" else _SECONDS
    seconds = _field(entry, "timeout", usual / unit, where) * unit
    if not 0 < seconds < math.inf:
        raise UsageError(f"A hook of {where} has a timeout of {seconds:g}. Make it positive.")
    return HookCommand(
        event,
        written,
        matcher if event in (*_ON_ACTIONS, "SessionStart", "SessionEnd") else "",
        command,
        seconds,
        name=name,
        condition=condition,
        in_sandbox=_field(entry, "sandbox", False, where),
        in_background=_field(entry, "async", False, where),
        problem=_problem(event, kind, matcher, condition),
        file=path,
        plugin=plugin,
    )


def _as_one_word(argument: str) -> str:
    """Quote an argument, so that a shell changes nothing in it but the project's folder."""
    pieces = filter(None, _PLACEHOLDER.split(argument))
    quoted = (f'"{each}"' if _PLACEHOLDER.fullmatch(each) else shlex.quote(each) for each in pieces)
    return "".join(quoted) or "''"


def _field(table: dict[str, Any], key: str, default: Any, where: str) -> Any:
    """Return the value, which must be of the same kind as `default`."""
    kinds = {str: "text", bool: "true or false", int: "a number", float: "a number"}
    value = default if table.get(key) is None else table[key]
    if kinds.get(type(value)) != (expected := kinds[type(default)]):
        raise UsageError(f"`{key}` of {where} must be {expected}, not {one_line(repr(value), 40)}.")
    return value


def _problem(event: str, kind: str, matcher: str, condition: str) -> str:
    if event not in _EVENTS:
        return "codeact has no such event"
    if kind != "command":
        return "only commands can be hooks"
    tools = ["Bash", "Python", *(["Edit", "Write"] if event == "PostToolUse" else [])]
    if event in _ON_ACTIONS and not any(_matches(matcher, tool) for tool in tools):
        return (
            f"{matcher.removeprefix('^(?:').removesuffix(')$')} matches none of {', '.join(tools)}"
        )
    named = conditions.tool_in(condition)
    if named and not (event in _ON_ACTIONS and any(_is_named(tool, named) for tool in tools)):
        return f"`if` is about {named}, which this event never has"
    return ""


def _is_named(tool: str, named: str) -> bool:
    """A condition on Edit covers new files too, as in Claude Code."""
    return _matches(f"^{named}$", tool) or (named, tool) == ("Edit", "Write")


def _matches(matcher: str, subject: str) -> bool:
    names = [
        subject,
        *(each[subject] for each in (GEMINIS_TOOLS, _CODEXS_TOOLS) if subject in each),
    ]
    return any(re.search(matcher, name) for name in names)
