"""Reads what a Python project declares, in the many places where that is done."""

import configparser
import contextlib
import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from codeact_cli.features.projects.language import ProjectFiles, inside, reading
from codeact_cli.features.projects.python.origins import Origins, locked_index
from codeact_cli.workspace.requirements import (
    FOR_TESTS,
    RequirementLine,
    for_development,
    names_for_tests,
    of_poetry,
    of_project,
    package_name,
    poetry_specifier,
    requirement_lines,
    source_address,
)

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
_PYTEST_SECTIONS = {"pytest.ini": "pytest", "tox.ini": "pytest", "setup.cfg": "tool:pytest"}
_PLUGIN_OPTIONS = {"pytest-cov": r"--cov\b", "pytest-xdist": r"(?<![\w-])(-n|--numprocesses)\b"}
_OTHER_THAN_PYPI = re.compile(r"://(?!pypi\.org/|files\.pythonhosted\.org/)")
# Such a line of tox's has a substitution, or is for some environments only.
_CONDITIONAL = re.compile(r"[{}]|^[\w!,.-]+\s*:\s")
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
        self._parsed_locks: dict[str, list[dict[str, Any]]] = {}
        for path, text in self._locks.items():
            if _OTHER_THAN_PYPI.search(text):  # Parsing every lock would slow down the start.
                self._read_locked_indexes(path)

    def _read_locked_indexes(self, path: str) -> None:
        with reading(path):
            for address in dict.fromkeys(map(locked_index, self._packages_in(path))):
                if address and address.startswith("http"):
                    self.origins.add_index(address, is_general=False)

    def _packages_in(self, path: str) -> list[dict[str, Any]]:
        if path not in self._parsed_locks:
            lock = tomllib.loads(self._locks[path])
            self._parsed_locks[path] = lock.get("package") or lock.get("packages") or []
        return self._parsed_locks[path]

    def locked(self) -> Iterator[str]:
        """Yield the locked versions. On the way, `origins` learns where each package is from."""
        for path in self._locks:
            with reading(path):
                packages = self._packages_in(path)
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
        tox = self._ini(f"{root}/tox.ini")
        with reading(f"{root}/pyproject.toml"):
            tools = table.setdefault("tool", {})
            tools.setdefault("tox", self._files.table(f"{root}/tox.toml"))
            names = names_for_tests(table, _extras_and_groups(tox))
            self._read_project(root, set(names))
            for line in for_development(table, names):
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
        of_tox = tox.get("testenv", "deps", fallback="").replace("{toxinidir}", ".")
        for each in requirement_lines(of_tox):
            if not _CONDITIONAL.search(each.text):
                self._read_line(root, each, self.requirements)
        self._read_tests_require(root)
        with reading(f"{root}/pyproject.toml"):
            self._read_pytest_plugins(root, tools.get("pytest", {}))

    def _ini(self, path: str) -> configparser.RawConfigParser:
        parser = configparser.RawConfigParser(strict=False)
        with contextlib.suppress(configparser.Error):
            parser.read_string(self._files.text(path))
        return parser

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
            if own_name:
                self.names.add(own_name)
            self._read_python(project, poetry, script + config)
            self.origins.read_uv(uv)
            self.origins.read_poetry(poetry)
            self.origins.read_pdm(tools.get("pdm", {}))
            self._read_uv(folder, uv)
            for line in of_project(table, extras):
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

    def _read_tests_require(self, root: str) -> None:
        """Older projects list their tests' needs in `tests_require`, which no installer reads."""
        script = self._files.text(f"{root}/setup.py")
        for listed in re.findall(r"(?i)tests?_require\w{0,5} ?= ?\[([^]]{0,2000})\]", script):
            self.requirements += re.findall(r"""["'](\w[\w.<>=!~, -]*)["']""", listed)
        listed = self._ini(f"{root}/setup.cfg").get("options", "tests_require", fallback="")
        self.requirements += [line.text for line in requirement_lines(listed)]

    def _read_pytest_plugins(self, root: str, of_pyproject: dict[str, Any]) -> None:
        """Add the plug-ins that pytest's settings rely on, which projects often do not declare."""
        settings = [of_pyproject, of_pyproject.get("ini_options", {})]
        for name, section in _PYTEST_SECTIONS.items():
            parser = self._ini(f"{root}/{name}")
            if parser.has_section(section):
                settings.append(parser[section])
        if any("asyncio_mode" in each for each in settings):
            self.requirements.append("pytest-asyncio")
        options = " ".join(str(each.get("addopts", "")) for each in settings)
        for plugin, option in _PLUGIN_OPTIONS.items():
            if re.search(option, options):
                self.requirements.append(plugin)

    def _read_requirements(self, path: str, into: list[str]) -> None:
        if path not in self._seen:
            self._seen.add(path)
            for line in requirement_lines(self._files.text(path)):
                self._read_line(os.path.dirname(path) or ".", line, into)

    def _read_line(self, folder: str, line: RequirementLine, into: list[str]) -> None:
        option, value = line.option, line.value
        if option in ("--requirement", "--constraint"):
            target = self.constraints if option == "--constraint" else into
            if path := self._inside(folder, value):
                self._read_requirements(path, target)
        elif option in ("--index-url", "--extra-index-url"):
            self.origins.add_index(value, is_default=option == "--index-url")
        elif option == "--no-index":
            self.no_index = True
        elif option == "--find-links" and "://" in value:
            self.pages.append(value)
            self.origins.general.append(value)
        elif option == "--find-links":
            found = self._files.matching(f"{self._inside(folder, value)}/*.whl")
            self.wheels += [path for path in found if self._files.data(path, is_lock=True)]
        elif into is self.constraints and not option:
            into.append(value)
        elif into is self.requirements and option in ("", "--editable"):
            self._add(".", value)  # pip takes a path from where it runs, not from the file.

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
        if not found:
            self.outside.append(path)
        return found


def _extras_and_groups(tox: configparser.RawConfigParser) -> Iterator[str]:
    """Yield those that a tox.ini installs in every environment."""
    for key in ("extras", "dependency_groups"):
        listed = tox.get("testenv", key, fallback="").replace(",", "\n")
        yield from re.findall(r"(?m)^\s*([\w-]+)\s*$", listed)
