"""Prepares a project in the background, and again when its files change. Actions wait for that."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Iterator, Sequence

from codeact_cli.core.errors import CodeactError
from codeact_cli.core.events import Notice, Sink
from codeact_cli.core.text import one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.features.projects import cache
from codeact_cli.features.projects.ecosystems import CONDA, PYTHON, Ecosystem
from codeact_cli.features.projects.indexes.access import Occasion
from codeact_cli.features.projects.installer import Installer
from codeact_cli.features.projects.layout import SCRIPTS
from codeact_cli.features.projects.permission import named_in, words_in
from codeact_cli.features.projects.project_files import Part, ProjectFiles, parts_of
from codeact_cli.features.projects.python_install import python_wanted
from codeact_cli.features.projects.toolchains import PreparationError, WantedTool, wanted_version
from codeact_cli.features.projects.workshop import Workshop
from codeact_cli.workspace.folder import Folder

_MAX_PROBLEMS = 8
_STARTUP_FILE = "python/venv/lib/*/site-packages/zz_codeact.pth"
_IN_IMAGE = """for program; do
  for path in $(type -ap "$program"); do
    [[ $path == $CODEACT_PROJECT/* || $path == */project-scripts/* ]] || echo "$program"
  done
done"""
_REINSTALL = 'for each; do uv pip install --no-deps -- "$each" &>/dev/null || echo "$each"; done'
_log = logging.getLogger(__name__)


class Preparation:
    def __init__(
        self, workshop: Workshop, parts: Sequence[Part], rows: Sequence[Ecosystem], emit: Sink
    ) -> None:
        """`parts` are those at the launch. Others of the `rows` may appear later."""
        self.parts = {part.key: part for part in parts}
        self.python = ""  # the program in the sandbox, if it is not the image's
        self.news: list[str] = []  # for the model
        self._workshop, self._rows, self._emit = workshop, rows, emit
        self._at_launch = list(parts)
        self._states: dict[str, str] = {}  # in which each part was last prepared
        self._stamp = ""
        self._edited: set[str] = set()  # the parts whose edits an install must not seal in
        self._venv_record: object = None

    async def launch(self) -> None:
        """Prepare a fresh guest. Where the packages are mounted, little is left to do."""
        self._venv_record = None
        for language, cause in self._workshop.settings.unreadable.items():
            remedy = "Its default index is shut until the user corrects them"
            self._report(
                language, [f"the user's settings for it cannot be read ({cause}). {remedy}"]
            )
        await self._prepare(list(self.parts.values()), is_launch=True)
        in_thread(_sweep)

    async def catch_up(self) -> None:
        """Prepare each part whose files have changed. A lock alone does not count."""
        if changed := await in_thread(self._changed):
            stamp, self._stamp = self._stamp, ""  # If this is interrupted, it is tried again.
            await self._prepare(changed, is_launch=False)
            self._stamp = stamp

    async def add(self, part: Part, is_launch: bool) -> list[str]:
        """Prepare a part that is of none of the rows, and return its problems."""
        told = len(self.news)
        with self._reporting(part.title):
            await self._fetch_tools(part)
            await self._workshop.link_tools()
            await self._install(part, is_launch)
        return self.news[told:]

    async def drop_edits(self) -> bool:
        """Install anew what was edited by hand. Return whether that was any of Python's."""
        edited = [each for each in self._with_python() if await self._is_edited(each)]
        if edited:
            await self._prepare(list(self.parts.values()), is_launch=False)
        return any(part.ecosystem.language == "Python" for part in edited)

    async def before_install(self, rows: Sequence[Ecosystem]) -> None:
        for part in self._of(rows):
            if await self._is_edited(part):
                self._edited.add(part.key)

    async def after_install(self, rows: Sequence[Ecosystem], has_succeeded: bool) -> None:
        """What a package manager has changed is no edit, and needs no preparing."""
        languages = {row.language for row in rows}
        for part in await in_thread(self._changed) if has_succeeded else ():
            if part.ecosystem.language in languages and part.key in self._states:
                self._states[part.key] = await in_thread(self._installer(part).state)
        self._stamp = ""
        for part in self._of(rows):
            if part.key not in self._edited:
                await in_thread(self._installer(part).seal.renew)

    def note_additions(self) -> None:
        """Withhold from later launches what this session has declared without a yes."""

        def text_of(parts: Sequence[Part]) -> str:
            of_go = (x.text_of(x.locks) for x in parts if x.ecosystem.language == "Go")
            return "\n".join([*(part.text_of(part.declarations) for part in parts), *of_go])

        now, workshop = text_of(self._read_parts()), self._workshop
        if not workshop.permission.is_free and now != (before := text_of(self._at_launch)):
            added = words_in(now) - words_in(before)
            allowed = (named_in(path, added) for path in workshop.access.allowed_paths)
            workshop.decisions.withhold(added.difference(*allowed))

    def installed_from(self, part: Part) -> list[str]:
        """Return the files that take effect by an install. Other tools read theirs each time."""
        if part.ecosystem.language not in ("Python", "Node"):
            return []
        return [*part.declarations, *part.locks, *self._installer(part).compiled]

    def wants_other_python(self) -> bool:
        own = self._workshop.session.image_info.python
        parts = (part for part in self.parts.values() if part.ecosystem.language == "Python")
        pinned = (python_wanted(x, wanted_version(PYTHON.tools[0], x), own) for x in parts)
        return any(pinned) or any(part.ecosystem is CONDA for part in self.parts.values())

    async def _prepare(self, parts: list[Part], is_launch: bool) -> None:
        """Python's environment rests on conda's, and a build of it may need any toolchain."""
        installed_before = await self._drop_edited()
        if installed_before is not None:
            parts = list(self.parts.values())
        await asyncio.gather(*(self._reported(each, self._fetch_tools(each)) for each in parts))
        with self._reporting("Tools"):
            await self._workshop.link_tools()
        for part in (part for part in parts if part.ecosystem is CONDA):
            await self._reported(part, self._install(part, is_launch))
        with self._reporting("Python"):
            await self._make_venv()
        others = (part for part in parts if part.ecosystem is not CONDA)
        await asyncio.gather(*(self._reported(x, self._install(x, is_launch)) for x in others))
        for part in parts:
            self._states[part.key] = await in_thread(self._installer(part).state)
        if installed_before:
            with self._reporting("Python"):
                await self._reinstall(installed_before)

    async def _fetch_tools(self, part: Part) -> None:
        workshop, row = self._workshop, part.ecosystem
        session, tools = workshop.session, list(row.tools)
        is_custom = session.base.recipe.is_users_own or not workshop.can_mount
        if row.language == "Python":
            await self._fetch_python(part, wanted_version(tools.pop(0), part))
        if not is_custom:
            tools = [tool for tool in tools if tool.name != "uv"]  # The default image has it.
        elif tools:
            there = await workshop.in_session.bash(
                _IN_IMAGE, *(x.program for x in tools), is_quiet=True
            )
            tools = [tool for tool in tools if tool.program not in there.split()]
        if tools and part.key not in workshop.borrowed:
            wanted = [wanted_version(tool, part) for tool in tools]
            workshop.programs[part.key], problems = await workshop.fetch_tools(wanted)
            self._report(part.title, problems)

    async def _fetch_python(self, part: Part, pinned: WantedTool) -> None:
        session = self._workshop.session
        own = session.image_info.python
        if not (wanted := python_wanted(part, pinned, own)):
            return
        try:
            if session.base.recipe.is_custom:
                raise PreparationError("--image, --with and --setup keep their own")
            programs, problems = await self._workshop.fetch_tools([wanted])
        except PreparationError as failure:
            problems = [f"Python is {own}, though {wanted.as_written} is asked for: {failure}"]
        else:
            self.python = f"{programs}/python"
            if pinned.version and wanted.version != pinned.version:
                problems.append(
                    f"Python is {wanted.version}, as codeact cannot use {pinned.version}"
                )
        self._report(part.title, problems)

    async def _make_venv(self) -> None:
        workshop, installer = self._workshop, self._installer(self._with_python()[-1])
        backend, own = workshop.session.backend, workshop.cache
        conda = ProjectFiles(Folder(own.lasting)).stamp(["conda/env/bin/python"])
        scripts = workshop.common.files[f"{SCRIPTS}/chores.py"]
        key = cache.digest(self.python, conda, backend.fingerprint or backend.image, scripts)
        is_there = workshop.can_mount and ProjectFiles(Folder(own.lasting)).matching(_STARTUP_FILE)
        if self._venv_record == key or (is_there and own.recall("venv").get("key") == key):
            return
        async with own.exclusively("Python", workshop.progress):
            await workshop.in_session.chore("make_venv", self.python)
            own.remember("venv", {"key": key})
            await in_thread(installer.seal.renew)
        self._venv_record = key

    async def _install(self, part: Part, is_launch: bool) -> None:
        workshop, row, installer = self._workshop, part.ecosystem, self._installer(part)
        if row.set_up:
            await workshop.in_session.bash(row.set_up, is_quiet=True)
        setup = workshop.session.spec.options.setup or ""
        is_users_job = row.language == "Node" and row.name in setup  # Its node_modules is kept.
        if (row.install or row.language == "Python") and not is_users_job:
            python = self.python if row.language == "Python" else ""
            async with workshop.cache.exclusively(row.language, workshop.progress):
                self._report(part.title, await installer.install(is_launch, python))

    async def _drop_edited(self) -> list[str] | None:
        """Return None if nothing was edited, or else the Python packages that had to go."""
        lost, workshop = None, self._workshop
        for part in self._with_python():
            async with workshop.cache.exclusively(part.ecosystem.language, workshop.progress):
                if await self._is_edited(part):
                    self._report(part.title, ["installed files were changed, and are made anew"])
                    lost = [*(lost or []), *await in_thread(self._installer(part).seal.packages)]
                    await self._installer(part).drop()
                    self._edited.discard(part.key)
                    self._venv_record = None
        return lost

    async def _reinstall(self, packages: list[str]) -> None:
        """Bring back what was installed in mid-session, as far as the gateway had fetched it."""
        seal = self._installer(self._with_python()[-1]).seal
        back = {each.partition("==")[0] for each in await in_thread(seal.packages)}
        if not (lacking := [each for each in packages if each.partition("==")[0] not in back]):
            return
        async with self._workshop.bench(Occasion([PYTHON], is_allowed=False)) as (steps, _):
            gone = (await steps.bash(_REINSTALL, *lacking, is_quiet=True)).split()
        await in_thread(seal.renew)
        self._report("Python", [f"{x} came from no index, so install it again" for x in gone])

    # What there is

    def _installer(self, part: Part) -> Installer:
        return Installer(part, self._workshop, self.note_additions)

    def _with_python(self) -> list[Part]:
        """Every session has a virtual environment, whatever its project declares. It comes last."""
        others = [part for part in self.parts.values() if part.ecosystem.language != "Python"]
        return [*others, Part(PYTHON, ".", ProjectFiles(self._workshop.session.files))]

    def _of(self, rows: Sequence[Ecosystem]) -> list[Part]:
        languages = {row.language for row in rows}
        return [part for part in self._with_python() if part.ecosystem.language in languages]

    async def _is_edited(self, part: Part) -> bool:
        return self._workshop.can_mount and await in_thread(self._installer(part).seal.is_broken)

    def _read_parts(self) -> list[Part]:
        return list(parts_of(ProjectFiles(self._workshop.session.files), self._rows))

    def _changed(self) -> list[Part]:
        """This runs before most actions, so it first looks only at the times of files."""
        known = [x for part in self.parts.values() for x in part.declarations]
        known += [x for part in self.parts.values() for x in self._installer(part).compiled]
        files = ProjectFiles(self._workshop.session.files)
        stamp = files.stamp([".", *(part.root for part in self.parts.values()), *known])
        if stamp == self._stamp:
            return []
        self._stamp = stamp
        self.parts = {part.key: part for part in self._read_parts()}
        changed = [
            x for x in self.parts.values() if self._installer(x).state() != self._states.get(x.key)
        ]
        if changed:
            self.note_additions()
        return changed

    # Reporting

    async def _reported(self, part: Part, work: Awaitable[None]) -> None:
        with self._reporting(part.title):
            await work

    @contextlib.contextmanager
    def _reporting(self, title: str) -> Iterator[None]:
        try:
            yield
        except Exception as failure:  # No failure here may end the session.
            _log.debug("preparing %s failed", title, exc_info=True)
            cause = failure if isinstance(failure, CodeactError | OSError) else repr(failure)
            self._report(title, [str(cause).rstrip(".")])

    def _report(self, title: str, problems: Sequence[str]) -> None:
        lines = [f"{title}: {one_line(each, 800)}." for each in dict.fromkeys(problems)]
        if more := len(lines[_MAX_PROBLEMS:]):
            lines[_MAX_PROBLEMS:] = [f"{title}: there are {more} more problems."]
        for line in lines:
            self._emit(Notice(line.replace("The user can allow", "Allow"), "warning"))
        self.news += lines


def _sweep() -> None:
    with contextlib.suppress(OSError):
        cache.sweep()
