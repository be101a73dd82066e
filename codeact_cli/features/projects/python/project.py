"""Prepares a Python project, and fetches what is installed later."""

import datetime
import functools
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

from codeact_cli.core.text import one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.features.projects.cache import WorkspaceCache
from codeact_cli.features.projects.indexes import without_login
from codeact_cli.features.projects.language import Language, ProjectFiles, reading
from codeact_cli.features.projects.python.declarations import MANIFESTS, Declarations, LocalProject
from codeact_cli.features.projects.python.versions import PythonRequirement
from codeact_cli.features.projects.python.wheels import (
    Wheelhouse,
    WheelRequest,
    address_in,
    only_plain,
)
from codeact_cli.features.projects.steps import (
    DOWNLOADS,
    SCRIPTS,
    TOP,
    PreparationError,
    StepRunner,
    scripts,
)
from codeact_cli.sandbox.base import SandboxBase
from codeact_cli.sandbox.connection import ImageInfo
from codeact_cli.sandbox.spec import SandboxSpec, mount
from codeact_cli.workspace.folder import Folder, walk
from codeact_cli.workspace.requirements import extras_in, package_name

VENV = f"{TOP}/python/venv"
VENV_PROOF = "python/venv/pyvenv.cfg"
_BUILD_ROUNDS = 4


class PrivatePackageError(PreparationError):
    """What is missing must not be looked for in the public index either."""


def virtual_environment(cache: WorkspaceCache) -> SandboxSpec:
    """Every workspace has one, so that what is installed in mid-session lasts."""
    variables = {
        "VIRTUAL_ENV": VENV,
        "CODEACT_PYTHON": f"{TOP}/python/other-version",
        "UV_PROJECT_ENVIRONMENT": VENV,
        "UV_NO_SYNC": "1",  # so that `uv run` takes it as it is
        "UV_LINK_MODE": "copy",
    }
    return (
        SandboxSpec(variables=variables, path=(f"{SCRIPTS}/bin", f"{VENV}/bin"))
        | mount(scripts(), SCRIPTS)
        | mount(cache.folder("python"), f"{TOP}/python", writable=True)
        | mount(cache.folder("downloads/wheels").parent, DOWNLOADS)
    )


class Python(Language):
    name = "Python"
    manifests = MANIFESTS
    proof = "python/venv/ready"
    installed = "python"
    advice = (
        "The project and its test and dev dependencies are in the active virtual environment. "
        "Edits are live, and extensions are rebuilt for you. Run pytest and other commands "
        "directly, with no venv, tox, `uv sync` or `poetry install` first."
    )

    def __init__(self, files: ProjectFiles, roots: list[str]) -> None:
        super().__init__(files, roots)
        with reading("pyproject.toml"):
            declared = self._declared = Declarations(files, roots)
            direct = filter(None, map(address_in, declared.requirements))
            self.addresses += [
                *declared.origins.indexes,
                *declared.pages,
                *declared.sources.values(),
                *direct,
            ]
        self.wish = PythonRequirement(files.text(f"{roots[0]}/.python-version"), declared.python)

    def declared(self) -> list[str]:
        projects = self._declared.projects.values()
        for_builds = [line for project in projects for line in project.build_requirements]
        return [*self._declared.requirements, *for_builds]

    @functools.cached_property
    def _pins(self) -> list[str]:
        """Reading it parses the locks, which blocks."""
        return only_plain([*self._declared.constraints, *self._declared.locked()])

    def equipment(self, cache: WorkspaceCache, base: SandboxBase) -> SandboxSpec:
        facts = ImageInfo.recall(base.backend.fingerprint)
        known = sys.version if base.backend.name == "bubblewrap" else facts and facts.python
        if base.recipe.is_custom or (known and self.wish.is_met_by(known)):
            return SandboxSpec()
        return self.wish.equipment()

    async def prepare(self, jobs: StepRunner) -> None:
        declared = self._declared
        self.problems += [f"{without_login(x)} is outside the workspace" for x in declared.outside]
        house = await self.wheelhouse(jobs)
        house.no_index = declared.no_index
        await jobs.in_session("venv_making.make", {"python": house.python})
        lines = list(declared.requirements)
        built: dict[str, dict[str, Any]] = {}
        for folder, project in declared.projects.items():
            try:
                found = await self._install(house, folder, project)
                built[package_name(str(found["name"]))] = found
                lines += _needed_by(found, project.extras)
            except PreparationError as failure:
                what = "the project" if folder == "." else folder
                self.problems.append(f"{what} did not build, so it is only on sys.path: {failure}")
        for line in lines:  # grows, where a line such as `itself[docs]` stands for more
            if found := built.get(package_name(line), {}):
                lines += [x for x in _needed_by(found, extras_in(line)) if x not in lines]

        # What --with put in the image shows through, and so wins.
        excluded = sorted({*declared.names, *built, *jobs.session.base.recipe.packages})
        lines = [line for line in lines if package_name(line) not in excluded]
        lines += ["pip", "pytest"] if house.python else []  # the image's are for another version
        requirements = only_plain(await self._by_name(house, lines), self.problems)
        requirements = await jobs.permit(requirements)
        pinned = {package_name(name.partition("-")[0]) for name in house.given}
        locked = [line for line in self._pins if package_name(line) not in pinned]
        got = await house.stock(
            WheelRequest(requirements, locked, only_plain(declared.overrides), excluded)
        )
        self.problems += got.problems
        # An earlier preparation may have installed another package under one of these names.
        tied = declared.origins.tied(map(package_name, requirements))
        removed = [*jobs.session.base.recipe.packages, *(x for x in tied if x not in excluded)]
        job = {"pins": got.pins, "removed": removed, "roots": self.roots}
        await jobs.build(
            "wheel_building.install", job, await house.with_uv() if got.pins else SandboxSpec()
        )

    async def wheelhouse(self, jobs: StepRunner) -> Wheelhouse:
        declared, own = self._declared, jobs.session.image_info.python
        await in_thread(lambda: self._pins)
        pages = [each for each in declared.pages if each in jobs.allowed]
        house = Wheelhouse(jobs, origins=declared.origins, pages=pages)
        wheels = await in_thread(
            lambda: {p: self.files.data(p, is_lock=True) for p in declared.wheels}
        )
        house.given = {os.path.basename(path): data for path, data in wheels.items() if data}
        if not self.wish.is_met_by(own):
            try:
                if jobs.session.base.recipe.is_custom:
                    raise PreparationError("--image, --with and --setup keep their own")
                house.python, house.tools = await self.wish.obtain(jobs)
            except PreparationError as failure:
                asked = one_line(self.wish.text, 40)
                self.problems.append(f"Python is {own}, though {asked} is asked for: {failure}")
        return house

    async def _install(self, house: Wheelhouse, folder: str, project: LocalProject) -> Any:
        """A build may ask for more than its project declares, so this can take several rounds."""
        needs = only_plain(project.build_requirements)
        job = {"folder": folder, "editable": project.is_editable}
        if not project.is_editable:
            self.problems.append(
                f"edits count only after `pip install {folder}`, as Meson builds it"
            )
        for _ in range(_BUILD_ROUNDS):
            await house.jobs.permit_all(needs)
            if (got := await house.stock(WheelRequest(needs))).missing:
                raise PreparationError(got.problems[-1])
            found = await house.jobs.build("wheel_building.project", job, await house.with_uv())
            with reading("its metadata"):
                if "needs" not in found:
                    self.compiled = sorted({*self.compiled, *map(str, found["compiled"])})
                    return {"name": found["name"], "requires": [*map(str, found["requires"])]}
                needs = only_plain([*needs, *found["needs"]])
        raise PreparationError("it keeps asking for more packages")

    async def _by_name(self, house: Wheelhouse, lines: list[str]) -> list[str]:
        """Each requirement that has an address gives way to one for the wheel made from it."""
        named = []
        for line in dict.fromkeys(lines):
            if source := self._declared.sources.get(package_name(line)):
                line = f"{package_name(line)}[{','.join(extras_in(line))}] @ {source}"
            address = address_in(line)
            if address in house.jobs.allowed:
                try:
                    await house.jobs.permit_all([without_login(line)])
                    named.append(await house.by_name(line))
                except PreparationError as failure:
                    self.problems.append(f"{without_login(line)} is missing: {failure}")
            elif address not in self.addresses:  # the user has been told of those
                named.append(line)
        return named


