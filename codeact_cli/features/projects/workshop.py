"""What all the work on one session's environment shares: its places, rules and sandboxes."""

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from pathlib import Path

from codeact_cli.core.events import Sink
from codeact_cli.core.threads import in_thread
from codeact_cli.features.projects import cache
from codeact_cli.features.projects.ecosystems import CONDA, Ecosystem
from codeact_cli.features.projects.indexes.access import IndexAccess, Occasion
from codeact_cli.features.projects.indexes.tool_settings import IndexSettings
from codeact_cli.features.projects.layout import MOUNTED_TOP, REMOTE_TOP, TOOLCHAINS, layout
from codeact_cli.features.projects.permission import Decisions, InstallPermission
from codeact_cli.features.projects.project_files import Part
from codeact_cli.features.projects.steps import Progress, Steps, confined, empty_sandbox, ignore
from codeact_cli.features.projects.toolchains import (
    PreparationError,
    Toolchains,
    WantedTool,
    users_rust,
    wanted_version,
)
from codeact_cli.sandbox.backends import FOLDERS
from codeact_cli.sandbox.base import SandboxBase, base_beside
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.sandbox.spec import SandboxSpec, mount
from codeact_cli.workspace.copying import remove_tree

_BENCH = "/opt/project-bench"  # where a step's copy of the project is
_LINK = """mkdir -p "$CODEACT_PROJECT/tools" && cd "$CODEACT_PROJECT/tools" || exit
find . -xtype l -delete
for folder; do ln -sfn "$folder"/* .; done
"""


