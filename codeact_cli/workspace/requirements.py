"""Reads which Python packages a project needs, from requirements files and pyproject.toml.

Both `--with` and the preparation of a project read them here.
"""

import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from codeact_cli.core.errors import UsageError
from codeact_cli.core.text import decoded
from codeact_cli.workspace.folder import Folder

PROJECT_FILES = ("requirements.txt", "pyproject.toml")
# The groups and extras that are installed. Of two that conflict, the earlier wins.
FOR_TESTS = ("test", "tests", "testing", "dev", "develop", "development")
_LONGEST_FILE = 4 * 1024**2
_DEEPEST_INCLUDE = 8
_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[ =]*(.*)")
_LONG_OPTIONS = {
    "-c": "--constraint",
    "-e": "--editable",
    "-f": "--find-links",
    "-i": "--index-url",
    "-r": "--requirement",
}


class RequirementLine(NamedTuple):
    text: str
    option: str  # The long name of pip's option, which is empty for a plain requirement.
    value: str  # What follows the option, or else the whole requirement.


@dataclass
class Requirements:
    """Lines for pip. The project itself is left out, since it is in the workspace."""

    lines: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    elsewhere: list[str] = field(default_factory=list)  # pip would find others under these names

    def read(self, path: Path, workspace: Path) -> None:
        self._read(path, workspace, self.lines, 0)

    def _read(self, path: Path, workspace: Path, into: list[str], depth: int) -> None:
        inside = path.is_relative_to(workspace)
        try:
            with Folder(workspace).open(str(path)) if inside else path.open("rb") as file:
                text = decoded(file.read(_LONGEST_FILE))
            if path.suffix == ".toml":
                self._read_project(tomllib.loads(text))
                return
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}. Check --with.") from None
        except (ValueError, TypeError, AttributeError, LookupError) as error:
            raise UsageError(f"{path} is not a valid project file: {error}. Correct it.") from None

        for line in requirement_lines(text):
            names_file = (
                line.option in ("--requirement", "--constraint") and "://" not in line.value
            )
            is_local = line.option in ("", "--editable") and line.value.startswith((".", "file:"))
            if names_file and depth < _DEEPEST_INCLUDE:
                target = self.constraints if line.option == "--constraint" else into
                self._read(path.parent / line.value, workspace, target, depth + 1)
            elif not is_local:
                into.append(line.text)

    def _read_project(self, table: dict[str, Any]) -> None:
        project, tools = table.get("project", {}), table.get("tool", {})
        poetry, uv = tools.get("poetry", {}), tools.get("uv", {})
        names = names_for_tests(table)
        lines = [*of_project(table, names), *for_development(table, names)]
        elsewhere = set(map(package_name, uv.get("sources", {})))
        elsewhere.update(name for each in poetry_tables(poetry) for name, _ in named_sources(each))
        itself = package_name(project.get("name", ""))
        for line in lines:  # The list grows where a line such as `itself[docs]` stands for more.
            if not (name := package_name(line)):
                continue
            if name == itself:
                lines += [each for each in of_project(table, extras_in(line)) if each not in lines]
            elif name in elsewhere:
                self.elsewhere.append(name)
            else:
                self.lines.append(line)
        self.constraints += map(str, uv.get("constraint-dependencies", []))


def read_requirements(path: Path, workspace: Path) -> list[str]:
    found = Requirements()
    found.read(path, workspace)
    return found.lines


def requirement_lines(text: str) -> Iterator[RequirementLine]:
    """Parse a requirements file. Hashes are dropped, since one would make pip demand all."""
    for line in text.replace("\\\n", " ").splitlines():
        line = re.sub(r"(^|\s)#.*|\s--hash[= ]\S+", "", line).strip()
        if option := _OPTION.fullmatch(line):
            yield RequirementLine(line, _LONG_OPTIONS.get(option[1], option[1]), option[2])
        elif line:
            yield RequirementLine(line, "", line)


def package_name(requirement: str) -> str:
    """Return the name in its normal form. An option or an address has an empty one."""
    name = re.match(r"\w[\w.-]*+(?![:+/])", requirement)
    return re.sub(r"[-_.]+", "-", name[0]).lower() if name else ""


def extras_in(requirement: str) -> list[str]:
    listed = requirement.partition(";")[0].partition("[")[2].partition("]")[0]
    return listed.replace(",", " ").split()


def names_for_tests(table: dict[str, Any], of_tox_ini: Iterable[str] = ()) -> list[str]:
    """Name the extras and groups for tests: the usual ones, and those that tox or Hatch uses."""
    tools = table.get("tool", {})
    for_tox = tools.get("tox", {}).get("env_run_base", {})
    names = [*FOR_TESTS, *of_tox_ini]
    names += [*for_tox.get("extras", []), *for_tox.get("dependency_groups", [])]
    for environment in _hatch_environments(tools):
        names += environment.get("features", [])
    declared = [
        *table.get("project", {}).get("optional-dependencies", {}),
        *table.get("dependency-groups", {}),
    ]
    alike = [name for name in declared if "test" in name]
    if not any(name in names for name in alike):
        names += alike
    return [name for name in names if isinstance(name, str)]


