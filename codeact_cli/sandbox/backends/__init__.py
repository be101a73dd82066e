"""A back end starts one process in isolation, and hands back its stdin and stdout."""

import abc
import asyncio
import copy
import importlib
import importlib.util
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass

from codeact_cli.config.backends import BACKENDS
from codeact_cli.config.sections import SandboxConfig, options
from codeact_cli.core.errors import NoEngineError, SandboxError, UsageError
from codeact_cli.core.events import Notice, Sink
from codeact_cli.core.records import Finding
from codeact_cli.sandbox.mounts import WORKSPACE, Mount
from codeact_cli.sandbox.recipe import Layer
from codeact_cli.wire.messages import Folders

MAX_PROCESSES = 512
NOBODY = 65534  # as whom a service's sandbox runs
COMPLAINTS_KEPT = 2000  # characters from the end of a guest's stderr
FOLDERS = Folders(WORKSPACE, runtime="/run/codeact", scratch="/var/tmp/codeact")
# For `bash -c`, with the guest's source as $0.
LAUNCH = """
for python in python3 python; do hash $python 2>&- && exec $python -I -c "$0"; done
echo "the image has no Python" >&2
"""


@dataclass(frozen=True)
class GuestProcess:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    complaints: Callable[[], str]  # the end of its stderr
    remove: Callable[[], Awaitable[None]]  # ends it, with all that it started
    fate: Callable[[], Awaitable[str]] | None = None  # why it ended, where that can be asked
    container: str = ""  # its id, under Docker
    # This gives its loopback another IP address, where that can be done.
    claim_address: Callable[[str], Awaitable[None]] | None = None


class Backend(abc.ABC):
    name = ""  # its key in BACKENDS
    image = ""  # what a sandbox starts from
    plain_image = ""  # the same without its layers, on a back end that can mount
    fingerprint = ""  # a digest that proves the image unchanged, if there is one
    # What to tell the user if the guest does not start.
    remedy = "The image needs bash and Python 3.9 or later: choose another with --image."
    folders = FOLDERS  # as the guest sees them
    confines = True  # if not, the code sees all that the user sees
    mounts_workspace = True  # if not, the workspace is mirrored over the stream
    can_mount = False  # whether it can mount other folders of this machine
    can_add_layer = False
    can_run_services = False
    service_owner = ""  # in a twin for services: what tells its containers from all others
    has_network = False  # if so, the sandbox needs no proxy
    closes_network = True  # whether a sandbox that should have no network certainly has none
    shares_loopback = False  # if so, the host reaches the sandbox's servers directly
    shares_bytecode = False  # if so, the guest's is reused by sandboxes of the same fingerprint
    heartbeat_timeout = 0.0  # the silence that ends the guest, where its stdin may outlast codeact

    @abc.abstractmethod
    def __init__(self, config: SandboxConfig, layers: list[Layer], emit: Sink) -> None:
        """Do the slow work that comes once, such as building an image. This does blocking I/O.

        Raise NoEngineError if what it runs on is absent, so that `auto` can try the next.
        """

    @abc.abstractmethod
    async def start(self, python_source: str, mounts: list[Mount]) -> GuestProcess: ...

    def behind_proxy(self) -> "Backend":
        """Return a twin whose sandboxes have only the proxy, where that can be had."""
        twin = copy.copy(self)
        if self.can_mount:
            twin.has_network = twin.shares_loopback = False
        return twin

    def without_layers(self) -> "Backend":
        """Return a twin whose image has nothing that a workspace could have put there."""
        twin = copy.copy(self)
        if self.plain_image not in ("", self.image):
            twin.image, twin.fingerprint, twin.shares_bytecode = self.plain_image, "", False
        return twin

    def for_services(self, owner: str) -> "Backend":
        """Return a twin whose sandboxes have no network and no workspace, and never run as root."""
        twin = self.without_layers()
        twin.service_owner, twin.folders = owner, FOLDERS
        twin.has_network = twin.shares_loopback = twin.mounts_workspace = False
        return twin

    async def add_layer(self, layer: Layer) -> None:
        """Build a layer of `system_layer`, and put its files in the running sandboxes."""
        raise NotImplementedError

    @classmethod
    def examine(cls, config: SandboxConfig) -> Iterator[Finding]:
        """Check the set-up for `doctor`. Mention the image only if it is missing; build nothing."""
        yield from ()

    async def probe(self) -> AsyncIterator[Finding]:
        """Find out for `doctor` what takes further sandboxes to learn, once one has started."""
        no_findings: list[Finding] = []
        for finding in no_findings:
            yield finding


def candidates(config: SandboxConfig) -> list[str]:
    """The back ends to try, in order."""
    if config.sandbox == "auto":
        return [
            name for name, kind in BACKENDS.items() if kind.automatic and not _refused(name, config)
        ]
    if flags := _refused(config.sandbox, config):
        raise UsageError(f"--sandbox {config.sandbox} cannot honour {flags[0]}. Drop one of them.")
    return [config.sandbox]


def load(name: str) -> type[Backend]:
    kind = BACKENDS[name]
    if kind.extra and not importlib.util.find_spec(kind.extra):
        raise SandboxError(
            f"--sandbox {name} needs its extra: install 'codeact-cli[{kind.extra}]'."
        )
    module, _, attribute = kind.implementation.partition(":")
    backend: type[Backend] = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
    return backend


def prepare_backend(config: SandboxConfig, layers: list[Layer], emit: Sink) -> Backend:
    failures: list[str] = []
    for name in candidates(config):
        if layers and not BACKENDS[name].builds:
            raise UsageError(
                f"--sandbox {name} cannot build for --with, --setup or --browser. Give those to "
                "`codeact sandbox build`, push the image that it names, and pass that as --image."
            )
        try:
            backend = load(name)(config, layers, emit)
        except NoEngineError as failure:
            failures.append(str(failure))
            continue
        if failures:
            emit(Notice(f"{failures[0].partition('. ')[0]}, so {name} is the sandbox."))
        backend.name = name
        return backend
    raise NoEngineError(" Failing that: ".join(failures))


def _refused(name: str, config: SandboxConfig) -> list[str]:
    return [
        f"--{options()[field].name}" for field in BACKENDS[name].refuses if getattr(config, field)
    ]
