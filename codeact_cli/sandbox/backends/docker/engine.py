"""Finds the Docker or Podman engine, says what kind it is, and explains its failures."""

import contextlib
import hashlib
import json
import os
import shutil
import socket
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import docker
import docker.credentials
import docker.errors
import docker.utils
import requests.adapters

from codeact_cli.core.errors import NoEngineError, SandboxError
from codeact_cli.core.text import one_line
from codeact_cli.sandbox.backends.docker.ssh import SshAdapter

LABEL = "codeact"
OWNER = "codeact.owner"  # a label on the containers of one session's services
_DEFAULT = "unix:///var/run/docker.sock"


class _Choice(NamedTuple):
    source: str  # where the user made it
    address: str
    tls: docker.TLSConfig | None


class _Api(docker.APIClient):
    def __init__(self, address: str, tls: docker.TLSConfig | None, ssh: SshAdapter | None) -> None:
        self._ssh = ssh
        super().__init__("unix:///ssh" if ssh else address, tls=tls or False, timeout=60)

    def get_adapter(self, url: str) -> requests.adapters.BaseAdapter:
        return self._ssh or super().get_adapter(url)

    def request(self, *arguments: Any, **options: Any) -> requests.Response:
        """Keep REQUESTS_CA_BUNDLE from taking the place of the engine's own authority."""
        options["verify"] = self.verify
        return super().request(*arguments, **options)

    def _set_auth_headers(self, headers: dict[str, Any]) -> None:
        """A build asks every credential helper, though it starts from a local or public image."""
        with contextlib.suppress(docker.credentials.StoreError, docker.errors.DockerException):
            super()._set_auth_headers(headers)  # type: ignore[misc]


class Client(docker.DockerClient):
    def __init__(self, address: str, tls: docker.TLSConfig | None = None) -> None:
        self.address = address
        ssh = SshAdapter(address) if address.startswith("ssh://") else None
        try:
            self.api = _Api(address, tls, ssh)
        except docker.errors.DockerException as error:
            raise ConnectionError((ssh and ssh.last_words()) or _first_cause(error)) from None


@dataclass(frozen=True)
class EngineInfo:
    """What differs from one engine to the next."""

    address: str
    info: dict[str, Any]

    @classmethod
    def of(cls, client: Client) -> "EngineInfo":
        with explained("describe itself", "Restart the engine."):
            found = cls(client.address, client.info())
            if found.is_podman and found.info.get("CgroupVersion") == "2":
                found.info.update(_podman_limits(client.api))
        if found.info.get("OSType") == "windows":
            raise NoEngineError("Docker runs Windows containers. Switch it to Linux containers.")
        return found

    def has(self, security_option: str) -> bool:
        return f"name={security_option}" in (self.info.get("SecurityOptions") or [])

    def can_limit(self, what: str) -> bool:
        """A rootless engine without systemd, or on cgroup v1, has no cgroups to limit with."""
        lacks_cgroups = self.has("rootless") and self.info.get("CgroupDriver") != "systemd"
        return bool(self.info.get(what, True)) and not lacks_cgroups

    @property
    def is_podman(self) -> bool:
        return "BuildahVersion" in self.info

    @property
    def is_on_socket(self) -> bool:
        return "unix://" in self.address

    @property
    def is_here(self) -> bool:
        """Whether it is beside codeact, not in a virtual machine, afar or outside our container."""
        return self.is_on_socket and self.info.get("Name") == socket.gethostname()

    @property
    def user(self) -> tuple[int, int]:
        """The user and group in a container that stand for the caller's outside it."""
        is_desktop = self.info.get("OperatingSystem") == "Docker Desktop"
        is_desktop_for_linux = is_desktop and sys.platform == "linux" and not is_wsl()
        maps_root = self.has("rootless") or is_desktop_for_linux
        return (0, 0) if maps_root else (os.getuid(), os.getgid())


def connect() -> Client:
    """Connect to the engine that the user has chosen, or else to the first that answers."""
    if chosen := _chosen():
        source, address, tls = chosen
        try:
            return Client(address, tls)
        except ConnectionError as error:
            raise _unreachable(f" at {address} (from {source})", address, error) from None
    failures = {}
    for address in _usual_addresses():
        try:
            return Client(address)
        except ConnectionError as error:
            failures[address] = error
    raise _unreachable("", _DEFAULT, failures[_DEFAULT])


def is_wsl() -> bool:
    return "microsoft" in os.uname().release.lower()


