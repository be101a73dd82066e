"""A sandbox that lasts a session, even if the guest behind it has to be replaced."""

import asyncio
import contextlib
import contextvars
import functools
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from codeact_cli.core.errors import SandboxError, UsageError
from codeact_cli.core.events import Notice, Sink
from codeact_cli.core.text import one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.git.settings import for_new_repositories
from codeact_cli.sandbox import mounts as mounting
from codeact_cli.sandbox.base import SandboxBase, explaining_the_copy
from codeact_cli.sandbox.connection import Call, Callbacks, CallError, GuestConnection, ImageInfo
from codeact_cli.sandbox.doors import open_doors
from codeact_cli.sandbox.mirror import Mirror
from codeact_cli.sandbox.mounts import WORKSPACE, Mount
from codeact_cli.sandbox.process import Process, ProcessOutput, ProcessResult, TerminalSize
from codeact_cli.sandbox.spec import HostFunction, SandboxSpec
from codeact_cli.sandbox.time_zone import time_zone
from codeact_cli.wire.frames import ProtocolError
from codeact_cli.wire.link import ChannelClosedError, Expected, Link, RequestFailedError
from codeact_cli.wire.messages import Discard, Done, GitSetup, GuestSetup, WireMessage
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.ignore import DEPENDENCIES
from codeact_cli.workspace.survey import Survey

SetUp = Callable[["Sandbox"], Awaitable[None]]
_TIME_TO_CLOSE_FILES = 12
# Code that is setting a guest up may use the sandbox, and must then not wait for itself.
_enclosing_set_up = contextvars.ContextVar[asyncio.Task[Any] | None]("set_up", default=None)


