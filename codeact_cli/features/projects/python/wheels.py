"""Turns requirements into wheels, in a folder from which pip and uv can install offline."""

import dataclasses
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from codeact_cli.core.text import listed, one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.features.projects import cache
from codeact_cli.features.projects.indexes import without_login
from codeact_cli.features.projects.python.origins import Origins
from codeact_cli.features.projects.steps import (
    DOWNLOADS,
    INPUT,
    OUTPUT,
    TOOL_CACHE,
    PreparationError,
    StepRunner,
)
from codeact_cli.sandbox.spec import SandboxSpec, mount
from codeact_cli.workspace.requirements import package_name

_MAX_ROUNDS = 40
_MAX_DEPTH = 4
_ADDRESS = re.compile(r"(?:[\w.-]+(\[[\w, .-]*\])?\s*@\s*)?([a-z+]+://\S+)\s*(;.*)?")


def plain(requirement: str) -> str | None:
    """A name, versions and markers: never an option, a path or an address."""
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        parsed = Requirement(requirement)
    except (InvalidRequirement, RecursionError):
        return None
    is_file = parsed.name.endswith((".whl", ".zip", ".gz", ".tgz", ".tar"))
    return None if parsed.url or is_file or not str(parsed).isprintable() else str(parsed)


def address_in(requirement: str) -> str | None:
    match = _ADDRESS.fullmatch(requirement)
    return match[2] if match else None


@dataclass(frozen=True)
class WheelRequest:
    """Every line is `plain`. Where not all requirements can be met, the earlier ones are."""

    requirements: Sequence[str]
    constraints: Sequence[str] = ()  # given up if they cannot be met
    overrides: Sequence[str] = ()
    excluded: Sequence[str] = ()
    edition: str = ""  # another one is resolved afresh
    tied: Mapping[str, str] = field(default_factory=dict)  # the one index of each such package


class Resolution(NamedTuple):
    pins: list[str]
    problems: list[str]
    missing: list[str]


