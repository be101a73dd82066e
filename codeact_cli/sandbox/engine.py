"""Reaches the Docker engine, and explains its failures."""

import contextlib
from collections.abc import Iterator

import docker
import docker.errors

from codeact_cli.errors import SandboxError
from codeact_cli.text import one_line

LABEL = "codeact"


def connect() -> docker.DockerClient:
    try:
        return docker.from_env(timeout=60)
    except (docker.errors.DockerException, OSError) as error:
        if "Permission denied" in str(error):
            raise SandboxError(
                "Permission to use the Docker engine was denied. "
                "Run `sudo usermod -aG docker $USER`, then log in again."
            ) from None
        raise SandboxError(
            "No Docker engine answers. Install or start Docker, or point DOCKER_HOST at an engine."
        ) from None


@contextlib.contextmanager
def explained(doing: str, remedy: str = "`codeact doctor` checks the set-up.") -> Iterator[None]:
    try:
        yield
    except (docker.errors.DockerException, OSError) as error:
        cause = one_line(str(getattr(error, "explanation", None) or error), 300).rstrip(".")
        raise SandboxError(f"Docker could not {doing}: {cause}. {remedy}") from None
