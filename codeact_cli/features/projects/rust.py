"""Rust: the user's toolchain or Debian's, crates vendored from Cargo.toml, and a lasting target."""

import contextlib
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from codeact_cli.core.text import one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.features.projects import cache
from codeact_cli.features.projects.indexes import without_login
from codeact_cli.features.projects.language import Language, ProjectFiles, inside, reading
from codeact_cli.features.projects.steps import (
    DOWNLOADS,
    OUTPUT,
    TOOL_CACHE,
    TOP,
    PreparationError,
    StepRunner,
    toolchain,
)
from codeact_cli.sandbox.base import SandboxBase
from codeact_cli.sandbox.mounts import Mount
from codeact_cli.sandbox.spec import SandboxSpec, mount

_OWN, _TOOLCHAIN = f"{TOP}/cargo", f"{TOP}/rust"
_KINDS = (
    "dependencies",
    "dev-dependencies",
    "build-dependencies",
    "dev_dependencies",
    "build_dependencies",
)
_OF_PACKAGE = ("name", "version", "edition", "rust-version", "resolver")


class Rust(Language):
    name = "Rust"
    manifests = ("Cargo.toml",)
    proof = "cargo/home/config.toml"
    advice = (
        "cargo works offline, and builds in $CARGO_TARGET_DIR rather than in target/. "
        "To add a crate, edit Cargo.toml: it is fetched before your next step."
    )

    def __init__(self, files: ProjectFiles, roots: list[str]) -> None:
        super().__init__(files, roots)
        self._manifests: dict[str, dict[str, Any]] = {}  # with only what decides on versions
        self._wanted: set[str] = set()
        for root in roots:
            self._read(root)
        self._locks = {root: files.text(f"{root}/Cargo.lock", is_lock=True) for root in roots}
        for root, lock in self._locks.items():
            self.addresses += _repositories_in(f"{root}/Cargo.lock", lock)
        self._replacement_name, self._replacement = _replacement_in(files, roots[0])
        self.addresses += filter(None, [self._replacement])
        self._channel = _pinned_channel(files)

    @classmethod
    def debian_packages(cls) -> tuple[str, ...]:
        return () if _installed(None) else ("cargo", "rustfmt", "rust-clippy")

    def declared(self) -> list[str]:
        return sorted(self._wanted)

    def equipment(self, cache: cache.WorkspaceCache, base: SandboxBase) -> SandboxSpec:
        variables = {"CARGO_HOME": f"{_OWN}/home", "CARGO_TARGET_DIR": f"{_OWN}/target"}
        # Tests still build in a plan or a review, where every mount is read-only.
        elsewhere = {"CARGO_TARGET_DIR": f"{base.backend.folders.scratch}/cargo-target"}
        own = SandboxSpec(variables=variables, read_only_variables=elsewhere)
        return own | mount(cache.folder("cargo"), _OWN, writable=True) | self._toolchain(base)

    async def prepare(self, jobs: StepRunner) -> None:
        import tomli_w

        if refused := [each for each in self.addresses if each not in jobs.allowed]:
            raise PreparationError(f"cargo cannot do without {without_login(refused[0])}")
        if self._channel and not _installed(self._channel):
            self.problems.append(f"rustup has no toolchain {self._channel}, so another is used")
        await jobs.permit_all(self._wanted)
        files = {f"{at}/Cargo.toml": tomli_w.dumps(each) for at, each in self._manifests.items()}
        files |= {f"{root}/Cargo.lock": lock for root, lock in self._locks.items() if lock}
        settings, tools = jobs.settings.cargo, self._toolchain(jobs.session.base)
        if self._replacement:
            settings = _replacing(settings, self._replacement)
        places = [v for kind in settings.values() for each in kind.values() for v in each.values()]
        job = {"files": files, "roots": self.roots, "config": tomli_w.dumps(settings)}

        async def vendor(out: Path) -> Any:
            folders = mount(out, OUTPUT, writable=True)
            folders |= mount(cache.tool_cache("cargo"), TOOL_CACHE, writable=True)
            for local in filter(None, map(jobs.settings.local_folder, map(str, places))):
                folders |= mount(local, str(local))
            return await jobs.fetch("cargo_steps.vendor", job, tools | folders, map(str, places))

        crates = await cache.once(cache.digest(job, tools), vendor)
        await in_thread(cache.link_tree, crates.files, jobs.cache.folder("downloads") / "crates")
        # Building the tests is worth it only where they are likely to be run.
        roots = [root for root in self.roots if not self.files.exists("pyproject.toml")]
        offline = _offline_config(crates.result, settings)
        if self._replacement:  # the project's own settings come before these, and lead there
            source = {"registry": without_login(self._replacement), "replace-with": "codeact"}
            offline["source"][self._replacement_name] = source
        config = tomli_w.dumps(offline)
        await jobs.build("cargo_steps.set_up", {"config": config, "roots": roots}, SandboxSpec())

    def _toolchain(self, base: SandboxBase) -> SandboxSpec:
        if folder := _installed(self._channel) or _installed(None):
            return toolchain([Mount(_TOOLCHAIN, folder, False)], f"{_TOOLCHAIN}/bin", base.recipe)
        return SandboxSpec()

    def _read(self, folder: str) -> None:
        if folder in self._manifests or not (table := self.files.table(f"{folder}/Cargo.toml")):
            return
        with reading(f"{folder}/Cargo.toml"):
            kept = ("features", "target", "workspace", "patch", "replace", *_KINDS)
            manifest = self._manifests[folder] = {key: table[key] for key in kept if key in table}
            if package := table.get("package"):
                manifest["package"] = {key: package[key] for key in _OF_PACKAGE if key in package}
                manifest["lib"] = {"path": "empty.rs"}
            if workspace := table.get("workspace"):
                patterns = [self._path(folder, each) for each in workspace.get("members", [])]
                for path in (p for x in patterns for p in self.files.matching(f"{x}/Cargo.toml")):
                    self._read(os.path.dirname(path) or ".")
            for name, wanted in _dependencies(table):
                self._note(
                    folder, name, wanted if isinstance(wanted, dict) else {"version": wanted}
                )

    def _note(self, folder: str, name: str, wanted: dict[str, Any]) -> None:
        self.addresses += [str(wanted[key]) for key in ("git", "registry-index") if key in wanted]
        if "path" in wanted:
            self._read(self._path(folder, wanted["path"]))
        elif not wanted.get("workspace"):
            self._wanted.add(f"{wanted.get('package', name)} {wanted.get('version', '')}".strip())

    def _path(self, folder: str, path: str) -> str:
        if not (found := inside(folder, path)):
            raise PreparationError(f"Cargo.toml names {path}, which is outside the workspace")
        return found


