"""The seconds and the disk of a first start, with nothing cached but the base image.

It needs Debian's packages and the package index. It leaves the user's own images alone.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import docker

from bench.projects.corpus import BIN, run
from bench.tables import medians, print_table
from bench.trial import Trial, fresh_trial, write_modules
from codeact_cli.core.home import PACKAGE
from codeact_cli.sandbox.image_sources import SOURCES
from tests.scripted import bash

MODULES = 20


def report(runs: int) -> None:
    seconds, base, added, files = medians(runs, _first_start)
    print_table(
        [f"a project of {MODULES} Python files", "measured"],
        [
            ["to the first observation, with the image's build", f"{seconds:.0f} s"],
            ["the base image, which was there already", f"{base:.0f} MB"],
            ["what the build adds to it", f"{added:.0f} MB"],
            ["codeact's cache and data", f"{files:.0f} MB"],
            ["all that disk", f"{base + added + files:.0f} MB"],
            ["before that, codeact's own installation", f"{_installation():.0f} MB"],
        ],
    )


def _installation() -> float:
    """With no extras, and compiled as pip would leave it."""
    with tempfile.TemporaryDirectory(prefix="codeact-bench-") as folder:
        install = ["pip", "install", "--quiet", "--compile-bytecode", "--python", sys.executable]
        run(BIN / "uv", *install, "--target", folder, ".", cwd=PACKAGE.parent)
        return _megabytes(Path(folder))


def _first_start() -> tuple[float, float, float, float]:
    engine, mark = docker.from_env().api, f"first-start={uuid.uuid4().hex}"
    with fresh_trial(bash("python -c 'print(6 * 7)'"), "Done.") as trial:
        write_modules(trial.workspace, MODULES)
        (trial.workspace / "pyproject.toml").write_text('[project]\nname = "new"\nversion = "1"\n')
        cache = _start_afresh(trial, mark)
        try:
            printed = trial.measure("run", "Multiply.")
            assert "42" in trial.model.told[-1], trial.model.told[-1]
            built = re.search(r"Building the sandbox image (\S+),", printed)
            assert built, f"No image was built:\n{printed}"
            *above, base = [step["Size"] for step in engine.history(built[1])]
        finally:
            for image in engine.images(filters={"label": mark}):
                engine.remove_image(image["Id"], force=True)
        seconds = trial.model.arrivals[-1] - trial.started
        return seconds, base / 1e6, sum(above) / 1e6, _megabytes(cache, trial.home)


def _start_afresh(trial: Trial, mark: str) -> Path:
    """Have the trial run a copy of codeact with an empty cache, and return the cache's folder.

    The copy's Dockerfile has one more label in its first step. So the image has a tag of its own,
    and the engine has no step of it cached.
    """
    package = shutil.copytree(PACKAGE, trial.folder / "installed" / PACKAGE.name)
    dockerfile = shutil.copytree(SOURCES, package / SOURCES.name) / "Dockerfile"
    marked, count = re.subn(r"(?m)^(FROM .*\nLABEL .*)", rf"\1 {mark}", dockerfile.read_text())
    assert count == 1, "The Dockerfile's first step is no longer a label."
    dockerfile.write_text(marked)
    (cache := trial.folder / "cache").mkdir()
    del trial.environment["CODEACT_PREPARE"]
    own = {"PYTHONPATH": str(package.parent), "XDG_CACHE_HOME": str(cache)}
    trial.environment = {**os.environ, **trial.environment, **own}  # The user's may name the index.
    return cache


def _megabytes(*folders: Path) -> float:
    total = subprocess.check_output(["du", "-skc", *folders], text=True).splitlines()[-1]
    return int(total.split()[0]) * 1024 / 1e6
