"""Finds the versions of the tools that a project names, and fetches them from conda-forge.

The host only downloads and unpacks them, for Linux whatever it is itself. It runs none of them.
"""

import contextlib
import functools
import json
import os
import re
import sys
import tomllib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from codeact_cli.core.errors import CodeactError
from codeact_cli.core.text import listed, one_line
from codeact_cli.features.projects import cache
from codeact_cli.features.projects.ecosystems import Tool
from codeact_cli.features.projects.indexes.addresses import without_login
from codeact_cli.features.projects.layout import TOOLCHAINS
from codeact_cli.features.projects.project_files import Part, ProjectFiles, value_at
from codeact_cli.workspace.copying import remove_tree

_OF_MISE = ("mise.local.toml", "mise.toml", ".mise.toml", "mise/config.toml", ".config/mise.toml")
_NUMBER = re.compile(r"(?:^|[^a-z\d.]|\b(?:v|go))(\d+(?:\.\d+)*)")
_NEWEST = ("", "latest", "stable", "system", "node", "lts", "lts/*")
_LTS_NAMES = {"gallium": "16", "hydrogen": "18", "iron": "20", "jod": "22", "krypton": "24"}
_PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
_SYSTEM = {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}  # the least that a sandbox has
# conda's Go and Ruby call the compiler by such names, and the sandbox's own will do.
_COMPILERS = ("cc", "gcc", "c++", "g++", "cpp", "ar", "as", "ld", "nm", "ranlib", "strip")
_FACTS = "codeact.json"


class PreparationError(CodeactError):
    """This is never fatal: it is reported, and the session goes on."""


class WantedTool(NamedTuple):
    name: str
    version: str = ""  # the numbers that it must start with, or else the least that will do
    is_minimum: bool = False
    usual: str = ""
    as_written: str = ""  # by the project


class Toolchain(NamedTuple):
    programs: str  # a folder in the sandbox, with a link to each
    problems: list[str]


def wanted_version(tool: Tool, part: Part) -> WantedTool:
    for said, is_minimum in _versions_named(tool, part):
        said = one_line(said, 40).strip().lower()
        number = _NUMBER.search(_LTS_NAMES.get(said.removeprefix("lts/"), said))
        if said not in _NEWEST:
            is_dated = said.startswith("nightly")
            version = number[1] if number and not is_dated else ""
            return WantedTool(tool.name, version, is_minimum, tool.usual, said)
    return WantedTool(tool.name, usual=tool.usual)


def _versions_named(tool: Tool, part: Part) -> Iterator[tuple[str, bool]]:
    for root in dict.fromkeys([part.root, "."]):
        for name in (tool.name, *tool.known_as):
            if said := _of_version_managers(part.files, root, name):
                yield said, False
        for place in tool.versions:
            if said := part.files.said_at(root, place):
                yield said, place.is_minimum


def _of_version_managers(files: ProjectFiles, root: str, name: str) -> str | None:
    for file in _OF_MISE:
        said = value_at(files.table(f"{root}/{file}"), f"tools.{name}")
        said = said[0] if said and isinstance(said, list) else said
        if said := said.get("version") if isinstance(said, dict) else said:
            return str(said)
    lines = (line.split() for line in files.text(f"{root}/.tool-versions").splitlines())
    return next((words[1] for words in lines if len(words) > 1 and words[0] == name), None)


def users_rust(wanted: WantedTool) -> Path | None:
    """Return rustup's folder for that version, which saves a large download. This blocks."""
    rustup = Path(os.environ.get("RUSTUP_HOME") or os.path.expanduser("~/.rustup"))
    with contextlib.suppress(OSError, ValueError, KeyError):
        settings = tomllib.loads((rustup / "settings.toml").read_text())
        name = wanted.as_written or settings["default_toolchain"]
        for folder in sorted((rustup / "toolchains").iterdir(), reverse=True):
            is_named = re.fullmatch(rf"{re.escape(name)}(\.\d+)?(-[a-z].*)?", folder.name)
            if is_named and sys.platform == "linux" and (folder / "bin/cargo").exists():
                return folder.resolve()
    return None


