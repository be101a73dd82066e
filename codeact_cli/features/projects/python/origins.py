"""Where a project says that its packages come from.

Anybody may publish a package under the name of a private one. So a package whose own source cannot
be reached is left out, and is never looked for in another index.
"""

import fnmatch
from collections.abc import Collection, Iterable
from typing import Any
from urllib.parse import urlsplit

from codeact_cli.workspace.requirements import (
    named_sources,
    package_name,
    poetry_tables,
    source_address,
)

USUAL = ""  # stands for the public index, or for the user's own in its place
_PUBLIC_HOSTS = ("pypi.org", "pypi.python.org")
# These are the same everywhere and in no lock, and without them no project is built or tested.
_TOOLS = """cython editables flit-core hatch-vcs hatchling maturin meson-python pdm-backend pip
    poetry-core pytest scikit-build-core setuptools setuptools-scm uv-build wheel""".split()  # noqa: SIM905


def index_at(address: str) -> str:
    return USUAL if urlsplit(address).hostname in _PUBLIC_HOSTS else address


def locked_index(package: dict[str, Any]) -> str | None:
    """Return the index that a package's entry names, in a lock of uv or Poetry or a pylock.toml."""
    source = package.get("source", {})
    if source.get("type") == "legacy":
        return str(source["url"])
    index: str | None = source.get("registry") or package.get("index")
    return index


class Origins:
    def __init__(self) -> None:
        self.indexes: list[str] = []  # all that the project names
        self.general: list[str] = []  # the indexes and pages of links that may supply any package
        self.default: str | None = None  # the index that takes the place of the usual one
        self.names_usual = False  # whether the usual one is asked for beside that
        self.own: set[str] = set()  # the names of the projects in the workspace
        self._by_name: dict[str, str] = {}
        self._index_names: dict[str, str] = {}  # of packages, or of PDM's patterns for them
        self._places: dict[str, str] = {}  # the address or path of each package that has one

    def add_index(
        self, address: str, name: str = "", *, is_general: bool = True, is_default: bool = False
    ) -> None:
        address = self._by_name[name] = index_at(address)
        if address == USUAL:
            self.names_usual |= is_general
            return
        self.indexes.append(address)
        self.general += [address] if is_general else []
        if is_general and is_default:
            self.default = self.default or address

    def add_place(self, package: str, place: str) -> None:
        self._places[package_name(package)] = place

    def read_uv(self, settings: dict[str, Any]) -> None:
        for index in settings.get("index", []):
            self.add_index(
                index["url"],
                index.get("name", ""),
                is_general=not index.get("explicit"),
                is_default=bool(index.get("default")),
            )
        for table in (settings, settings.get("pip", {})):
            if "index-url" in table:
                self.add_index(table["index-url"], is_default=True)
            for address in table.get("extra-index-url", []):
                self.add_index(address)
        for package, sources in settings.get("sources", {}).items():
            for source in sources if isinstance(sources, list) else [sources]:
                if "index" in source:
                    self._index_names.setdefault(package_name(package), source["index"])
                else:
                    place = source_address(source) or source.get("path", "the workspace")
                    self.add_place(package, place)

    def read_poetry(self, poetry: dict[str, Any]) -> None:
        for source in poetry.get("source", []):
            # Poetry turns to a supplemental source only for what the others do not have.
            priority = source.get("priority", "primary")
            is_first = priority not in ("explicit", "supplemental")
            address = source.get("url", USUAL)
            self.add_index(address, source["name"], is_general=is_first, is_default=is_first)
        for table in poetry_tables(poetry):
            self._read_dependencies(table)

    def read_pdm(self, pdm: dict[str, Any]) -> None:
        for source in pdm.get("source", []):
            name = source["name"]
            if "url" in source:  # or else it is in the user's settings for PDM
                is_general = "*" not in source.get("exclude_packages", [])
                self.add_index(
                    source["url"], name, is_general=is_general, is_default=name == "pypi"
                )
            for pattern in source.get("include_packages", []):
                self._index_names[pattern.lower().replace("_", "-").replace(".", "-")] = name

    def read_pipfile(self, pipfile: dict[str, Any]) -> None:
        for number, source in enumerate(pipfile.get("source", [])):
            self.add_index(
                source["url"], source.get("name", ""), is_general=not number, is_default=True
            )
        for kind in ("packages", "dev-packages"):
            self._read_dependencies(pipfile.get(kind, {}))

    def read_locked(self, lock_name: str, package: dict[str, Any]) -> None:
        """What the project declares comes first, since its lock may be out of date."""
        source = package.get("source", {})
        direct = package.get("vcs") or package.get("archive") or package.get("directory") or {}
        if index := locked_index(package):
            place = index_at(index)
        elif source or direct or package.keys() & {"git", "url", "path"}:
            given, keys = package | source | direct, ("git", "url", "path", "editable", "directory")
            place = next((given[key] for key in keys if key in given), "the workspace")
        elif lock_name == "poetry.lock":
            place = USUAL
        else:
            return
        self._places.setdefault(package_name(package["name"]), str(place))

    def place_of(self, package: str) -> str | None:
        """None if the project does not say."""
        for pattern, name in self._index_names.items():
            if fnmatch.fnmatchcase(package, pattern):
                return self._by_name.get(name, f"the index called {name}")
        return self._places.get(package)

    def tied(self, wanted: Iterable[str]) -> dict[str, str]:
        """Each package that has a source of its own, among those known here or `wanted`."""
        names = filter(package_name, (*self._index_names, *self._places, *wanted))
        plain = sorted(name for name in set(names) if name == package_name(name))
        return {name: place for name in plain if (place := self.place_of(name))}

    def out_of_reach(self, wanted: Collection[str], allowed: Collection[str]) -> dict[str, str]:
        """Each package that no allowed index may supply, with the reason."""
        found = {
            name: f"it comes from {place}"
            for name, place in self.tied(wanted).items()
            # A build tool may itself depend on an earlier release of the project.
            if name in wanted or name not in self.own
            if place not in allowed or place not in self.indexes
        }
        if closed := [each for each in self.general if each not in allowed]:
            unplaced = [x for x in wanted if x and x not in _TOOLS and self.place_of(x) is None]
            found |= dict.fromkeys(unplaced, f"it may come from {closed[0]}")
        return found

    def _read_dependencies(self, table: dict[str, Any]) -> None:
        self._index_names.update(named_sources(table))
        for package, wanted in table.items():
            if isinstance(wanted, dict) and (place := source_address(wanted) or wanted.get("path")):
                self.add_place(package, place)
