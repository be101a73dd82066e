"""Chooses what a Python project's tests need, and has uv install it."""

import configparser
import contextlib
import os
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace

from codeact_cli.core.text import one_line
from codeact_cli.features.projects.project_files import Part, value_at
from codeact_cli.features.projects.steps import Steps
from codeact_cli.features.projects.toolchains import PreparationError, WantedTool
from codeact_cli.workspace import requirements
from codeact_cli.workspace.requirements import FOR_TESTS, package_name, requirement_lines

_REQUIREMENTS = (
    *("requirements.txt", "requirements/base.txt", "requirements/common.txt"),
    *(
        pattern.format(name)
        for name in FOR_TESTS
        for pattern in ("requirements[-_.]{}.txt", "{}[-_]requirements.txt", "requirements/{}.txt")
    ),
    *("tests/requirements.txt", "test/requirements.txt"),
)
_MINORS = range(9, 30)  # The worker needs 3.9.
# Such a line of tox's has a substitution, or is for some environments only.
_CONDITIONAL = re.compile(r"[{}]|^[\w!,.-]+\s*:\s")
# A build that fails may want a version from git, or a module that setuptools has dropped.
_SECOND_TRY = {"SETUPTOOLS_SCM_PRETEND_VERSION": "0", "POETRY_DYNAMIC_VERSIONING_BYPASS": "0"}
_UV_PIP = """printf '%s\\n' $1 codeact-none >"$TMPDIR/excluded"; shift
echo 'setuptools<81' >"$TMPDIR/older"
exec uv pip install --excludes "$TMPDIR/excluded" "$@"
"""
Attempt = Callable[[Sequence[str]], Awaitable[object]]


def python_wanted(part: Part, pinned: WantedTool, own: str) -> WantedTool | None:
    """Return the version that the project needs, unless the sandbox's `own` will do."""
    if pinned.version:
        if re.match(r"2|3\.[0-8](\.|$)", pinned.version):
            return pinned._replace(version=f"3.{_MINORS[0]}")
        return None if f"{own}.".startswith(f"{pinned.version}.") else pinned
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    table = part.files.table(f"{part.root}/pyproject.toml")
    of_poetry = str(value_at(table, "tool.poetry.dependencies.python") or "")
    asked = str(
        value_at(table, "project.requires-python") or requirements.poetry_specifier(of_poetry)
    )
    with contextlib.suppress(InvalidSpecifier):
        allowed, own_minor = SpecifierSet(asked), int(own.split(".")[1])
        minors = [x for x in _MINORS if f"3.{x}.0" in allowed or f"3.{x}.99" in allowed]
        if minors and own_minor not in minors:
            nearest = min(minors, key=lambda minor: abs(minor - own_minor))
            return WantedTool("python", f"3.{nearest}", as_written=f"3.{nearest}")
    return None


