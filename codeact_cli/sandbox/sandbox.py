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
from codeact_cli.core.threads import in_thread, uninterrupted
from codeact_cli.features.commits.feature import Ask, Commits
from codeact_cli.features.skills.copies import SkillFolders
from codeact_cli.git.settings import for_new_repositories
from codeact_cli.network.gateway import Gateway
from codeact_cli.private_copy.copy import PrivateCopy
from codeact_cli.private_copy.journal import Journal
from codeact_cli.private_copy.pair import Access
from codeact_cli.sandbox import mounts as mounting
from codeact_cli.sandbox.backends import Backend, prepare_backend
from codeact_cli.sandbox.connection import Call, CallError, GuestConnection, ImageInfo, Services
from codeact_cli.sandbox.exchange import Exchange
from codeact_cli.sandbox.input_copies import InputCopies
from codeact_cli.sandbox.mirror import Mirror
from codeact_cli.sandbox.mounts import WORKSPACE, Additions, Mount
from codeact_cli.sandbox.recipe import Recipe
from codeact_cli.sandbox.time_zone import time_zone
from codeact_cli.wire.frames import ProtocolError
from codeact_cli.wire.link import ChannelClosedError, Link, RequestFailedError
from codeact_cli.wire.messages import Discard, Done, GitSetup, GuestSetup
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.ignore import DEPENDENCIES
from codeact_cli.workspace.survey import Survey, survey

Function = Callable[[Call], Awaitable[Any]]
_TIME_TO_CLOSE_FILES = 12


