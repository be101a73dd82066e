"""Reads what a Python project declares, in the many places where that is done."""

import configparser
import contextlib
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from codeact_cli.features.projects.language import ProjectFiles, inside, reading
from codeact_cli.features.projects.python.origins import Origins
from codeact_cli.workspace.requirements import (
    of_groups_named,
    of_poetry,
    package_name,
    poetry_specifier,
    source_address,
)

# The groups and extras that are installed. Of two that conflict, the earlier wins.
FOR_TESTS = ("test", "tests", "testing", "dev", "develop", "development")
_REQUIREMENTS = (
    *("requirements.txt", "requirements/base.txt", "requirements/common.txt"),
    *(
        pattern.format(name)
        for name in FOR_TESTS
        for pattern in ("requirements[-_.]{}.txt", "{}[-_]requirements.txt", "requirements/{}.txt")
    ),
    *("tests/requirements.txt", "test/requirements.txt"),
)
MANIFESTS = ("pyproject.toml", "setup.py", "Pipfile", "*requirements*.txt", "requirements/*.txt")
_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
_PLUGINS = {
    "pytest-asyncio": r"(?m)^asyncio_mode\b",
    "pytest-cov": r"(?s)addopts.{0,300}--cov\b",
    "pytest-xdist": r"""addopts.*[\s"'](-n|--numprocesses)\b""",
}
_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[ =]*(.*)")
_LOCKED_INDEX = re.compile(r"""(?:registry|\nindex|"legacy"\s+url) ?= ?["'](http[^"']+)""")
_WITH_EXTRAS = re.compile(r"(.*?)(?:\[([\w, .-]*)\])?")


@dataclass
class LocalProject:
    """One that is built from the workspace."""

    extras: set[str]
    build_requirements: list[str]
    is_editable: bool = True


