"""The Docker back end: one locked-down container, which goes when its stdin closes."""

import asyncio
import contextlib
import hashlib
import resource
import secrets
import socket
import struct
import tarfile
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import docker.errors
import docker.types

from codeact_cli.config.sections import SandboxConfig
from codeact_cli.core import home
from codeact_cli.core.events import Notice, Sink
from codeact_cli.core.records import Finding
from codeact_cli.core.text import byte_size
from codeact_cli.core.threads import in_thread
from codeact_cli.sandbox.backends import LAUNCH, MAX_PROCESSES, NOBODY, Backend, GuestProcess
from codeact_cli.sandbox.backends.attachment import Attachment
from codeact_cli.sandbox.backends.docker import engine
from codeact_cli.sandbox.backends.docker.image_cache import Images
from codeact_cli.sandbox.image_sources import default_tag
from codeact_cli.sandbox.mounts import WORKSPACE, Mount, cached_file
from codeact_cli.sandbox.recipe import ADDED_FILES, Layer
from codeact_cli.wire.messages import HOSTS

_HEADER = struct.Struct(">BxxxL")
_END_OF_ARCHIVE = bytes(2 * tarfile.BLOCKSIZE)
_DEFAULT_CPUS = 4
_ABANDONED_AFTER = 60
_HEARTBEAT_TIMEOUT = 30
_PODMAN_ULIMIT = 32_768


class AttachedStreams(Attachment):
    def __init__(self, attached: Any) -> None:
        super().__init__()
        self._response = attached._response  # its socket closes if this is collected
        self._engine = getattr(attached, "_sock", attached)
        self._engine.settimeout(None)
        for copy in (self._copy_input, self._copy_output):
            threading.Thread(target=copy, daemon=True).start()

    def _copy_input(self) -> None:
        with contextlib.suppress(OSError, EOFError):
            while True:
                self._engine.sendall(self._take_input())
        with contextlib.suppress(OSError):
            self._engine.shutdown(socket.SHUT_RDWR)

    def _copy_output(self) -> None:
        with contextlib.suppress(OSError, EOFError):
            while True:
                stream, size = _HEADER.unpack(self._read(_HEADER.size))
                self._deliver(stream, self._read(size))
        with contextlib.suppress(OSError), self._inner, self._engine, self._response:
            self._inner.shutdown(socket.SHUT_RDWR)

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._engine.recv(size - len(data))):
                raise EOFError
            data += more
        return data


