"""Finds the version of Python that a project asks for, where the sandbox's own is not it."""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import Any

from codeact_cli.core.threads import in_thread
from codeact_cli.features.projects import cache
from codeact_cli.features.projects.steps import (
    DOWNLOADS,
    PreparationError,
    StepRunner,
)
from codeact_cli.sandbox.mounts import Mount
from codeact_cli.sandbox.spec import SandboxSpec, mount

_MINORS = range(9, 30)  # the worker needs 3.9
_DOWNLOADED = f"{DOWNLOADS}/python"
_OF_UV = ("UV_PYTHON_DOWNLOADS", "UV_PYTHON_DOWNLOADS_JSON_URL", "UV_PYTHON_INSTALL_MIRROR")


class PythonRequirement:
    """From .python-version, or else from `requires-python`. Patch levels do not count."""

    def __init__(self, pinned: str, specifier: str) -> None:
        pin = re.search(r"(?m)^(?:c?python[-@]?)?3\.(\d+)", pinned)
        self.text = f"3.{pin[1]}" if pin else specifier
        self._minors = [int(pin[1])] if pin else _allowed_minors(specifier)

    def is_met_by(self, version: str) -> bool:
        match = re.match(r"3\.(\d+)", version)
        return not match or int(match[1]) in self._minors

    def installed(self) -> Path | None:
        """The nearest that uv or pyenv has installed for the user."""
        home = Path(os.path.expanduser("~"))
        data = Path(os.environ.get("XDG_DATA_HOME") or home / ".local/share")
        places = [
            Path(os.environ.get("UV_PYTHON_INSTALL_DIR") or data / "uv/python"),
            Path(os.environ.get("PYENV_ROOT") or home / ".pyenv", "versions"),
        ]
        found = {}
        for folder in (each for place in places for each in place.glob("*")):
            match = re.fullmatch(r"(?:cpython-)?3\.(\d+)\.(\d+)(-linux-.*-gnu)?", folder.name)
            if match and int(match[1]) in set(self._minors) & set(_MINORS):
                found[int(match[1]), int(match[2])] = folder.resolve()
        return found[max(found)] if found and sys.platform == "linux" else None

    def equipment(self) -> SandboxSpec:
        """At its own path, which is compiled into it."""
        if not (prefix := self.installed()):
            return SandboxSpec()
        parts = [prefix / name for name in ("bin", "lib", "include") if (prefix / name).is_dir()]
        return SandboxSpec(mounts=tuple(Mount(str(part), part, False) for part in parts))

    async def obtain(self, jobs: StepRunner) -> tuple[str, SandboxSpec]:
        """The user's own if it runs in the sandbox, or else one that uv downloads."""
        minors = [minor for minor in self._minors if minor in _MINORS] or [0]
        request = f">=3.{max(minors[0], _MINORS[0])},<3.{minors[-1] + 1}"
        prefix, tools = await in_thread(self.installed), await in_thread(self.equipment)
        if not set(tools.mounts) <= set(jobs.equipment.mounts):
            raise PreparationError("that takes a new launch")
        job = {"request": request, "candidate": prefix and f"{prefix}/bin/python3"}
        if found := await jobs.build_apart("venv_making.find_python", job, tools):
            return str(found), tools
        settings = {name: os.environ[name] for name in _OF_UV if name in os.environ}

        async def download(out: Path) -> Any:
            job = {"request": request, "settings": settings, "folder": _DOWNLOADED}
            folders = mount(out, _DOWNLOADED, writable=True)
            return await jobs.fetch("wheel_fetching.interpreter", job, folders, settings.values())

        python = await cache.once(cache.digest(request, settings, jobs.image), download)
        await in_thread(cache.link_tree, python.files, jobs.cache.folder("downloads") / "python")
        job, tools = {**job, "candidate": python.result}, mount(python.files, _DOWNLOADED)
        if not (found := await jobs.build_apart("venv_making.find_python", job, tools)):
            raise PreparationError("the one that uv downloaded does not run in the sandbox")
        return str(found), tools


def _allowed_minors(specifier: str) -> list[int]:
    if re.fullmatch(r"(>=?\s*(2|3\.\d)(\.[\d.]*)?)?", specifier):  # spares the import
        return list(_MINORS)
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    with contextlib.suppress(InvalidSpecifier):
        allowed = SpecifierSet(specifier)
        return [m for m in _MINORS if any(f"3.{m}.{patch}" in allowed for patch in range(30))]
    return list(_MINORS)
