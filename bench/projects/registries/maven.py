"""A Maven repository."""

import hashlib
import io
import re
import zipfile
from pathlib import Path
from typing import ClassVar

from bench.projects.registries.registry import PASSWORD, USER, Registry

_DESCRIPTOR = "META-INF/maven/plugin.xml"
_SETTINGS = """\
<settings>
  <mirrors><mirror><id>bench</id><mirrorOf>*</mirrorOf><url>{url}</url></mirror></mirrors>
  <servers>
    <server><id>bench</id><username>{user}</username><password>{password}</password></server>
  </servers>
</settings>
"""
# To validate this, Maven fetches the parent and runs no plugin.
_PROBE = """\
<project>
  <modelVersion>4.0.0</modelVersion>
  <parent><groupId>org.apache</groupId><artifactId>apache</artifactId><version>33</version></parent>
  <artifactId>probe</artifactId>
</project>
"""


class Maven(Registry):
    family = "junit.?|lib.*-java"
    probe = "mvn -Dmaven.repo.local=repository validate"
    probe_files: ClassVar = {"pom.xml": _PROBE}

    def settings(self) -> dict[str, str]:
        return {".m2/settings.xml": _SETTINGS.format(url=self.url, user=USER, password=PASSWORD)}

    def adapt(self, project: Path, without: list[str]) -> None:
        def kept(block: re.Match[str]) -> str:
            return "" if any(f"<artifactId>{name}" in block[0] for name in without) else block[0]

        pom = project / "pom.xml"
        pom.write_text(re.sub(r"(?s)<(parent|plugin|extension)>.*?</\1>", kept, pom.read_text()))

    def get(self, path: str) -> bytes | None:
        if path.endswith(".sha1"):
            content = self.get(path.removesuffix(".sha1"))
            return content and hashlib.sha1(content).hexdigest().encode()
        if not (asked := re.fullmatch(r"(.+)/([^/]+)/([^/]+)/\2-\3([^/]+)", path)):
            return None
        group, artifact, version, ending = asked.groups()
        poms = (self.root / "usr/share/maven-repo" / group / artifact).glob("*/*.pom")
        if not (pom := max(sorted(poms), key=lambda pom: _fit(pom, version), default=None)):
            return None
        file = pom.with_name(pom.stem + ending)
        if not (file.is_file() and file.resolve().is_relative_to(self.root)):
            return None
        is_plugin = ending == ".jar" and _DESCRIPTOR in zipfile.ZipFile(file).namelist()
        return _renumbered(file, version) if is_plugin else file.read_bytes()


def _fit(pom: Path, version: str) -> tuple[bool, ...]:
    """Debian files one copy under several versions, and some of them only point to another."""
    filed = pom.parent.name
    is_real = b"<relocation>" not in pom.read_bytes()
    return is_real, filed == version, filed.split(".")[0] == version.split(".")[0]


def _renumbered(plugin: Path, version: str) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(plugin) as original, zipfile.ZipFile(buffer, "w") as copy:
        for entry in original.infolist():
            content = original.read(entry)
            if entry.filename == _DESCRIPTOR:
                content = re.sub(rb"(?<=<version>)[^<]*", version.encode(), content, count=1)
            copy.writestr(entry, content)
    return buffer.getvalue()
