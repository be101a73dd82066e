"""Picks the back end. Each is imported only when it is chosen."""

from codeact_cli.errors import NoEngineError, SandboxError, UsageError
from codeact_cli.events import Notice, Sink
from codeact_cli.sandbox.backends import Backend
from codeact_cli.sandbox.recipe import Layer
from codeact_cli.settings import Settings, options

_CANNOT = {
    "bubblewrap": ("image",),
    "host": ("image", "with_", "setup", "read_only", "mount", "allow_host"),
}


def prepare_backend(settings: Settings, layers: list[Layer], emit: Sink) -> Backend:
    for field in _CANNOT.get(settings.sandbox, ()):
        if getattr(settings, field):
            flag = f"--{options()[field].name}"
            raise UsageError(
                f"--sandbox {settings.sandbox} cannot honour {flag}. Drop one of them."
            )
    if settings.sandbox == "host":
        from codeact_cli.sandbox.backends.host import HostBackend

        return HostBackend(emit)
    if settings.sandbox != "bubblewrap":
        from codeact_cli.sandbox.backends.docker import DockerBackend

        try:
            return DockerBackend(settings, layers, emit)
        except NoEngineError as failure:
            _check_fallback(settings, failure)
            emit(Notice(f"{str(failure).partition('. ')[0]}, so bubblewrap is the sandbox."))
    from codeact_cli.sandbox.backends.bubblewrap import BubblewrapBackend

    return BubblewrapBackend(settings, layers, emit)


def _check_fallback(settings: Settings, failure: NoEngineError) -> None:
    from codeact_cli.sandbox.backends.jail import check_usable

    if settings.sandbox != "auto" or settings.image:
        raise failure
    try:
        check_usable()
    except SandboxError as second:
        raise SandboxError(f"{failure} Failing that: {second}") from None
