"""Makes the workspace's virtual environment, through which the image's own packages show."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import site
import sys
import sysconfig
import venv
from pathlib import Path

from .job import KEPT, TOP, VENV, Job, StepError, find_uv, run, serve

_OTHER_VERSION = TOP / "python/other-version"
_BORROWED = "# From the image, to run in this environment.\n"
_STARTUP = (
    f"import sys; sys.path.append('{TOP}'); "
    f"import codeact_scripts.startup; sys.path.remove('{TOP}')"
)
_PIP = "import sys\nfrom pip._internal.cli.main import main\nsys.exit(main())\n"


def find_python(job: Job) -> object:
    for request in filter(None, [job["candidate"], job["request"]]):
        with contextlib.suppress(StepError):
            found = run(
                find_uv(), "python", "find", "--no-project", "--system", request, quiet=True
            )
            run(
                python := os.path.realpath(found.strip()),
                "-c",
                "import ssl, venv, zlib",
                quiet=True,
            )
            return python
    return None


def make(job: Job) -> None:
    """What it holds stays, unless its Python changes, which only a job with a `python` asks."""
    own, of_setup = os.path.realpath(sys.executable), KEPT / ".venv"
    chosen = job.get("python", _OTHER_VERSION) or of_setup / "bin/python"
    chosen = next(filter(os.path.exists, [chosen, of_setup / "bin/python", own]))
    python = os.path.realpath(chosen)
    if os.path.realpath(VENV / "bin/python") != python or not (VENV / "pyvenv.cfg").exists():
        shutil.rmtree(VENV, ignore_errors=True)
        if python == own:
            venv.create(VENV, symlinks=True)
        else:
            run(python, "-m", "venv", "--without-pip", VENV)
    _OTHER_VERSION.unlink(missing_ok=True)
    if python != own:
        _OTHER_VERSION.symlink_to(python)

    packages = next(VENV.glob("lib/*/site-packages"))
    below = [str(of_setup / packages.relative_to(VENV))]
    below += site.getsitepackages() if python == own else []
    lines = [f"import site; site.addsitedir({path!r})" for path in below if os.path.isdir(path)]
    lines.append(_STARTUP)
    (packages / "zz_codeact.pth").write_text("\n".join(lines) + "\n")
    _borrow_commands([of_setup / "bin", *([Path(sysconfig.get_path("scripts"))] * (python == own))])


def _borrow_commands(folders: list[Path]) -> None:
    """The image's pytest, say, would start the image's Python and miss the project's packages."""
    for command in (VENV / "bin").iterdir():
        if _BORROWED in _script(command):
            command.unlink()
    scripts = {"pip": f"#!python\n{_PIP}", "pip3": f"#!python\n{_PIP}"}
    for command in (command for folder in folders for command in folder.glob("*")):
        scripts.setdefault(command.name, _script(command))
    for name, text in scripts.items():
        if text and not os.path.lexists(command := VENV / "bin" / name):
            body = text.partition("\n")[2]
            command.write_text(f"#!{VENV}/bin/python\n{_BORROWED}{body}", encoding="utf-8")
            command.chmod(0o755)


def _script(path: Path) -> str:
    """Its text, if it is a short script in Python."""
    with contextlib.suppress(OSError, UnicodeError):
        if path.stat().st_size < 10_000:
            text = path.read_text(encoding="utf-8")
            return text if re.match(r"#!\S*python[\d.]*\n", text) else ""
    return ""


if __name__ == "__main__":
    serve(globals())
