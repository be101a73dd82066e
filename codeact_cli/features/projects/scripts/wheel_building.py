"""The steps for Python that run code of the project or of a package. They have no network."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from .job import (
    INPUT,
    OUTPUT,
    SCRATCH,
    VENV,
    WHEELS,
    WORKSPACE,
    Job,
    StepError,
    find_uv,
    run,
    serve,
)

_COPY = SCRATCH / "workspace"
_NEVER_COPIED = (".git", ".venv", "node_modules", "__pycache__", ".tox", ".nox")
_LARGEST_COPIED = 16 * 1024**2
_MODULES = (".py", ".so")
_SOURCES = (".c", ".cc", ".cpp", ".h", ".hpp", ".pxd", ".pxi", ".pyx", ".rs")
_WITH_PKG_RESOURCES = "setuptools<81"
_MAX_SOURCES = 5000
_INSTALL = ("pip", "install", "--python", VENV / "bin/python", "--no-deps")


def _build(*arguments: object, wheels: Path) -> list[str]:
    """Return the packages that the build lacks, if that is what stopped it."""
    try:
        run(find_uv(), *arguments, "--no-index", "--find-links", wheels)
    except StepError as error:
        if needs := re.search(r"No solution found when resolving: (`.*`)", error.output):
            older = [_WITH_PKG_RESOURCES] if "UV_BUILD_CONSTRAINT" in os.environ else []
            return [*re.findall(r"`([^`]+)`", needs[1]), *older]
        remedy = _remedy(error.output)
        if remedy.keys() <= os.environ.keys():
            raise
        os.environ.update(remedy)
        return _build(*arguments, wheels=wheels)
    return []


def _remedy(output: str) -> dict[str, str]:
    """Variables with which a build that failed is worth another try."""
    if "No module named 'pkg_resources'" in output:
        (constraints := SCRATCH / "constraints.txt").write_text(_WITH_PKG_RESOURCES)
        return {"UV_BUILD_CONSTRAINT": str(constraints)}
    if re.search(r"(?i)scm|vcs|versioning", output):  # a tree with no repository has no version
        return {"SETUPTOOLS_SCM_PRETEND_VERSION": "0", "POETRY_DYNAMIC_VERSIONING_BYPASS": "0"}
    return {}


def source(job: Job) -> object:
    """Make a wheel of a dependency."""
    unpacked = SCRATCH / "source"
    shutil.unpack_archive(INPUT / os.path.basename(job["file"]), unpacked)
    tops = list(unpacked.iterdir())
    top = tops[0] if len(tops) == 1 else unpacked
    if "revision" in job:
        run("git", "config", "core.bare", "false", cwd=top)
        run("git", "checkout", "--force", "--quiet", job["revision"], "--", cwd=top)
    options = ["--python", job["python"] or sys.executable, "--out-dir", OUTPUT, "--no-sources"]
    folder = top / job.get("folder", "")
    if needs := _build("build", "--wheel", folder, *options, wheels=INPUT / "wheels"):
        return {"needs": needs}
    return {"file": next(OUTPUT.glob("*.whl")).name}


def project(job: Job) -> object:
    """Install a project from a copy of the workspace, and then point it at the workspace."""
    _copy_workspace()
    before, sources, folder = _in_copy(_MODULES), _in_copy(_SOURCES), _COPY / job["folder"]
    target = ["--editable", folder] if job["editable"] else [folder]
    if needs := _build(*_INSTALL, "--no-sources", "--reinstall", *target, wheels=WHEELS):
        return {"needs": needs}
    made = _in_copy(_MODULES) - before  # such as an extension, or a module with the version
    for path in made:
        (VENV / "generated" / path).parent.mkdir(parents=True, exist_ok=True)
        (VENV / "generated" / path).unlink(missing_ok=True)  # a session may have it loaded
        shutil.copy(_COPY / path, VENV / "generated" / path)
    packages = str(next(VENV.glob("lib/*/site-packages")))
    for found in metadata.distributions(path=[packages]):
        origin = json.loads(found.read_text("direct_url.json") or "{}")
        if origin.get("url") == folder.as_uri():
            _point_at_workspace(found)
            is_compiled = any(path.suffix == ".so" for path in (*made, *(found.files or [])))
            compiled = list(map(str, sources))[:_MAX_SOURCES] if is_compiled else []
            name, requires = found.metadata["Name"], found.requires or []
            return {"name": name, "requires": requires, "compiled": compiled}
    raise StepError("its build installed nothing")


def add(job: Job) -> None:
    if job["pins"]:
        run(find_uv(), *_INSTALL, "--no-index", "--find-links", WHEELS, *job["pins"])


def install(job: Job) -> None:
    if job["removed"]:
        with contextlib.suppress(StepError):
            run(find_uv(), "pip", "uninstall", "--python", VENV / "bin/python", *job["removed"])
    add(job)
    # For a project that is no package or did not build, and to come before a copy in the image.
    folders = [WORKSPACE / root / below for root in job["roots"] for below in ("src", "")]
    folders = [each for each in folders if not (each / "__init__.py").exists()]
    # Python 3.15 complains at each start of a folder that is listed, and has yet to be made.
    later = "import os, sys; os.path.isdir({0!r}) and sys.path.append({0!r})\n"
    listing = "".join(f"{f}\n" if f.is_dir() else later.format(str(f)) for f in folders)
    (next(VENV.glob("lib/*/site-packages")) / "zy_workspace.pth").write_text(listing)
    (VENV / "ready").touch()


def _copy_workspace() -> None:
    listed = _git("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    ignored = {WORKSPACE / path for path in listed.split("\0") if path.endswith("/")}

    def is_left_out(path: Path) -> bool:
        is_made = any((path / mark).exists() for mark in ("pyvenv.cfg", "CACHEDIR.TAG"))
        return path.name in _NEVER_COPIED or path in ignored or is_made

    def copy(source: str, target: str) -> None:
        is_small = os.path.isfile(source) and os.path.getsize(source) <= _LARGEST_COPIED
        shutil.copy2(source, target) if is_small else os.symlink(source, target)

    def left_out(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if is_left_out(Path(folder, name))]

    with contextlib.suppress(shutil.Error):  # what cannot be read is left out
        shutil.copytree(WORKSPACE, _COPY, symlinks=True, ignore=left_out, copy_function=copy)
    # A source package states its version, which a repository without tags could only guess.
    asks_git = _git("describe", "--tags") or not (WORKSPACE / "PKG-INFO").exists()
    repository = (WORKSPACE / ".git").exists() and _git("rev-parse", "--absolute-git-dir")
    if asks_git and repository:
        (_COPY / ".git").write_text(f"gitdir: {repository}")


def _git(*arguments: str) -> str:
    with contextlib.suppress(OSError):
        done = subprocess.run(["git", *arguments], cwd=WORKSPACE, capture_output=True)
        return "" if done.returncode else os.fsdecode(done.stdout)
    return ""


def _in_copy(suffixes: tuple[str, ...]) -> set[Path]:
    return {path.relative_to(_COPY) for path in _COPY.rglob("*") if path.suffix in suffixes}


def _point_at_workspace(installed: metadata.Distribution) -> None:
    for file in installed.files or []:
        if file.suffix in (".pth", ".py", ".json"):
            path, old = Path(str(file.locate())), os.fsencode(_COPY)
            if old in (text := path.read_bytes()):
                path.write_bytes(text.replace(old, os.fsencode(WORKSPACE)))


if __name__ == "__main__":
    serve(globals())
