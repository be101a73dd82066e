"""A session's environment: prepared in the background, and waited for only by what needs it."""

import asyncio
import contextlib
import dataclasses
import logging
import time
from collections.abc import (
    AsyncIterator,
    Collection,
    Iterator,
    Sequence,
)
from typing import Any

from codeact_cli.config.backends import BACKENDS
from codeact_cli.config.sections import EnvironmentConfig
from codeact_cli.core.errors import CodeactError
from codeact_cli.core.events import Notice, Sink, Working
from codeact_cli.core.questions import User
from codeact_cli.core.records import Action
from codeact_cli.core.text import listed, one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.features.projects import cache, edits
from codeact_cli.features.projects.indexes import IndexSettings, without_login
from codeact_cli.features.projects.language import Language, ProjectFiles
from codeact_cli.features.projects.needs import advice_for, may_need_packages
from codeact_cli.features.projects.node import Node
from codeact_cli.features.projects.permissions import InstallPermissions
from codeact_cli.features.projects.python import baking
from codeact_cli.features.projects.python import project as python
from codeact_cli.features.projects.python.wheels import address_in
from codeact_cli.features.projects.record import Record
from codeact_cli.features.projects.rust import Rust
from codeact_cli.features.projects.steps import PreparationError, StepRunner, scripts
from codeact_cli.sandbox.base import SandboxBase
from codeact_cli.sandbox.connection import Call, CallError
from codeact_cli.sandbox.mounts import WORKSPACE
from codeact_cli.sandbox.recipe import Layer, toolchain_layer
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.workspace.folder import Folder

# Python comes last, since the build of one of its packages may need the others.
LANGUAGES: tuple[type[Language], ...] = (Rust, Node, python.Python)
_MAX_PROBLEMS = 8
_MAX_REQUEST = 1000
_log = logging.getLogger(__name__)


