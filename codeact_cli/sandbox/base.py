"""What a sandbox stands on: a back end with its image built, and a copy of the workspace."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, replace

from codeact_cli.core.errors import SandboxError
from codeact_cli.core.events import Sink
from codeact_cli.core.text import one_line
from codeact_cli.core.threads import in_thread, uninterrupted
from codeact_cli.network.gateway import Gateway
from codeact_cli.private_copy.copy import PrivateCopy
from codeact_cli.private_copy.journal import Journal
from codeact_cli.private_copy.synced_folders import Access
from codeact_cli.sandbox.backends import Backend, prepare_backend
from codeact_cli.sandbox.exchange import Exchange, GitPermission
from codeact_cli.sandbox.mounts import place_of
from codeact_cli.sandbox.recipe import Recipe
from codeact_cli.sandbox.spec import SandboxSpec
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.survey import survey


@dataclass(frozen=True)
class SandboxBase:
    backend: Backend
    recipe: Recipe
    exchange: Exchange
    gateway: Gateway
    owns_copy: bool = True  # or else it only reads the copy of another sandbox

    @property
    def folder(self) -> Folder:
        """The user's folder, without what is hidden."""
        return self.exchange.copy.survey.folder


async def build_image(
    spec: SandboxSpec, emit: Sink, folder: Folder | None = None
) -> tuple[Backend, Recipe]:
    """Choose the back end, and do the slow work that comes only once."""
    folder = folder or (await in_thread(survey, spec.workspace)).folder
    recipe = Recipe(spec.options, folder, spec.layers, spec.built)
    return await in_thread(prepare_backend, spec.options, recipe.layers, emit), recipe


@contextlib.asynccontextmanager
async def open_base(
    spec: SandboxSpec,
    emit: Sink,
    gateway: Gateway | None = None,
    journal: Journal | None = None,
    like: SandboxBase | None = None,
) -> AsyncIterator[SandboxBase]:
    """Make a base with a private copy of its own, whose changes are written to `journal`.

    One that is `like` another has that one's image as it is now, and builds nothing.
    """
    gateway, journal = gateway or Gateway(spec.options.allow_host, emit), journal or Journal()
    async with contextlib.AsyncExitStack() as on_failure:

        def take_copy() -> PrivateCopy:
            copy = PrivateCopy(spec.workspace, journal, spec.guarded)
            on_failure.push_async_callback(lambda: uninterrupted(in_thread(copy.close)))
            return copy

        with explaining_the_copy():
            copy = await uninterrupted(in_thread(take_copy))
            if like:
                backend, recipe = like.backend.behind_proxy(), like.recipe
            else:
                backend, recipe = await build_image(spec, emit, copy.survey.folder)
            access = _access_of(backend, journal)
            await uninterrupted(in_thread(copy.open, access, spec.workspace.max_copy))
        on_failure.pop_all()
    exchange = Exchange(copy, spec.git_permission or GitPermission(), emit)
    try:
        _place_workspace(backend, copy, spec)
        yield SandboxBase(backend, recipe, exchange, gateway)
    finally:
        await uninterrupted(exchange.close())


def base_beside(other: SandboxBase, emit: Sink) -> SandboxBase:
    """Make a base for a read-only sandbox that sees `other`'s copy, and may reach no host."""
    backend, gateway = other.backend.behind_proxy(), Gateway((), emit)
    gateway.rules.clear()  # It starts with the hosts that the user always allows.
    return replace(other, backend=backend, gateway=gateway, owns_copy=False)


@contextlib.contextmanager
def explaining_the_copy() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f" ({one_line(str(error.filename), 200)})" if error.filename else ""
        raise SandboxError(
            f"Cannot make the sandbox's copy of the workspace: {error.strerror}{where}. "
            "Mend that, or set CODEACT_HOME to another folder."
        ) from None


def _access_of(backend: Backend, journal: Journal) -> Access:
    if not backend.confines:
        return "direct" if journal.holds_back else "in place"
    return "mount" if backend.mounts_workspace else "stream"


def _place_workspace(backend: Backend, copy: PrivateCopy, spec: SandboxSpec) -> None:
    if copy.folders.access == "mount":
        place = place_of(copy, spec.workspace.shown_at or copy.survey.root)
        backend.folders = replace(backend.folders, workspace=place)