def _dependencies(manifest: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    owners = [manifest, manifest.get("workspace", {}), *manifest.get("target", {}).values()]
    tables = [owner.get(kind, {}) for owner in owners for kind in _KINDS]
    for table in (*tables, *manifest.get("patch", {}).values(), manifest.get("replace", {})):
        yield from table.items()


def _repositories_in(path: str, lock: str) -> list[str]:
    """Return the addresses of the git repositories that a Cargo.lock takes crates from."""
    if "git+" not in lock:  # Most locks name none, and parsing one would slow down the start.
        return []
    with reading(path):
        sources = [package.get("source", "") for package in tomllib.loads(lock).get("package", [])]
        of_git = [source.removeprefix("git+") for source in sources if source.startswith("git+")]
        return [address.partition("#")[0].partition("?")[0] for address in of_git]


def _pinned_channel(files: ProjectFiles) -> str | None:
    """The older file, `rust-toolchain`, holds either TOML or the channel's name alone."""
    path = "rust-toolchain.toml" if files.exists("rust-toolchain.toml") else "rust-toolchain"
    if re.fullmatch(r"[\w.-]+", name := files.text(path).strip()):
        return name
    with reading(path):
        channel = files.table(path).get("toolchain", {}).get("channel")
        return one_line(channel, 100) if channel else None


def _replacement_in(files: ProjectFiles, root: str) -> tuple[str, str]:
    """The name and index of the registry that the project puts in place of the public one."""
    path = f"{root}/.cargo/config.toml"
    with reading(path):
        config = files.table(path) or files.table(f"{root}/.cargo/config")
        sources, name = config.get("source", {}), "crates-io"
        for _ in sources:
            name = sources.get(name, {}).get("replace-with", name)
        index = config.get("registries", {}).get(name, {}).get("index")
        found = sources.get(name, {}).get("registry", index)
        return name, str(found) if found and name != "crates-io" else ""


def _replacing(settings: dict[str, Any], index: str) -> dict[str, Any]:
    """Cargo takes a registry under one name only, and the user's own has its token."""
    names = [name for name, each in settings["registries"].items() if each.get("index") == index]
    sources = {} if names else {"of-project": {"registry": index}}
    return settings | {"source": {"crates-io": {"replace-with": [*names, *sources][0]}, **sources}}


def _offline_config(printed: str, settings: dict[str, Any]) -> dict[str, Any]:
    """From what `cargo vendor` printed. A registry is named, but not how to log in to it."""
    sources = tomllib.loads(printed).get("source", {})
    sources.pop("vendored-sources", None)
    for source in sources.values():
        source["replace-with"] = "codeact"
    named = {name: each for name, each in settings["registries"].items() if "index" in each}
    return {
        "source": {**sources, "codeact": {"directory": f"{DOWNLOADS}/crates"}},
        "registries": {name: {"index": without_login(x["index"])} for name, x in named.items()},
        "net": {"offline": True},
    }


def _installed(channel: str | None) -> Path | None:
    """rustup's folder for a channel, or its default. It is never run: a project can steer it."""
    rustup = Path(os.environ.get("RUSTUP_HOME") or os.path.expanduser("~/.rustup"))
    with contextlib.suppress(OSError, ValueError, KeyError):
        name = channel or tomllib.loads((rustup / "settings.toml").read_text())["default_toolchain"]
        for folder in sorted((rustup / "toolchains").iterdir(), reverse=True):
            is_named = re.fullmatch(rf"{re.escape(name)}(\.\d+)?(-[a-z].*)?", folder.name)
            if is_named and sys.platform == "linux" and (folder / "bin/cargo").exists():
                return folder.resolve()
    return None
