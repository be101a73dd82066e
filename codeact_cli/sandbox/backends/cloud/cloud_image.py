"""An image as every service can build it: one Dockerfile, and a name that follows from it."""

import hashlib
import os
import re
import shutil
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

from codeact_cli.sandbox.image_sources import SOURCES, default_tag
from codeact_cli.sandbox.recipe import Layer

# In an archive, as the services differ in what COPY does with symlinks, modes and empty folders.
_LAYER = (
    "COPY {0} /tmp/{0}",
    "RUN tar -xzf /tmp/{0} -C / --no-same-owner && cd /workspace && bash -e /script"
    " && cd / && rm -rf /workspace /script /tmp/{0}",
)


@dataclass(frozen=True)
class CloudImage:
    chosen: str | None  # with --image, in place of the default
    layers: tuple[Layer, ...]
    variant: str = ""  # what else the service fixes as it builds

    @property
    def name(self) -> str:
        parts = (self.chosen or default_tag(), self.variant, *(x.fingerprint for x in self.layers))
        return f"codeact-{hashlib.sha256(os.fsencode(repr(parts))).hexdigest()[:16]}"

    def write(self, folder: Path) -> Path:
        """Fill an empty folder with all that the build needs. Return the Dockerfile."""
        lines = [f"FROM {self.chosen}"] if self.chosen else _default(folder)
        lines.insert(1, "USER root")
        for number, layer in enumerate(self.layers):
            _pack(layer, archive := folder / f"layer-{number}.tgz")
            lines += [line.format(archive.name) for line in _LAYER]
        (dockerfile := folder / "Dockerfile").write_text("\n".join([*lines, ""]))
        return dockerfile


def _default(folder: Path) -> list[str]:
    """With its base written out, since not every service knows ARG before FROM."""
    shutil.copy(SOURCES / "requirements.txt", folder)
    _, base, rest = re.split(r"ARG BASE=(\S+)\nFROM .*\n", (SOURCES / "Dockerfile").read_text())
    return [f"FROM {base}", rest.strip()]


def _pack(layer: Layer, target: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, tarfile.open(target, "w:gz") as archive:
        (workspace := Path(folder, "workspace")).mkdir()
        layer.fill(workspace)
        (script := Path(folder, "script")).write_bytes(os.fsencode(layer.script))
        for path in (workspace, script):
            archive.add(path, path.name)