class ProjectSetup:
    permissions: InstallPermissions
    _base: SandboxBase
    _sandbox: Sandbox

    def __init__(
        self, config: EnvironmentConfig, spec: SandboxSpec, user: User, emit: Sink
    ) -> None:
        """The sandbox's image is to get `layers`. This does blocking I/O."""
        self._config, self._spec, self._user, self._emit = config, spec, user, emit
        sandbox, workspace = spec.options, spec.workspace
        files = ProjectFiles(Folder(workspace.workspace))
        self._preparable = LANGUAGES if config.prepare == "auto" else ()
        self._kinds = [kind for kind in self._preparable if files.roots(kind.manifests)]
        self.layers: tuple[Layer, ...] = ()
        if sandbox.sandbox in ("auto", "docker") and not sandbox.image:
            needed = [name for kind in self._kinds for name in kind.debian_packages()]
            self.layers = (toolchain_layer(needed),) if needed else ()
        self._settings = IndexSettings(workspace.workspace)
        self._cache: cache.WorkspaceCache | None = None
        self._equipment = SandboxSpec()
        self._languages: dict[type[Language], Language] = {}
        self._work: asyncio.Task[None] | None = None
        self._handled: dict[type[Language], str] = {}  # the state that each was last tried in
        self._settled: dict[type[Language], Language] = {}  # whose packages were decided on
        self._catching_up = asyncio.Lock()
        self._waiting = 0
        self._is_copied = False
        self._progress = "Preparing the environment"
        self._news: list[str] = []  # for the model
        self._baked: baking.ImagePackages | None = None
        self._is_in_cloud = sandbox.sandbox in BACKENDS and BACKENDS[sandbox.sandbox].is_cloud
        if self._is_in_cloud and python.Python in self._kinds:
            self._bake(files)

    def equip(self, base: SandboxBase) -> SandboxSpec:
        """Return the mounts for the packages, which are filled later. This does blocking I/O."""
        self._base, options = base, self._spec.options
        self.permissions = InstallPermissions(self._config, base, self._settings, self._user)
        if options.setup:
            self._equipment = SandboxSpec(path=(f"{WORKSPACE}/.venv/bin",))
        if self._baked:
            self._equipment |= self._baked.equipment
        if not base.backend.can_mount:
            self._cannot_prepare(f"the {base.backend.name} back end cannot mount what is fetched")
            return self._equipment
        try:
            # A session that may not change the workspace may not leave code for one that may.
            variant = (base.backend.name, options.image, options.setup, options.read_only)
            own = cache.WorkspaceCache(base.folder.root, *variant)
            self._equipment = python.virtual_environment(own) | self._equipment
        except OSError as error:
            self._cannot_prepare(f"{error.filename} cannot be written")
            return self._equipment
        self._cache = own
        for kind in self._kinds:
            try:
                if language := self._read(kind):
                    self._equipment |= language.equipment(own, base)
                    self._languages[kind] = self._settled[kind] = language
            except PreparationError as failure:
                self._report(kind, [f"nothing was prepared, as {failure}"])
        return self._equipment | SandboxSpec(functions={"fetch_packages": self._serve_install})

    async def start(self, sandbox: Sandbox, *, resumes: bool) -> None:
        self._sandbox = sandbox
        # The variables of a session that goes on may need packages that are yet to come back.
        must_wait = resumes and await in_thread(self._lacks_python_packages)
        if self._cache:
            self._work = asyncio.create_task(self._prepare(list(self._languages.values())))
        if not self._languages and (advice := await in_thread(advice_for, sandbox)):
            self._emit(Notice(advice))
        if must_wait:
            await self._wait()

    async def close(self) -> None:
        if self._work:
            self._work.cancel()
            await asyncio.gather(self._work, return_exceptions=True)
        if self._cache:
            self._cache.close()
            await in_thread(self._note_additions)

    async def drop_edits(self) -> bool:
        """After an undo, reinstall what was edited. Return whether any Python package was."""
        if not self._work:
            return False
        async with self._catching_up:
            own = self._jobs().cache
            # The work under way began by dropping edits, and actions wait for it.
            if not self._work.done():
                return False
            edited = [each for each in self._in_use if await in_thread(edits.are_edited, own, each)]
            if edited:
                changed = await in_thread(self._changed)
                self._work = asyncio.create_task(self._prepare(changed, in_mid_session=True))
                await self._wait()
            return python.Python in edited

    def briefing(self, can_install: bool) -> list[str]:
        """Return lines for the model. They hold at once, as an action waits for its packages."""
        parts = [
            f"Prepared: {each.name}, from {listed(each.files.names, 5)}. {each.advice}"
            for each in self._languages.values()
        ]
        if self._baked:
            parts.append(baking.ADVICE)
        if self._asks_for_another_python():
            parts.append("If the project's own version of Python can be had, it replaces that one.")
        if self._cache and can_install and self._config.installs != "never":
            asks = ", if the user agrees" if self._config.installs == "ask" else ""
            parts.append(f'`pip install NAME` and install("NAME") add a package{asks}.')
        return parts

    async def ready_for(self, action: Action) -> list[str]:
        """Wait, if the action may need packages. Return what the model has yet to be told."""
        # The worker can move to another version only while it holds no variables.
        must_move = action.language == "python" and self._asks_for_another_python()
        if self._work and (must_move or may_need_packages(action)):
            async with self._catching_up:
                await self._wait()
                if changed := await in_thread(self._changed):
                    self._work = asyncio.create_task(self._prepare(changed, in_mid_session=True))
                    await self._wait()
        news, self._news = self._news, []
        return news

    # Preparing

    def _bake(self, files: ProjectFiles) -> None:
        self._kinds.remove(python.Python)
        try:
            self._baked = baking.ImagePackages(files, self._settings)
        except PreparationError as failure:
            self._report(python.Python, [f"nothing was prepared, as {failure}"])
        else:
            if not (self._spec.built and self._spec.built.layers):  # Those hold the packages.
                self.layers += self._baked.layers
            self._report(python.Python, self._baked.problems)

    def _read(self, kind: type[Language]) -> Language | None:
        users = self._base.folder  # This must do until the copy has been filled.
        files = ProjectFiles(self._sandbox.files if self._is_copied else users, users.root)
        roots = files.roots(kind.manifests)
        return kind(files, roots) if roots else None

    def _changed(self) -> list[Language]:
        """A lock alone does not count, as tools rewrite them. Python needs no mount of its own."""
        changed = []
        for kind in self._preparable:
            before = self._languages.get(kind)
            with contextlib.suppress(PreparationError):  # A manifest may be half edited.
                if (before or kind is python.Python) and (now := self._read(kind)):
                    now.compiled = before.compiled if before else []
                    if self._state_of(now) != self._handled.get(kind):
                        self._languages[kind] = now
                        changed.append(now)
        return changed

    @property
    def _in_use(self) -> list[type[Language]]:
        """Every session has a virtual environment, whatever its project declares."""
        return [kind for kind in LANGUAGES if kind is python.Python or kind in self._languages]

    def _lacks_python_packages(self) -> bool:
        if not (own := self._cache):
            return False
        is_pruned = python.Python in self._languages and not own.holds(python.Python.proof)
        return is_pruned or edits.are_edited(own, python.Python)

    def _note_additions(self) -> None:
        for kind in self._preparable:
            with contextlib.suppress(PreparationError, OSError):
                if now := self._read(kind):
                    self.permissions.note_additions(self._settled.get(kind), now)

    def _state_of(self, language: Language) -> str:
        return language.files.state(with_locks=False) + language.files.stamp(language.compiled)

    def _asks_for_another_python(self) -> bool:
        language = self._languages.get(python.Python)
        if not isinstance(language, python.Python):
            return False
        return not language.wish.is_met_by(self._sandbox.image_info.python)

    async def _wait(self) -> None:
        assert self._work
        self.permissions.may_ask.set()
        if not (await asyncio.wait([self._work], timeout=0.5))[0]:
            with self._showing_progress():
                await asyncio.wait([self._work])

    @contextlib.contextmanager
    def _showing_progress(self) -> Iterator[None]:
        self._waiting += 1
        self._on_progress(self._progress)
        try:
            yield
        finally:
            self._waiting -= 1

    def _on_progress(self, text: str) -> None:
        self._progress = text
        if self._waiting:
            self._emit(Working(text))

    def _jobs(self) -> StepRunner:
        assert self._cache
        return StepRunner(
            self._sandbox,
            self._cache,
            self._equipment,
            self._settings,
            self._on_progress,
            _nothing,
        )

    async def _prepare(self, languages: list[Language], in_mid_session: bool = False) -> None:
        try:
            await self._sandbox.ready()
        except CodeactError:
            return  # The first action says why.
        self._is_copied = True
        dropped = await self._drop_edits()
        async with self._reporting(python.Python):
            await self._make_virtual_environment()
        declared = filter(None, map(self._languages.get, LANGUAGES))
        for language in [each for each in declared if each in languages or type(each) in dropped]:
            async with self._reporting(type(language)):
                await self._prepare_language(language, in_mid_session)
            self._handled[type(language)] = await in_thread(self._state_of, language)
        async with self._reporting(python.Python):
            if lost := listed(await edits.reinstall(self._jobs())):
                self._report(python.Python, [f"{lost} came from no index, so install that again"])
        in_thread(_sweep)

    async def _drop_edits(self) -> list[type[Language]]:
        """This comes before all preparing, after which an edit would pass for installed."""
        dropped = []
        for kind in self._in_use:
            async with self._reporting(kind):
                if await edits.drop(self._jobs().cache, kind):
                    self._report(kind, ["installed files had been changed, so they are made anew"])
                    dropped.append(kind)
        return dropped

    @contextlib.asynccontextmanager
    async def _reporting(self, kind: type[Language]) -> AsyncIterator[None]:
        try:
            yield
        except Exception as failure:  # No failure here may end the session.
            _log.debug("preparing %s failed", kind.name, exc_info=True)
            cause = failure if isinstance(failure, CodeactError | OSError) else repr(failure)
            self._report(kind, [f"it could not be prepared: {cause}"])

    async def _make_virtual_environment(self) -> None:
        jobs = self._jobs()
        record = {"key": cache.digest(jobs.image, scripts())}
        if jobs.cache.recall("venv") != record or not jobs.cache.holds(python.VENV_PROOF):
            async with edits.installing(jobs.cache, python.Python):
                await jobs.in_session("venv_making.make", {})
                jobs.cache.remember("venv", record)

    async def _prepare_language(self, language: Language, in_mid_session: bool) -> None:
        jobs = self._jobs()
        record = Record(language, jobs)
        if not in_mid_session:
            await self.permissions.reconsider(language)
        if (problems := await in_thread(record.problems_if_current, language.addresses)) is None:
            jobs.allowed, language.problems = await self.permissions.to_reach(language.addresses)
            async with edits.installing(jobs.cache, type(language)):
                if (problems := await in_thread(record.problems_if_current, jobs.allowed)) is None:
                    await self._carry_out(language, jobs, record, in_mid_session)
                    problems = language.problems
        self._report(type(language), problems)

    async def _carry_out(
        self, language: Language, jobs: StepRunner, record: Record, in_mid_session: bool
    ) -> None:
        started, known = time.monotonic(), await in_thread(record.begin)

        async def permit(packages: Collection[str]) -> list[str]:
            return await self.permissions.to_fetch(language, packages, known, in_mid_session)

        self._emit(Notice(f"Preparing {language.name} from {listed(language.files.names, 3)}."))
        self._on_progress(f"Preparing {language.name}")
        try:
            await language.prepare(dataclasses.replace(jobs, permit=permit))
        except PreparationError:
            self._report(type(language), language.problems)
            raise
        await in_thread(record.finish, known)
        self._settled[type(language)] = language
        self._emit(Notice(f"Prepared {language.name} in {time.monotonic() - started:.0f} s."))

    def _cannot_prepare(self, cause: str) -> None:
        remedy = "Its dependencies must be in the sandbox already"
        if self._is_in_cloud:
            remedy = "--setup builds its toolchain and dependencies into the image"
        if self._is_in_cloud and self._spec.options.setup:
            return
        for kind in self._kinds:
            self._report(kind, [f"nothing was prepared, as {cause}. {remedy}"])

    def _report(self, kind: type[Language], problems: Sequence[str]) -> None:
        lines = [f"{kind.name}: {one_line(each, 800)}." for each in dict.fromkeys(problems)]
        if more := len(lines[_MAX_PROBLEMS:]):
            lines[_MAX_PROBLEMS:] = [f"{kind.name}: there are {more} more problems."]
        for line in lines:
            self._emit(Notice(line.replace("The user can allow", "Allow"), "warning"))
        self._news += lines

    # Installing

    async def _serve_install(self, call: Call) -> dict[str, Any]:
        lines = call.arguments.get("requirements")
        if not isinstance(lines, list) or len(lines) > _MAX_REQUEST:
            raise CallError(f"it takes a list of at most {_MAX_REQUEST:,} requirements")
        lines = [one_line(str(line), 500) for line in lines]
        jobs, permissions = self._jobs(), self.permissions
        language = self._languages.get(python.Python)
        try:
            await self._wait()
            await permissions.to_install(lines)
            await in_thread(permissions.withheld(python.Python.name).release, lines)
            jobs.allowed, problems = await permissions.to_reach(
                filter(None, map(address_in, lines))
            )
            if problems:
                raise PreparationError("; ".join(problems))
            jobs.allowed += (await permissions.to_reach(language.addresses if language else []))[0]
            self._emit(Notice(f"Fetching {without_login(listed(lines))}."))
            return {"refusal": "", "renamed": await python.fetch_for_install(jobs, language, lines)}
        except (CodeactError, OSError) as failure:
            refusal = f"Nothing was fetched: {failure}."
            self._emit(Notice(refusal.replace("The user can allow", "Allow"), "warning"))
            has_network = self._sandbox.backend.has_network or bool(self._base.gateway.rules)
            is_private = isinstance(failure, python.PrivatePackageError)
            return {"refusal": refusal, "has_network": has_network and not is_private}


async def _nothing(_: Collection[str]) -> list[str]:
    """Outside the preparing of a language, no declared package is permitted."""
    return []


def _sweep() -> None:
    with contextlib.suppress(OSError):
        cache.sweep()