class Sandbox:
    """`async with Sandbox(spec, base, emit)` starts it, and ends it."""

    image_info: ImageInfo

    def __init__(self, spec: SandboxSpec, base: SandboxBase, emit: Sink) -> None:
        self.spec = spec
        self.base = base
        self.backend, self.exchange = base.backend, base.exchange
        self.guests = 0  # how many it has started
        self.losses = 0  # how many of those were lost, and had to be replaced
        self._emit = emit
        self._users_variables = dict(map(_variable, spec.options.env))
        self._interpreters_functions: dict[str, Mapping[str, HostFunction]] = {}
        self._set_up: SetUp | None = None
        self._connection: GuestConnection | None = None
        self._mirror: Mirror | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._setting_up: asyncio.Task[None] | None = None
        self._following: asyncio.Task[None] | None = None
        self._replacing = asyncio.Lock()
        self._outdated_mounts = 0
        self._has_open_files = False

    # What it sees

    @property
    def survey(self) -> Survey:
        return self.exchange.copy.survey

    @property
    def folder(self) -> Folder:
        """The user's folder, without what is hidden."""
        return self.base.folder

    @property
    def files(self) -> Folder:
        """The workspace with the model's changes, which under --copy only the copy has."""
        copy = self.exchange.copy
        return copy.folders.own if copy.journal.holds_back else self.folder

    @property
    def hidden(self) -> list[str]:
        return sorted(self.survey.hidden) if self.exchange.copy.folders.access != "in place" else []

    # Its life

    async def __aenter__(self) -> "Sandbox":
        try:
            await self.start()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def start(self) -> None:
        """If this image has started before, return while the guest is still on its way."""
        await self._launch()
        if self.base.owns_copy:
            self.exchange.start()
        self._following = asyncio.create_task(self._follow())
        if known := ImageInfo.recall(self.backend.fingerprint):
            self.image_info = known
            return
        await self.ready()
        if self.backend.fingerprint:
            self.image_info.remember(self.backend.fingerprint)

    def keep_set_up(self, set_up: SetUp) -> None:
        """Call `set_up` for this guest and each later one, those of read-only twins included."""
        self._set_up = set_up
        self._begin_set_up()

    async def ready(self) -> None:
        """Wait until the guest has started, and has been set up."""
        if self._connecting:
            await asyncio.shield(self._connecting)
        if (setting_up := self._setting_up) and not self._is_within_set_up:
            if not setting_up.done():
                await asyncio.wait([setting_up])
            if not setting_up.cancelled():
                setting_up.result()

    async def revive(self) -> None:
        """Like `ready`, but start another guest if this one has been lost, or could not start."""
        connecting = self._connecting
        if connecting and connecting.done() and not _has_succeeded(connecting):
            async with self._replacing:
                if connecting is self._connecting and not connecting.cancelled():
                    await self._restart(is_loss=bool(self._connection))
        await self.ready()
        if self.link.ended and not self._is_within_set_up:
            await self.replace(self.link)
            await self.ready()

    async def restart(self, meanwhile: Callable[[], None] | None = None) -> None:
        """`meanwhile` is blocking work on the copy, for which no guest may be there."""
        async with self._replacing:
            await self._restart(is_loss=False, meanwhile=meanwhile)

    async def replace(self, lost: Link) -> None:
        """Start a new guest after `lost` has ended, unless another caller already has."""
        async with self._replacing:
            if lost is not self.link:
                return
            fate = await self._connected().fate()
            cause = f" ({fate})" if fate else ""
            if violation := await self._disconnect():
                raise SandboxError(
                    f"The sandbox sent {violation}, so it was stopped. Check the image it runs."
                )
            self._emit(
                Notice(
                    f"The sandbox was lost{cause}, with its background "
                    "jobs and the files outside the workspace. Starting a new one.",
                    "warning",
                )
            )
            await self._restart(is_loss=True)

    async def close(self) -> None:
        await _cancel(self._following)
        await self._disconnect()

    @contextlib.asynccontextmanager
    async def read_only_twin(self) -> AsyncIterator["Sandbox"]:
        """Start a second sandbox on the same files, in which code can change nothing."""
        await self.ready()
        async with self.another(self.spec.read_only(), replace(self.base, owns_copy=False)) as twin:
            yield twin

    @contextlib.asynccontextmanager
    async def another(self, spec: SandboxSpec, base: SandboxBase) -> AsyncIterator["Sandbox"]:
        """Start a second sandbox, which is set up as this one is."""
        async with Sandbox(spec, base, self._emit) as other:
            if self._set_up:
                other.keep_set_up(self._set_up)
            yield other

    # Processes

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        directory: str | None = None,
        terminal: TerminalSize | None = None,
        merges_stderr: bool = False,
    ) -> Process:
        """Start a plain process, which gets nothing that the model has exported or defined."""
        await self.revive()
        with self.explained(f"start {argv[0]}"):
            await self.push()
            return await Process.start(
                self.link,
                argv,
                env=env or {},
                directory=directory,
                terminal=terminal,
                merges_stderr=merges_stderr,
            )

    async def run(
        self,
        argv: Sequence[str],
        stdin: bytes = b"",
        *,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        merges_stderr: bool = False,
        on_output: Callable[[ProcessOutput], None] | None = None,
    ) -> ProcessResult:
        """Run a plain process to its end, and bring what it has changed to the user."""
        with self.explained(f"run {argv[0]}"):
            async with self.acting():
                with await self.spawn(argv, env=env, merges_stderr=merges_stderr) as process:
                    result = await process.communicate(stdin, timeout=timeout, on_output=on_output)
            await self.pull()
        return result

    # For interpreters, and other requests to the guest

    @property
    def link(self) -> Link:
        return self._connected().link

    @property
    def has_open_files(self) -> bool:
        """Whether an action has ever left a file open."""
        return self._has_open_files

    def note_open_files(self) -> None:
        self._has_open_files = True

    def route_calls(self, interpreter: str, functions: Mapping[str, HostFunction]) -> None:
        """Have these functions answer the calls that the code in that interpreter makes."""
        self._interpreters_functions[interpreter] = functions

    async def ask(self, request: WireMessage, reply: type[Expected], doing: str) -> Expected:
        """Make a request of the guest that is there. `doing` follows "could not" in an error."""
        await self.ready()
        with self.explained(doing), await self.link.open(request) as channel:
            return await channel.expect(reply)

    async def discard(self, interpreter: str | None) -> None:
        """End an interpreter, or all of them. Its next action starts a fresh one."""
        with (
            contextlib.suppress(ChannelClosedError, RequestFailedError),
            await self.link.open(Discard(interpreter)) as channel,
        ):
            await channel.expect(Done)

    @contextlib.contextmanager
    def explained(self, doing: str) -> Iterator[None]:
        """Turn a failed request into a SandboxError. The next action replaces a lost guest."""
        try:
            yield
        except RequestFailedError as failure:
            cause = one_line(str(failure), 300).rstrip(".")
            raise SandboxError(f"The sandbox could not {doing}: {cause}.") from None
        except (ChannelClosedError, ProtocolError) as error:
            if isinstance(error, ProtocolError):
                self.link.abort(error)
            raise SandboxError(f"The sandbox was lost, so it could not {doing}.") from None

    # Files

    def acting(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Wrap an action. Under --sandbox host, all that changes meanwhile counts as its work."""
        if self.exchange.copy.folders.access == "in place":
            return self.exchange.claiming(lambda _: True)
        return contextlib.nullcontext()

    async def push(self) -> None:
        """Bring the user's changes into the sandbox, and the addresses that it may now reach."""
        if not self.backend.has_network:
            for trouble in await open_doors(self._connected(), self.base.gateway.doors):
                self.exchange.tell(trouble)
        await self._pull_before_users_changes()
        await self.exchange.sync()
        await self._pass_on()

    async def refresh(self) -> None:
        """Like `push`, outside an action."""
        await self.revive()
        with self.explained("follow the workspace"):
            await self.push()

    async def pull(self, *, has_changes: bool = True) -> None:
        """Bring the sandbox's changes to the user. The guest may have said that there are none."""
        await self._pull_from_guest(has_changes)
        await self.exchange.sync()

    async def _follow(self) -> None:
        """Between actions too, a server sees the user's edits, and the user sees a job's."""
        while True:
            await asyncio.sleep(self.exchange.pause)
            if not (self._connecting and _has_succeeded(self._connecting)):
                continue
            # The next action meets the same trouble, and explains it.
            with contextlib.suppress(SandboxError, OSError), self.explained("follow the workspace"):
                await self._pull_before_users_changes()
                if self.base.owns_copy:
                    await self.exchange.tick()
                await self._pass_on()

    async def _pull_before_users_changes(self) -> None:
        """The user's changes would overwrite those of the guest that the copy has yet to get."""
        if self._mirror and self.exchange.expects_users_changes:
            await self._pull_from_guest()

    async def _pull_from_guest(self, has_changes: bool = True) -> None:
        if self._mirror and not self.spec.options.read_only:
            for warning in await self._mirror.pull(has_changes=has_changes):
                self.exchange.tell(warning)

    async def _pass_on(self) -> None:
        """Bring the copy's changes to the guest, where a mount does not do that by itself."""
        if self._outdated_mounts != self.exchange.copy.outdated_mounts:
            self._outdated_mounts = self.exchange.copy.outdated_mounts
            await self._connected().close()  # The next action then replaces the guest.
        if self._mirror:
            await self._mirror.push()

    # Starting and ending a guest

    async def _restart(self, *, is_loss: bool, meanwhile: Callable[[], None] | None = None) -> None:
        await self._disconnect()
        await self.exchange.sync()
        if meanwhile:
            await self.exchange.run(meanwhile)
        await self._launch()
        if is_loss:
            self.losses += 1
        await self.ready()

    async def _launch(self) -> None:
        self._outdated_mounts = self.exchange.copy.outdated_mounts
        with explaining_the_copy():
            mounts = await self.exchange.run(self._mounts)
        self.guests += 1
        self._connecting = asyncio.create_task(self._connect(mounts))
        self._begin_set_up()

    async def _connect(self, mounts: list[Mount]) -> None:
        git = await in_thread(lambda: GitSetup(*for_new_repositories()))
        connect = functools.partial(self.base.gateway.serve, intercept=self.spec.intercept)
        callbacks = Callbacks(self._answer, connect, self.spec.on_server, self.spec.on_job_end)
        self._connection = await GuestConnection.open(
            self.backend, mounts, lambda: self._guest_setup(git), callbacks
        )
        self.image_info = self._connection.image_info
        with explaining_the_copy():
            await self.exchange.ready()
        if not self.backend.mounts_workspace:
            self._mirror = Mirror(self.link, self.exchange.copy.folders.own, self._emit)
            with self.explained("take the workspace"):
                await self._mirror.push()

    def _begin_set_up(self) -> None:
        async def run(set_up: SetUp) -> None:
            _enclosing_set_up.set(asyncio.current_task())
            # If the guest cannot start, or is lost meanwhile, the next action says so.
            with contextlib.suppress(SandboxError):
                await self.ready()
                await set_up(self)

        if self._set_up:
            self._setting_up = asyncio.create_task(run(self._set_up))

    @property
    def _is_within_set_up(self) -> bool:
        task = _enclosing_set_up.get()
        return task is not None and task is self._setting_up and not task.done()

    async def _disconnect(self) -> ProtocolError | None:
        await _cancel(self._setting_up)
        await _cancel(self._connecting)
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
            if self._has_open_files:
                async with asyncio.timeout(_TIME_TO_CLOSE_FILES):
                    await self.discard(None)
            async with asyncio.timeout(_TIME_TO_CLOSE_FILES):
                await self._pull_from_guest()

    def _mounts(self) -> list[Mount]:
        copy, options, added = self.exchange.copy, self.spec.options, list(self.spec.mounts)
        if copy.folders.access == "stream":
            return []
        if not self.backend.confines:
            return [Mount(WORKSPACE, self.files.root, True)]
        if options.read_only and self.base.owns_copy:
            added = mounting.writable_for_setup(copy, options) + added
        place = self.backend.folders.workspace
        return mounting.all_mounts(copy, place, options, added, self.spec.tree)

    def _guest_setup(self, git: GitSetup) -> GuestSetup:
        spec, backend = self.spec, self.backend
        is_mirrored = not (backend.mounts_workspace or spec.options.read_only)
        path = ":".join([*spec.path, "$PATH", *spec.late_path])
        return GuestSetup(
            folders=backend.folders,
            memory=spec.options.memory,
            additions={"TZ": time_zone(), **spec.variables, "PATH": path},
            files=dict(spec.files),
            links=dict(spec.links),
            authority=spec.authority,
            environment=self._users_variables,
            proxy=not backend.has_network,
            report_servers=bool(spec.on_server) and not backend.shares_loopback,
            heartbeat_timeout=backend.heartbeat_timeout,
            shadowed=mounting.setup_folders(self.exchange.copy, spec.options),
            git=git,
            unmirrored=DEPENDENCIES if is_mirrored else None,
        )

    def _connected(self) -> GuestConnection:
        assert self._connection, "the sandbox has not been started"
        return self._connection

    async def _answer(self, call: Call) -> Any:
        functions = self._interpreters_functions.get(call.interpreter, {})
        if function := functions.get(call.function) or self.spec.functions.get(call.function):
            return await function(call)
        is_twin = not self.base.owns_copy
        when = "during a plan or a review" if is_twin else "in this session"
        raise CallError(f"it is not available {when}")


def _has_succeeded(task: asyncio.Task[None]) -> bool:
    return task.done() and not task.cancelled() and not task.exception()


async def _cancel(task: asyncio.Task[None] | None) -> None:
    if task:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


def _variable(given: str) -> tuple[str, str]:
    name, has_value, value = given.partition("=")
    if not has_value and name not in os.environ:
        raise UsageError(f"--env names {name}, which is not set. Set it, or write {name}=VALUE.")
    return name, value if has_value else os.environ[name]
