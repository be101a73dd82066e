"""Reads MCP servers from the usual `mcpServers` format, and from plugins' and VS Code's files."""

import dataclasses
import io
import json
import os
import re
import shlex
from pathlib import Path
from typing import Any

from codeact_cli.config.mcp import ServerConfig
from codeact_cli.config.sections import ToolsConfig
from codeact_cli.config.sources import read_user_file, read_user_json
from codeact_cli.core import home
from codeact_cli.core.errors import UsageError
from codeact_cli.core.text import one_line
from codeact_cli.workspace.host_scripts import SCRIPT_ENDING, dangers, find_scripts
from codeact_cli.workspace.plugins import plugin_of

_REFERENCE = re.compile(r"\$\{(?:input:([^}]+)|(env:)?(\w+|/)(?::-([^}]*))?)\}")


def read_servers(config: ToolsConfig) -> list[ServerConfig]:
    own = _File(home.config_file(), config.workspace)
    entries = {name: (entry, own) for name, entry in config.mcp_servers}
    for path in config.mcp_config:
        document = read_user_json(path)
        servers, file = entries_in(document, path), _File(path, config.workspace, document)
        entries.update({name: (entry, file) for name, entry in servers.items()})
    servers_read = [
        entry if isinstance(entry, ServerConfig) else _Entry(name, entry, file).server()
        for name, (entry, file) in entries.items()
        if not (isinstance(entry, dict) and entry.get("disabled") is True)
    ]
    return [_guarded(server, config.workspace.absolute()) for server in servers_read]


def entries_in(document: Any, path: Path) -> dict[str, Any]:
    """A plugin's file may have its servers at the top, with nothing around them."""
    match _section(document):
        case {"mcpServers": dict(servers)} | {"servers": dict(servers)}:
            return servers
    top = document if isinstance(document, dict) else {}
    servers = {name: entry for name, entry in top.items() if isinstance(entry, dict)}
    if not any("command" in entry or "url" in entry for entry in servers.values()):
        raise UsageError(f'{path} must be of the form {{"mcpServers": {{NAME: ...}}}}.')
    return servers


def project_server(name: str, entry: Any, path: Path, root: Path) -> ServerConfig:
    """The user did not choose this file, so a wrong entry costs only its own server."""
    try:
        if isinstance(entry, dict) and entry.get("envFile"):  # It would be read before any yes.
            raise UsageError(f"`envFile` is read only with --mcp-config {path.name}")
        return _guarded(_Entry(name, entry, _File(path, root, entry)).server(), root)
    except (UsageError, ValueError) as error:
        return ServerConfig(name, lacks=str(error))


def _section(document: Any) -> dict[str, Any]:
    section = document.get("mcp", document) if isinstance(document, dict) else None
    return section if isinstance(section, dict) else {}


def _guarded(server: ServerConfig, root: Path) -> ServerConfig:
    """A server is started again if it dies, so the model must not be able to change its code."""
    if not server.command:
        return server
    directory = Path(server.cwd or "").absolute()
    _, scripts = find_scripts(shlex.join([server.command, *server.args]), directory)
    if os.path.basename(server.command) == "uv" and "--directory" in server.args[:-1]:
        directory /= server.args[server.args.index("--directory") + 1]
        scripts = list(filter(os.path.isfile, scripts))  # the rest were sought in the wrong folder
    named = (Path(os.path.normpath(directory / arg)) for arg in server.args)
    scripts += [path for path in named if SCRIPT_ENDING.search(path.name) and os.path.isfile(path)]
    folders = [Path(os.path.realpath(script)).parent for script in scripts]
    # Python would import from the workspace's top, which cannot be made read-only.
    is_exposed = root in folders or not {"-m", "-c"}.isdisjoint(server.args)
    searched = filter(None, server.env.get("PYTHONPATH", "").split(os.pathsep))
    folders += [Path(os.path.realpath(directory / each)) for each in searched]
    return dataclasses.replace(
        server,
        env={"PYTHONSAFEPATH": "1", **server.env} if is_exposed else server.env,
        lacks=server.lacks or next(dangers([*server.files, *scripts], root), ""),
        files=(*server.files, *scripts, *(each for each in folders if root in each.parents)),
    )