class Declarations:
    """Requirements are as the project wrote them, and not yet fit to be given to any tool."""

    def __init__(self, files: ProjectFiles, roots: list[str]) -> None:
        self._files = files
        self.requirements: list[str] = []
        self.constraints: list[str] = []
        self.overrides: list[str] = []
        self.origins = Origins()
        self.no_index = False
        self.pages: list[str] = []  # of links to packages
        self.wheels: list[str] = []  # in the workspace
        self.projects: dict[str, LocalProject] = {}
        self.names = self.origins.own  # of those projects
        self.sources: dict[str, str] = {}  # the address of a package that is in no index
        self.python = ""  # a specifier
        self.outside: list[str] = []  # paths that cannot be followed
        self._seen: set[str] = set()
        for root in roots:
            self._read_root(root)
        paths = [f"{root}/{name}" for root in roots for name in _LOCKS]
        self._locks = {path: text for path in paths if (text := files.text(path, is_lock=True))}
        for path, text in self._locks.items():
            with reading(path):
                for address in dict.fromkeys(map("".join, _LOCKED_INDEX.findall(text))):
                    self.origins.add_index(address, is_general=False)

    def locked(self) -> Iterator[str]:
        """The locked versions. On the way, `origins` learns where each package is from."""
        for path, text in self._locks.items():
            with reading(path):
                lock = tomllib.loads(text)
                packages = lock.get("package") or lock.get("packages") or []
                names = [package["name"] for package in packages]
                for package in packages:
                    self.origins.read_locked(os.path.basename(path), package)
                    forks = " or ".join(f"({x})" for x in package.get("resolution-markers", []))
                    marker = forks or package.get("marker") or package.get("markers")
                    pin = f"{package['name']}=={package.get('version')}"
                    if "version" in package and names.count(package["name"]) == 1:
                        yield pin
                    elif "version" in package and isinstance(marker, str):
                        yield f"{pin}; {marker}"

    def _read_root(self, root: str) -> None:
        table = self._files.table(f"{root}/pyproject.toml")
        tox = configparser.RawConfigParser(strict=False)
        with contextlib.suppress(configparser.Error):
            tox.read_string(self._files.text(f"{root}/tox.ini"))
        with reading(f"{root}/pyproject.toml"):
            tools = table.setdefault("tool", {})
            tools.setdefault("tox", self._files.table(f"{root}/tox.toml"))
            names = _names_for_tests(table, tox)
            self._read_project(root, set(names))
            for line in _for_development(table, names):
                self._add(root, line)
        for path in (p for each in _REQUIREMENTS for p in self._files.matching(f"{root}/{each}")):
            self._read_requirements(path, self.requirements)
        pipfile = self._files.table(f"{root}/Pipfile")
        with reading(f"{root}/uv.toml"):
            self.origins.read_uv(self._files.table(f"{root}/uv.toml"))
        with reading(f"{root}/Pipfile"):
            self.origins.read_pipfile(pipfile)
            for kind in ("packages", "dev-packages"):
                for line in of_poetry(pipfile.get(kind, {})):
                    self._add(root, line)
        for line in tox.get("testenv", "deps", fallback="").splitlines():
            self._read_line(root, line.replace("{toxinidir}", "."), self.requirements, of_tox=True)
        self._read_undeclared(root)

    def _read_project(self, folder: str, extras: set[str]) -> None:
        if folder in self.projects:
            self.projects[folder].extras |= extras
        if (key := f"{folder}[{sorted(extras)}]") in self._seen:
            return
        self._seen.add(key)
        table = self._files.table(f"{folder}/pyproject.toml")
        script, config = (self._files.text(f"{folder}/setup.{end}") for end in ("py", "cfg"))
        with reading(f"{folder}/pyproject.toml"):
            project, tools = table.get("project", {}), table.get("tool", {})
            poetry, uv = tools.get("poetry", {}), tools.get("uv", {})
            system = table.get("build-system", {})
            is_package = bool(
                script or "build-backend" in system or (system and (project or config))
            )
            if uv.get("package", poetry.get("package-mode", is_package)):
                needs = [*map(str, system.get("requires", ["setuptools"]))]
                # Meson's editable builds run the compiler, in the tree, at each import.
                is_editable = system.get("build-backend") != "mesonpy"
                self.projects.setdefault(folder, LocalProject(extras, needs, is_editable))
            own_name = package_name(project.get("name") or poetry.get("name") or "")
            self.names.update([own_name] if own_name else [])
            self._read_python(project, poetry, script + config)
            self.origins.read_uv(uv)
            self.origins.read_poetry(poetry)
            self.origins.read_pdm(tools.get("pdm", {}))
            self._read_uv(folder, uv)
            for line in (
                *_of_project(project, extras),
                *of_poetry(poetry.get("dependencies", {})),
            ):
                self._add(folder, line)

    def _read_python(self, project: dict[str, Any], poetry: dict[str, Any], setup: str) -> None:
        in_setup = re.search(r"""python_requires\s*=\s*["']?([<>=!~][<>=!~\d.*, ]+)""", setup)
        given_range = poetry_specifier(poetry.get("dependencies", {}).get("python", ""))
        asked = project.get("requires-python") or given_range or (in_setup[1] if in_setup else "")
        self.python = self.python or str(asked)

    def _read_uv(self, folder: str, uv: dict[str, Any]) -> None:
        self.constraints += map(str, uv.get("constraint-dependencies", []))
        self.overrides += map(str, uv.get("override-dependencies", []))
        for pattern in uv.get("workspace", {}).get("members", []):
            for path in self._files.matching(f"{inside(folder, pattern)}/pyproject.toml"):
                self._read_project(os.path.dirname(path) or ".", set(FOR_TESTS))
        for name, source in uv.get("sources", {}).items():
            source = source[0] if isinstance(source, list) else source
            if "path" in source:
                self._add_path(folder, source["path"])
            elif address := source_address(source):
                self.sources[package_name(name)] = address

    def _read_undeclared(self, root: str) -> None:
        """What no installer reads: `tests_require`, and plug-ins that pytest is set up to use."""
        names = ("pyproject.toml", "pytest.ini", "setup.cfg", "setup.py", "tox.ini")
        text = "\n".join(self._files.text(f"{root}/{name}") for name in names)
        for listed in re.findall(r"(?i)tests?_require\w{0,5} ?= ?\[([^]]{0,2000})\]", text):
            self.requirements += re.findall(r"""["'](\w[\w.<>=!~, -]*)["']""", listed)
        for listed in re.findall(
            r"(?m)^tests_require ?=((?:.*\n[ \t])*.*)", self._files.text(f"{root}/setup.cfg")
        ):
            self.requirements += filter(None, map(str.strip, listed.splitlines()))
        self.requirements += [name for name, sign in _PLUGINS.items() if re.search(sign, text)]

    def _read_requirements(self, path: str, into: list[str]) -> None:
        if path not in self._seen:
            self._seen.add(path)
            for line in re.sub(r"\\\r?\n", " ", self._files.text(path)).splitlines():
                self._read_line(os.path.dirname(path) or ".", line, into)

    def _read_line(self, folder: str, line: str, into: list[str], of_tox: bool = False) -> None:
        line = re.sub(r"(^|\s)#.*|\s--hash[= ]\S+", "", line).strip()
        # Of tox's lines, only those that every environment gets.
        if not line or (of_tox and re.search(r"[{}]|^[\w!,.-]+\s*:\s", line)):
            return
        flag, value = option.groups() if (option := _OPTION.fullmatch(line)) else ("", line)
        if flag in ("-r", "--requirement", "-c", "--constraint"):
            if path := self._inside(folder, value):
                self._read_requirements(
                    path, self.constraints if flag in "-c --constraint" else into
                )
        elif flag in ("-i", "--index-url", "--extra-index-url"):
            self.origins.add_index(value, is_default=flag != "--extra-index-url")
        elif flag == "--no-index":
            self.no_index = True
        elif flag in ("-f", "--find-links") and "://" in value:
            self.pages.append(value)
            self.origins.general.append(value)
        elif flag in ("-f", "--find-links"):
            found = self._files.matching(f"{self._inside(folder, value)}/*.whl")
            self.wheels += [path for path in found if self._files.data(path, is_lock=True)]
        elif into is self.constraints:
            into += [] if flag else [line]
        elif flag in ("", "-e", "--editable"):
            self._add(".", value)  # pip takes a path from where it runs, not from the file

    def _add(self, folder: str, line: str) -> None:
        if named := re.match(r"(?:-e )?([\w.-]+)(?:\[.*?\])?\s*@\s*(\S+)", line):
            self.origins.add_place(named[1], named[2])
        local = re.fullmatch(r"(?:-e )?(?:[\w.-]+\s*@\s*)?(?:file:|(?=[./]))([^;#]*).*", line)
        if local or re.fullmatch(r"[\w./+-]+\.whl|[\w-]+/[\w./-]*", line):
            self._add_path(folder, local[1].strip() if local else line)
        else:
            self.requirements.append(line)

    def _add_path(self, folder: str, given: str) -> None:
        parts = _WITH_EXTRAS.fullmatch(given)
        if not parts or not (path := self._inside(folder, parts[1])):
            return
        if not path.endswith(".whl"):
            self._read_project(path, set(re.findall(r"[\w.-]+", parts[2] or "")))
        elif self._files.data(path, is_lock=True):
            self.wheels.append(path)
            self.origins.add_place(os.path.basename(path).partition("-")[0], path)
            self.requirements.append("==".join(os.path.basename(path).split("-")[:2]))

    def _inside(self, folder: str, path: str) -> str | None:
        found = None if "://" in path else inside(folder, path)
        self.outside += [] if found else [path]
        return found


