"""The values that the shell completes. Where none is offered, the shell completes a path itself."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any

from codeact_cli.config import logins
from codeact_cli.config.sources import load_config
from codeact_cli.core.errors import CodeactError

_SESSIONS_OFFERED = 50


def offer_values(command: Any) -> None:
    """This is done only while completing, so that it costs no other start any time."""
    for parameter in command.params:
        if values := _values_for(command.name, parameter):
            parameter._custom_shell_complete = functools.partial(_complete, values)
    for inner in getattr(command, "commands", {}).values():
        offer_values(inner)


def _values_for(command: str, parameter: Any) -> Callable[[str], Iterable[str]] | None:
    match parameter.name:
        case "model" | "sub_model":
            return _models
        case "resume" | "session" | "sessions":
            return _sessions
        case "provider":
            return _stored_providers if command == "logout" else _providers
    if re.fullmatch(r"[a-z0-9]+(\|[a-z0-9]+)+", parameter.metavar or ""):
        return lambda _: parameter.metavar.split("|")
    return None


def _complete(
    values: Callable[[str], Iterable[str]], context: Any, parameter: Any, typed: str
) -> list[str]:
    with contextlib.suppress(CodeactError, OSError):  # An error would land in the command line.
        return [value for value in dict.fromkeys(values(typed)) if value.startswith(typed)]
    return []


def _models(typed: str) -> list[str]:
    """No server is asked. A provider's many models are offered once it has been named."""
    from codeact_cli.model import catalog, choice, listing
    from codeact_cli.model.providers import WITH_KEYS

    names = choice.suggested_names(load_config({}).model)
    begun = [each for each in WITH_KEYS if each.startswith(typed) or typed.startswith(f"{each}/")]
    if len(begun) == 1:
        return names + listing.catalogued(begun[0], catalog.Table())
    return names + [f"{provider}/" for provider in begun]


def _sessions(typed: str) -> Iterable[str]:
    from codeact_cli.store import store

    ids = (stored.id for stored in store.newest_first() if stored.id.startswith(typed))
    return itertools.islice(ids, _SESSIONS_OFFERED)


def _providers(typed: str) -> Iterable[str]:
    from codeact_cli.model.providers import WITH_KEYS

    return WITH_KEYS


def _stored_providers(typed: str) -> Iterable[str]:
    return logins.providers()