async def fetch_for_install(
    jobs: StepRunner, python: Language | None, lines: Sequence[str]
) -> dict[str, str]:
    """Fetch what pip or uv is about to install in the session's sandbox.

    Return what to ask for in place of each requirement that has an address.
    """
    house = Wheelhouse(jobs)
    if isinstance(python, Python):
        house = await python.wheelhouse(jobs)
    renamed = {line: await house.by_name(line) for line in lines if address_in(line)}
    named = [renamed.get(line, line) for line in lines]
    problems: list[str] = []
    order = WheelRequest(only_plain(named, problems), edition=str(datetime.date.today()))
    if problems:
        raise PreparationError("; ".join(problems))
    if (got := await house.stock(order)).missing:
        is_private = house.origins.general or house.origins.tied(got.missing).keys() & got.missing
        raise (PrivatePackageError if is_private else PreparationError)("; ".join(got.problems))
    return renamed


async def reinstall(jobs: StepRunner, earlier: dict[str, str]) -> list[str]:
    """Install again those of the `earlier` versions, by name, that preparing did not bring back.

    Return the names of those that were not fetched by codeact, and so have no wheel here.
    """
    present = await in_thread(installed_versions, jobs.cache)
    wheels = await in_thread(os.listdir, jobs.cache.folder("downloads/wheels"))
    at_hand = {(package_name(x.split("-")[0]), x.split("-")[1]) for x in wheels if "-" in x}
    lacking = {item for item in earlier.items() if item[0] not in present}
    if pins := [f"{name}=={version}" for name, version in sorted(lacking & at_hand)]:
        await jobs.build("wheel_building.add", {"pins": pins}, await Wheelhouse(jobs).with_uv())
    return sorted(name for name, _ in lacking - at_hand)


def installed_versions(cache: WorkspaceCache) -> dict[str, str]:
    """Blocks."""
    paths = (
        path for path, _, _ in walk(Folder(cache.folder("python")), lambda x: x.count("/") < 4)
    )
    found = filter(None, (re.fullmatch(r".*/([\w.]+)-([\w.+!]+)\.dist-info", x) for x in paths))
    return {package_name(match[1]): match[2] for match in found}


def _needed_by(project: dict[str, Any], extras: Sequence[str] | set[str]) -> list[str]:
    """From a wheel's metadata, with each `extra == "name"` settled. The other markers stay."""
    wanted, lines = set(map(package_name, extras)), []
    for line in project["requires"]:
        named = re.findall(r"""extra\s*==\s*["']([^"']+)""", line)
        if not named or wanted.intersection(map(package_name, named)):
            line = re.sub(r"""extra\s*==\s*["'][^"']+["']""", 'python_version >= "3"', line)
            lines.append(re.sub(r'\s*(;|and) python_version >= "3"$', "", line))
    return lines