class DockerBackend(Backend):
    can_add_layer = can_run_services = True

    def __init__(self, config: SandboxConfig, layers: list[Layer], emit: Sink) -> None:
        self._config = config
        self._client = engine.connect()
        self._engine = engine.EngineInfo.of(self._client)
        self._images = Images(self._client, emit, self._engine.user[0])
        self._containers: set[str] = set()
        self.image = self._images.ensure(config.image, layers)
        self.plain_image = config.image or default_tag()
        with engine.explained(f"look up the image {self.image}"):
            described = self._client.api.inspect_image(self.image)
        self.fingerprint = described["Id"].rpartition(":")[2]
        volumes = (described.get("Config") or {}).get("Volumes") or {}
        self._has_own_volume = any(Path(path).is_relative_to(WORKSPACE) for path in volumes)
        obstacle = self._obstacle_to_mounting()
        self.can_mount = self.mounts_workspace = not obstacle
        # Another image, or a mount, might let a workspace supply the Python that compiles it.
        self.shares_bytecode = self.can_mount and not (config.image or config.mount)
        if obstacle:
            emit(Notice(f"The engine {obstacle}, so the workspace is copied in and back."))
        self.has_network = config.network == "full"
        has_own_network = self._engine.has("rootless") and not self._engine.is_podman
        self.shares_loopback = self.has_network and self._engine.is_here and not has_own_network
        # Podman keeps stdin open for the next client, and a cut network closes nothing.
        if self._engine.is_podman or not self._engine.is_on_socket:
            self.heartbeat_timeout = _HEARTBEAT_TIMEOUT

    async def start(self, python_source: str, mounts: list[Mount]) -> GuestProcess:
        starting = in_thread(self._start, python_source, mounts)
        try:
            container, attachment = await asyncio.shield(starting)
        except asyncio.CancelledError:
            container, _ = await starting
            await in_thread(self._remove, container)
            raise
        in_thread(self._remove_abandoned)
        if not self.service_owner:
            self._containers.add(container)
        process = await attachment.as_process(remove=lambda: in_thread(self._remove, container))

        async def claim(address: str) -> None:
            await in_thread(self._claim_address, container, address)

        return replace(process, container=container, claim_address=claim)

    async def add_layer(self, layer: Layer) -> None:
        """The engine writes the files, so the sandbox needs no restart and no privilege."""
        self.image = await in_thread(self._images.ensure, self.image, [layer])
        await in_thread(self._copy_added_files)

    @classmethod
    def examine(cls, config: SandboxConfig) -> Iterator[Finding]:
        client = engine.connect()
        found = engine.EngineInfo.of(client)
        make = "Podman" if found.is_podman else "Docker"
        if found.has("rootless"):
            make = f"rootless {make}"
        version = f"{found.info['ServerVersion']} on {found.info['OperatingSystem']}"
        yield Finding("engine", "ok", f"{make} {version}, at {client.address}")
        yield from _judge_limits(found, config.memory)
        tag = config.image or default_tag()
        if not Images(client, lambda _: None).exists(tag):
            remedy = f"`docker pull {tag}`" if config.image else "`codeact sandbox build`"
            yield Finding("image", "warning", f"{tag} is not here yet. Get it with {remedy}.")

    def _obstacle_to_mounting(self) -> str:
        if self._engine.has("userns"):
            return "remaps users, and a container could not write your files"
        if self._engine.is_here or self._sees_our_files():
            return ""
        return "does not see this machine's files"

    def _sees_our_files(self) -> bool:
        """Whether the engine sees this machine's files, as one in a virtual machine usually does.

        A remote one may have other files of the same name, so a random token is compared.
        """
        api = self._client.api
        key = hashlib.sha256(
            f"{self._engine.address} {self._engine.info.get('Name')}".encode()
        ).hexdigest()
        if (home.cache_folder() / "engines" / key).exists():
            return True
        with contextlib.suppress(docker.errors.DockerException, OSError):
            witness = cached_file("witnesses/token", secrets.token_hex(16))
            # The token's folder is mounted, since Podman cannot copy from a mounted file.
            mount = docker.types.Mount("/witness", str(witness.parent), "bind", read_only=True)
            container = api.create_container(
                self.image,
                "true",
                labels={engine.LABEL: "sandbox"},
                host_config=api.create_host_config(mounts=[mount], network_mode="none"),
            )["Id"]
            try:
                seen = b"".join(api.get_archive(container, "/witness/token")[0])
            finally:
                self._remove(container)
            if witness.read_bytes() in seen:
                home.write_cached(f"engines/{key}", "")
                return True
        return False

    def _start(self, python_source: str, mounts: list[Mount]) -> tuple[str, AttachedStreams]:
        api = self._client.api
        # Even a network of "none" takes the engine as long to set up as all the rest.
        is_disabled = not (self.has_network or self._engine.is_podman)
        needs_link = self.folders.workspace != WORKSPACE
        if needs_link and self._has_own_volume:  # no symlink can replace a volume
            mounts = [*mounts, *_again_at_workspace(mounts, self.folders.workspace)]
            needs_link = False
        remedy = "Check that the engine can read, and its file sharing covers, what is mounted."
        with engine.explained("create the container", remedy):
            container: str = api.create_container(
                self.image,
                entrypoint=["bash", "-c", LAUNCH, python_source],
                user=":".join(map(str, self._user)),
                working_dir=self.folders.workspace,
                network_disabled=is_disabled,
                hostname=None if self.has_network else "codeact",
                stdin_open=True,  # without `detach`, stdin closes when this process goes
                labels={engine.LABEL: "sandbox", engine.OWNER: self.service_owner},
                healthcheck={"test": ["NONE"]},
                host_config=api.create_host_config(**self._confinement(mounts)),
                use_config_proxy=False,
            )["Id"]
        try:
            with engine.explained(f"start {self.image}", self.remedy):
                entries = self._own_workspace() if needs_link or not self.mounts_workspace else b""
                entries += self._link_to_hosts() if is_disabled else b""
                if entries:
                    api.put_archive(container, "/", entries + _END_OF_ARCHIVE)
                streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
                attachment = AttachedStreams(api.attach_socket(container, params=streams))
                api.start(container)
        except BaseException:
            self._remove(container)
            raise
        return container, attachment

    def _copy_added_files(self) -> None:
        api, unlogged = self._client.api, docker.types.LogConfig(type="none")
        with engine.explained("add the files to the sandbox"), tempfile.TemporaryFile() as archive:
            source = api.create_container(
                self.image,
                entrypoint=["tar", "-cC/", "--no-recursion", "--null", "-T", ADDED_FILES],
                user="0",
                labels={engine.LABEL: "sandbox"},
                network_disabled=True,
                host_config=api.create_host_config(auto_remove=True, log_config=unlogged),
            )["Id"]
            try:
                output = api.attach(source, stderr=False, stream=True)
                api.start(source)
                archive.writelines(output)
            finally:
                self._remove(source)
            for container in list(self._containers):
                archive.seek(0)
                with contextlib.suppress(docker.errors.NotFound):  # It has just ended.
                    api.put_archive(container, "/", archive)

    def _confinement(self, mounts: list[Mount]) -> dict[str, Any]:
        config = self._config
        cpus = min(config.cpus or _DEFAULT_CPUS, self._engine.info["NCPU"])
        memory = config.memory if self._engine.can_limit("MemoryLimit") else None
        ulimits = _inherited_ulimits() if self._engine.is_podman else {}
        if not memory:
            ulimits["data"] = config.memory  # this at least limits each process
        # Relabelling the workspace instead would change the user's files.
        unlabelled = ["label=disable"] if self._engine.has("selinux") else []
        return {
            "auto_remove": True,
            "network_mode": "host" if self.has_network else "none",
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges", *unlabelled],
            "mem_limit": memory,
            "memswap_limit": memory,
            "nano_cpus": int(cpus * 1e9) if self._engine.can_limit("CpuCfsQuota") else None,
            "pids_limit": MAX_PROCESSES if self._engine.can_limit("PidsLimit") else None,
            "ulimits": [docker.types.Ulimit(name=k, soft=n, hard=n) for k, n in ulimits.items()],
            "init": False,  # the supervisor is process 1, which no signal from inside can stop
            "log_config": {"type": "none"},  # or the whole stream would be kept on disk
            "mounts": [
                docker.types.Mount(m.target, str(m.source), type="bind", read_only=not m.writable)
                for m in mounts
            ],
            "tmpfs": {
                "/tmp": f"exec,mode=1777,size={config.memory // 4}",
                self.folders.runtime: "mode=1777,size=64m",
            },
        }

    @property
    def _user(self) -> tuple[int, int]:
        return (NOBODY, NOBODY) if self.service_owner else self._engine.user

    def _link_to_hosts(self) -> bytes:
        """With networking disabled, the engine leaves /etc/hosts to us. The guest fills it."""
        entry = tarfile.TarInfo("etc/hosts")
        entry.type, entry.linkname = tarfile.SYMTYPE, f"{self.folders.runtime}/{HOSTS}"
        return entry.tobuf()

    def _own_workspace(self) -> bytes:
        """An archive's entry for the symlink to the mount, or for a folder that is not root's."""
        entry = tarfile.TarInfo(WORKSPACE.lstrip("/"))
        entry.type, entry.mode = tarfile.DIRTYPE, 0o755
        entry.uid, entry.gid = self._user
        if self.mounts_workspace:
            entry.type, entry.linkname = tarfile.SYMTYPE, self.folders.workspace
        return entry.tobuf()

    def _claim_address(self, container: str, address: str) -> None:
        """A second container does it, so that the sandbox needs no privilege."""
        api, network = self._client.api, f"container:{container}"
        with contextlib.suppress(docker.errors.DockerException):  # The guest then says what fails.
            helper = api.create_container(
                default_tag(),
                entrypoint=["ip", "address", "add", address, "dev", "lo"],
                labels={engine.LABEL: "sandbox"},
                host_config=api.create_host_config(
                    network_mode=network, cap_drop=["ALL"], cap_add=["NET_ADMIN"]
                ),
            )["Id"]
            try:
                api.start(helper)
                api.wait(helper)
            finally:
                self._remove(helper)

    def _remove(self, container: str) -> None:
        self._containers.discard(container)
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


