"""Reads which Python packages a project needs."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from codeact_cli.core.errors import UsageError
from codeact_cli.workspace.folder import Folder

PROJECT_FILES = ("requirements.txt", "pyproject.toml")
_FOR_TESTS = ("dev", "test", "tests", "testing")
_LONGEST_FILE = 4 * 1024**2


@dataclass
class Requirements:
    """As lines for pip. The project itself is left out, since it is in the workspace."""

    lines: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    elsewhere: list[str] = field(default_factory=list)  # names for which pip would find another

    def read(self, path: Path, workspace: Path) -> None:
        self._read(path, workspace, self.lines, 0)

    def _read(self, path: Path, workspace: Path, into: list[str], depth: int) -> None:
        inside = path.is_relative_to(workspace)
        try:
            with Folder(workspace).open(str(path)) if inside else path.open("rb") as file:
                text = file.read(_LONGEST_FILE).decode("utf-8-sig")
            if path.suffix == ".toml":
                self._read_project(tomllib.loads(text))
                return
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}. Check --with.") from None
        except UnicodeError:
            raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except (ValueError, TypeError, AttributeError, LookupError) as error:
            raise UsageError(f"{path} is not a valid project file: {error}. Correct it.") from None

        for line in re.sub(r"\\\r?\n", " ", text).splitlines():
            # One hash would demand them of all.
            line = re.sub(r"(^|\s)#.*|\s+--hash[= ]\S+", "", line).strip()
            included = re.fullmatch(r"(-r|--requirement|-c|--constraint)[ =]*(.+)", line)
            if included and "://" not in line and depth < 8:
                is_limit = included[1] in ("-c", "--constraint")
                target = self.constraints if is_limit else self.lines
                self._read(path.parent / included[2], workspace, target, depth + 1)
            elif line and not re.match(r"(-e|--editable)?[ =]*(\.|file:)", line):
                into.append(line)

    def _read_project(self, table: dict[str, Any]) -> None:
        project, tools = table.get("project", {}), table.get("tool", {})
        poetry, uv = tools.get("poetry", {}), tools.get("uv", {})
        extras = project.get("optional-dependencies", {})
        of_groups = [poetry.get("group", {}).get(name, {}) for name in _FOR_TESTS]
        tables = [each.get("dependencies", {}) for each in (poetry, *of_groups)]
        tables.append(poetry.get("dev-dependencies", {}))
        lines = [*project.get("dependencies", []), *uv.get("dev-dependencies", [])]
        lines += [line for name in _FOR_TESTS for line in extras.get(name, [])]
        lines += of_groups_named(table, _FOR_TESTS)
        lines += [line for each in tables for line in of_poetry(each)]
        elsewhere = set(map(package_name, uv.get("sources", {})))
        elsewhere.update(name for each in tables for name, _ in named_sources(each))
        itself = package_name(project.get("name", ""))
        for line in lines:  # grows, where a line such as `itself[docs]` stands for more
            if not (name := package_name(line)):
                continue
            if name == itself:
                more = [x for extra in extras_in(line) for x in extras.get(extra, [])]
                lines += [each for each in more if each not in lines]
            elif name in elsewhere:
                self.elsewhere.append(name)
            else:
                self.lines.append(line)
        self.constraints += map(str, uv.get("constraint-dependencies", []))


def read_requirements(path: Path, workspace: Path) -> list[str]:
    found = Requirements()
    found.read(path, workspace)
    return found.lines


def package_name(requirement: str) -> str:
    """In its normal form; empty for an option or an address."""
    name = re.match(r"\w[\w.-]*+(?![:+/])", requirement)
    return re.sub(r"[-_.]+", "-", name[0]).lower() if name else ""


def extras_in(requirement: str) -> list[str]:
    listed = requirement.partition(";")[0].partition("[")[2].partition("]")[0]
    return listed.replace(",", " ").split()


def of_groups_named(table: dict[str, Any], wanted: Iterable[str]) -> Iterator[str]:
    """The lines of a project's dependency groups, and of the groups that they include."""
    groups, names, seen = table.get("dependency-groups", {}), list(wanted), set()
    while names:
        if isinstance(name := names.pop(0), str) and name not in seen:
            seen.add(name)
            yield from (each for each in groups.get(name, []) if isinstance(each, str))
            names[:0] = [x["include-group"] for x in groups.get(name, []) if isinstance(x, dict)]


def named_sources(table: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each package that Poetry or a Pipfile ties to an index of its own, with that index's name."""
    for name, given in table.items():
        for wanted in given if isinstance(given, list) else [given]:
            index = isinstance(wanted, dict) and (wanted.get("source") or wanted.get("index"))
            if index and index.lower() != "pypi":
                yield package_name(name), index


def of_poetry(table: dict[str, Any]) -> Iterator[str]:
    """Pipfile has the same form."""
    for name, given in table.items():
        for wanted in given if isinstance(given, list) else [given]:
            wanted = wanted if isinstance(wanted, dict) else {"version": wanted}
            if name == "python" or wanted.get("optional"):
                continue
            extras = f"[{','.join(wanted['extras'])}]" if wanted.get("extras") else ""
            bounds = re.findall(r"([<>=!~]+)([\d.*]+)", poetry_specifier(wanted.get("python", "")))
            markers = [f"python_full_version {sign} '{version}'" for sign, version in bounds]
            markers += [f"({wanted['markers']})"] if wanted.get("markers") else []
            marker = f" ; {' and '.join(markers)}" if markers else ""
            if "path" in wanted:
                yield f"file:{wanted['path']}{extras}"
            elif address := source_address(wanted):
                yield f"{name}{extras} @ {address}{marker}"
            else:
                yield f"{name}{extras}{poetry_specifier(wanted.get('version', ''))}{marker}"


def poetry_specifier(given_range: str) -> str:
    """Of several ranges, the last, since a specifier cannot say `or`."""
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
