"""No sandbox at all, for people who already run inside one."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator

from codeact_cli.config.sections import SandboxConfig
from codeact_cli.core.events import Notice, Sink
from codeact_cli.core.records import Finding
from codeact_cli.core.text import listed
from codeact_cli.sandbox.backends import Backend, GuestProcess
from codeact_cli.sandbox.backends.child import removal_of, spawn
from codeact_cli.sandbox.mounts import Mount
from codeact_cli.sandbox.recipe import Layer
from codeact_cli.wire.messages import Folders

# The model's `env` would send these to the provider, and into the session's log.
_SECRET = re.compile(r"(_KEY|APIKEY|_KEY_ID|_PAT|TOKEN|SECRET|PASSWORD|PASSPHRASE)$", re.IGNORECASE)
_WARNING = "--sandbox host is no sandbox: the model's code can do all that you can."


class HostBackend(Backend):
    remedy = "It needs bash."
    confines = False
    has_network = True
    shares_loopback = True

    def __init__(self, config: SandboxConfig, layers: list[Layer], emit: Sink) -> None:
        passed = {variable.partition("=")[0] for variable in config.env}
        kept_back = sorted(filter(_SECRET.search, os.environ.keys() - passed))
        more = f" Only --env would give it {listed(kept_back)}." if kept_back else ""
        emit(Notice(_WARNING + more, "warning"))

    async def start(self, python_source: str, mounts: list[Mount]) -> GuestProcess:
        own = tempfile.mkdtemp(prefix="codeact-")
        self.folders = Folders(str(mounts[0].source), f"{own}/run", f"{own}/scratch")
        environment = {k: v for k, v in os.environ.items() if not _SECRET.search(k)}
        return await spawn(
            [sys.executable, "-I", "-c", python_source], environment, removal_of(own)
        )

    @classmethod
    def examine(cls, config: SandboxConfig) -> Iterator[Finding]:
        yield Finding("engine", "warning", _WARNING)
