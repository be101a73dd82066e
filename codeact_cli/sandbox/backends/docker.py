"""The Docker back end: one locked-down container, which goes when its stdin closes."""

import asyncio
import contextlib
import functools
import os
import time
from typing import Any

import docker.errors
from docker.types import LogConfig, Mount

from codeact_cli.events import Sink
from codeact_cli.sandbox import engine
from codeact_cli.sandbox.backends import MAX_PROCESSES, Process
from codeact_cli.sandbox.backends.attachment import Attachment
from codeact_cli.sandbox.images import Images
from codeact_cli.settings import Settings
from codeact_cli.threads import in_thread

_DEFAULT_CPUS = 4
_ABANDONED_AFTER = 60
_LAUNCH = """
for python in python3 python; do hash $python 2>&- && exec $python -I -c "$0"; done
echo "the image has no Python" >&2
"""


class DockerBackend:
    name = "docker"
    remedy = "The image needs bash and Python 3.9 or later: choose another with --image."

    def __init__(self, settings: Settings, emit: Sink) -> None:
        self.folders = {
            "workspace": "/workspace",
            "runtime": "/run/codeact",
            "scratch": "/var/tmp/codeact",
        }
        self._settings = settings
        self._client = engine.connect()
        with engine.explained("describe itself"):
            self._info = self._client.info()
        self._image = Images(self._client, emit).ensure(settings.image)

    async def start(self, python_source: str) -> Process:
        starting = in_thread(self._start, python_source)
        try:
            container, attachment = await asyncio.shield(starting)
        except asyncio.CancelledError:
            container, _ = await starting
            await in_thread(self._remove, container)
            raise
        reader, writer = await asyncio.open_connection(sock=attachment.socket)
        in_thread(self._remove_abandoned)
        remove = functools.partial(in_thread, self._remove, container)
        return Process(reader, writer, attachment.complaints, remove)

    def _start(self, python_source: str) -> tuple[str, Attachment]:
        api = self._client.api
        rootless = "name=rootless" in (self._info.get("SecurityOptions") or [])
        with engine.explained("create the container"):
            container: str = api.create_container(
                self._image,
                entrypoint=["bash", "-c", _LAUNCH, python_source],
                # A rootless engine maps its root, and no other user, to the caller.
                user="0:0" if rootless else f"{os.getuid()}:{os.getgid()}",
                working_dir=self.folders["workspace"],
                stdin_open=True,  # without `detach`, stdin closes when this process goes
                labels={engine.LABEL: "sandbox"},
                healthcheck={"test": ["NONE"]},
                host_config=api.create_host_config(**self._confinement()),
                use_config_proxy=False,
            )["Id"]
        try:
            with engine.explained(f"start {self._image}", self.remedy):
                streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
                attachment = Attachment(api.attach_socket(container, params=streams))
                api.start(container)
        except BaseException:
            self._remove(container)
            raise
        return container, attachment

    def _confinement(self) -> dict[str, Any]:
        settings = self._settings
        cpus = min(settings.cpus or _DEFAULT_CPUS, self._info["NCPU"])
        return {
            "auto_remove": True,
            "network_mode": "none",
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges"],
            "mem_limit": settings.memory,
            "memswap_limit": settings.memory,
            "nano_cpus": int(cpus * 1e9),
            "pids_limit": MAX_PROCESSES,
            "init": False,  # the supervisor is process 1, which no signal from inside can stop
            "log_config": LogConfig(type="none"),  # or the whole stream would be kept on disk
            "mounts": [Mount(self.folders["workspace"], str(settings.workspace), type="bind")],
            "tmpfs": {
                "/tmp": f"exec,mode=1777,size={settings.memory // 4}",
                self.folders["runtime"]: "mode=1777,size=64m",
            },
        }

    def _remove(self, container: str) -> None:
        with contextlib.suppress(docker.errors.DockerException, OSError):
            try:
                self._client.api.remove_container(container, force=True, v=True)
            except docker.errors.APIError:  # the engine is already removing it
                self._client.api.wait(container, timeout=10, condition="removed")

    def _remove_abandoned(self) -> None:
        """A SIGKILL between creating a container and starting it leaves one that never ran."""
        unstarted = {"label": f"{engine.LABEL}=sandbox", "status": "created"}
        with contextlib.suppress(docker.errors.DockerException, OSError):
            for container in self._client.api.containers(all=True, filters=unstarted):
                if time.time() - container["Created"] > _ABANDONED_AFTER:
                    self._remove(container["Id"])
