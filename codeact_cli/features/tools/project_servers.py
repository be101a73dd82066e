"""A project's .mcp.json, whose servers run on the host and so start only after the user's yes."""

import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codeact_cli.agent.tool import python_name
from codeact_cli.config.mcp import ServerConfig
from codeact_cli.config.sections import ToolsConfig
from codeact_cli.config.sources import parse_user_json
from codeact_cli.core.errors import UsageError
from codeact_cli.core.questions import ALWAYS, NO, YES, Question
from codeact_cli.core.text import decoded, listed
from codeact_cli.features.tools.mcp_config import entries_in, project_server, read_servers
from codeact_cli.workspace.folder import Folder, walk
from codeact_cli.workspace.survey import is_apart

FILE = ".mcp.json"
_LARGEST = 64 * 1024
# The files in its working folder from which a launcher learns what to run.
_READ_BY_LAUNCHERS = {
    r"np[mx]|pnp[mx]|yarn|bunx?": ("package.json", ".npmrc", ".yarnrc.yml", "bunfig.toml"),
    r"uvx?|poetry|pdm|hatch": ("pyproject.toml", "uv.toml", ".python-version"),
    r"make|just": ("Makefile", "makefile", "GNUmakefile", "justfile"),
    r"go|cargo": ("go.mod", "Cargo.toml"),
    r"deno": ("deno.json", "deno.jsonc"),
    r"mise": ("mise.toml", ".mise.toml"),
    r"docker(-compose)?": (
        "compose.yaml",
        "compose.yml",
        "docker-compose.yaml",
        "docker-compose.yml",
    ),
}
_FETCHERS = ("npx", "pnpx", "bunx", "uvx")  # These run a package, and the others the project.


@dataclass(frozen=True)
class Offer:
    servers: tuple[ServerConfig, ...]
    details: str
    digest: str  # of the file, and of the code in the workspace that it is seen to run
    may_last: bool  # unless it runs the project, of which the digest covers only a part

    @property
    def names(self) -> str:
        return listed([server.name for server in self.servers])

    def question(self) -> Question:
        text = f"Start the MCP servers of {FILE} ({self.names}) on this machine?"
        choices = (YES, ALWAYS, NO) if self.may_last else (YES, NO)
        return Question("mcp", text, choices, details=self.details)


def find_offer(config: ToolsConfig) -> Offer | None:
    """The user's own server wins over one of the same name. This blocks, and raises UsageError."""
    root, path = config.workspace, config.workspace / FILE
    if os.path.realpath(path) in map(os.path.realpath, config.mcp_config):
        return None
    data = _contents(root)
    document = parse_user_json(decoded(data), path) if data.strip() else {}
    entries = entries_in(document, path) if document else {}
    taken = {python_name(server.name) for server in read_servers(config)}
    servers = []
    for name, entry in entries.items():
        is_disabled = isinstance(entry, dict) and entry.get("disabled") is True
        if not (is_disabled or python_name(name) in taken):
            taken.add(python_name(name))
            servers.append(project_server(name, entry, path, root))
    if not servers:
        return None
    servers = [_clear_of_workspace(server, root) for server in servers]
    protected = _within(root, (file for server in servers for file in server.files))
    read = _within(root, (file for server in servers for file in _read_by_launcher(server)))
    details = _details({server.name: entries[server.name] for server in servers}, protected)
    marks = [hashlib.sha256(data).hexdigest(), details, *_marks(root, [*protected, *read])]
    digest = hashlib.sha256(json.dumps(marks).encode()).hexdigest()
    return Offer(tuple(servers), details, digest, not any(map(_runs_the_project, servers)))


def _runs_the_project(server: ServerConfig) -> bool:
    is_fetched = os.path.basename(server.command) in _FETCHERS
    return not is_fetched and any(map(os.path.exists, _read_by_launcher(server)))


def _contents(root: Path) -> bytes:
    try:
        with Folder(root).open(FILE) as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise UsageError(f"It cannot be read: {error.strerror}.") from None
    if len(data) > _LARGEST:
        raise UsageError(f"It is too long to show. Read it, and pass --mcp-config {FILE}.")
    return data


def _clear_of_workspace(server: ServerConfig, root: Path) -> ServerConfig:
    if not any(map(root.is_relative_to, server.files)):
        return server
    lacks = "it runs the whole workspace, which the model can change"
    return dataclasses.replace(server, lacks=lacks, files=())


def _read_by_launcher(server: ServerConfig) -> Iterator[Path]:
    words = [os.path.basename(x) for each in (server.command, *server.args) for x in each.split()]
    named = (Path(server.cwd or "") / argument for argument in ("", *server.args))
    folders = list(filter(os.path.isdir, named))  # as in `uv --directory tools run`
    for launcher, names in _READ_BY_LAUNCHERS.items():
        if any(re.fullmatch(launcher, word) for word in words):
            yield from (folder / name for folder in folders for name in names)


def _within(root: Path, paths: Iterator[Path]) -> list[str]:
    """The sandbox cannot write to the user's .venv or node_modules, so those are left out."""
    real = (Path(os.path.realpath(path)) for path in paths)
    names = {str(path.relative_to(root)) for path in real if root in path.parents}
    return sorted(name for name in names if not is_apart(name))


def _marks(root: Path, names: list[str]) -> Iterator[str]:
    """A session that starts no server does not protect its code, so a yes must not outlast that."""
    folder, every = Folder(root), set(names)
    try:
        for name in filter(lambda name: os.path.isdir(root / name), names):
            every.update(path for path, _, _ in walk(folder, lambda x: not is_apart(x), name))
        for name in sorted(name for name in every if not is_apart(name)):
            if os.path.isfile(root / name):
                with open(root / name, "rb") as file:
                    yield f"{name} {hashlib.file_digest(file, 'sha256').hexdigest()}"
    except OSError as error:
        raise UsageError(f"{error.filename} cannot be read: {error.strerror}.") from None


def _details(entries: dict[str, Any], protected: list[str]) -> str:
    """Each entry is written anew, so that no spacing or comment can hide a part of it."""
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items()]
    lines.append(
        "\nA command runs as you, outside the sandbox, and each ${NAME} is filled in from your "
        "environment. If it loads files that the model can change, the model's code runs there too."
    )
    if protected:
        lines.append(f"The model cannot then change: {listed(protected, 30)}.")
    return "\n".join(lines)
