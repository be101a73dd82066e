"""What the steps of a preparation share.

A step gets its job as JSON on stdin, and gives its result as JSON on stdout. All that it prints,
and all that its programs print, goes to stderr.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

TOP = Path("/opt/project")
INPUT, OUTPUT, SCRATCH, TOOL_CACHE = (TOP / name for name in ("in", "out", "tmp", "cache"))
VENV, WHEELS = TOP / "python/venv", TOP / "downloads/wheels"
WORKSPACE = Path("/workspace").resolve()  # as the session's tools see it
KEPT = Path("/opt/codeact/kept")  # what --setup made in the workspace
Job = Mapping[str, Any]


class StepError(Exception):
    def __init__(self, output: str) -> None:
        lines = [line.strip() for line in output.splitlines() if line.strip()]
        causes = [line for line in lines if "error" in line.lower() or line.startswith("cause")]
        chosen = dict.fromkeys([*causes[:2], *causes[-2:]] if causes else lines[-3:])
        super().__init__(" / ".join(line[:250] for line in chosen))
        self.output = output


def run(*command: object, cwd: Path = Path("/"), quiet: bool = False) -> str:
    """Return all that it printed."""
    try:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    except FileNotFoundError:
        raise StepError(f"the sandbox has no {command[0]}") from None
    lines = []
    for line in process.stdout or []:
        lines.append(line)
        print(end="" if quiet else line)
    if process.wait():
        raise StepError("".join(lines))
    return "".join(lines)


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", errors="replace")


def find_uv() -> str:
    """The program itself, and not what stands in for it on PATH."""
    folders = [folder for folder in os.get_exec_path() if not folder.startswith(str(TOP))]
    return shutil.which("uv", path=":".join([*folders, f"{TOP}/downloads/bin"])) or "uv-program"


def serve(steps: Mapping[str, Callable[[Job], object]]) -> None:
    job = json.load(sys.stdin)
    result = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    if SCRATCH.is_dir():
        os.environ.update(TMPDIR=str(SCRATCH), UV_CACHE_DIR=str(SCRATCH / "uv"))
    os.environ.update(UV_NO_CONFIG="1", UV_PYTHON_DOWNLOADS="never", UV_NO_WRAP="1")
    if job.get("certificates"):
        (bundle := SCRATCH / "authorities.pem").write_text(job["certificates"])
        names = "SSL_CERT_FILE PIP_CERT GIT_SSL_CAINFO CARGO_HTTP_CAINFO NODE_EXTRA_CA_CERTS"
        os.environ.update(dict.fromkeys(names.split(), str(bundle)))
    try:
        outcome = {"value": steps[sys.argv[1]](job)}
    except (StepError, OSError) as error:
        outcome = {"error": str(error)}
    with result:
        json.dump(outcome, result)
