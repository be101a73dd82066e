"""Where actions run: the home, the variables, and the state that Python and bash share."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import sys
from pathlib import Path

from codeact_cli.wire.messages import AUTHORITIES, KEPT, Folders, GitSetup, GuestSetup, Shell

# Nothing may wait for a person, and workspaces stay free of bytecode that could go stale.
_UNATTENDED = {
    "ASAN_OPTIONS": "verify_asan_link_order=0",  # The image may preload one_user.c.
    "DEBIAN_FRONTEND": "noninteractive",
    "GIT_EDITOR": "true",
    "GIT_PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
    "MPLBACKEND": "Agg",
    "PAGER": "cat",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",
    "TERM": "dumb",
}
_USEFUL_PROGRAMS = ("rg", "git", "jq", "curl", "sqlite3", "make", "gcc", "uv")
_LARGEST_SAVED_DECLARATION = 1024**2
_IMAGES_AUTHORITIES = (
    Path("/etc/ssl/certs/ca-certificates.crt"),
    Path("/etc/pki/tls/certs/ca-bundle.crt"),
    Path("/etc/ssl/cert.pem"),
)
_GIT_DEFAULTS = "[user]\nname = codeact\nemail = codeact@localhost\n[safe]\ndirectory = *\n"
_COMMANDS = {"apply_patch": "patching", "applypatch": "patching", "git-remote-codeact": "remotes"}
_MAIN = "import sys; sys.path += [sys.argv.pop(1)]; from _codeact.worker.{} import main; main()"


class ShellState:
    """What passes from each of an interpreter's actions to the next, beside Python's variables."""

    def __init__(self, workspace: str) -> None:
        self.workspace = workspace
        self.directory = workspace
        self.environment = dict(os.environ)
        self.declarations: list[str] = []  # of bash's functions and unexported variables

    def changed_variables(self) -> list[str]:
        return sorted({name for name, _ in set(self.environment.items()) ^ set(os.environ.items())})

    def saved(self) -> Shell:
        """Return only what actions changed, since the rest may hold the user's secrets."""
        environment = {name: self.environment.get(name) for name in self.changed_variables()}
        small = [each for each in self.declarations if len(each) <= _LARGEST_SAVED_DECLARATION]
        return Shell(self.directory, environment, "".join(small))

    def restore(self, saved: Shell) -> None:
        merged = {**os.environ, **saved.environment}
        self.environment = {name: text for name, text in merged.items() if text is not None}
        self.directory = saved.directory or self.workspace
        self.declarations = [saved.bash]

    def recover(self) -> str:
        """Go back to the workspace if the directory is gone, and say so."""
        if os.path.isdir(self.directory):
            return ""
        lost, self.directory = self.directory, self.workspace
        return f"{lost} no longer exists, so the working directory is now {self.directory}."


def prepare_environment(setup: GuestSetup, proxy_port: int) -> None:
    _make_home(setup.folders)
    for name, value in setup.additions.items():
        if proxy_port or "$PROXY_PORT" not in value:
            value = value.replace("$PROXY_PORT", str(proxy_port))
            os.environ[name] = value.replace("$PATH", os.environ["PATH"])
    _furnish(setup, proxy_port)
    os.environ.update(setup.environment)
    _configure_git(setup.folders, setup.git)
    _offer_commands(setup.folders)
    _link_kept(setup.folders, setup.shadowed)


def _make_home(folders: Folders) -> None:
    """Make a home and an identity, since the image need not know the user's uid."""
    home = os.path.join(folders.scratch, "home")
    os.makedirs(home, exist_ok=True)
    os.environ.update(_UNATTENDED, HOME=home, USER="codeact", LOGNAME="codeact")
    os.environ.setdefault("LANG", "C.UTF-8")
    os.environ["PATH"] = os.pathsep.join([f"{home}/.local/bin", *os.get_exec_path()])


def _furnish(setup: GuestSetup, proxy_port: int) -> None:
    """Make the links and write the files. In a plan, those in a mount are there already."""
    for name, target in setup.links.items():
        link = Path(name).expanduser()
        with contextlib.suppress(OSError):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
            os.makedirs(target, exist_ok=True)
    for name, text in setup.files.items():
        path = Path(name).expanduser()
        lines = [x for x in text.splitlines(keepends=True) if proxy_port or "$PROXY_PORT" not in x]
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(os.fsencode("".join(lines).replace("$PROXY_PORT", str(proxy_port))))
            path.chmod(0o755 if text.startswith("#!") else 0o644)
    if setup.authority:
        own = next((path.read_bytes() for path in _IMAGES_AUTHORITIES if path.exists()), b"")
        Path(setup.folders.scratch, AUTHORITIES).write_bytes(own + setup.authority.encode())


def _configure_git(folders: Folders, git: GitSetup) -> None:
    home = Path(folders.scratch, "home")
    settings = _GIT_DEFAULTS + git.settings
    (home / ".gitconfig").write_bytes(os.fsencode(settings))
    if git.ignored:
        (home / ".config/git").mkdir(parents=True, exist_ok=True)
        (home / ".config/git/ignore").write_bytes(os.fsencode(git.ignored))


def _offer_commands(folders: Folders) -> None:
    folder = Path(folders.scratch, "bin")
    folder.mkdir(exist_ok=True)
    for name, module in _COMMANDS.items():
        command = shlex.join(
            [sys.executable, "-Xutf8", "-ISc", _MAIN.format(module), folders.runtime]
        )
        (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / name).chmod(0o755)
    if str(folder) not in os.get_exec_path():
        os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"


def _link_kept(folders: Folders, shadowed: tuple[str, ...]) -> None:
    """Fill each of the sandbox's own folders of dependencies from what --setup left for it."""
    for path in shadowed:
        kept, own = os.path.join(KEPT, path), os.path.join(folders.workspace, path)
        with contextlib.suppress(OSError):
            for name in os.listdir(kept):
                os.makedirs(own, exist_ok=True)
                os.symlink(os.path.join(kept, name), os.path.join(own, name))


def installed_packages() -> list[str]:
    """Return the names of the packages that were asked for, without their dependencies.

    `importlib.metadata` would take longer to import than all this.
    """
    requested: dict[str, bool] = {}
    for folder in filter(os.path.isdir, sys.path):
        for entry in os.listdir(folder):
            if entry.endswith((".dist-info", ".egg-info")):
                name = entry.rpartition(".")[0].partition("-")[0]
                requested[name] = os.path.exists(os.path.join(folder, entry, "REQUESTED"))
    # A system's own package manager marks none.
    names = [name for name in requested if requested[name]] or requested
    return sorted(names, key=str.lower)


def useful_programs() -> list[str]:
    return [name for name in _USEFUL_PROGRAMS if shutil.which(name)]
