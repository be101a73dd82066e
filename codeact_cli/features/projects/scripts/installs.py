"""Comes before `pip install` and `uv pip install`: has codeact fetch, so that they work offline.

This is a convenience and no boundary. The host checks each request, and asks the user.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .job import VENV, WHEELS, find_uv

_OFFLINE = ["--no-index", "--find-links", str(WHEELS)]
_ADDRESS = re.compile(r"(?:([\w.-]+(?:\[.*?\])?)\s*@\s*)?[a-z+]+://\S+")
_OTHERS_WITH_VALUE = """-c --constraint --constraints -t --target --prefix --root -p --python -C
    --config-settings --only-binary --no-binary --upgrade-strategy --progress-bar --timeout
    --retries --cache-dir --proxy --cert --trusted-host --platform --python-version --report --log
    --root-user-action --link-mode --extra --group"""


def before_pip() -> None:
    arguments = sys.argv[sys.argv.index("install") + 1 :]
    if (changed := _prepare(arguments, sees_image=True)) is not None:
        sys.argv[-len(arguments) :] = changed


def before_uv(arguments: list[str]) -> None:
    if arguments[:2] == ["pip", "install"]:
        arguments[2:] = _prepare(arguments[2:], sees_image=False) or arguments[2:]
    try:
        os.execv(find_uv(), ["uv", *arguments])
    except OSError:
        _stop("This image has no uv. Use pip.", 127)


def _prepare(arguments: list[str], sees_image: bool) -> list[str] | None:
    """Return the arguments with which to go on, or None if the command is to be left alone."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-r", "--requirement", "--requirements", action="append", default=[])
    parser.add_argument("-e", "--editable", action="append", default=[])
    parser.add_argument("-U", "--upgrade", action="store_true")
    parser.add_argument("-h", "--help", "--no-index", action="store_true", dest="own_way")
    parser.add_argument("-i", "--index-url", "--index", "--default-index", dest="own_way")
    parser.add_argument("--extra-index-url", "-f", "--find-links", dest="own_way")
    parser.add_argument(*_OTHERS_WITH_VALUE.split(), dest="other")
    try:
        options, rest = parser.parse_known_args(arguments)
    except argparse.ArgumentError:
        return None
    named = [*options.editable, *(word for word in rest if not word.startswith("-"))]
    named += [line for path in options.requirement for line in _lines_of(Path(path))]
    if options.own_way or not named or os.environ.get("PIP_NO_INDEX"):
        return None
    wanted = list(dict.fromkeys(line for each in named for line in _requirements_of(each)))
    lacking = wanted if options.upgrade else [line for line in wanted if not _is_installed(line)]
    if not (lacking or sees_image or any(map(_local_path, named))):
        _stop(f"Already installed: {' '.join(wanted)}", 0)
    needed = lacking if sees_image else wanted
    if needed and (options.upgrade or not _is_at_hand(needed)):
        answer = _ask_host(needed)
        if answer["refusal"] and answer["has_network"]:
            print(answer["refusal"], "Trying the sandbox's own network.", file=sys.stderr)
            return None
        if answer["refusal"]:
            _stop(answer["refusal"], 1)
        arguments = [answer["renamed"].get(word, word) for word in arguments]
    # There is one place to install to, whichever a model is used to asking for.
    return [*_OFFLINE, *(word for word in arguments if word not in ("--user", "--system"))]


def _ask_host(requirements: list[str]) -> Any:
    sys.path.append("/run/codeact")
    from _codeact.worker.calls import Caller, ToolError

    try:
        return Caller("/run/codeact", "").call_host("fetch_packages", requirements=requirements)
    except (ToolError, OSError) as error:
        return {"refusal": str(error), "has_network": False}


def _stop(message: str, status: int) -> None:
    print(message, file=sys.stderr, flush=True)
    os._exit(status)  # while Python is starting, SystemExit would be a fatal error


def _lines_of(path: Path, depth: int = 0) -> Iterator[str]:
    with contextlib.suppress(OSError):  # the installer says so
        text = path.read_text(encoding="utf-8-sig", errors="replace").replace("\\\n", " ")
        for line in text.splitlines():
            line = re.sub(r"(^|\s)#.*|\s--hash[= ]\S+|^(-e|--editable)[ =]*", "", line).strip()
            if (included := re.fullmatch(r"(?:-r|--requirement)[ =]*(.+)", line)) and depth < 8:
                yield from _lines_of(path.parent / included[1], depth + 1)
            elif line and not line.startswith("-"):
                yield line


def _local_path(named: str) -> Path | None:
    path = named.partition("[")[0].removeprefix("file://")
    return (
        Path(path) if re.search(r"^\.|/|\.(whl|gz|zip)$", path) and os.path.exists(path) else None
    )


def _requirements_of(named: str) -> list[str]:
    """For a wheel or a folder, what it needs from an index."""
    if not (path := _local_path(named)):
        return [named]
    with contextlib.suppress(OSError, ValueError, ImportError, StopIteration, zipfile.BadZipFile):
        if path.suffix == ".whl":
            with zipfile.ZipFile(path) as wheel:
                name = next(x for x in wheel.namelist() if x.endswith(".dist-info/METADATA"))
                lines = re.findall(r"(?m)^Requires-Dist: (.*\S)", wheel.read(name).decode())
            return [line for line in lines if "extra ==" not in line]
        import tomllib

        table = tomllib.loads((path / "pyproject.toml").read_text(encoding="utf-8"))
        project, extras = table.get("project", {}), re.findall(r"[\w.-]+", named.partition("[")[2])
        lines = [*table.get("build-system", {}).get("requires", ["setuptools"])]
        lines += project.get("dependencies", [])
        lines += [
            x for each in extras for x in project.get("optional-dependencies", {}).get(each, [])
        ]
        return [line for line in lines if not line.startswith(f"{project.get('name')}[")]
    return ["setuptools"]


def _is_installed(line: str) -> bool:
    from importlib import metadata

    with contextlib.suppress(ImportError, ValueError):
        from pip._vendor.packaging.requirements import Requirement

        wanted = Requirement(line)
        if wanted.marker and not wanted.marker.evaluate():
            return True
        is_met = wanted.specifier.contains(metadata.version(wanted.name), prereleases=True)
        return is_met and not wanted.extras and not wanted.url
    return False


def _is_at_hand(requirements: list[str]) -> bool:
    """Whether earlier downloads will do, so that nobody need be asked."""
    if any(map(_ADDRESS.match, requirements)):
        return False
    command = [find_uv(), "pip", "install", "--dry-run", "--no-config", *_OFFLINE]
    with contextlib.suppress(OSError):
        command += ["--python", str(VENV / "bin/python"), "--", *requirements]
        return subprocess.run(command, capture_output=True).returncode == 0
    return False