class PythonInstall:
    """What cannot be had is left out, and named in `problems`. Paths start at the part's root."""

    def __init__(self, part: Part, steps: Steps, excluded: Sequence[str]) -> None:
        """The `excluded` packages are in the image, at the user's wish."""
        self.problems: list[str] = []
        self._part, self._steps, self._excluded = part, steps, list(excluded)
        self._table = part.files.table(f"{part.root}/pyproject.toml")
        self._tox = self._ini("tox.ini")
        of_tox = (self._tox.get("testenv", x, fallback="") for x in ("extras", "dependency_groups"))
        named = re.findall(r"(?m)^\s*([\w-]+)\s*$", "\n".join(of_tox).replace(",", "\n"))
        self._wanted = list(dict.fromkeys(requirements.names_for_tests(self._table, named)))
        self.extras = self._among("project.optional-dependencies", "tool.poetry.extras")
        self._files = [
            os.path.relpath(path, part.root)
            for pattern in _REQUIREMENTS
            for path in part.files.matching(f"{part.root}/{pattern}")
        ]

    async def run(self, more: Sequence[str]) -> None:
        """Install the project, what its tests need, and `more`."""
        has_lock = bool(self._text("uv.lock"))
        if has_lock:
            await self._sync()
        elif self._text("pylock.toml"):
            await self._leaving_out(["pylock.toml"], lambda _: self._pip("-r", "pylock.toml"))
        loose = list(dict.fromkeys([*self._loose_lines(has_lock), *more]))
        own = [] if has_lock else self._project_arguments()
        files = [word for path in self._files for word in ("-r", path)]
        if not (own or files or loose):
            return
        with contextlib.suppress(PreparationError):
            await self._pip(*own, *files, "--", *loose)
            return
        # The project's own needs come last, so that they win where two conflict.
        await self._leaving_out(loose, lambda kept: self._pip("--", *kept))
        for path in reversed(self._files):
            await self._install_file(path)
        if own:
            await self._install_project()

    async def _sync(self) -> None:
        packages = self._part.files.table(f"{self._part.root}/uv.lock").get("package", [])
        names = list(dict.fromkeys(str(value_at(each, "name")) for each in packages))
        options = [f"--extra={name}" for name in self.extras] + self._groups()

        async def sync(kept: Sequence[str]) -> None:
            others = {*names, *self._excluded}.difference(set(kept) - set(self._excluded))
            left_out = (f"--no-install-package={name}" for name in others)
            script = 'exec uv sync --inexact --all-packages --python "$VIRTUAL_ENV" "$@"'
            await self._steps.bash(script, *options, *left_out)

        await self._leaving_out(names, sync)

    async def _install_file(self, path: str) -> None:
        text = re.sub(r"(?m)(^|\s)#.*", "", self._text(path).replace("\\\n", " "))
        text = re.sub(r"(?m)^\s*(-e|--editable)[ =]+(?=git\+)", "", text)  # uv refuses those.
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        options = [line for line in lines if re.match(r"-(?!r|e|-requirement|-editable)", line)]
        part = os.path.join(os.path.dirname(path), ".codeact.txt")  # so that its includes are found

        async def install(kept: Sequence[str]) -> None:
            await self._steps.run("tee", part, stdin="\n".join([*options, *kept]), is_quiet=True)
            await self._pip("-r", part)

        await self._leaving_out([line for line in lines if line not in options], install)

    async def _install_project(self) -> None:
        lines = [*requirements.of_project(self._table, self.extras)]
        lines += requirements.for_development(self._table, self._wanted)
        names = list(dict.fromkeys(filter(None, map(package_name, lines))))
        if names and (arguments := self._dependency_arguments()):

            async def install(kept: Sequence[str]) -> None:
                await self._pip(*arguments, without=[name for name in names if name not in kept])

            await self._leaving_out(names, install)
        if not self._is_package():
            return
        alone = ["--no-deps"] if value_at(self._table, "project.dependencies") else []
        try:
            await self._pip(*self._itself(), *alone)
        except PreparationError as failure:
            variables = {**self._steps.variables, **_SECOND_TRY}
            variables["UV_BUILD_CONSTRAINT"] = f"{variables['TMPDIR']}/older"
            self._steps = replace(self._steps, variables=variables)
            try:
                await self._pip(*self._itself(), *alone)
            except PreparationError:
                self.problems.append(f"the project is only on sys.path: {failure}")

    async def _leaving_out(self, items: Sequence[str], attempt: Attempt) -> None:
        """Install as many of the items as can be, by halving those that fail together."""

        async def halve(some: Sequence[str]) -> None:
            try:
                await attempt(some)
            except PreparationError as failure:
                if len(some) == 1:
                    self.problems.append(f"{one_line(some[0], 80)} is missing: {failure}")
                    return
                if some is items:
                    await attempt(())  # If even this fails, no item is to blame.
                await halve(some[: len(some) // 2])
                await halve(some[len(some) // 2 :])

        if not items:
            return
        try:
            await halve(items)
        except PreparationError as failure:
            self.problems.append(str(failure))

    async def _pip(self, *arguments: str, without: Sequence[str] = ()) -> None:
        if arguments != ("--",):
            excluded = " ".join([*self._excluded, *without])
            await self._steps.bash(_UV_PIP, excluded, *self._index_options(), *arguments)

    # What the project says

    def _index_options(self) -> Iterator[str]:
        """Those of one file hold for all that is installed, or a public package might stand in."""
        for line in (x for path in self._files for x in requirement_lines(self._text(path))):
            if line.option == "--index-url":
                yield f"--default-index={line.value}"
            elif line.option == "--extra-index-url":
                yield f"--extra-index-url={line.value}"
        if any("--extra-index-url" in self._text(path) for path in self._files):
            yield "--index-strategy=unsafe-best-match"  # as pip merges them

    def _is_package(self) -> bool:
        system = self._table.get("build-system", {})
        is_described = "project" in self._table or self._text("setup.cfg")
        seems_so = self._text("setup.py") or "build-backend" in system or (system and is_described)
        said = [value_at(self._table, f"tool.{x}") for x in ("uv.package", "poetry.package-mode")]
        return bool(seems_so or True in said) and False not in said

    def _itself(self) -> list[str]:
        # Only a build shows the extras of a setup.py, and uv passes over those that it lacks.
        target = f".[{','.join(self._wanted)}]"
        # Meson's editable builds run the compiler, in the tree, at each import.
        if value_at(self._table, "build-system.build-backend") == "mesonpy":
            self.problems.append("edits count only after `pip install .`, as Meson builds it")
            return [target]
        return ["-e", target]

    def _project_arguments(self) -> list[str]:
        if self._is_package():
            return [*self._itself(), *self._groups()]
        return self._dependency_arguments()

    def _dependency_arguments(self) -> list[str]:
        if "project" not in self._table:
            return self._groups()
        extras = (f"--extra={name}" for name in self._among("project.optional-dependencies"))
        return ["-r", "pyproject.toml", *extras, *self._groups()]

    def _groups(self) -> list[str]:
        groups = value_at(self._table, "dependency-groups") or {}
        usual = value_at(self._table, "tool.uv.default-groups") or []
        wanted = dict.fromkeys([*self._wanted, *(groups if usual == "all" else usual)])
        return [f"--group={name}" for name in wanted if name in groups]

    def _among(self, *tables: str) -> list[str]:
        declared = [name for key in tables for name in value_at(self._table, key) or ()]
        return [name for name in self._wanted if name in declared]

    def _loose_lines(self, has_lock: bool) -> Iterator[str]:
        """Yield what uv does not read: other tools' tables, and what tests rely on undeclared."""
        others = {"tool": {**self._table.get("tool", {})}}
        others["tool"].setdefault("tox", self._part.files.table(f"{self._part.root}/tox.toml"))
        lines = [*requirements.of_project(others, ()), *requirements.for_development(others, [])]
        of_tox = self._tox.get("testenv", "deps", fallback="")
        of_setup = self._ini("setup.cfg").get("options", "tests_require", fallback="")
        for line in requirement_lines(f"{of_tox}\n{of_setup}"):
            if not (line.option or _CONDITIONAL.search(line.text)):
                lines.append(line.text)
        script = self._text("setup.py")
        for listed in re.findall(r"(?i)tests?_require\w{0,5} ?= ?\[([^]]{0,2000})\]", script):
            lines += re.findall(r"""["'](\w[\w.<>=!~, -]*)["']""", listed)
        lines += self._pytest_plugins()

        # uv would look for these on the public index, were they named on its command line.
        placed = {*(value_at(self._table, "tool.uv.sources") or ())}
        if has_lock:
            lock = self._part.files.table(f"{self._part.root}/uv.lock")
            placed.update(str(value_at(each, "name")) for each in lock.get("package", []))
        placed = {
            *map(package_name, placed),
            package_name(value_at(self._table, "project.name") or ""),
        }
        return (line for line in lines if package_name(line) not in placed)

    def _pytest_plugins(self) -> Iterator[str]:
        of_pyproject = value_at(self._table, "tool.pytest") or {}
        settings = [of_pyproject, of_pyproject.get("ini_options", {})]
        sections = {"pytest.ini": "pytest", "tox.ini": "pytest", "setup.cfg": "tool:pytest"}
        for name, section in sections.items():
            if (parser := self._ini(name)).has_section(section):
                settings.append(parser[section])
        options = " ".join(str(each.get("addopts", "")) for each in settings)
        if any("asyncio_mode" in each for each in settings):
            yield "pytest-asyncio"
        if re.search(r"--cov\b", options):
            yield "pytest-cov"
        if re.search(r"(?<![\w-])(-n|--numprocesses)\b", options):
            yield "pytest-xdist"

    def _text(self, path: str) -> str:
        return self._part.files.text(f"{self._part.root}/{path}")

    def _ini(self, path: str) -> configparser.RawConfigParser:
        parser = configparser.RawConfigParser(strict=False)
        with contextlib.suppress(configparser.Error):
            parser.read_string(self._text(path))
        return parser
