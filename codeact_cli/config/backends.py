"""The back ends that --sandbox can name. A new one is a module and a row here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BackendKind:
    implementation: str  # "module:Class" in sandbox/backends/, imported only when it is chosen
    refuses: tuple[str, ...] = ()  # the fields of SandboxConfig that it cannot honour
    builds: bool = True  # what --with, --setup and --browser add to an image
    automatic: bool = False  # `auto` takes the first of these that can be used
    extra: str = ""  # the extra of codeact-cli that it needs, named as the module that it brings


BACKENDS = {
    "docker": BackendKind("docker:DockerBackend", automatic=True),
    "bubblewrap": BackendKind(
        "bubblewrap:BubblewrapBackend", refuses=("image", "browser"), automatic=True
    ),
    "kubernetes": BackendKind(
        "kubernetes:KubernetesBackend", refuses=("mount",), builds=False, extra="kubernetes"
    ),
    "e2b": BackendKind("cloud.e2b:E2bBackend", refuses=("mount",), extra="e2b"),
    "modal": BackendKind("cloud.modal:ModalBackend", refuses=("mount",), extra="modal"),
    "blaxel": BackendKind("cloud.blaxel:BlaxelBackend", refuses=("mount", "cpus"), extra="blaxel"),
    "host": BackendKind(
        "host:HostBackend", refuses=("image", "with_", "setup", "read_only", "mount", "browser")
    ),
}
