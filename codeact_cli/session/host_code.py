"""Keeps a session's sandbox from changing what runs on the host: tools, MCP servers and hooks."""

import os
from collections.abc import Sequence
from pathlib import Path

from codeact_cli.config.sections import Config
from codeact_cli.core import home
from codeact_cli.core.errors import UsageError
from codeact_cli.core.events import Sink
from codeact_cli.features.tools.mcp_config import read_servers
from codeact_cli.features.user_hooks.guarding import as_protected, guarded_hooks, refuse_redirection
from codeact_cli.features.user_hooks.reading import HookCommand
from codeact_cli.workspace import import_guard
from codeact_cli.workspace.host_scripts import may_be_redirected


def guard_host_code(config: Config, emit: Sink) -> tuple[Config, list[HookCommand]]:
    """Return the configuration with all that must be read-only, and the hooks that can run."""
    root, tools = config.workspace.workspace, config.tools
    named = [*tools.tools, *tools.mcp_config]
    refuse_redirection(named, root)
    hooks, of_hooks = guarded_hooks(config.hooks, root, emit)
    of_servers = [path for server in read_servers(tools) for path in server.files]
    for path in of_servers:
        if root.is_relative_to(path):  # as a part of a served workspace may be
            raise UsageError(f"An MCP server runs from {path}. Choose a workspace outside it.")
    files = [*named, *of_servers, *(root / path for path in of_hooks), home.config_file()]
    for shared in config.sandbox.mount:
        if shared.writable:
            _refuse_within(shared.source, files)
    for folder in writable_folders(config):
        import_guard.share(folder)
    return config.with_values(hook_files=of_hooks + as_protected(of_servers, root)), hooks


def writable_folders(config: Config) -> list[Path]:
    mounted = [shared.source for shared in config.sandbox.mount if shared.writable]
    return [config.workspace.workspace, *mounted]


def _refuse_within(mount: Path, files: Sequence[Path]) -> None:
    for file in filter(os.path.exists, files):
        if Path(os.path.realpath(file)).is_relative_to(mount) or may_be_redirected(file, mount):
            raise UsageError(
                f"{file} decides what runs on this machine, and --mount {mount}:rw would let the "
                "model change it. Move it out, or mount less."
            )