def of_project(table: dict[str, Any], extras: Iterable[str]) -> Iterator[str]:
    """Yield what the project of a pyproject.toml needs, with these extras."""
    project = table.get("project", {})
    yield from project.get("dependencies", [])
    wanted = set(extras)
    usual = [name for name in FOR_TESTS if name in wanted]
    for extra in (*usual, *sorted(wanted.difference(usual))):
        yield from project.get("optional-dependencies", {}).get(extra, [])
    yield from of_poetry(table.get("tool", {}).get("poetry", {}).get("dependencies", {}))


def for_development(table: dict[str, Any], wanted: list[str]) -> Iterator[str]:
    """Yield the `wanted` groups of a pyproject.toml, and what its tools add for development."""
    groups, tools = table.get("dependency-groups", {}), table.get("tool", {})
    uv, poetry, tox = tools.get("uv", {}), tools.get("poetry", {}), tools.get("tox", {})
    default = uv.get("default-groups", [])
    yield from _of_groups(groups, [*wanted, *(groups if default == "all" else default)])
    for name in FOR_TESTS:
        yield from of_poetry(poetry.get("group", {}).get(name, {}).get("dependencies", {}))
        yield from tools.get("pdm", {}).get("dev-dependencies", {}).get(name, [])
    yield from of_poetry(poetry.get("dev-dependencies", {}))
    yield from uv.get("dev-dependencies", [])
    for line in tox.get("env_run_base", {}).get("deps", []):
        if isinstance(line, str) and line[:1].isalpha():
            yield line
    for environment in _hatch_environments(tools):
        yield from environment.get("dependencies", [])
        yield from environment.get("extra-dependencies", [])


def _hatch_environments(tools: dict[str, Any]) -> list[dict[str, Any]]:
    environments = tools.get("hatch", {}).get("envs", {})
    return [environments.get(name, {}) for name in ("hatch-test", *FOR_TESTS, "default")]


def _of_groups(groups: dict[str, Any], wanted: list[str]) -> Iterator[str]:
    """Yield the lines of the `wanted` dependency groups, and of the groups that they include.

    `packaging.dependency_groups` would refuse a whole group for one of PDM's `-e file:` lines.
    """
    names, seen = list(wanted), set()
    while names:
        name = names.pop(0)
        if isinstance(name, str) and name not in seen:
            seen.add(name)
            items = groups.get(name, [])
            yield from (item for item in items if isinstance(item, str))
            names = [item["include-group"] for item in items if isinstance(item, dict)] + names


def poetry_tables(poetry: dict[str, Any]) -> list[dict[str, Any]]:
    """Return each table of dependencies in `[tool.poetry]`."""
    owners = (poetry, *poetry.get("group", {}).values())
    return [*(each.get("dependencies", {}) for each in owners), poetry.get("dev-dependencies", {})]


def named_sources(table: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each package that Poetry or a Pipfile ties to an index, with that index's name."""
    for name, given in table.items():
        for wanted in given if isinstance(given, list) else [given]:
            index = isinstance(wanted, dict) and (wanted.get("source") or wanted.get("index"))
            if index and index.lower() != "pypi":
                yield package_name(name), index


def of_poetry(table: dict[str, Any]) -> Iterator[str]:
    """Yield a table of Poetry's dependencies as lines for pip. A Pipfile has the same form."""
    for name, given in table.items():
        for wanted in given if isinstance(given, list) else [given]:
            wanted = wanted if isinstance(wanted, dict) else {"version": wanted}
            if name == "python" or wanted.get("optional"):
                continue
            extras = f"[{','.join(wanted['extras'])}]" if wanted.get("extras") else ""
            bounds = re.findall(r"([<>=!~]+)([\d.*]+)", poetry_specifier(wanted.get("python", "")))
            markers = [f"python_full_version {sign} '{version}'" for sign, version in bounds]
            if wanted.get("markers"):
                markers.append(f"({wanted['markers']})")
            marker = f" ; {' and '.join(markers)}" if markers else ""
            if "path" in wanted:
                yield f"file:{wanted['path']}{extras}"
            elif address := source_address(wanted):
                yield f"{name}{extras} @ {address}{marker}"
            else:
                yield f"{name}{extras}{poetry_specifier(wanted.get('version', ''))}{marker}"


def poetry_specifier(given_range: str) -> str:
    """Translate Poetry's range. Of several it takes the last, since a specifier has no `or`."""
    parts = []
    for sign, version in re.findall(r"([<>=!~^]*)\s*(\d[\w.*+!]*)", given_range.rpartition("|")[2]):
        numbers = [int(number) for number in re.findall(r"(?:^|\.)(\d+)", version)]
        if sign in ("^", "~"):
            leading_zeros = next((i for i, number in enumerate(numbers) if number), len(numbers))
            kept = min(leading_zeros if sign == "^" else 1, len(numbers) - 1)
            ceiling = ".".join(map(str, [*numbers[:kept], numbers[kept] + 1]))
            parts += [f">={version}", f"<{ceiling}"]
        else:
            parts.append(f"{sign if sign.strip('=') else '=='}{version}")
    return ",".join(parts)


def source_address(source: dict[str, Any]) -> str | None:
    if "git" not in source:
        return source.get("url") and str(source["url"])
    revision = next((source[key] for key in ("rev", "tag", "branch", "ref") if key in source), "")
    folder = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
    return f"git+{source['git'].removeprefix('git+')}{f'@{revision}' if revision else ''}{folder}"