def _podman_limits(api: docker.APIClient) -> dict[str, bool]:
    """When it speaks as Docker, Podman looks for the CPU's quota only where cgroup v1 has it."""
    (answer := api.get(f"{api.base_url}/v4.0.0/libpod/info", timeout=60)).raise_for_status()
    delegated = answer.json()["host"].get("cgroupControllers") or []
    keys = {"memory": "MemoryLimit", "pids": "PidsLimit", "cpu": "CpuCfsQuota"}
    return {key: controller in delegated for controller, key in keys.items()}


def _chosen() -> _Choice | None:
    if address := os.environ.get("DOCKER_HOST"):
        try:
            return _Choice("DOCKER_HOST", address, docker.utils.kwargs_from_env().get("tls"))
        except docker.errors.TLSParameterError:
            raise NoEngineError(
                "Docker's TLS files are missing. "
                "Point DOCKER_CERT_PATH at a folder with ca.pem, cert.pem and key.pem."
            ) from None
    folder = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))
    name = os.environ.get("DOCKER_CONTEXT")
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        name = name or json.loads((folder / "config.json").read_bytes())["currentContext"]
    if not name or name == "default":
        return None
    try:
        return _context(folder / "contexts", name)
    except (OSError, ValueError, LookupError, TypeError, docker.errors.TLSParameterError):
        raise NoEngineError(
            f"The Docker context {name} is missing or damaged. See `docker context ls`."
        ) from None


def _context(contexts: Path, name: str) -> _Choice:
    """Read a context. Without a config.json, the library would look for it in the workspace."""
    key = hashlib.sha256(os.fsencode(name)).hexdigest()
    meta = json.loads((contexts / "meta" / key / "meta.json").read_bytes())
    endpoint, tls = meta["Endpoints"]["docker"], None
    if files := {path.stem: str(path) for path in contexts.glob(f"tls/{key}/docker/*.pem")}:
        own = (files["cert"], files["key"]) if "key" in files else None
        tls = docker.TLSConfig(own, files.get("ca"), verify=not endpoint.get("SkipTLSVerify"))
    return _Choice(f"the context {name}", endpoint["Host"], tls)


def _usual_addresses() -> list[str]:
    own = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
    paths = [
        f"{own}/docker.sock",
        f"{own}/podman/podman.sock",
        "/run/podman/podman.sock",
        os.path.expanduser("~/.docker/run/docker.sock"),  # this and the next are macOS's
        f"{os.environ.get('TMPDIR', '/tmp')}/podman/podman-machine-default-api.sock",
    ]
    # In a shared folder, anybody could have put a socket there.
    found = (p for p in paths if os.path.exists(p) and os.stat(p).st_uid in (0, os.getuid()))
    return [_DEFAULT, *(f"unix://{path}" for path in found)]


def _unreachable(where: str, address: str, error: ConnectionError) -> NoEngineError:
    cause = one_line(str(error), 200).rstrip(".")
    if address.startswith("ssh://"):
        remedy = "Check that ssh gets there without a prompt, and that `docker info` works there."
    elif "unix://" not in address:
        remedy = "Check the address, that the engine runs, and its certificates."
    elif "Permission denied" in cause:
        return NoEngineError(
            f"Permission to use the Docker engine{where} was denied. "
            "Run `sudo usermod -aG docker $USER`, then log in again."
        )
    else:
        return NoEngineError(f"No Docker engine answers{where}. {_how_to_start(address)}")
    return NoEngineError(f"No Docker engine answers{where}: {cause}. {remedy}")


def _how_to_start(address: str) -> str:
    if "podman" in address or (address == _DEFAULT and _has_only_podman()):
        if sys.platform == "darwin":
            return "Run `podman machine start`."
        user = " --user" if os.getuid() else ""
        return f"Start Podman's service: `systemctl{user} enable --now podman.socket`."
    if is_wsl():
        return "Install or start Docker, or turn on Docker Desktop's WSL integration."
    if sys.platform == "darwin":
        return "Install or start Docker Desktop, OrbStack or Colima."
    return "Install or start Docker, or point DOCKER_HOST at an engine."


def _has_only_podman() -> bool:
    return bool(shutil.which("podman")) and not shutil.which("dockerd")


def _first_cause(error: BaseException) -> BaseException:
    """Return the innermost error, which each of three libraries wraps in words of its own."""
    below = error.__cause__ or error.__context__
    return _first_cause(below) if below else error


@contextlib.contextmanager
def explained(doing: str, remedy: str = "`codeact doctor` checks the set-up.") -> Iterator[None]:
    try:
        yield
    except (docker.errors.DockerException, docker.credentials.StoreError, OSError) as error:
        cause = one_line(str(getattr(error, "explanation", None) or error), 300).rstrip(".")
        if "docker-credential-" in cause:
            remedy = "Install that helper, or remove it from ~/.docker/config.json."
        raise SandboxError(f"Docker could not {doing}: {cause}. {remedy}") from None