def _of_project(project: dict[str, Any], extras: Iterable[str]) -> Iterator[str]:
    yield from project.get("dependencies", [])
    for extra in sorted(extras, key=lambda name: (*FOR_TESTS, name).index(name)):
        yield from project.get("optional-dependencies", {}).get(extra, [])


def _names_for_tests(table: dict[str, Any], tox: configparser.RawConfigParser) -> list[str]:
    """Of extras and groups: the usual ones, and those that tox or Hatch installs for tests."""
    names, tools = list(FOR_TESTS), table["tool"]
    for key in ("extras", "dependency_groups"):
        names += re.findall(
            r"(?m)^\s*([\w-]+)\s*$", tox.get("testenv", key, fallback="").replace(",", "\n")
        )
        names += tools["tox"].get("env_run_base", {}).get(key, [])
    for environment in _of_hatch(tools):
        names += environment.get("features", [])
    declared = [
        *table.get("project", {}).get("optional-dependencies", {}),
        *table.get("dependency-groups", {}),
    ]
    alike = [name for name in declared if "test" in name]
    names += alike if not set(alike).intersection(names) else []
    return [name for name in names if isinstance(name, str)]


def _of_hatch(tools: dict[str, Any]) -> list[dict[str, Any]]:
    environments = tools.get("hatch", {}).get("envs", {})
    return [environments.get(name, {}) for name in ("hatch-test", *FOR_TESTS, "default")]


def _for_development(table: dict[str, Any], wanted: list[str]) -> Iterator[str]:
    groups, tools = table.get("dependency-groups", {}), table.get("tool", {})
    uv, poetry, tox = tools.get("uv", {}), tools.get("poetry", {}), tools.get("tox", {})
    for_tox = tox.get("env_run_base", {})
    names = list(wanted)
    names += groups if (default := uv.get("default-groups", [])) == "all" else default
    yield from of_groups_named(table, names)
    for name in FOR_TESTS:
        yield from of_poetry(poetry.get("group", {}).get(name, {}).get("dependencies", {}))
        yield from tools.get("pdm", {}).get("dev-dependencies", {}).get(name, [])
    yield from of_poetry(poetry.get("dev-dependencies", {}))
    yield from uv.get("dev-dependencies", [])
    yield from (x for x in for_tox.get("deps", []) if isinstance(x, str) and x[:1].isalpha())
    for of_hatch in _of_hatch(tools):
        yield from (*of_hatch.get("dependencies", []), *of_hatch.get("extra-dependencies", []))
