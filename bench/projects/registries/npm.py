"""An npm registry."""

import base64
import functools
import hashlib
import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import trustme

from bench.projects.registries.registry import PASSWORD, Registry, compress, tar


class Npm(Registry):
    family = "mocha|node-.*"
    probe = "npm view --fetch-retries=0 once version"

    def __init__(self, libraries: list[str], authority: trustme.CA) -> None:
        super().__init__(libraries, authority)
        self._folders = _packages_in(self.root / "usr/share/nodejs")
        self._asked: dict[str, set[str]] = defaultdict(set)
        self._tarball = functools.cache(self._pack)

    def settings(self) -> dict[str, str]:
        return {".npmrc": f"registry={self.url}\n//{self.address}/:_authToken={PASSWORD}\n"}

    def adapt(self, project: Path, without: list[str]) -> None:
        manifest = json.loads((file := project / "package.json").read_text())
        tools = manifest.get("devDependencies", {})
        for name in [name for name in tools if name.startswith(tuple(without))]:
            del tools[name]
        if without:
            file.write_text(json.dumps(manifest, indent=2) + "\n")
        for name, wanted in (manifest.get("dependencies", {}) | tools).items():
            if lowest := re.search(r"\d+(\.\d+)*", wanted):
                self._asked[name].add(".".join([*lowest[0].split("."), "0", "0"][:3]))

    def get(self, path: str) -> bytes | None:
        name, _, file = path.partition("/-/")
        if name not in self._folders:
            return None
        if file:
            version = file.removeprefix(f"{name.rpartition('/')[2]}-").removesuffix(".tgz")
            return self._tarball(name, version)
        own = self._manifest(name)["version"]
        versions = {version: self._release(name, version) for version in {own, *self._asked[name]}}
        listing = {"name": name, "dist-tags": {"latest": own}, "versions": versions}
        return json.dumps(listing).encode()

    def _manifest(self, name: str) -> dict[str, Any]:
        manifest = json.loads((self._folders[name] / "package.json").read_text())
        for kind in ("dependencies", "optionalDependencies", "peerDependencies"):
            manifest[kind] = {each: "*" for each in manifest.get(kind, ()) if each in self._folders}
        return manifest | {"name": name, "scripts": {}}

    def _release(self, name: str, version: str) -> dict[str, Any]:
        digest = base64.b64encode(hashlib.sha512(self._tarball(name, version)).digest()).decode()
        address = f"{self.url}{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        dist = {"tarball": address, "integrity": f"sha512-{digest}"}
        return self._manifest(name) | {"version": version, "dist": dist}

    def _pack(self, name: str, version: str) -> bytes:
        files = self.read_all(self._folders[name])
        files["package.json"] = json.dumps(self._manifest(name) | {"version": version}).encode()
        own = {f"package/{path}": files[path] for path in files if "node_modules/" not in path}
        return compress(tar(own))


def _packages_in(top: Path) -> dict[str, Path]:
    """Debian keeps some packages only inside another. One at the top comes last, and wins."""
    patterns = ("*/node_modules/*", "@*/*", "*")
    found = [file.parent for each in patterns for file in top.glob(f"{each}/package.json")]
    return {str(path.relative_to(top)).rpartition("node_modules/")[2]: path for path in found}
