"""A Go module proxy."""

import base64
import hashlib
import io
import json
import re
import zipfile
from pathlib import Path

from bench.projects.registries.registry import HOST, PASSWORD, USER, Registry


class GoProxy(Registry):
    family = "golang-.*-dev"
    probe = "go list -m golang.org/x/sys@latest"

    def settings(self) -> dict[str, str]:
        # Go looks for the host with its port, and other tools look for it without.
        logins = [f"machine {at} login {USER} password {PASSWORD}\n" for at in (self.address, HOST)]
        return {".config/go/env": f"GOPROXY={self.url}\nGOSUMDB=off\n", ".netrc": "".join(logins)}

    def adapt(self, project: Path, without: list[str]) -> None:
        if not (sums := project / "go.sum").exists():
            return
        lines = []
        for module, version, digest in map(str.split, sums.read_text().splitlines()):
            if self._folder(module).is_dir():
                is_mod = version.endswith("/go.mod")
                files = {"go.mod": self._mod(module)} if is_mod else self._files(module, version)
                digest = _hash(files)
            lines.append(f"{module} {version} {digest}\n")
        sums.write_text("".join(lines))

    def get(self, path: str) -> bytes | None:
        path = re.sub("!(.)", lambda escaped: escaped[1].upper(), path)
        asked = re.fullmatch(r"(.+)/@v/(v.+)\.(info|mod|zip)", path)
        if not asked or not self._folder(asked[1]).is_dir():
            return None
        module, version, kind = asked.groups()
        if kind == "info":
            return json.dumps({"Version": version}).encode()
        if kind == "mod":
            return self._mod(module)
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in self._files(module, version).items():
                archive.writestr(zipfile.ZipInfo(name), content)
        return buffer.getvalue()

    def _folder(self, module: str) -> Path:
        return self.root / "usr/share/gocode/src" / module

    def _mod(self, module: str) -> bytes:
        original = self._folder(module) / "go.mod"
        language = re.findall(r"(?m)^go .*\n", original.read_text()) if original.exists() else []
        return "".join([f"module {module}\n", *language]).encode()

    def _files(self, module: str, version: str) -> dict[str, bytes]:
        files = self.read_all(self._folder(module)) | {"go.mod": self._mod(module)}
        return {f"{module}@{version}/{name}": content for name, content in files.items()}


def _hash(files: dict[str, bytes]) -> str:
    lines = "".join(
        f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files)
    )
    return "h1:" + base64.b64encode(hashlib.sha256(lines.encode()).digest()).decode()
