"""The description from which a sandbox is built."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from codeact_cli.config.sections import SandboxConfig, WorkspaceConfig
from codeact_cli.core.events import Equipped
from codeact_cli.network.gateway import Interceptor
from codeact_cli.sandbox.connection import Call
from codeact_cli.sandbox.exchange import GitPermission
from codeact_cli.sandbox.mounts import Mount
from codeact_cli.sandbox.recipe import Layer
from codeact_cli.wire.messages import JobEnded

HostFunction = Callable[[Call], Awaitable[Any]]
# Given conda-forge's packages and a version of the first, this puts their programs on the session's
# PATH, and returns what another sandbox needs to have them too.
PackageSource = Callable[[Sequence[str], str], Awaitable["SandboxSpec"]]


@dataclass(frozen=True)
class SandboxSpec:
    """The user's options, and what features add to them. `spec | more` gives a new spec."""

    options: SandboxConfig = SandboxConfig()
    workspace: WorkspaceConfig = WorkspaceConfig()
    built: Equipped | None = None  # layers to use if they are cached, and never to build
    tree: Path | None = None  # a throwaway folder that takes the place of the private copy

    layers: tuple[Layer, ...] = ()  # are built into the image
    mounts: tuple[Mount, ...] = ()  # a later one replaces an earlier one with the same target
    variables: Mapping[str, str] = field(default_factory=dict)
    read_only_variables: Mapping[str, str] = field(default_factory=dict)  # see `read_only`
    files: Mapping[str, str] = field(default_factory=dict)  # texts, by paths that may start with ~
    links: Mapping[str, str] = field(default_factory=dict)  # from such paths to folders
    path: tuple[str, ...] = ()  # folders that go before the image's own PATH
    late_path: tuple[str, ...] = ()  # folders that go after it
    guarded: tuple[Path, ...] = ()  # files that the host runs or obeys, so none may be changed
    functions: Mapping[str, HostFunction] = field(default_factory=dict)  # any program may call
    intercept: Interceptor | None = None  # may serve a connection in the gateway's place
    authority: str = ""  # the certificate with which that ends TLS
    git_permission: GitPermission | None = None
    on_server: Callable[[int], None] | None = None  # gets the port of each server that starts
    on_job_end: Callable[[JobEnded], None] | None = None
    get_package: PackageSource | None = None

    def __or__(self, more: "SandboxSpec") -> "SandboxSpec":
        """Return this spec with all that `more` adds. The first four fields stay as they are."""
        return replace(
            self,
            layers=self.layers + more.layers,
            mounts=self.mounts + more.mounts,
            variables={**self.variables, **more.variables},
            read_only_variables={**self.read_only_variables, **more.read_only_variables},
            files={**self.files, **more.files},
            links={**self.links, **more.links},
            path=self.path + more.path,
            late_path=self.late_path + more.late_path,
            guarded=self.guarded + more.guarded,
            functions={**self.functions, **more.functions},
            intercept=more.intercept or self.intercept,
            authority=self.authority + more.authority,
            git_permission=more.git_permission or self.git_permission,
            on_server=more.on_server or self.on_server,
            on_job_end=more.on_job_end or self.on_job_end,
            get_package=more.get_package or self.get_package,
        )

    def read_only(self) -> "SandboxSpec":
        """Return the spec for a plan or a review, in which code can change nothing on the host.

        No mount stays writable, whoever added it, and no function of the host can be called.
        """
        shared = tuple(each._replace(writable=False) for each in self.options.mount)
        return replace(
            self,
            options=replace(self.options, read_only=True, mount=shared),
            mounts=tuple(replace(each, writable=False) for each in self.mounts),
            variables={**self.variables, **self.read_only_variables},
            functions={},
            on_server=None,
            on_job_end=None,
        )

    def continuing(self, earlier: Equipped | None) -> "SandboxSpec":
        """Return the spec for a session that goes on, and whose image was built as `earlier` says.

        A build has the network, and the model may have edited its inputs since. So what was built
        is used as it is, and is never built again unasked.
        """
        options = self.options
        if not earlier or options.setup or options.sandbox == "host":
            return self
        has_another_image = options.image not in (None, earlier.image)
        if has_another_image or (earlier.image and options.sandbox == "bubblewrap"):
            return self
        options = replace(options, image=earlier.image)
        if options.sandbox == "kubernetes":
            return replace(self, options=options)
        return replace(self, options=replace(options, setup=earlier.setup), built=earlier)


def mount(source: Path, target: str, *, writable: bool = False) -> SandboxSpec:
    """Return a spec that only shows a file or folder of the host at the path `target`."""
    return SandboxSpec(mounts=(Mount(target, source, writable),))