class Workshop:
    session: Sandbox  # is there from the session's start on

    def __init__(
        self,
        spec: SandboxSpec,
        base: SandboxBase,
        parts: Sequence[Part],
        permission: InstallPermission,
        emit: Sink,
    ) -> None:
        """This does blocking I/O, and raises OSError if the cache cannot be written."""
        options, backend = spec.options, base.backend
        self.can_mount = backend.can_mount
        self.top = MOUNTED_TOP if self.can_mount else REMOTE_TOP
        # A session that may not change the workspace may not leave code for one that may.
        variant = (backend.name, options.image, options.read_only)
        self.cache = cache.WorkspaceCache(base.folder.root, *variant)
        self.decisions = Decisions(spec.workspace.project)
        self.permission, self.emit, self.progress = permission, emit, Progress(emit)
        self.settings = settings = IndexSettings(base.folder.root, parts)
        self.access = IndexAccess(
            settings, self.cache, base, permission, self.decisions, self._probe
        )
        self.occasion = Occasion()  # for which the session's own sandbox makes requests
        self._of_step: Occasion | None = None  # comes first, while a step runs there
        self.programs: dict[str, str] = {}  # the folder of each part's tools
        # Any sandbox may have this, while only the workspace's own may have `equipment`.
        self.common = settings.spec | layout(self.top, self.access.authority.certificate)
        self._own = settings.projects_spec
        if any(part.ecosystem is CONDA for part in parts):  # maturin refuses it beside a venv.
            self._own |= SandboxSpec(variables={"CONDA_PREFIX": f"{self.top}/conda/env"})
        if self.can_mount:
            self.common |= mount(cache.toolchains_folder(), TOOLCHAINS)
            self._own |= mount(self.cache.lasting, self.top, writable=True)
        self.borrowed: set[str] = set()  # the parts whose tools are the user's own
        for part in parts if self.can_mount and not base.recipe.is_users_own else ():
            self._borrow_rust(part)
        self._one_at_a_time = asyncio.Lock()

    @property
    def equipment(self) -> SandboxSpec:
        intercept = functools.partial(self.access.intercept, lambda: self._of_step or self.occasion)
        return self.common | self._own | SandboxSpec(intercept=intercept)

    def for_verifying(self, spec: SandboxSpec) -> SandboxSpec:
        """Tools may fill their stores, and no program that the model has put there comes first."""
        path = [
            folder
            for each in spec.path
            for folder in (self.programs.values() if each == f"{self.top}/tools" else [each])
        ]
        links = {link: to for link, to in spec.links.items() if link != "~/.local/bin"}
        spec = replace(spec, path=tuple(path), links=links)
        spec |= SandboxSpec(late_path=(f"{self.top}/tools", f"{self.top}/bin"))
        spec |= SandboxSpec(variables={"GOCACHE": f"{self.top}/cache/go-build"})
        return spec | mount(self.cache.lasting, self.top, writable=True)

    @property
    def in_session(self) -> Steps:
        """For a step that fetches nothing and runs none of the project's code."""
        return Steps(self.session, self.progress)

    async def close(self) -> None:
        await self.access.close()
        self.cache.close()

    async def fetch_tools(self, tools: Sequence[WantedTool]) -> tuple[str, list[str]]:
        """Return the folder of their programs, and where their versions are not those named."""
        if not self.can_mount:
            names, backend = ", ".join(tool.name for tool in tools), self.session.backend.name
            raise PreparationError(
                f"the image lacks {names}, and the {backend} back end cannot mount a toolchain. "
                "Bring it with --image or --setup"
            )
        machine = (await self.in_session.run("uname", "-m", is_quiet=True)).strip()
        toolchains = Toolchains(self.cache, machine, self.settings.conda_channel, self.progress)
        return await toolchains.fetch(tools)

    async def link_tools(self) -> None:
        if self.programs:
            await self.in_session.bash(_LINK, *self.programs.values())

    @contextlib.asynccontextmanager
    async def bench(self, occasion: Occasion) -> AsyncIterator[tuple[Steps, Path | None]]:
        """Yield steps that may run the project's code, in a folder that is thrown away afterwards.

        Where that folder is on the host, its path there comes too.
        """
        self.access.warm_up()
        name = f"bench-{os.urandom(4).hex()}"
        if not self.can_mount:  # A second sandbox could hand nothing to the session's.
            async with self._in_session_for(occasion):
                steps = self._steps_in(self.session, f"{FOLDERS.scratch}/{name}")
                await self.in_session.run("mkdir", steps.directory)
                try:
                    yield steps, None
                finally:
                    await self.in_session.run("rm", "-rf", steps.directory)
            return
        # It lies beside the private copy, so that a node_modules can be renamed into that.
        (folder := self.session.exchange.copy.tree.with_name(name)).mkdir()
        try:
            spec = confined(self.session, self.session.spec.workspace, self.access, occasion)
            spec |= self.common | self._own | mount(folder, _BENCH, writable=True)
            spec |= self._covers_of_unhidden(folder)
            async with Sandbox(spec, base_beside(self.session.base, ignore), ignore) as sandbox:
                yield self._steps_in(sandbox, _BENCH), folder
        finally:
            await in_thread(remove_tree, folder)

    @contextlib.asynccontextmanager
    async def apart(
        self, occasion: Occasion, more: SandboxSpec, is_plain: bool = False
    ) -> AsyncIterator[Steps]:
        """Yield steps that no file of the workspace can sway, with the tools but no packages.

        If it `is_plain`, the image lacks what --with and --setup have added.
        """
        self.access.warm_up()
        async with cache.scratch() as top:
            spec = self.common | SandboxSpec(path=tuple(self.programs.values())) | more
            spec |= mount(top, self.top, writable=True) if self.can_mount else SandboxSpec()
            async with empty_sandbox(
                self.session, spec, self.access, occasion, is_plain
            ) as sandbox:
                yield Steps(sandbox, self.progress, self.top, {"VIRTUAL_ENV": ""})

    @contextlib.asynccontextmanager
    async def _in_session_for(self, occasion: Occasion) -> AsyncIterator[None]:
        async with self._one_at_a_time:
            self._of_step = occasion
            try:
                yield
            finally:
                self._of_step = None

    def _borrow_rust(self, part: Part) -> None:
        if part.ecosystem.language != "Rust":
            return
        if folder := users_rust(wanted_version(part.ecosystem.tools[0], part)):
            place = f"/opt/project-rust/{folder.name}"
            self.common |= mount(folder, place)
            self.programs[part.key] = f"{place}/bin"
            self.borrowed.add(part.key)

    def _steps_in(self, sandbox: Sandbox, folder: str) -> Steps:
        return Steps(sandbox, self.progress, folder, {"TMPDIR": folder})

    def _covers_of_unhidden(self, folder: Path) -> SandboxSpec:
        """What --unhide shows is for the model, and not for a stranger's build script."""
        covers, copy = SandboxSpec(), self.session.exchange.copy
        for number, path in enumerate(copy.survey.unhidden):
            if (shown := copy.root / path).exists():
                cover = folder / f"cover-{number}"
                make = cover.mkdir if shown.is_dir() else cover.touch
                make()
                covers |= mount(cover, f"/workspace/{path}")
        return covers

    async def _probe(self, row: Ecosystem, occasion: Occasion) -> None:
        self.progress(f"Finding {row.name}'s index")
        with contextlib.suppress(PreparationError):  # Even a failure shows the hosts.
            async with self.apart(occasion, SandboxSpec()) as steps:
                await steps.bash(f"({row.set_up}\n:) &>/dev/null; {row.probe}", is_quiet=True)