@dataclass
class Wheelhouse:
    jobs: StepRunner
    python: str | None = None  # in the sandbox, if it is not the image's own
    tools: SandboxSpec = field(default_factory=SandboxSpec)  # that Python
    origins: Origins = field(default_factory=Origins)
    pages: Sequence[str] = ()  # the project's, which the user has allowed
    no_index: bool = False
    given: Mapping[str, bytes] = field(default_factory=dict)  # wheels from no index, by name

    async def stock(self, order: WheelRequest) -> Resolution:
        """Put the wheels in the workspace's own folder of downloads."""
        return await self._stock(order, self.jobs.cache.folder("downloads/wheels"), 0)

    async def by_name(self, requirement: str) -> str:
        """Build the wheel for `name @ address`, and return a requirement that finds it."""
        match = _ADDRESS.fullmatch(requirement)
        assert match

        async def download(out: Path) -> Any:
            job = {"address": match[2]}
            return await self._fetch(
                "wheel_fetching.archive", job, mount(out, OUTPUT, writable=True)
            )

        source = await cache.once(cache.digest(match[2]), download)
        if not str(source.result["file"]).endswith(".whl"):
            source = await self._build(source.files, source.result, cache.digest(match[2]), 0)
        name = os.path.basename(source.result["file"])
        self.given = {**self.given, name: await in_thread(cache.read, source.files, name)}
        package, version, *_ = name.split("-")
        return f"{package}{match[1] or ''}=={version}{match[3] or ''}"

    async def _stock(self, order: WheelRequest, target: Path, depth: int) -> Resolution:
        """A package whose own source is out of reach is left out, wherever it is needed."""
        names = list(map(package_name, order.requirements))
        given = {package_name(name.partition("-")[0]) for name in self.given}
        # A lock names all that may be needed, so a pattern of names is tried on it too.
        known = [*names, *map(package_name, order.constraints)]
        tied = self.origins.tied(known)
        barred = self.origins.out_of_reach(known, self.jobs.allowed)
        barred = {x: why for x, why in barred.items() if x not in given and x not in order.excluded}
        for name in await in_thread(os.listdir, target):  # or pip would find one from before
            if package_name(name.partition("-")[0]) in barred.keys() & tied.keys():
                (target / name).unlink(missing_ok=True)
        kept = [line for line in order.requirements if package_name(line) not in barred]
        indexes = {
            name: self.jobs.settings.as_users_own(place)
            for name, place in tied.items()
            if name not in barred and name not in given and place in self.origins.indexes
        }
        excluded = sorted({*order.excluded, *barred})
        rest = dataclasses.replace(order, requirements=kept, excluded=excluded, tied=indexes)
        got = await self._deliver(rest, target, depth)
        left_out = [name for name in dict.fromkeys(known) if name in barred]
        return Resolution(
            got.pins,
            [*got.problems, *_explained(barred, left_out)],
            [*got.missing, *(name for name in left_out if name in names)],
        )

    async def _deliver(self, order: WheelRequest, target: Path, depth: int) -> Resolution:
        if not order.requirements:
            return Resolution([], [], [])
        key = self._key(order)
        wheels = await cache.once(key, lambda out: self._gather(order, out, depth))
        for name in await in_thread(os.listdir, wheels.files):
            await in_thread(cache.link_file, wheels.files, name, target)
        delivery = Resolution(*wheels.result)
        if delivery.problems:  # the index may do better next time
            await in_thread(cache.remove, wheels.files.parent)
        return delivery

    async def _gather(self, order: WheelRequest, out: Path, depth: int) -> Resolution:
        """Resolving stops at each package that has no wheel, and goes on once one is built."""
        for name, data in self.given.items():
            await in_thread((out / name).write_bytes, data)
        unbuildable: dict[str, str] = {}
        for _ in range(_MAX_ROUNDS):
            job = {**dataclasses.asdict(order), "unbuildable": list(unbuildable)}
            found = await self._fetch("wheel_fetching.resolve", job, mount(out, INPUT))
            for source in found["sources"]:
                try:
                    built = await self._build(cache.tool_cache("uv"), source, source["file"], depth)
                    await in_thread(cache.link_file, built.files, built.result["file"], out)
                except PreparationError as failure:
                    unbuildable[source["name"]] = f"{source['name']} could not be built: {failure}"
            if not found["sources"]:
                for path in found["wheels"]:
                    await in_thread(cache.link_file, cache.tool_cache("uv"), path, out)
                problems = [*unbuildable.values(), *found["problems"]]
                return Resolution(found["pins"], problems, found["missing"])
        raise PreparationError(f"more than {_MAX_ROUNDS} packages have no wheel")

    async def _build(
        self, folder: Path, source: dict[str, str], key: str, depth: int
    ) -> cache.CachedDownload:
        if depth >= _MAX_DEPTH:
            raise PreparationError("its build needs too long a chain of other builds")

        async def build(out: Path) -> Any:
            async with cache.scratch() as inputs:
                await in_thread(cache.link_file, folder, source["file"], inputs)
                (wheels := inputs / "wheels").mkdir()
                folders = mount(inputs, INPUT) | mount(out, OUTPUT, writable=True)
                needs: list[str] = []
                for _ in range(_MAX_DEPTH):
                    job = {**source, "python": self.python}
                    tools = await self.with_uv() | folders
                    built = await self.jobs.build_apart("wheel_building.source", job, tools)
                    if "needs" not in built:
                        return {"file": os.path.basename(built["file"])}
                    needs += only_plain(built["needs"])
                    if (got := await self._stock(WheelRequest(needs), wheels, depth + 1)).missing:
                        raise PreparationError(got.problems[-1])
            raise PreparationError("its build keeps asking for more packages")

        return await cache.once(self._key(key), build)

    def _key(self, subject: object) -> str:
        """All that a project can sway is in it, so that none gets what another has shaped."""
        return cache.digest(subject, self._indexes(), self.given, self.python, self.jobs.image)

    async def with_uv(self) -> SandboxSpec:
        """An image of the user's own may lack uv, which pip then fetches."""
        if "uv" in self.jobs.session.image_info.packages:
            return self.tools

        async def download(out: Path) -> Any:
            job, folders = (
                {"indexes": self._indexes(own_only=True)},
                mount(out, OUTPUT, writable=True),
            )
            return await self.jobs.fetch(
                "wheel_fetching.uv_itself", job, folders, self._addresses()
            )

        uv = await cache.once(cache.digest("uv", self._indexes(True), self.jobs.image), download)
        await in_thread(
            cache.link_file, uv.files, "bin/uv", self.jobs.cache.folder("downloads/bin")
        )
        return self.tools | mount(self.jobs.cache.folder("downloads/bin"), f"{DOWNLOADS}/bin")

    async def _fetch(self, step: str, job: dict[str, Any], folders: SandboxSpec) -> Any:
        folders |= await self.with_uv() | mount(cache.tool_cache("uv"), TOOL_CACHE, writable=True)
        for local in filter(None, map(self.jobs.settings.local_folder, self._addresses())):
            folders |= mount(local, str(local))
        job = {**job, "python": self.python, "indexes": self._indexes()}
        return await self.jobs.fetch(step, job, folders, self._addresses())

    def _addresses(self) -> list[str]:
        return self.jobs.settings.python.addresses

    def _indexes(self, own_only: bool = False) -> dict[str, Any]:
        own = dataclasses.asdict(self.jobs.settings.python)
        if own_only:
            return own
        origins, as_own = self.origins, self.jobs.settings.as_users_own
        allowed = [each for each in dict.fromkeys(origins.indexes) if each in self.jobs.allowed]
        allowed.sort(key=origins.general.__contains__)  # those for particular packages come first
        if origins.default and origins.default in allowed and not origins.names_usual:
            own["default"] = as_own(origins.default)
        # uv takes a package from the first index that has it, and looks at the default one last.
        extra = [*map(as_own, allowed), *own["extra"]]
        return own | {
            "extra": [] if extra == [own["default"]] else extra,
            "links": [*self.pages, *own["links"]],
            "no_index": own["no_index"] or self.no_index,
        }


def _explained(reasons: Mapping[str, str], names: Sequence[str]) -> list[str]:
    """One line for each reason."""
    sharing: dict[str, list[str]] = {}
    for name in names:
        sharing.setdefault(without_login(reasons[name]), []).append(name)
    return [f"left out {listed(each, 20)}: {why}" for why, each in sharing.items()]


def only_plain(requirements: Iterable[object], problems: list[str] | None = None) -> list[str]:
    checked = {line: plain(line) for line in map(str, requirements)}
    if problems is not None:
        others = [one_line(without_login(line), 100) for line, safe in checked.items() if not safe]
        problems += [f"{line} is not a package in an index" for line in others]
    return list(dict.fromkeys(filter(None, checked.values())))