class _File:
    """What the references in one file stand for."""

    def __init__(self, path: Path, workspace: Path, document: Any = None) -> None:
        self.path = path
        is_vs_codes = path.parent.name == ".vscode"
        self.start = path.parent.parent if is_vs_codes else path.parent  # of its relative paths
        folder = self.start if is_vs_codes else workspace
        self.places = {
            **dict.fromkeys(["workspaceFolder", "workspaceRoot", "cwd"], str(folder)),
            **dict.fromkeys(["pathSeparator", "/"], os.sep),
            "workspaceFolderBasename": folder.name,
            "userHome": os.path.expanduser("~"),
            "CLAUDE_PROJECT_DIR": str(workspace),
        }
        self.workspace = workspace
        self.plugin = plugin_of(path, repr(document))
        self.places |= self.plugin.variables if self.plugin else {}
        inputs = _section(document).get("inputs")
        listed = inputs if isinstance(inputs, list) else []
        self.inputs = {each.get("id"): each for each in listed if isinstance(each, dict)}


class _Entry:
    def __init__(self, name: str, entry: Any, file: _File) -> None:
        self._name = name
        self._entry = entry
        self._file = file
        self._lacks = ""
        self._files: tuple[Path, ...] = ()
        self._source = f"The server {name} in {file.path}"

    def server(self) -> ServerConfig:
        return dataclasses.replace(self._as_written(), lacks=self._lacks, files=self._files)

    def _as_written(self) -> ServerConfig:
        match entry := self._entry:
            case {"url": str(url)} if url:
                headers, is_sse = self._table("headers"), entry.get("type") == "sse"
                return ServerConfig(self._name, url=self._text(url), headers=headers, is_sse=is_sse)
            case {"command": str(command)} if command:
                cwd = str(self._path(entry.get("cwd") or "."))
                program = os.path.expanduser(self._text(command))
                variables = self._variables_of_plugin() | self._variables_of_file()
                variables |= self._table("env")
                return ServerConfig(self._name, program, self._texts("args"), variables, cwd)
        raise UsageError(f"{self._source} needs a `command` or a `url`. Add one.")

    def _variables_of_plugin(self) -> dict[str, str]:
        if not (plugin := self._file.plugin):
            return {}
        plugin.make_data_folder()
        if self._file.workspace in plugin.root.parents:  # Its server may load any of its files.
            self._files += (plugin.root,)
        return plugin.variables

    def _variables_of_file(self) -> dict[str, str]:
        if not self._entry.get("envFile"):
            return {}
        import dotenv

        path = self._path(self._entry["envFile"])
        self._files += (path,)
        found = dotenv.dotenv_values(stream=io.StringIO(read_user_file(path)), interpolate=False)
        return {name: value for name, value in found.items() if value is not None}

    def _path(self, value: Any) -> Path:
        return self._file.start / os.path.expanduser(self._text(value))

    def _text(self, value: Any) -> str:
        if not isinstance(value, str | int | float):
            found = json.dumps(value)
            raise UsageError(f"{self._source} has {found} where text is due. Correct it.")
        return _REFERENCE.sub(self._expanded, str(value))

    def _texts(self, key: str) -> list[str]:
        if not isinstance(values := self._entry.get(key) or [], list):
            raise UsageError(f"{self._source} needs a list as `{key}`. Correct it.")
        return list(map(self._text, values))

    def _table(self, key: str) -> dict[str, str]:
        if not isinstance(values := self._entry.get(key) or {}, dict):
            raise UsageError(f"{self._source} needs names with values as `{key}`. Correct it.")
        return {name: self._text(value) for name, value in values.items() if value is not None}

    def _expanded(self, reference: re.Match[str]) -> str:
        asked, is_vs_codes, name, default = reference.groups()
        if asked:
            return self._input(asked)
        if is_vs_codes:  # where a variable that is not set is empty
            return os.environ.get(name) or default or ""
        if (value := self._file.places.get(name) or os.environ.get(name) or default) is None:
            raise UsageError(f"{self._source} needs the variable {name}. Set it.")
        return value

    def _input(self, name: str) -> str:
        """VS Code would ask for it. Here a variable answers, so that scripts work too."""
        declared = self._file.inputs.get(name, {})
        variable = "CODEACT_INPUT_" + re.sub(r"\W", "_", name).upper()
        if (value := os.environ.get(variable, declared.get("default"))) is None:
            about = one_line(str(declared.get("description", name)), 200)
            self._lacks = f'it needs the input "{about}", so set {variable}'
        return str(value)
