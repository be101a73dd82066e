"""bubblewrap's counterpart of an image: a cached folder that holds a Python with its packages."""

import fcntl
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import deque
from pathlib import Path

from codeact_cli.core import home
from codeact_cli.core.errors import SandboxError
from codeact_cli.core.events import Notice, Sink, Working
from codeact_cli.core.text import one_line
from codeact_cli.sandbox.backends.bubblewrap.jail import OWN, jail_command, jail_environment
from codeact_cli.sandbox.image_sources import SOURCES
from codeact_cli.sandbox.recipe import BUILD_VARIABLES, LOST_LAYER, Layer, pip_layer

_FOR_STAND_INS = ("apsw>=3.47", "charset-normalizer>=3", "puremagic>=1.28")


def environments_folder() -> Path:
    return home.cache_folder() / "environments"


def default_environment() -> Path:
    return environments_folder() / _default_layer().key(sys.version)


def ensure_environment(layers: list[Layer], emit: Sink) -> Path:
    environment = default_environment()
    _ensure(environment, None, _default_layer(), emit)
    for layer in layers:
        above = environment.with_name(layer.key(environment.name))
        if not (layer.script or above.exists()):
            emit(Notice(LOST_LAYER, "warning"))
        elif not layer.is_optional:
            _ensure(above, environment, layer, emit)
            environment = above
    return environment


def _default_layer() -> Layer:
    """The programs are the machine's own, with stand-ins for those of the image that it lacks."""
    packages = pip_layer([*(SOURCES / "requirements.txt").read_text().split(), *_FOR_STAND_INS], [])
    stand_ins = sorted((SOURCES / "stand-ins").iterdir())

    def fill(folder: Path) -> None:
        packages.fill(folder)
        shutil.copytree(SOURCES / "stand-ins", folder / "stand-ins")

    python = shlex.quote(os.path.realpath(sys.executable))
    script = f"{python} -m venv {OWN}/python\ninstall -Dt {OWN}/stand-ins stand-ins/*\n"
    inputs = b"".join([packages.inputs, *map(Path.read_bytes, stand_ins)])
    return Layer(packages.purpose, script + packages.script, fill, inputs)


def _ensure(environment: Path, below: Path | None, layer: Layer, emit: Sink) -> None:
    if environment.exists():
        return
    with home.needing_cache():
        environments_folder().mkdir(parents=True, exist_ok=True)
    with open(environments_folder().with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if environment.exists():
            return
        emit(Notice(f"Making a Python environment for the sandbox, to {layer.purpose}, once."))
        with tempfile.TemporaryDirectory(dir=environment.parent, prefix="unfinished-") as folder:
            made, workspace = Path(folder, "made"), Path(folder, "workspace")
            if below:
                shutil.copytree(below, made, symlinks=True)
            else:
                made.mkdir()
            workspace.mkdir()
            layer.fill(workspace)
            _build(made, workspace, layer, emit)
            made.rename(environment)


def _build(made: Path, workspace: Path, layer: Layer, emit: Sink) -> None:
    """The build runs in a jail too, since installing a package runs its code."""
    command = jail_command("--tmpfs", "/tmp", network=True)
    command += ["--ro-bind-try", "/etc/pip.conf", "/etc/pip.conf"]
    command += ["--bind", str(made), OWN, "--bind", str(workspace), "/workspace"]
    passed = {name: os.environ[name] for name in BUILD_VARIABLES if name in os.environ}
    recent: deque[str] = deque(maxlen=2)
    with subprocess.Popen(
        [*command, "--chdir", "/workspace", "bash", "-ec", layer.script],
        env={**jail_environment(), **passed, "HOME": "/tmp"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as build:
        for line in filter(str.strip, build.stdout or []):
            recent.append(one_line(line, 200))
            emit(Working(recent[-1]))
    if build.returncode:
        cause = " / ".join([*recent, f"exit status {build.returncode}"])
        raise SandboxError(f"Could not {layer.purpose}: {cause}. Check it, and the network.")
