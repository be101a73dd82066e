"""Writes the Dockerfile and the context from which Docker or a cloud service builds an image."""

import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path

from codeact_cli.sandbox.image_sources import SOURCES
from codeact_cli.sandbox.recipe import Layer

# Each instruction costs seconds on some engines, so there are as few as can be.
_FROM_FILES = """COPY . /
RUN ["bash", "-ec", "cd /workspace; source /script; cd /; rm -rf /workspace /script /Dockerfile"]"""
_FROM_ARCHIVE = (
    "COPY {0} /tmp/{0}\n"
    "RUN tar -xzf /tmp/{0} -C / --no-same-owner && cd /workspace && bash -e /script"
    " && cd / && rm -rf /workspace /script /tmp/{0}"
)


def write_for_engine(context: Path, below: str, preamble: Sequence[str], layer: Layer) -> Path:
    """Fill an empty folder for the build of one layer, and return the Dockerfile."""
    _lay_out(layer, context)
    return _write(context, [f"FROM {below}", *preamble, _FROM_FILES])


def write_for_service(context: Path, chosen: str | None, layers: Sequence[Layer]) -> Path:
    """Fill an empty folder for the build of a whole image, and return the Dockerfile.

    Each layer's files go in an archive, since the services differ in what COPY does with symlinks,
    modes and empty folders.
    """
    lines = [f"FROM {chosen}"] if chosen else _default_image(context)
    lines.insert(1, "USER root")
    for number, layer in enumerate(layers):
        name = f"layer-{number}.tgz"
        with tempfile.TemporaryDirectory() as folder, tarfile.open(context / name, "w:gz") as tar:
            for path in _lay_out(layer, Path(folder)):
                tar.add(path, path.name)
        lines.append(_FROM_ARCHIVE.format(name))
    return _write(context, lines)


def _default_image(context: Path) -> list[str]:
    """Return its instructions without ARG before FROM and LABEL, which some services lack."""
    shutil.copy(SOURCES / "requirements.txt", context)
    instructions = (SOURCES / "Dockerfile").read_text()
    _, base, rest = re.split(r"ARG BASE=(\S+)\nFROM .*\nLABEL .*\n", instructions)
    return [f"FROM {base}", rest.strip()]


def _lay_out(layer: Layer, folder: Path) -> tuple[Path, Path]:
    workspace, script = folder / "workspace", folder / "script"
    workspace.mkdir()
    layer.fill(workspace)
    script.write_bytes(os.fsencode(layer.script))
    return workspace, script


def _write(context: Path, lines: list[str]) -> Path:
    dockerfile = context / "Dockerfile"
    dockerfile.write_text("\n".join(lines) + "\n")
    return dockerfile
