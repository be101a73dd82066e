"""Runs a service's image, in a container that shares its keeper's loopback and nothing else."""

import contextlib
import io
import subprocess
import sys
import tarfile
import time
from collections.abc import AsyncIterator, Iterator, Mapping

import docker.errors
import docker.types

from codeact_cli.core.events import Sink
from codeact_cli.core.threads import in_thread, uninterrupted
from codeact_cli.features.services.definition import Service
from codeact_cli.features.services.server import Server
from codeact_cli.sandbox.backends import MAX_PROCESSES
from codeact_cli.sandbox.backends.docker import engine
from codeact_cli.sandbox.backends.docker.image_cache import Images

# With these, an image's first script hands its data to the server's own user.
_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID", "KILL"]
_SECOND = 10**9
_SHARED_MEMORY = 256 * 1024**2
_LINES_OF_LOG = 10
_LOOKS_AFTER_KILL = 60  # The engine may still be making a container that was asked for.


class Containers:
    def __init__(self, owner: str, memory: int, emit: Sink) -> None:
        """This does blocking I/O."""
        self._client = engine.connect()
        self._engine = engine.EngineInfo.of(self._client)
        self._owner, self._memory, self._emit = owner, memory, emit

    def obtain(self, image: str) -> tuple[int, ...]:
        """Return the ports that it declares, once it is here. This does blocking I/O."""
        Images(self._client, self._emit).ensure(image)
        with engine.explained(f"look up the image {image}"):
            ports = self._client.api.inspect_image(image)["Config"].get("ExposedPorts") or {}
        return tuple(int(x.removesuffix("/tcp")) for x in ports if x.removesuffix("/tcp").isdigit())

    @contextlib.asynccontextmanager
    async def run(self, service: Service, keeper: str, hosts: bytes) -> AsyncIterator[Server]:
        """`keeper` is that one's container, and `hosts` becomes /etc/hosts."""
        api = self._client.api
        with contextlib.ExitStack() as removal:

            def start() -> str:
                with engine.explained(f"start {service.image}", "Check its settings."):
                    container = self._create(service, keeper)
                    removal.callback(_remove, api, container)
                    with contextlib.suppress(docker.errors.APIError):  # Podman has its own.
                        api.put_archive(container, "/", _archive({"/etc/hosts": hosts}))
                    api.put_archive(container, "/", _archive(service.files))
                    api.start(container)
                return container

            try:
                yield _ContainerServer(api, await uninterrupted(in_thread(start)))
            finally:
                await uninterrupted(in_thread(removal.close))

    def _create(self, service: Service, keeper: str) -> str:
        api, can_limit = self._client.api, self._engine.can_limit
        memory = self._memory if can_limit("MemoryLimit") else None
        check = {"test": list(service.health_test), "interval": _SECOND, "retries": 1000}
        host_config = api.create_host_config(
            network_mode=f"container:{keeper}",
            cap_drop=["ALL"],
            cap_add=_CAPABILITIES,
            security_opt=["no-new-privileges"],
            mem_limit=memory,
            memswap_limit=memory,
            pids_limit=4 * MAX_PROCESSES if can_limit("PidsLimit") else None,
            shm_size=_SHARED_MEMORY,
            log_config=docker.types.LogConfig(type="json-file", config={"max-size": "1m"}),
        )
        made = api.create_container(
            service.image,
            command=list(service.command) or None,
            entrypoint=list(service.entrypoint) or None,
            environment=dict(service.environment),
            healthcheck=check if service.health_test else {"test": ["NONE"]},
            labels={engine.LABEL: "sandbox", engine.OWNER: self._owner},
            host_config=host_config,
            use_config_proxy=False,
        )
        return str(made["Id"])


class _ContainerServer(Server):
    def __init__(self, api: docker.APIClient, container: str) -> None:
        self._api, self._container = api, container

    async def ending(self) -> tuple[int, str] | None:
        with engine.explained("look at the service"):
            state = (await in_thread(self._api.inspect_container, self._container))["State"]
            if state["Running"]:
                return None
            log = await in_thread(self._api.logs, self._container, tail=_LINES_OF_LOG)
        return state["ExitCode"], log.decode(errors="replace")

    async def is_healthy(self) -> bool:
        with engine.explained("look at the service"):
            state = (await in_thread(self._api.inspect_container, self._container))["State"]
        return (state.get("Health") or {}).get("Status") in (None, "", "healthy")


@contextlib.contextmanager
def watched(owner: str) -> Iterator[None]:
    """If codeact is killed meanwhile, another process removes the containers of that owner."""
    remover = [sys.executable, "-I", "-m", __name__, owner]
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _ || exec "$@"', "sh", *remover],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    ) as watchdog:
        try:
            yield
        finally:
            watchdog.communicate(b"All is removed.\n")


def _remove_all(owner: str) -> None:
    api = engine.connect().api
    for _ in range(_LOOKS_AFTER_KILL):
        for container in api.containers(all=True, filters={"label": f"{engine.OWNER}={owner}"}):
            _remove(api, container["Id"])
        time.sleep(0.25)


def _remove(api: docker.APIClient, container: str) -> None:
    with contextlib.suppress(docker.errors.DockerException, OSError):
        api.remove_container(container, force=True, v=True)


def _archive(files: Mapping[str, bytes]) -> bytes:
    with tarfile.open(fileobj=(whole := io.BytesIO()), mode="w") as archive:
        for path, data in files.items():
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.size, entry.mode = len(data), 0o755 if data.startswith(b"#!") else 0o644
            archive.addfile(entry, io.BytesIO(data))
    return whole.getvalue()


if __name__ == "__main__":
    _remove_all(sys.argv[1])
