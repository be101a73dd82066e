"""The projects of evals/projects.toml, and their sources."""

import os
import subprocess
import sys
import tempfile
import tomllib
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path

from bench.projects import debian
from codeact_cli.core import home

BIN = Path(sys.executable).parent
LISTED = tomllib.loads((Path(__file__).parents[2] / "evals/projects.toml").read_text())
_ARCHIVES = home.cache_folder() / "bench/sources"


@dataclass
class Project:
    language: str
    name: str
    version: str
    test: str
    without: list[str] = field(default_factory=list)

    def unpack(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        run("tar", "xf", self._archive(), "--strip-components=1", "--no-same-owner", cwd=folder)

    def _archive(self) -> Path:
        download = {"python": _download_sdist, "rust": _download_crate}.get(self.language)
        if not download:
            return debian.upstream_source(self.name, self.version)
        if not (archive := _ARCHIVES / f"{self.name}-{self.version}.tar.gz").exists():
            _ARCHIVES.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=_ARCHIVES) as folder:
                download(self.name, self.version, Path(folder)).rename(archive)
        return archive


def chosen(names: list[str]) -> list[Project]:
    """The projects with these names or languages, or all of them."""
    projects = [
        Project(language, name, **{"test": group.get("test"), **entry})
        for language, group in LISTED.items()
        for name, entry in group["projects"].items()
    ]
    if unknown := set(names) - {*LISTED, *(each.name for each in projects)}:
        raise SystemExit(f"evals/projects.toml has no project or language called {unknown.pop()}.")
    return [each for each in projects if not names or {each.name, each.language} & set(names)]


def commit_all(folder: Path) -> None:
    author = ["-c", "user.name=bench", "-c", "user.email=bench@localhost"]
    for step in (["init"], ["add", "--all", "--force"], ["commit", "--message", "Unpack"]):
        run("git", *author, *step, cwd=folder)


def run(*command: object, cwd: Path, **options: object) -> str:
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, text=True, capture_output=True, **options
    )
    assert done.returncode == 0, f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
    return done.stdout


def _download_sdist(name: str, version: str, folder: Path) -> Path:
    """uv is told that the package depends on nothing, so that it runs none of its code."""
    (folder / "uv.toml").write_text(f'[[dependency-metadata]]\nname = "{name}"\n')
    options = ["--format", "pylock.toml", "--no-binary", name, "--no-deps"]
    lock = run(BIN / "uv", "pip", "compile", "-", *options, cwd=folder, input=f"{name}=={version}")
    address = tomllib.loads(lock)["packages"][0]["sdist"]["url"]
    return Path(urllib.request.urlretrieve(address, folder / "source.tar.gz")[0])


def _download_crate(name: str, version: str, folder: Path) -> Path:
    environment = {**os.environ, "CARGO_HOME": str(folder / "cargo")}
    run("cargo", "info", f"{name}@{version}", cwd=folder, env=environment)
    return next(folder.glob(f"cargo/registry/cache/*/{name}-{version}.crate"))
