"""A sandbox that lasts a session, even if the process behind it has to be replaced."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from codeact_cli.config.sections import SandboxConfig, WorkspaceConfig
from codeact_cli.core.errors import SandboxError, UsageError
from codeact_cli.core.events import Notice, Sink
from codeact_cli.core.text import one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.network.gateway import Gateway
from codeact_cli.sandbox.backends import Backend, prepare_backend
from codeact_cli.sandbox.connection import Call, CallError, Connection, Facts, Services
from codeact_cli.sandbox.covers import can_guard
from codeact_cli.sandbox.input_copies import InputCopies
from codeact_cli.sandbox.mirror import Mirror
from codeact_cli.sandbox.mounts import (
    OUTER,
    WORKSPACE,
    Additions,
    Mount,
    extra_mounts,
    outer_path,
    with_outer_repository,
    workspace_mounts,
)
from codeact_cli.sandbox.recipe import Recipe
from codeact_cli.sandbox.skills import SkillFolders
from codeact_cli.sandbox.time_zone import time_zone
from codeact_cli.wire.frames import ProtocolError
from codeact_cli.wire.link import ChannelClosedError, Link, RequestFailedError
from codeact_cli.wire.messages import Discard, Done, GitSetup, MirrorSetup, Setup
from codeact_cli.workspace import repository
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.ignore import DEPENDENCIES
from codeact_cli.workspace.repository import Repository
from codeact_cli.workspace.survey import Survey, survey

Function = Callable[[Call], Awaitable[Any]]
_TIME_TO_CLOSE_FILES = 12
_IGNORES_CASE = (
    "This folder ignores case, so other spellings would reach what is hidden or read-only. "
    "It is copied in and back instead of mounted."
)


class Sandbox:
    backend: Backend
    recipe: Recipe
    facts: Facts
    survey: Survey
    folder: Folder  # the workspace on the host, without what is hidden

    def __init__(
        self,
        config: SandboxConfig,
        workspace: WorkspaceConfig,
        emit: Sink,
        gateway: Gateway | None = None,
        additions: Callable[["Sandbox"], Additions] = lambda _: Additions(),
    ) -> None:
        """`additions` is called once, in a thread, when `backend` and `folder` are known."""
        self._find_additions = additions
        self._additions = Additions()
        self._config = config
        self._workspace = workspace
        self._emit = emit
        self._environment = dict(map(_variable, config.env))
        self.gateway = gateway or Gateway(config.allow_host, emit)
        self.skills = SkillFolders(workspace.workspace, emit)
        self._connection: Connection | None = None
        self._starting: asyncio.Task[None] | None = None
        self._mirror: Mirror | None = None
        self._mount_points: list[str] = []
        self.has_open_files = False  # whether an action has ever left one open
        self.on_server: Callable[[int], None] | None = None  # gets the port of each that starts
        self.window: Callable[[], int | None] = lambda: None  # of the model that reads its output
        self.inputs = InputCopies()
        self.losses = 0  # how often it has had to be replaced
        self._replacing = asyncio.Lock()
        # What the code of each interpreter may call on the host; under "", any program's.
        self.functions: dict[str, dict[str, Function]] = {"": {}}

    @property
    def link(self) -> Link:
        return self._connected().link

    @property
    def takes_commits(self) -> bool:
        return self.backend.mounts_workspace and not (self._config.read_only or self._config.copy)

    @property
    def outer_repository(self) -> Repository | None:
        """The one whose history the sandbox is shown, though it lies outside the workspace."""
        return (
            self.survey.outer if self.backend.confines and self.backend.mounts_workspace else None
        )

    @property
    def hidden(self) -> list[str]:
        return sorted(self.survey.hidden | self.survey.left_out) if self.backend.confines else []

    async def start(self) -> None:
        """If this image has started before, return while it starts again. See `ready`."""
        found = await self.prepare()
        await self._mirror_unless_guarded(found)
        self._additions = await in_thread(self._find_additions, self)
        self._starting = self._connect(found)
        if known := Facts.recall(self.backend.fingerprint):
            self.facts = known
            return
        await self.ready()
        if self.backend.fingerprint:
            self.facts.remember(self.backend.fingerprint)

    async def ready(self) -> None:
        if self._starting:
            await asyncio.shield(self._starting)

    async def revive(self) -> None:
        """Like `ready`, but it starts another if this one has been lost, or could not start."""
        starting = self._starting
        if starting and starting.done() and not starting.cancelled() and starting.exception():
            async with self._replacing:
                if starting is self._starting:
                    await self._restart(is_loss=bool(self._connection))
        await self.ready()
        if self.link.ended:
            await self.replace(self.link)

    async def prepare(self) -> Survey:
        found = await in_thread(self._survey)
        self.recipe = Recipe(self._config, self.folder)
        self.backend = await in_thread(
            prepare_backend, self._config, self.recipe.layers, self._emit
        )
        return found

    async def restart(self) -> None:
        async with self._replacing:
            await self._restart(is_loss=False)

    async def _restart(self, *, is_loss: bool) -> None:
        await self.close()
        self._starting = self._connect(await in_thread(self._survey))
        self.losses += is_loss
        await self.ready()

    async def close(self) -> ProtocolError | None:
        if starting := self._starting:
            starting.cancel()
            await asyncio.gather(starting, return_exceptions=True)
        try:
            await self._close_files()
        finally:
            if mirror := self._mirror:
                self._mirror = None
                mirror.close()
            violation = await self._connection.close() if self._connection else None
        while self._mount_points:
            above, name = os.path.split(self._mount_points.pop())
            with contextlib.suppress(OSError), self.folder.directory(above) as parent:
                os.rmdir(name, dir_fd=parent)
        return violation

    @contextlib.asynccontextmanager
    async def read_only_twin(self, variables: Mapping[str, str]) -> AsyncIterator["Sandbox"]:
        """Another sandbox like this one, with further `variables`, whose mounts are read-only."""
        mounts = tuple(shared._replace(writable=False) for shared in self._config.mount)
        config = replace(self._config, read_only=True, mount=mounts)
        twin = Sandbox(config, self._workspace, self._emit, self.gateway)
        twin._additions = Additions(
            [replace(mount, writable=False) for mount in self._additions.mounts],
            {**self._additions.variables, **variables},
        )
        twin.backend, twin.facts, twin.inputs = self.backend, self.facts, self.inputs
        twin.skills, twin.window = self.skills, self.window
        twin.functions[""] = dict(self.functions[""])
        await self.ready()  # whose mount points the twin uses
        try:
            twin._starting = twin._connect(await in_thread(twin._survey))
            yield twin
        finally:
            await twin.close()

    async def discard(self, interpreter: str | None) -> None:
        """End an interpreter, or all of them. Its next action starts a fresh one."""
        with (
            contextlib.suppress(ChannelClosedError, RequestFailedError),
            await self.link.open(Discard(interpreter)) as channel,
        ):
            await channel.expect(Done)

    async def push(self) -> None:
        """Bring the user's changes into a workspace that is not mounted."""
        if self._mirror:
            await self._mirror.push()

    async def pull(self, *, has_changes: bool = True) -> list[str]:
        """Bring the sandbox's changes back from there. Return what went wrong, for the model."""
        if self._mirror and not self._config.read_only:
            return await self._mirror.pull(has_changes=has_changes)
        return []

    async def replace(self, lost: Link) -> None:
        """Start a new guest after `lost` has ended, unless another caller already has."""
        async with self._replacing:
            if lost is not self.link:
                return
            fate = await self._connected().fate()
            if violation := await self.close():
                raise SandboxError(
                    f"The sandbox sent {violation}, so it was stopped. Check the image it runs."
                )
            self._emit(
                Notice(
                    f"The sandbox was lost{fate and f' ({fate})'}, with its background "
                    "jobs and the files outside the workspace. Starting a new one.",
                    "warning",
                )
            )
            await self._restart(is_loss=True)

    @contextlib.contextmanager
    def explained(self, doing: str) -> Iterator[None]:
        """For requests other than actions. If the guest is lost, the next action replaces it."""
        try:
            yield
        except RequestFailedError as failure:
            cause = one_line(str(failure), 300).rstrip(".")
            raise SandboxError(f"The sandbox could not {doing}: {cause}.") from None
        except (ChannelClosedError, ProtocolError) as error:
            if isinstance(error, ProtocolError):
                self.link.abort(error)
            raise SandboxError(f"The sandbox was lost, so it could not {doing}.") from None

    async def _close_files(self) -> None:
        """A background job, or an action that was cut short, may have left changes too."""
        if not self._connection:
            return
        with contextlib.suppress(SandboxError, TimeoutError), self.explained("close its files"):
            if self.has_open_files:
                async with asyncio.timeout(_TIME_TO_CLOSE_FILES):
                    await self.discard(None)
            async with asyncio.timeout(_TIME_TO_CLOSE_FILES):
                await self.pull()

    async def _mirror_unless_guarded(self, found: Survey) -> None:
        backend = self.backend
        is_mounted = backend.confines and backend.mounts_workspace
        if is_mounted and not await can_guard(backend, self.folder.root, found):
            backend.mounts_workspace = False
            self._emit(Notice(_IGNORES_CASE))

    def _survey(self) -> Survey:
        found = self.survey = survey(self._workspace)
        self.folder = Folder(self._workspace.workspace, found.hidden)
        return found

    def _survey_again(self) -> Survey:
        root, unhide = self._workspace.workspace, self._workspace.unhide
        remaining = tuple(path for path in unhide if os.path.lexists(root / path))
        return survey(replace(self._workspace, unhide=remaining))

    def _connect(self, found: Survey) -> asyncio.Task[None]:
        config, backend = self._config, self.backend
        if config.setup:
            self._shadow_dependencies(found)
        mounts = (
            workspace_mounts(self.folder.root, found, config) if backend.mounts_workspace else []
        )
        if self.outer_repository:
            mounts = with_outer_repository(mounts, self.folder.root, found)
        mounts += [*filter(self._has_mount_point, self._additions.mounts), *extra_mounts(config)]
        mounts = list({mount.target: mount for mount in mounts}.values())
        return asyncio.create_task(self._open(mounts, found))

    def _has_mount_point(self, mount: Mount) -> bool:
        """In the workspace it is made here, so that it is the user's, and goes again at the end."""
        inner = mount.target.removeprefix(f"{WORKSPACE}/")
        if inner == mount.target or not self.backend.mounts_workspace:
            return True
        with contextlib.suppress(OSError), self.folder.directory(os.path.dirname(inner)) as parent:
            os.mkdir(os.path.basename(inner), dir_fd=parent)
            self._mount_points.append(inner)
        with contextlib.suppress(OSError), self.folder.directory(inner):
            return True
        return False

    def _setup(self, found: Survey, git: GitSetup) -> Setup:
        mirror = MirrorSetup(DEPENDENCIES, (*found.hidden, *found.read_only))
        return Setup(
            folders=self.backend.folders,
            memory=self._config.memory,
            additions={"TZ": time_zone(), **dict(self._additions.variables)},
            environment=self._environment,
            proxy=not self.backend.has_network,
            report_servers=bool(self.on_server) and not self.backend.shares_loopback,
            heartbeat_timeout=self.backend.heartbeat_timeout,
            shadowed=tuple(sorted(found.shadowed)) if self._config.setup else (),
            git=git,
            mirror=None if self.backend.mounts_workspace or self._config.read_only else mirror,
        )

    def _git_setup(self) -> GitSetup:
        found, root, outer = self.survey, self.folder.root, self.outer_repository
        known = found.outer or repository.at(root / min(found.repositories, default=""))
        git = GitSetup(known.author(), known.ignored_by_user()) if known else GitSetup(None, "")
        if not self.backend.confines:
            return git
        read_only = {
            top for top in found.repositories if os.path.join(top, ".git") in found.read_only
        }
        git = replace(git, hidden=tuple(self.hidden), read_only=tuple(read_only))
        if not outer:
            return git
        return replace(
            git,
            read_only=("", *read_only),
            outer=OUTER,
            outer_git_dir=outer_path(outer, outer.git_dir),
            subfolder="" if outer.top == root else str(root.relative_to(outer.top)),
        )

    async def _open(self, mounts: list[Mount], found: Survey) -> None:
        git = await in_thread(self._git_setup)
        services = Services(self._answer, self.gateway.serve, self.on_server)
        self._connection = await Connection.open(
            self.backend, mounts, lambda: self._setup(found, git), services
        )
        self.facts = self._connection.facts
        if not self.backend.mounts_workspace:
            self._mirror = Mirror(self.link, self.folder, found, self._survey_again, self._emit)
            with self.explained("take the workspace"):
                await self._mirror.push()

    def _shadow_dependencies(self, found: Survey) -> None:
        """What --setup installed needs a place to appear, even if the user has no such folder."""
        for name in DEPENDENCIES:
            with contextlib.suppress(OSError):
                if self.backend.mounts_workspace:
                    (self.folder.root / name).mkdir()
                    self._mount_points.append(name)
                found.shadowed.add(name)

    def _connected(self) -> Connection:
        assert self._connection, "the sandbox has not been started"
        return self._connection

    async def _answer(self, call: Call) -> Any:
        function = self.functions.get(call.interpreter, {}).get(call.function)
        if not function:
            raise CallError("it is not available in this session")
        return await function(call)


def _variable(given: str) -> tuple[str, str]:
    name, has_value, value = given.partition("=")
    if not has_value and name not in os.environ:
        raise UsageError(f"--env names {name}, which is not set. Set it, or write {name}=VALUE.")
    return name, value if has_value else os.environ[name]