class Toolchains:
    def __init__(
        self,
        own: cache.WorkspaceCache,
        machine: str,
        channel: str,
        on_progress: Callable[[str], None],
    ) -> None:
        """`machine` is the sandbox's, as `uname -m` gives it."""
        self._cache = own
        self._machine = machine
        self._channel = channel
        self._on_progress = on_progress

    async def fetch(self, tools: Sequence[WantedTool]) -> Toolchain:
        """Return the tools in one environment. A missing version gives way to the nearest."""
        asked = [tool._replace(as_written="") for tool in tools]
        name = f"{tools[0].name}-{cache.digest(asked, self._machine, self._channel)}"
        folder = await self._cache.shared(name, lambda made: self._fill(made, name, tools))
        versions = cache.read_record(folder / _FACTS)
        problems = [
            f"{tool.name} is {versions[tool.name]}, as {tool.as_written} cannot be had"
            for tool in tools
            if tool.as_written and not _is_met(tool, versions[tool.name])
        ]
        return Toolchain(f"{TOOLCHAINS}/{name}/programs", problems)

    async def _fill(self, folder: Path, name: str, tools: Sequence[WantedTool]) -> None:
        names = [tool.name for tool in tools]
        self._on_progress(f"Fetching {listed(names)}, once")
        try:
            records = await self._solve(tools)
            megabytes = sum(record.size or 0 for record in records) / 1e6
            self._on_progress(f"Fetching {listed(names)}, once ({megabytes:.0f} MB)")
            await self._install(records, folder, f"{TOOLCHAINS}/{name}")
        except PreparationError:
            raise
        except Exception as error:  # rattler's errors have no base of their own.
            cause = one_line(without_login(str(error)), 300)
            raise PreparationError(f"{listed(names)} could not be fetched: {cause}") from None
        versions = {each.name.normalized: str(each.version) for each in records}
        cache.write_record(folder / _FACTS, versions)
        self._link_programs(folder, names)
        remove_tree(folder / "conda-meta")  # It has the channel's address, and so maybe a login.

    @property
    def _platforms(self) -> list[Any]:
        if self._machine not in _PLATFORMS:
            raise PreparationError(f"there are no toolchains for {self._machine}")
        return [_PLATFORMS[self._machine], "noarch"]

    async def _solve(self, tools: Sequence[WantedTool]) -> list[Any]:
        import rattler.exceptions  # It is large, and most launches fetch nothing.

        gateway = rattler.Gateway(cache_dir=cache.folder_of("channels") / "repodata")
        specs = []
        for tool in tools:
            found = await gateway.query([self._channel], self._platforms, [tool.name], False)
            versions = {str(record.version) for source in found for record in source}
            specs.append(f"{tool.name} {_choose(tool, versions)}")
        system = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in _SYSTEM.items()
        ]
        solve = functools.partial(
            rattler.solve,
            [self._channel],
            gateway=gateway,
            platforms=self._platforms,
            virtual_packages=system,
            add_pip_as_python_dependency=tools[0].name == "python",
        )
        # A tool may be built for other versions of its runtime. What nobody named gives way first.
        named = [spec if x.version else x.name for spec, x in zip(specs, tools, strict=True)]
        for attempt in (specs, named):
            with contextlib.suppress(rattler.exceptions.SolverError):
                return await solve(attempt)
        return await solve([specs[0], *(tool.name for tool in tools[1:])])

    async def _install(self, records: list[Any], folder: Path, place: str) -> None:
        import rattler

        await rattler.install(
            records,
            folder,
            cache_dir=folder.with_name("packages"),
            platform=rattler.Subdir(self._platforms[0]),
            execute_link_scripts=False,
            show_progress=False,
            alternative_target_prefix=place,
        )

    def _link_programs(self, folder: Path, packages: Sequence[str]) -> None:
        """Only these packages' programs go on PATH. Their dependencies' would hide the image's."""
        (programs := folder / "programs").mkdir()
        for path in folder.glob("conda-meta/*.json"):
            if (package := json.loads(path.read_bytes()))["name"] in packages:
                for file in map(Path, package["files"]):
                    if file.parent == Path("bin") and not (programs / file.name).is_symlink():
                        (programs / file.name).symlink_to(".." / file)
        for name in _COMPILERS:
            (programs / f"{self._machine}-conda-linux-gnu-{name}").symlink_to(f"/usr/bin/{name}")


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def _starts_with(version: str, start: str) -> bool:
    return f"{version}.".startswith(f"{start}.")


def _is_met(tool: WantedTool, version: str) -> bool:
    if tool.is_minimum:
        return _numbers(version) >= _numbers(tool.version)
    return _starts_with(version, tool.version)


def _choose(tool: WantedTool, versions: set[str]) -> str:
    """Return a constraint for the version that is asked for, or else for the nearest."""
    releases = sorted((x for x in versions if re.fullmatch(r"[\d.]+", x)), key=_numbers)
    if not releases:
        raise PreparationError(f"conda-forge has no package named {tool.name}")
    least = _numbers(tool.version)
    if tool.is_minimum or not tool.version:
        usual = [x for x in releases if _starts_with(x, tool.usual) and _numbers(x) >= least]
        return f"=={usual[-1]}" if usual else "*"
    if named := [each for each in releases if _starts_with(each, tool.version)]:
        return f"=={named[-1]}"
    later = [each for each in releases if _numbers(each) > least]
    return f"=={later[0] if later else releases[-1]}"
