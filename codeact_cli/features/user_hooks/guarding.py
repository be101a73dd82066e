"""Keeps the model from writing what the user's hooks run on the host."""

import dataclasses
import functools
import os
from pathlib import Path
from typing import NamedTuple

from codeact_cli.config.sections import HooksConfig
from codeact_cli.core.events import Notice, Sink
from codeact_cli.core.text import listed, one_line
from codeact_cli.features.user_hooks.reading import HookCommand, load_hooks
from codeact_cli.workspace.host_scripts import dangers, find_scripts, refuse_redirection


class Guarded(NamedTuple):
    hooks: list[HookCommand]  # those that can run
    files: tuple[Path, ...]  # those that they run or obey, which no sandbox may change


def guarded_hooks(config: HooksConfig, root: Path, emit: Sink, on_branch: bool = False) -> Guarded:
    """On a branch, hooks run in its checkout, but their scripts are the user's own, in `root`."""
    files, hooks = list(config.hooks), []
    idle: dict[str, dict[str, None]] = {}  # for each problem, the events of the hooks that have it
    refuse_redirection(files, root)
    for hook in load_hooks(config):
        command, scripts = hook.command, list[Path]()
        if not hook.in_sandbox:
            start_of = functools.partial(_start_of, hook.file, config, root)
            command, scripts = find_scripts(hook.command, root, start_of, on_branch)
        absent = _absent(scripts, root) if command != hook.command else ""
        if problem := hook.problem or absent or next(dangers(scripts, root), ""):
            idle.setdefault(one_line(problem, 400), {})[hook.written_event] = None
            continue
        folders = [folder for script in scripts if (folder := _own_folder(script, root))]
        name, imports = hook.name or hook.command, tuple(map(str, folders))
        hooks.append(dataclasses.replace(hook, command=command, name=name, imports=imports))
        files += [*scripts, *folders]
        if hook.plugin and not hook.in_sandbox:
            hook.plugin.make_data_folder()
            if root in hook.plugin.root.parents:  # Its scripts may load any of its files.
                files.append(hook.plugin.root)
    if idle:
        causes = (f"{listed(list(events))} ({problem})" for problem, events in idle.items())
        emit(Notice(f"Some hooks will not run: {'; '.join(causes)}.", "warning"))
    return Guarded(hooks, tuple(root / file for file in files))


def _start_of(file: Path, config: HooksConfig, root: Path, script: str) -> Path:
    """A workspace's script runs only if the user chose the file of hooks for that workspace."""
    if file not in config.hooks:  # it is config.toml
        return file.parent
    # Other agents keep a project's hooks in a folder such as .claude, and start from the project.
    if Path(os.path.realpath(file)).is_relative_to(root):
        return root
    is_beside = os.path.exists(file.parent / script)
    return root if config.hooks_are_named and not is_beside else file.parent


def _absent(scripts: list[Path], root: Path) -> str:
    for script in scripts:
        if not (script.is_relative_to(root) or os.path.exists(script)):
            return f"{script} is missing; start a path in the workspace with $CODEACT_PROJECT_DIR"
    return ""


def _own_folder(script: Path, root: Path) -> Path | None:
    """Return the folder from which a script may import, unless the model works in that folder."""
    folder = Path(os.path.realpath(script)).parent
    if not folder.is_relative_to(root):
        return folder
    is_in_a_dot_folder = folder != root and folder.relative_to(root).parts[0].startswith(".")
    return folder if is_in_a_dot_folder else None
