"""Installs one part of a project with its own tool, unless that is done and nothing has changed."""

import contextlib
import datetime
import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import codeact_cli
from codeact_cli.core.events import Notice
from codeact_cli.core.text import listed
from codeact_cli.core.threads import in_thread, uninterrupted
from codeact_cli.features.projects import cache
from codeact_cli.features.projects.indexes.access import Occasion
from codeact_cli.features.projects.project_files import Part, value_at
from codeact_cli.features.projects.python_install import PythonInstall
from codeact_cli.features.projects.seal import Seal, move_away
from codeact_cli.features.projects.steps import Steps
from codeact_cli.features.projects.toolchains import PreparationError
from codeact_cli.features.projects.workshop import Workshop
from codeact_cli.sandbox.mounts import WORKSPACE
from codeact_cli.workspace.folder import Folder

_MODULES = "node_modules"
_ROUNDS_OF_LEAVING_OUT = 5  # npm stops at the first package that it is refused


class Installer:
    def __init__(self, part: Part, workshop: Workshop, after_copy: Callable[[], None]) -> None:
        self._part, self._row, self._workshop = part, part.ecosystem, workshop
        self._after_copy = after_copy
        self._cache = workshop.cache
        self._is_node = self._row.language == "Node"
        self._copy = workshop.session.exchange.copy
        # A node_modules lies in the private copy, of which a workspace may have several.
        self._name = f"{part.key} {self._copy.root if self._is_node else ''}"

    def state(self) -> str:
        """This changes when the part must be installed anew. It does blocking I/O."""
        files = self._part.files
        compiled = files.stamp(self.compiled)
        return cache.digest(self._row.name, [*map(files.data, self._part.declarations)], compiled)

    @property
    def compiled(self) -> list[str]:
        """The sources whose edits count only after another build."""
        return list(self._cache.recall(self._name).get("compiled", []))

    @property
    def seal(self) -> Seal:
        if self._is_node:
            owners = self._cache.recall(self._name).get("owners", [])
            folders = [os.path.normpath(f"{owner}/{_MODULES}") for owner in owners]
            return Seal(self._cache, self._name, self._copy.root, folders, is_closed=False)
        language, top = self._row.language, self._cache.lasting
        return Seal(self._cache, language, top, self._row.installed, language == "Python")

    async def drop(self) -> None:
        """Remove what was installed, after which the part counts as not prepared."""
        async with cache.scratch() as doomed:
            for number, folder in enumerate((*self._row.installed, *self._row.caches)):
                await in_thread(move_away, self._cache.lasting, folder, doomed / str(number))
        self._cache.remember(f"drops of {self._row.language}", {"last": time.time()})
        await in_thread(self.seal.renew)

    async def install(self, is_launch: bool, python: str) -> list[str]:
        """Return the problems, which may be those of an earlier launch. `python` is its version."""
        key = await in_thread(self._key, python)
        record = self._cache.recall(self._name)
        is_current = self._workshop.can_mount and record.get("key") == key
        if is_current and (
            not record["problems"] or record["circumstances"] == self._circumstances()
        ):
            return list(record["problems"])

        started, part = time.monotonic(), self._part
        self._workshop.emit(Notice(f"Preparing {part.title} from {listed(part.sources, 3)}."))
        self._cache.remember(self._name, record := {**record, "key": None})
        text = await in_thread(part.text_of, [*part.declarations, *part.locks])
        text += str(self._workshop.settings.projects_registries)
        occasion = Occasion([self._row], is_launch=is_launch, project_text=text)
        try:
            async with self._workshop.bench(occasion) as (steps, on_host):
                problems = await self._run(steps, on_host, occasion, record, bool(python))
        except PreparationError as failure:
            problems = [f"it could not be prepared: {failure}"]
        finally:
            self._cache.remember(self._name, record)
            await uninterrupted(in_thread(self.seal.renew))
        if problems:
            problems = [*dict.fromkeys(occasion.refusals.values()), *problems]
        if not (problems and occasion.refusals):  # The user may allow it at the next launch.
            record["key"] = await in_thread(self._key, python)
        record |= {"problems": problems, "circumstances": self._circumstances()}
        self._cache.remember(self._name, record)
        self._workshop.emit(Notice(f"Prepared {part.title} in {time.monotonic() - started:.0f} s."))
        return problems

    def _key(self, python: str) -> str:
        part, workshop = self._part, self._workshop
        tools = (workshop.programs.get(part.key), python, workshop.session.base.recipe.packages)
        drops = self._cache.recall(f"drops of {self._row.language}")
        locks = [*map(part.files.data, part.locks)]
        return cache.digest(self.state(), locks, tools, drops, codeact_cli.__version__)

    def _circumstances(self) -> str:
        """What failed is tried again on another day, or with other settings or another image."""
        settings, image = self._workshop.settings, self._workshop.session.backend.image
        return cache.digest(datetime.date.today(), settings.indexes, image)

    async def _run(
        self,
        steps: Steps,
        on_host: Path | None,
        occasion: Occasion,
        record: dict[str, object],
        has_other_python: bool,
    ) -> list[str]:
        tree = f"{steps.directory}/tree"
        await steps.chore("copy_workspace", tree)
        await in_thread(self._after_copy)  # The model may have edited the files since the launch.
        variables = {**steps.variables, "ORIGINAL": f"{WORKSPACE}/{self._part.root}"}
        steps = replace(steps, directory=f"{tree}/{self._part.root}", variables=variables)
        if self._row.language == "Python":
            problems = await self._install_python(steps, has_other_python)
            record["compiled"] = await steps.chore("finish_python", tree, self._part.root)
        elif self._is_node:
            problems = await self._install_node(steps, occasion)
            owners = await steps.chore("finish_node", tree, "" if on_host else "moves")
            record["owners"] = owners
            if on_host:
                await uninterrupted(in_thread(self._take_modules, on_host, owners))
        else:
            problems = await self._try_each_command(steps)
        return problems

    async def _try_each_command(self, steps: Steps) -> list[str]:
        failures = []
        for command in self._row.install:
            try:
                await steps.bash(command)
            except PreparationError as failure:
                failures.append(failure)
            else:
                return [f"`{command}` was used, as this failed: {x}" for x in failures[:1]]
        raise failures[0]

    async def _install_python(self, steps: Steps, has_other_python: bool) -> list[str]:
        excluded = self._workshop.session.base.recipe.packages
        more = ["pip", "pytest"] if has_other_python else []  # The image's are for its own version.
        try:
            python = PythonInstall(self._part, steps, excluded)
        except (AttributeError, TypeError) as error:
            raise PreparationError(f"pyproject.toml is not valid ({error})") from None
        try:
            if not self._row.install:
                await python.run(more)
            else:
                extras = " ".join(f"--extras={name}" for name in python.extras)
                await self._try_each_command(
                    replace(steps, variables={**steps.variables, "EXTRAS": extras})
                )
                if more:
                    await steps.run("uv", "pip", "install", *more)
        except PreparationError as failure:
            if self._names_own_sources():
                raise
            python.problems.append(f"uv was used, without the lock, as this failed: {failure}")
            await python.run(more)
        if excluded:  # What --with put in the image shows through, and so wins.
            await steps.run("uv", "pip", "uninstall", "-q", "--", *excluded)
        return python.problems

    def _names_own_sources(self) -> bool:
        """uv would then take a public package for a private one."""
        table = self._part.files.table(f"{self._part.root}/pyproject.toml")
        sources = (value_at(table, f"tool.{tool}.source") for tool in ("poetry", "pdm"))
        return any(sources) or self._row.name == "pipenv"

    async def _install_node(self, steps: Steps, occasion: Occasion) -> list[str]:
        left_out: list[str] = []
        for _ in range(_ROUNDS_OF_LEAVING_OUT):
            try:
                await steps.bash(self._row.install[0])
            except PreparationError:
                refused = await steps.chore("leave_out_modules", ".", *occasion.refusals)
                if refused:
                    left_out += refused
                    continue
                break
            return [f"{name} is missing" for name in left_out]
        return [f"{name} is missing" for name in left_out] + await self._try_each_command(steps)

    def _take_modules(self, bench: Path, owners: list[str]) -> None:
        """Rename each node_modules into the private copy. No symlink is followed on either side."""
        for number, owner in enumerate(owners):
            with (
                contextlib.suppress(OSError),
                Folder(bench).directory(f"tree/{owner}") as source,
                Folder(self._copy.root).directory(owner) as target,
            ):
                with contextlib.suppress(FileNotFoundError):
                    os.rename(_MODULES, bench / f"old-{number}", src_dir_fd=target)
                os.rename(_MODULES, _MODULES, src_dir_fd=source, dst_dir_fd=target)