class Sandbox:
    backend: Backend
    recipe: Recipe
    facts: ImageInfo
    exchange: Exchange

    def __init__(
        self,
        config: SandboxConfig,
        workspace: WorkspaceConfig,
        emit: Sink,
        gateway: Gateway | None = None,
        additions: Callable[["Sandbox"], Additions] = lambda _: Additions(),
        *,
        journal: Journal | None = None,
        ask_to_commit: Ask | None = None,
        beside: "Sandbox | None" = None,
    ) -> None:
        """`additions` is called once, in a thread, when `backend` and `folder` are known.

        A read-only sandbox may stand `beside` another, and then sees that one's copy.
        """
        self._journal = journal or Journal()
        self._commits = Commits(workspace, ask_to_commit, emit)
        self._beside = beside
        self._copy: PrivateCopy | None = None  # its own
        self._following: asyncio.Task[None] | None = None
        self._outdated_mounts = 0
        self._find_additions = additions
        self._additions = Additions()
        self._config = config
        self._workspace = workspace
        self._emit = emit
        self._environment = dict(map(_variable, config.env))
        self.gateway = gateway or Gateway(config.allow_host, emit)
        self.skills = SkillFolders(workspace.workspace, emit)
        self._connection: GuestConnection | None = None
        self._starting: asyncio.Task[None] | None = None
        self._mirror: Mirror | None = None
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
    def survey(self) -> Survey:
        return self.exchange.copy.survey

    @property
    def folder(self) -> Folder:
        """The user's folder, without what is hidden."""
        return self.survey.folder

    @property
    def files(self) -> Folder:
        """The same with the model's changes, which under --copy only the copy has."""
        return self.exchange.copy.pair.own if self._journal.holds_back else self.folder

    @property
    def hidden(self) -> list[str]:
        return sorted(self.survey.hidden) if self.exchange.copy.pair.access != "in place" else []

    async def start(self) -> None:
        """If this image has started before, return while it starts again. See `ready`."""
        with _explaining_the_copy():
            if self._beside:
                self.exchange = self._beside.exchange
                await self.prepare(self.folder)
            else:
                await self._open_copy()
        if self.exchange.copy.pair.access == "mount":
            place = mounting.place_of(
                self.exchange.copy, self._workspace.shown_at or self.survey.root
            )
            self.backend.folders = replace(self.backend.folders, workspace=place)
        self._additions = await in_thread(self._find_additions, self)
        self._starting = await self._connect()
        if not self._beside:
            self.exchange.start()
        self._following = asyncio.create_task(self._follow())
        if known := ImageInfo.recall(self.backend.fingerprint):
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

    async def prepare(self, folder: Folder | None = None) -> None:
        """Do the slow work that comes once, such as building an image."""
        folder = folder or (await in_thread(survey, self._workspace)).folder
        self.recipe = Recipe(self._config, folder)
        self.backend = await in_thread(
            prepare_backend, self._config, self.recipe.layers, self._emit
        )

    async def restart(self) -> None:
        async with self._replacing:
            await self._restart(is_loss=False)

    async def _restart(self, *, is_loss: bool) -> None:
        await self._disconnect()
        await self.exchange.sync()
        self._starting = await self._connect()
        self.losses += is_loss
        await self.ready()

    async def close(self) -> None:
        if self._following:
            self._following.cancel()
            await asyncio.gather(self._following, return_exceptions=True)
        try:
            await self._disconnect()
        finally:
            if copy := self._copy:
                self._copy = None
                is_open = hasattr(self, "exchange")
                await uninterrupted(self.exchange.close() if is_open else in_thread(copy.close))

    @contextlib.asynccontextmanager
    async def read_only_twin(self, variables: Mapping[str, str]) -> AsyncIterator["Sandbox"]:
        """Another sandbox like this one, with further `variables`, whose mounts are read-only."""
        mounts = tuple(shared._replace(writable=False) for shared in self._config.mount)
        config = replace(self._config, read_only=True, mount=mounts)
        twin = Sandbox(config, self._workspace, self._emit, self.gateway, beside=self)
        twin._additions = Additions(
            [replace(mount, writable=False) for mount in self._additions.mounts],
            {**self._additions.variables, **variables},
        )
        twin.backend, twin.facts, twin.inputs = self.backend, self.facts, self.inputs
        twin.skills, twin.window, twin.exchange = self.skills, self.window, self.exchange
        twin.functions[""] = dict(self.functions[""])
        await self.ready()
        try:
            twin._starting = await twin._connect()
            twin._following = asyncio.create_task(twin._follow())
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

    def acting(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Wraps an action. With no sandbox, all that changes meanwhile counts as its work."""
        if self.exchange.copy.pair.access == "in place":
            return self.exchange.claiming(lambda _: True)
        return contextlib.nullcontext()

    async def push(self) -> None:
        """Bring the user's changes into the sandbox."""
        await self._pull_before_users_changes()
        await self.exchange.sync()
        await self._pass_on()

    async def pull(self, *, has_changes: bool = True) -> None:
        """Bring the sandbox's changes to the user. `has_changes` is the guest's word."""
        await self._pull_from_guest(has_changes)
        await self.exchange.sync()

    async def replace(self, lost: Link) -> None:
        """Start a new guest after `lost` has ended, unless another caller already has."""
        async with self._replacing:
            if lost is not self.link:
                return
            fate = await self._connected().fate()
            if violation := await self._disconnect():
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

    async def _open_copy(self) -> None:
        def take() -> None:
            self._copy = PrivateCopy(self._workspace, self._journal)

        await uninterrupted(in_thread(take))
        assert self._copy
        await self.prepare(self._copy.survey.folder)
        access: Access = "mount" if self.backend.mounts_workspace else "stream"
        if not self.backend.confines:
            access = "direct" if self._journal.holds_back else "in place"
        await uninterrupted(in_thread(self._copy.open, access, self._workspace.max_copy))
        self.exchange = Exchange(self._copy, self._commits, self._emit)

    async def _follow(self) -> None:
        """So that a server sees the user's edits, and the user a job's, without an action."""
        while True:
            await asyncio.sleep(self.exchange.pause)
            starting = self._starting
            if not (starting and starting.done()) or starting.cancelled() or starting.exception():
                continue
            # The next action meets the same trouble, and explains it.
            with contextlib.suppress(SandboxError, OSError), self.explained("follow the workspace"):
                await self._pull_before_users_changes()
                if not self._beside:
                    await self.exchange.tick()
                await self._pass_on()

    async def _pull_before_users_changes(self) -> None:
        """Or those would overwrite the guest's own, which the copy has yet to hear of."""
        if self._mirror and self.exchange.expects_users_changes:
            await self._pull_from_guest()

    async def _pull_from_guest(self, has_changes: bool = True) -> None:
        if self._mirror and not self._config.read_only:
            for warning in await self._mirror.pull(has_changes=has_changes):
                self.exchange.tell(warning)

    async def _pass_on(self) -> None:
        """From the copy to the guest, where a mount does not do that by itself."""
        if self._outdated_mounts != self.exchange.copy.outdated_mounts:
            self._outdated_mounts = self.exchange.copy.outdated_mounts
            await self._connected().close()  # so that the next action replaces it
        if self._mirror:
            await self._mirror.push()

    async def _disconnect(self) -> ProtocolError | None:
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
        return violation

    async def _close_files(self) -> None:
        """A background job, or an action that was cut short, may have left changes too."""
        if not self._connection:
            return
        with contextlib.suppress(SandboxError, TimeoutError), self.explained("close its files"):
            if self.has_open_files:
                async with asyncio.timeout(_TIME_TO_CLOSE_FILES):
                    await self.discard(None)
            async with asyncio.timeout(_TIME_TO_CLOSE_FILES):
                await self._pull_from_guest()

    async def _connect(self) -> asyncio.Task[None]:
        self._outdated_mounts = self.exchange.copy.outdated_mounts
        with _explaining_the_copy():
            return asyncio.create_task(self._open(await self.exchange.run(self._mounts)))

    def _mounts(self) -> list[Mount]:
        copy, added = self.exchange.copy, list(self._additions.mounts)
        if copy.pair.access == "stream":
            return []
        if not self.backend.confines:
            return [Mount(WORKSPACE, self.files.root, True)]
        if self._config.read_only and not self._beside:
            added[:0] = mounting.writable_for_setup(copy, self._config)
        return mounting.all_mounts(copy, self.backend.folders.workspace, self._config, added)

    def _setup(self, git: GitSetup) -> GuestSetup:
        is_mirrored = not (self.backend.mounts_workspace or self._config.read_only)
        return GuestSetup(
            folders=self.backend.folders,
            memory=self._config.memory,
            additions={"TZ": time_zone(), **dict(self._additions.variables)},
            environment=self._environment,
            proxy=not self.backend.has_network,
            report_servers=bool(self.on_server) and not self.backend.shares_loopback,
            heartbeat_timeout=self.backend.heartbeat_timeout,
            shadowed=mounting.setup_folders(self.exchange.copy, self._config),
            git=git,
            unmirrored=DEPENDENCIES if is_mirrored else None,
        )

    async def _open(self, mounts: list[Mount]) -> None:
        git = await in_thread(lambda: GitSetup(*for_new_repositories()))
        services = Services(self._answer, self.gateway.serve, self.on_server)
        self._connection = await GuestConnection.open(
            self.backend, mounts, lambda: self._setup(git), services
        )
        self.facts = self._connection.facts
        with _explaining_the_copy():
            await self.exchange.ready()
        if not self.backend.mounts_workspace:
            self._mirror = Mirror(self.link, self.exchange.copy.pair.own, self._emit)
            with self.explained("take the workspace"):
                await self._mirror.push()

    def _connected(self) -> GuestConnection:
        assert self._connection, "the sandbox has not been started"
        return self._connection

    async def _answer(self, call: Call) -> Any:
        function = self.functions.get(call.interpreter, {}).get(call.function)
        if not function:
            raise CallError("it is not available in this session")
        return await function(call)


@contextlib.contextmanager
def _explaining_the_copy() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f" ({one_line(str(error.filename), 200)})" if error.filename else ""
        raise SandboxError(
            f"Cannot make the sandbox's copy of the workspace: {error.strerror}{where}. "
            "Mend that, or set CODEACT_HOME to another folder."
        ) from None


def _variable(given: str) -> tuple[str, str]:
    name, has_value, value = given.partition("=")
    if not has_value and name not in os.environ:
        raise UsageError(f"--env names {name}, which is not set. Set it, or write {name}=VALUE.")
    return name, value if has_value else os.environ[name]
