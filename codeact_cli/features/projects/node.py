"""Node: the user's own or Debian's, and a node_modules from package.json and its lock."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from codeact_cli.core import home
from codeact_cli.features.projects import cache
from codeact_cli.features.projects.indexes import host_of, without_login
from codeact_cli.features.projects.language import Language, ProjectFiles, inside, reading
from codeact_cli.features.projects.steps import (
    INPUT,
    OUTPUT,
    TOOL_CACHE,
    TOP,
    StepRunner,
    toolchain,
)
from codeact_cli.sandbox.base import SandboxBase
from codeact_cli.sandbox.mounts import WORKSPACE, Mount
from codeact_cli.sandbox.spec import SandboxSpec, mount

_TOOLCHAIN = f"{TOP}/node"
_KINDS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_KEPT = ("name", "version", "peerDependenciesMeta", "overrides")
_LOCKS = ("npm-shrinkwrap.json", "package-lock.json", "yarn.lock")
_FROM_REGISTRY = re.compile(r"(npm:(@[\w.-]+/)?[\w.-]+@?)?(?!\.)[\w\s.*^~<>=|+-]*")
_PUBLIC_HOSTS = ("registry.npmjs.org", "registry.yarnpkg.com")
_NAME = re.compile(r"(@[\w.~-]+/)?[\w~-][\w.~-]*")


class Node(Language):
    name = "Node"
    manifests = ("package.json",)
    proof = "node/ready"
    installed = "node*"
    advice = (
        "node_modules is the sandbox's own, and npm has no network. "
        "To add a package, edit package.json: it is fetched before your next step."
    )

    def __init__(self, files: ProjectFiles, roots: list[str]) -> None:
        super().__init__(files, roots)
        self._manifests: dict[str, dict[str, Any]] = {}
        self._root_of: dict[str, str] = {}  # for each folder that has a manifest
        self._registries = {root: _registries_in(files, root) for root in roots}
        for root in roots:
            self._read(root)
            self._root_of = dict.fromkeys(self._manifests, root) | self._root_of
            self.addresses += filter(None, self._registries[root].values())
        paths = [f"{root}/{name}" for root in roots for name in _LOCKS]
        self._locks = {path: text for path in paths if (text := files.text(path, is_lock=True))}

    @classmethod
    def debian_packages(cls) -> tuple[str, ...]:
        return () if _installed() else ("nodejs", "npm")

    def declared(self) -> list[str]:
        return _wanted_by(self._manifests.values())

    def equipment(self, cache: cache.WorkspaceCache, base: SandboxBase) -> SandboxSpec:
        own = {at: cache.folder(f"node_modules-{_digest(at)}") for at in self._manifests}
        places = {f"{TOP}/node_modules/{_digest(at)}": source for at, source in own.items()}
        places[f"{TOP}/npm"] = cache.folder("node")
        for folder in own:
            places[os.path.normpath(f"{WORKSPACE}/{folder}/node_modules")] = own[folder]
        # Node looks here as well, so it does no harm if the folder in the workspace goes.
        places["/node_modules"] = own[self.roots[0]]
        mounts = [Mount(target, source, True) for target, source in places.items()]
        commands = SandboxSpec(
            mounts=tuple(mounts), variables={"npm_config_update_notifier": "false"}
        )
        return commands | self._toolchain(base) | SandboxSpec(late_path=("/node_modules/.bin",))

    async def prepare(self, jobs: StepRunner) -> None:
        manifests = {at: self._fetchable(at, jobs) for at in self._manifests}
        permitted = await jobs.permit(_wanted_by(manifests.values()))
        for table in (manifest[kind] for manifest in manifests.values() for kind in _KINDS):
            _keep_only(table, permitted)
        files = {f"{at}/package.json": json.dumps(each) for at, each in manifests.items()}
        files |= {path: _without_addresses(path, text) for path, text in self._locks.items()}
        for root, named in self._registries.items():
            files[f"{root}/.npmrc"] = "".join(f"{key}={x}\n" for key, x in named.items() if x)
        if any(self.files.exists(f"{root}/pnpm-lock.yaml") for root in self.roots):
            self.problems.append("npm cannot read pnpm-lock.yaml, so versions may differ from it")
        tools, settings = self._toolchain(jobs.session.base), jobs.settings.npm
        job = {"files": files, "roots": self.roots, "settings": settings}

        async def install(out: Path) -> None:
            # Any package may depend on an address, so npm reaches its registries and nothing else.
            default = await jobs.build_apart("npm_steps.default_registry", {}, tools)
            registries = {"registry": default, **settings}.values()
            folders = mount(out, OUTPUT, writable=True)
            folders |= mount(cache.tool_cache("npm"), TOOL_CACHE, writable=True)
            await jobs.fetch("npm_steps.fetch", job, tools | folders, registries, only_those=True)

        modules = await cache.once(cache.digest(job, jobs.image, tools), install)
        folders = {at: f"{TOP}/node_modules/{_digest(at)}" for at in self._manifests}
        build = {"folders": folders, "roots": self.roots}
        self.problems += await jobs.build("npm_steps.build", build, mount(modules.files, INPUT))

    def _toolchain(self, base: SandboxBase) -> SandboxSpec:
        if not (prefix := _installed()):
            return SandboxSpec()
        parts = ("bin/node", "lib/node_modules/npm", "include/node")
        mounts = [Mount(f"{_TOOLCHAIN}/{part}", prefix / part, False) for part in parts]
        mounts.append(Mount(f"{_TOOLCHAIN}/commands", _commands(), False))
        return toolchain(mounts, f"{_TOOLCHAIN}/commands", base.recipe)

    def _read(self, folder: str) -> None:
        if folder in self._manifests or not self.files.exists(f"{folder}/package.json"):
            return
        table = self.files.table(f"{folder}/package.json")
        with reading(f"{folder}/package.json"):
            manifest = self._manifests[folder] = {key: table[key] for key in _KEPT if key in table}
            manifest |= {kind: dict(table.get(kind) or {}) for kind in _KINDS}
            if folder in self.roots:
                members = self._members(folder, table)
                manifest["workspaces"] = [os.path.relpath(member, folder) for member in members]
                for member in members:
                    self._read(member)
            for version in (each for kind in _KINDS for each in manifest[kind].values()):
                if linked := _linked_folder(folder, version):
                    self._read(linked)
                self.addresses += [version] if _is_archive(version) else []

    def _members(self, root: str, table: dict[str, Any]) -> list[str]:
        listed = table.get("workspaces") or []
        patterns = listed.get("packages", []) if isinstance(listed, dict) else listed
        path = f"{root}/pnpm-workspace.yaml"
        with reading(path):
            patterns += _parsed_yaml(self.files.text(path)).get("packages") or []
        within = filter(None, (inside(root, pattern) for pattern in patterns))
        found = [path for each in within for path in self.files.matching(f"{each}/package.json")]
        return sorted({os.path.dirname(path) or "." for path in found} - {root})

    def _fetchable(self, folder: str, jobs: StepRunner) -> dict[str, Any]:
        manifest: dict[str, Any] = self._manifests[folder] | {kind: {} for kind in _KINDS}
        for kind in _KINDS:
            for name, version in self._manifests[folder][kind].items():
                if place := self._out_of_reach(folder, name, version, jobs):
                    self.problems.append(f"left out {name}: it comes from {without_login(place)}")
                    continue
                version = re.sub(r"^(workspace|catalog):.*", "*", version)
                is_linked = _linked_folder(folder, version) in self._manifests
                is_plain = is_linked or _FROM_REGISTRY.fullmatch(version)
                if _NAME.fullmatch(name) and (is_plain or version in jobs.allowed):
                    manifest[kind][name] = version.replace("link:", "file:")
                elif not _is_archive(version):  # npm runs a git dependency's code as it fetches
                    self.problems.append(f"{name} is not from a registry, so it needs --setup")
        return manifest

    def _out_of_reach(self, folder: str, name: str, version: str, jobs: StepRunner) -> str | None:
        """Return where a package comes from, if another of its name would be fetched instead."""
        if any(manifest.get("name") == name for manifest in self._manifests.values()):
            return None
        if version.startswith("workspace:"):
            return "a folder of the workspace that was not found"
        if not (version.startswith("catalog:") or _FROM_REGISTRY.fullmatch(version)):
            return None
        scope = (version[4:] if version.startswith("npm:") else name).partition("/")[0]
        named, key = self._registries[self._root_of[folder]], f"{scope}:registry"
        registry = named.get(key, None if key in jobs.settings.npm else named.get("registry"))
        return registry if registry and registry not in jobs.allowed else None


def _registries_in(files: ProjectFiles, root: str) -> dict[str, str]:
    """Those that a project names, by npm's keys. The public one is empty: the user's will do."""
    pattern = r"""(?m)^\s*"?((?:@[\w.~-]+:)?registry)"?(?:[ \t]*=[ \t]*| +)["']?([^\s"']+)"""
    named = dict(re.findall(pattern, files.settings(f"{root}/.yarnrc")))
    if text := files.settings(f"{root}/.yarnrc.yml"):
        named |= _registries_of_yarn(f"{root}/.yarnrc.yml", text)
    named |= re.findall(pattern, files.settings(f"{root}/.npmrc"))
    return {key: "" if _is_public(x) else x for key, x in named.items()}


def _parsed_yaml(text: str) -> dict[str, Any]:
    """Raises ValueError or TypeError unless the text is empty, or a table in YAML."""
    if not text:
        return {}
    import yaml

    try:
        return dict(yaml.safe_load(text) or {})
    except yaml.YAMLError as error:
        raise ValueError(error) from None


def _registries_of_yarn(path: str, text: str) -> dict[str, str]:
    with reading(path):
        table = _parsed_yaml(text)
        scopes = {f"@{name}:": each for name, each in table.get("npmScopes", {}).items()}
        servers = {
            key: each.get("npmRegistryServer") for key, each in {"": table, **scopes}.items()
        }
        lines = [f"{key}registry={server}" for key, server in servers.items() if server]
        return dict(line.split("=", 1) for line in lines if not re.search(r"\s", line))


def _is_public(registry: str) -> bool:
    rule = host_of(registry)
    return bool(rule and rule.pattern in _PUBLIC_HOSTS)


def _wanted_by(manifests: Iterable[dict[str, Any]]) -> list[str]:
    tables = [manifest[kind] for manifest in manifests for kind in _KINDS]
    return [f"{name}@{version}" for table in tables for name, version in table.items()]


def _keep_only(table: dict[str, str], permitted: list[str]) -> None:
    """A version that was refused gives way to the permitted one, if there is any."""
    for name, version in list(table.items()):
        if f"{name}@{version}" not in permitted:
            del table[name]
            for line in permitted:
                if line.startswith(f"{name}@"):
                    table[name] = line.removeprefix(f"{name}@")


def _digest(folder: str) -> str:
    return cache.digest(folder)[:8]


def _is_archive(version: str) -> bool:
    return bool(host_of(version) and re.fullmatch(r"http\S+\.(tgz|tar\.gz)", version))


def _linked_folder(folder: str, version: str) -> str | None:
    match = re.fullmatch(r"(?:file|link):(.+)", version)
    return inside(folder, match[1]) if match else None


def _without_addresses(path: str, lock: str) -> str:
    """The versions and checksums stay. The files then come from the user's own registry."""
    if path.endswith("yarn.lock"):
        # npm asks for whatever an entry is resolved to, and a version will do.
        bare = re.sub(r"(?m)^ +resolved .*\n?", "", lock)
        return re.sub(
            r'(?m)^(?!.*@npm:)(\S.*\n  version ("\d[\w.+-]*")\n)', r"\1  resolved \2\n", bare
        )

    def cleaned(entry: dict[str, Any]) -> dict[str, Any]:
        is_address = isinstance(entry.get("resolved"), str) and not entry.get("link")
        return {
            key: value for key, value in entry.items() if not (is_address and key == "resolved")
        }

    with reading(path):
        table, folder = json.loads(lock, object_hook=cleaned), os.path.dirname(path)
        for place, entry in list(table.get("packages", {}).items()):
            if not (inside(folder, place) and inside(folder, entry.get("resolved", ""))):
                del table["packages"][place]
        return json.dumps(table)


def _installed() -> Path | None:
    """Only an official build, which carries its own libraries, runs in any sandbox."""
    for folder in filter(os.path.isabs, os.get_exec_path()) if sys.platform == "linux" else ():
        if program := shutil.which("node", path=folder):
            prefix = Path(program).resolve().parent.parent
            needed = ("bin/node", "include/node/openssl/archs", "lib/node_modules/npm")
            if all((prefix / part).exists() for part in needed):
                return prefix
    return None


def _commands() -> Path:
    """Links for PATH, since the folder that holds the user's node may hold much else."""
    folder = home.cache_folder() / "node-commands"
    folder.mkdir(exist_ok=True)
    of_npm = {name: f"lib/node_modules/npm/bin/{name}-cli.js" for name in ("npm", "npx")}
    for name, target in {"node": "bin/node", **of_npm}.items():
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"{_TOOLCHAIN}/{target}")
    return folder
