"""One real container for each worker, which sessions borrow in place of starting their own."""

import asyncio
import contextlib
import json
import os
import socket
import tempfile
from pathlib import Path
from unittest import mock

from codeact_cli.config.sections import SandboxConfig
from codeact_cli.core.home import cache_folder
from codeact_cli.sandbox import backends
from codeact_cli.sandbox.backends.docker import DockerBackend
from codeact_cli.sandbox.backends.docker.engine import EngineInfo
from codeact_cli.sandbox.image_sources import default_tag

_LAUNCHER = Path(__file__).with_name("container_launcher.py")
_SOCKET = "container.sock"
# The launcher needs these for a guest's namespaces. The guest keeps none of them.
_CAPABILITIES = ["SYS_ADMIN", "NET_ADMIN"]
_OPTIONS_THAT_SHAPE_A_CONTAINER = ("image", "memory", "cpus", "network")


def can_share(engine):
    """Other engines may refuse the launcher its namespaces, or be out of a socket's reach."""
    info = EngineInfo.of(engine)
    return info.is_here and not any(map(info.has, ("rootless", "userns", "selinux")))


@contextlib.contextmanager
def running(engine, folder):
    """Its guests can mount what is in `folder` or in the cache. It ends with this process."""
    container = engine.containers.create(
        default_tag(),
        ["python3", "-I", "-c", _LAUNCHER.read_text(), f"/host{folder}/{_SOCKET}"],
        volumes=[f"{path}:/host{path}" for path in (folder, cache_folder())],
        cap_add=_CAPABILITIES,
        security_opt=["no-new-privileges", "apparmor=unconfined"],
        network_mode="none",
        hostname="codeact",
        mem_limit=SandboxConfig.memory,
        stdin_open=True,
        auto_remove=True,
        use_config_proxy=False,
    )
    streams = container.attach_socket(params={"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
    try:
        container.start()
        assert b"ready" in (first_words := streams.read(4096)), first_words
        yield
    finally:
        container.remove(force=True)


def borrowing(folder):
    """Return a patch under which Docker's back end starts guests in the container of `folder`."""
    reachable = (folder, cache_folder())
    load = backends.load

    class BorrowingBackend(DockerBackend):
        def __init__(self, config, layers, emit):
            super().__init__(config, layers, emit)
            self._is_plain = not layers and all(
                getattr(config, name) == getattr(SandboxConfig, name)
                for name in _OPTIONS_THAT_SHAPE_A_CONTAINER
            )

        async def start(self, python_source, mounts):
            sources = (mount.source.resolve() for mount in mounts)
            in_reach = all(any(map(source.is_relative_to, reachable)) for source in sources)
            if self._is_plain and in_reach and not self.service_owner:
                return await _start_guest(folder / _SOCKET, python_source, self.folders, mounts)
            return await super().start(python_source, mounts)

    return mock.patch.object(
        backends, "load", lambda name: BorrowingBackend if name == "docker" else load(name)
    )


async def _start_guest(address, python_source, folders, mounts):
    request = {
        "source": python_source,
        "workspace": folders.workspace,
        "runtime": folders.runtime,
        "mounts": [(str(each.source.resolve()), each.target, each.writable) for each in mounts],
        "user": (os.getuid(), os.getgid()),
    }
    stderr = tempfile.TemporaryFile()  # noqa: SIM115
    stdin, guest_stdin = socket.socketpair()
    stdout, guest_stdout = socket.socketpair()
    launcher = socket.socket(socket.AF_UNIX)
    with guest_stdin, guest_stdout:
        launcher.connect(str(address))
        streams = [each.fileno() for each in (guest_stdin, guest_stdout, stderr)]
        socket.send_fds(launcher, [b"\0"], streams)
    ending, control = await asyncio.open_connection(sock=launcher)
    control.write(f"{json.dumps(request)}\n".encode())
    _, writer = await asyncio.open_connection(sock=stdin)
    reader, unused_writer = await asyncio.open_connection(sock=stdout)

    async def remove():
        if not control.is_closing():
            control.write_eof()
            await ending.read()
        for each in (control, unused_writer, stderr):
            each.close()

    def complaints():
        return os.pread(stderr.fileno(), 4000, 0).decode(errors="replace")

    return backends.GuestProcess(reader, writer, complaints, remove)