def _again_at_workspace(mounts: list[Mount], place: str) -> list[Mount]:
    return [
        replace(mount, target=WORKSPACE + mount.target.removeprefix(place))
        for mount in mounts
        if Path(mount.target).is_relative_to(place)
    ]


def _inherited_ulimits() -> dict[str, int]:
    """Podman's own defaults can be higher than it is allowed to set."""
    kinds = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
    hard = {name: resource.getrlimit(kind)[1] for name, kind in kinds.items()}
    return {name: n if 0 < n < _PODMAN_ULIMIT else _PODMAN_ULIMIT for name, n in hard.items()}


def _judge_limits(found: engine.EngineInfo, wanted: int) -> Iterator[Finding]:
    have, want = byte_size(found.info["MemTotal"]), byte_size(wanted)
    enable = "Enable that cgroup controller."
    if found.has("rootless"):
        enable = "A rootless engine needs cgroup v2, and systemd to delegate that controller."
    if not found.can_limit("MemoryLimit"):
        yield Finding("memory", "warning", f"It is limited for each process, not in all. {enable}")
    elif found.info["MemTotal"] < wanted:
        remedy = "Give the engine more, or lower --memory."
        yield Finding("memory", "warning", f"The engine has {have}, under {want}. {remedy}")
    else:
        yield Finding("memory", "ok", f"the engine has {have}; a sandbox may use {want}")
    for subject, key in (("processes", "PidsLimit"), ("CPU", "CpuCfsQuota")):
        if not found.can_limit(key):
            yield Finding(subject, "warning", f"The engine cannot limit {subject}. {enable}")
