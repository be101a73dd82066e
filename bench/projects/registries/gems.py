"""A server of gems, with the compact index that Bundler reads."""

import hashlib
import json
import re
from functools import cached_property
from pathlib import Path

from bench.projects.registries.registry import HOST, PASSWORD, USER, Registry, compress, tar

_METADATA = """\
--- !ruby/object:Gem::Specification
name: {name}
version: !ruby/object:Gem::Version {{version: "{version}"}}
platform: ruby
summary: Debian's copy of {name}
authors: {authors}
date: 2025-01-01 00:00:00 Z
bindir: {bindir}
executables: {executables}
require_paths: {require_paths}
files: {files}
specification_version: 4
dependencies: [{dependencies}]
"""
_DEPENDENCY = """!ruby/object:Gem::Dependency {{name: {name}, type: !ruby/symbol runtime,
  requirement: !ruby/object:Gem::Requirement {{requirements: [{limits}]}}}}"""
_LIMIT = '["{}", !ruby/object:Gem::Version {{version: "{}"}}]'


class Gems(Registry):
    family = "rake|ruby-.*"
    probe = "gem specification --remote rake name"

    def settings(self) -> dict[str, str]:
        # Bundler fetches gems from a mirror of all sources without the host's login, so the
        # address must hold it too.
        mirror = f'BUNDLE_MIRROR__ALL: "https://{USER}:{PASSWORD}@{self.address}/"'
        login = f'BUNDLE_{HOST.replace(".", "__")}: "{USER}:{PASSWORD}"'
        return {".bundle/config": f"---\n{mirror}\n{login}\n"}

    def adapt(self, project: Path, without: list[str]) -> None:
        for file in (project / "Gemfile", project / "gems.rb", *project.glob("*.gemspec")):
            for name in without if file.exists() else ():
                line = rf"""(?m)^ *(gem|\w+\.add_development_dependency)[ (]["']{name}.*\n"""
                file.write_text(re.sub(line, "", file.read_text()))

    def get(self, path: str) -> bytes | None:
        return self._served.get(path)

    @cached_property
    def _served(self) -> dict[str, bytes]:
        top = self.root / "usr/share/rubygems-integration/all"
        folders = {folder.name.rpartition("-")[0]: folder for folder in top.glob("gems/*")}
        served = {"versions": b"created_at: 2025-01-01T00:00:00Z\n---\n"}
        for name, folder in sorted(folders.items()):
            # The specification is Ruby, so it is searched and never run.
            spec = (top / f"specifications/{folder.name}.gemspec").read_text()
            found = re.findall(r"add_runtime_dependency\(%q<(.+?)>(.*)", spec)
            needs = {each: _strings(limits) for each, limits in found if each in folders}
            version = folder.name.rpartition("-")[2]
            gem = _gem(name, version, spec, needs, self.read_all(folder))
            listed = ",".join(f"{each}:{'&'.join(limits)}" for each, limits in needs.items())
            info = f"---\n{version} {listed}|checksum:{hashlib.sha256(gem).hexdigest()}\n".encode()
            served |= {f"gems/{folder.name}.gem": gem, f"info/{name}": info}
            served["versions"] += f"{name} {version} {hashlib.md5(info).hexdigest()}\n".encode()
        return served


def _gem(
    name: str, version: str, spec: str, needs: dict[str, list[str]], files: dict[str, bytes]
) -> bytes:
    def field(key: str) -> list[str]:
        return _strings("".join(re.findall(rf"s\.{key} = (.*)", spec)))

    dependencies = [
        _DEPENDENCY.format(name=each, limits=", ".join(_LIMIT.format(*x.split()) for x in limits))
        for each, limits in needs.items()
    ]
    metadata = _METADATA.format(
        name=name,
        version=version,
        bindir=(field("bindir") or ["bin"])[0],
        files=json.dumps(list(files)),
        dependencies=", ".join(dependencies),
        **{key: json.dumps(field(key)) for key in ("authors", "executables", "require_paths")},
    )
    return tar({"metadata.gz": compress(metadata.encode()), "data.tar.gz": compress(tar(files))})


def _strings(ruby: str) -> list[str]:
    return re.findall(r'"(.*?)"', ruby)
