"""Finds the files that another agent would obey, and codeact does not."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from codeact_cli.config.sections import Config
from codeact_cli.core import home
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.survey import INSTRUCTION_FILES

_SETTINGS = (
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex/hooks.json",
    ".gemini/settings.json",
)
_SERVERS = (".vscode/mcp.json", ".cursor/mcp.json")
_INSTRUCTIONS = ("GEMINI.md", ".cursorrules", ".github/copilot-instructions.md")
_FOLDERS = {
    ".claude/agents": "sub-agents take no definitions; make each a skill",
    ".claude/output-styles": "put a style in AGENTS.md",
    ".cursor/rules": "rules are read from .claude/rules",
    ".gemini/commands": "commands are read from .claude/commands",
}
_USERS_OWN = (".claude/CLAUDE.md", ".claude/rules")


def unused(config: Config) -> Iterator[str]:
    """Yield each with its reason or its remedy. This does blocking I/O."""
    root = config.workspace.project
    named = {os.path.realpath(path) for path in (*config.hooks.hooks, *config.tools.mcp_config)}

    def present(names: tuple[str, ...]) -> list[str]:
        found = (name for name in names if _has_content(root / name))
        return [name for name in found if os.path.realpath(root / name) not in named]

    yield from (f"{name} ({_FOLDERS[name]})" for name in present(tuple(_FOLDERS)))
    for name in present(_SETTINGS):
        if re.search(rb'"hooks"\s*:\s*\{\s*"', _start_of(root, name)):
            yield f"{name} (--hooks {name} runs its hooks on this machine)"
        else:
            yield f"{name} (a project sets no permission or option)"
    if not os.path.lexists(root / ".mcp.json"):  # or else these are likely to be copies of it
        yield from (f"{name} (pass it as --mcp-config)" for name in present(_SERVERS))
    if not any(os.path.exists(root / name) for name in INSTRUCTION_FILES):
        yield from (
            f"{name} (put the line @{name} in an AGENTS.md)" for name in present(_INSTRUCTIONS)
        )
    own = home.config_file().with_name(INSTRUCTION_FILES[0])
    if not (config.workspace.no_skills or os.path.exists(own)):
        for name in _USERS_OWN:
            if _has_content(path := Path(os.path.expanduser("~"), name)) and path != root / name:
                yield f"~/{name} (your own instructions are read from {own})"


def _has_content(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return bool(os.listdir(path) if path.is_dir() else path.stat().st_size)
    return False


def _start_of(root: Path, name: str) -> bytes:
    with contextlib.suppress(OSError), Folder(root).open(name) as file:
        return file.read(1024**2)
    return b""
