"""Picks the back end. Each is imported only when it is chosen."""

from codeact_cli.events import Sink
from codeact_cli.sandbox.backends import Backend
from codeact_cli.settings import Settings


def prepare_backend(settings: Settings, emit: Sink) -> Backend:
    """Blocks through the slow work that comes once, such as building an image."""
    from codeact_cli.sandbox.backends.docker import DockerBackend

    return DockerBackend(settings, emit)
