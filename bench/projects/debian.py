"""Downloads from Debian 13. apt runs in a container, so the host needs none and gains nothing."""

import hashlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from codeact_cli.core import home

FOLDER = home.cache_folder() / "bench/debian"
_BASES = ("codeact-base:trixie", "debian:trixie-slim")  # `make image` leaves one of them
_SETTINGS = """\
Dir::State::Lists "/debian/lists";
Dir::Cache "/debian";
Dir::Etc::SourceList "/debian/sources.list";
Dir::Etc::SourceParts "/dev/null";
"""
# The image's own settings say where the archive is.
_UPDATE = """\
archive=$(cat /etc/apt/sources.list /etc/apt/sources.list.d/* 2>/dev/null |
  grep -E '^(deb|URIs:) ' | head -1 | cut -d' ' -f2)
printf '%s %s trixie main\\n' deb "$archive" deb-src "$archive" >sources.list
mkdir -p lists/partial
[ -n "$(find lists/lock -mmin -600 2>/dev/null)" ] || { apt-get -qq update; touch lists/lock; }
"""
_UNPACK = """\
mkdir -p debs && cd debs
names=$(apt-cache depends --recurse --important "$@" | grep -Ex "$family")
apt-get -qq download $names
for name in $names; do dpkg-deb --extract "$(ls -t "$name"_*.deb | head -1)" "../$root"; done
"""


def upstream_source(name: str, version: str) -> Path:
    """The archive that the project's authors released, without Debian's patches."""
    pattern = f"{name}_{version}.orig.tar.?z"
    if not any(FOLDER.glob(pattern)):
        _with_apt('apt-get -qq source --download-only "$1"', name)
    if not (found := list(FOLDER.glob(pattern))):
        raise SystemExit(f"Debian no longer has {name} {version}. Mend evals/projects.toml.")
    return found[0]


def unpacked(packages: list[str], family: str) -> Path:
    """A folder with the files of these packages, and of their dependencies that match `family`."""
    root = FOLDER / f"root-{hashlib.sha256(repr((packages, family)).encode()).hexdigest()[:12]}"
    if not (root / "complete").exists():
        _with_apt(f"family='{family}' root={root.name}\n{_UNPACK}", *packages)
        (root / "complete").touch()
    return root.resolve()


def files_in(folder: Path, root: Path) -> Iterator[tuple[str, Path]]:
    """Each file with its relative name. Links are followed, unless they lead out of the root."""
    for path in sorted(folder.iterdir()):
        if not path.resolve().is_relative_to(root):
            continue
        if path.is_file():
            yield path.name, path
        elif path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):
            yield from ((f"{path.name}/{name}", file) for name, file in files_in(path, root))


def _with_apt(script: str, *arguments: str) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / "apt.conf").write_text(_SETTINGS)
    listing = ["docker", "images", "--format={{.Repository}}:{{.Tag}}"]
    images = subprocess.check_output(listing, text=True).split()
    base = next((image for image in _BASES if image in images), _BASES[-1])
    options = [
        "--rm",
        "--network=host",
        f"--user={os.getuid()}",
        "--env=APT_CONFIG=/debian/apt.conf",
    ]
    options += [f"--volume={FOLDER}:/debian", "--workdir=/debian"]
    command = ["sh", "-ec", _UPDATE + script, "sh", *arguments]
    done = subprocess.run(["docker", "run", *options, base, *command], capture_output=True)
    if done.returncode:
        raise SystemExit(f"Cannot get {' '.join(arguments)} from Debian:\n{done.stderr.decode()}")
