"""What `--with` and `--setup` add to a sandbox, as layers that any back end can build and cache."""

import contextlib
import hashlib
import os
import shlex
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from codeact_cli.config.sections import SandboxConfig
from codeact_cli.core.errors import UsageError
from codeact_cli.core.events import Equipped
from codeact_cli.sandbox.stock_servers import handing_over
from codeact_cli.wire.messages import KEPT
from codeact_cli.workspace.copying import copy_tree
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.requirements import (
    Requirements,
    package_name,
)

# A build takes these from the host's environment, so that it finds packages as the host does.
BUILD_VARIABLES = (
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST"),
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
)
_LOCK_FILES = (
    *("requirements*.txt", "pyproject.toml", "setup.py", "setup.cfg", "package.json", "go.mod"),
    *("go.sum", "Cargo.toml", "Gemfile", "*.lock", "*.lockb", "*-lock.json", "*-lock.yaml"),
)
# pip cannot remove a package that Debian installed, but it can replace a copy of its own over it.
_PIP = r"""
pip="$(command -v python3 || command -v python) -m pip install --no-cache-dir"
set -o pipefail
until $pip -r .requirements 2>&1 | tee .output; do
  name=$(sed -n "s/.*Cannot uninstall '\?\([[:alnum:]._-]*\).*/\1/p" .output | head -1)
  [[ $name && " $covered " != *" $name "* ]] || exit 1
  covered+=" $name"
  $pip --ignore-installed --no-deps "$name"
done
"""
_APT = """apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends {}
rm -rf /var/lib/apt/lists/*
"""
ADDED_FILES = "/var/lib/codeact-added"
# No daemon is started, and the pause keeps apart the times of a coarse clock.
_NOTING_CHANGES = rf"""printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d; touch /script; sleep 0.02
{{}}
cd /; find bin lib* opt run sbin srv usr var etc -xdev -cnewer /script -regextype egrep \
  ! -regex 'var/(tmp|cache/apt).*|etc/(hosts|hostname|resolv.conf)' -print0 >{ADDED_FILES} || true
"""
_KEEP_DEPENDENCIES = rf"""
cd /workspace
find . -type d \( -name .venv -o -name node_modules \) -prune -print0 |
  while IFS= read -rd '' folder; do
    mkdir -p "{KEPT}/${{folder%/*}}" && mv "$folder" "{KEPT}/$folder"
  done
"""
LOST_LAYER = (
    "What this session's --with or --setup installed is no longer cached. "
    "Give the option again to build it."
)


@dataclass(frozen=True)
class Layer:
    purpose: str  # This follows "could not" in an error.
    script: str  # for bash, run with network in /workspace; empty if it can only be found cached
    fill: Callable[[Path], None] = lambda _: None  # puts the files that it needs in an empty folder
    inputs: bytes = b""
    is_optional: bool = False  # system packages, which only Docker adds, and only if it can
    known_as: str = ""

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(os.fsencode(self.script) + self.inputs)
        return self.known_as or digest.hexdigest()[:24]

    def key(self, below: str) -> str:
        return hashlib.sha256(os.fsencode(below + self.fingerprint)).hexdigest()[:12]


BROWSER = Layer(
    "install Chromium and Playwright",
    _APT.format("chromium fonts-liberation")
    + "rm -f /etc/chromium.d/{apikeys,extensions}\n"
    + "python3 -m pip install --no-cache-dir playwright",
)


class Recipe:
    def __init__(
        self,
        config: SandboxConfig,
        folder: Folder,
        added: Sequence[Layer] = (),
        built: Equipped | None = None,
    ) -> None:
        """Features have `added` layers. Those that were `built` earlier are used, if cached."""
        self._wanted = Requirements()
        self._archives: list[Path] = []
        for wanted in config.with_:
            self._add(wanted, folder.root)
        lines, constraints = self._wanted.lines, self._wanted.constraints
        self.left_out = self._wanted.elsewhere  # of what --with names
        built = built or Equipped()
        names = [*map(package_name, lines), *built.packages]
        names += [package_name(path.name.partition("-")[0]) for path in self._archives]
        self.packages = list(dict.fromkeys(filter(None, names)))
        # Such an image may have toolchains of its own.
        self.is_users_own = bool(config.image or config.setup)
        self.is_custom = self.is_users_own or bool(self.packages)

        layers = [Layer("", "", known_as=fingerprint) for fingerprint in built.layers]
        layers += [BROWSER] if config.browser and not config.image else []
        layers += added
        if lines or self._archives:
            layers.append(pip_layer(lines, self._archives, constraints))
        if config.setup and config.setup != built.setup:
            layers.append(setup_layer(folder, config.setup))
        self.layers = list({layer.fingerprint: layer for layer in layers}.values())
        fingerprints = tuple(layer.fingerprint for layer in self.layers)
        self.record = Equipped(config.image, config.setup, tuple(self.packages), fingerprints)

    def _add(self, wanted: str, workspace: Path) -> None:
        candidates = [workspace / os.path.expanduser(wanted), Path(wanted).absolute()]
        path = next(filter(os.path.isfile, candidates), None)
        if path and wanted.endswith((".whl", ".tar.gz")):
            self._archives.append(path)
        elif wanted.endswith((".txt", ".in", ".toml", ".lock", ".whl")) and "://" not in wanted:
            self._wanted.read(path or candidates[0], workspace)
        elif package_name(wanted) or "://" in wanted:
            self._wanted.lines.append(wanted)
        else:
            raise UsageError(
                f"--with takes a package, requirements.txt or pyproject.toml: not {wanted}."
            )


def lock_files(root: Path) -> list[str]:
    return [path.name for pattern in _LOCK_FILES for path in root.glob(pattern)]


def setup_layer(folder: Folder, command: str) -> Layer:
    digest = hashlib.sha256()
    scripts = {word for word in command.split() if word.endswith((".sh", ".py", ".txt"))}
    for name in sorted({*lock_files(folder.root), *scripts}):
        with contextlib.suppress(OSError), folder.open(name) as file:
            digest.update(os.fsencode(name) + file.read())
    script = f"bash -c {shlex.quote(command)}\n{_KEEP_DEPENDENCIES}{handing_over()}"
    shown = Folder(folder.root, {*folder.hidden, ".git/config"})  # A remote may have a token.
    return Layer("run --setup", script, lambda to: copy_tree(shown, to), digest.digest())


def pip_layer(lines: list[str], archives: list[Path], constraints: Sequence[str] = ()) -> Layer:
    limits = "\n".join(constraints).encode()
    lines = ["-c .constraints", *lines] if limits else lines
    listing = "\n".join([*lines, *(f"./{archive.name}" for archive in archives), ""]).encode()

    def fill(folder: Path) -> None:
        (folder / ".requirements").write_bytes(listing)
        (folder / ".constraints").write_bytes(limits)
        for archive in archives:
            shutil.copy(archive, folder)

    inputs = b"".join([listing, limits, *map(Path.read_bytes, archives)])
    return Layer("install the packages", _PIP, fill, inputs)


def system_layer(packages: Sequence[str], is_optional: bool = False) -> Layer:
    """The layer installs Debian packages, and lists in ADDED_FILES what that changed."""
    script = _NOTING_CHANGES.format(_APT.format(shlex.join(packages)) + handing_over())
    return Layer(f"install {' '.join(packages)}", script, is_optional=is_optional)
