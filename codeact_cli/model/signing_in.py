"""Settles where a new key is to go, and tries it there."""

import dataclasses
import difflib
from collections.abc import Mapping
from typing import Any

from codeact_cli.config.logins import Login
from codeact_cli.config.sections import ModelConfig
from codeact_cli.config.sources import load_config
from codeact_cli.core.debug import conceal
from codeact_cli.core.errors import ModelError, UsageError
from codeact_cli.core.events import Sink
from codeact_cli.core.records import Message
from codeact_cli.core.text import one_line
from codeact_cli.model import catalog, choice
from codeact_cli.model.provider import Endpoint
from codeact_cli.model.providers import PROVIDERS, WITH_KEYS

_UNNAMED = "-"  # stands for the model, until one is needed


def check_provider(name: str) -> None:
    if name not in WITH_KEYS:
        close = difflib.get_close_matches(name.lower(), WITH_KEYS, 1)
        guess = f" Did you mean {close[0]}?" if close else ""
        raise UsageError(
            f"codeact stores no key for {one_line(name, 20)}.{guess} It does for "
            f"{', '.join(WITH_KEYS)}. For any other, set its variable or pass --api-key-file."
        )


class SignIn:
    def __init__(self, provider: str, flags: Mapping[str, Any]) -> None:
        """The address is the one that a run with this provider and these flags would use."""
        check_provider(provider)
        chosen = load_config(flags).model
        name = dict(dict(chosen.named).get(chosen.model or "", ())).get("model", chosen.model)
        if not (name or "").startswith(f"{provider}/"):
            model = (flags.get("model") or _UNNAMED).removeprefix(f"{provider}/")
            chosen = load_config({**flags, "model": f"{provider}/{model}"}).model
        self._endpoint, self._config = choice.locate_without_key(chosen)
        self.address = "" if self._endpoint.is_official else self._endpoint.address

    def login(self, key: str) -> Login:
        if not (key := key.strip()):
            raise UsageError("No key was given, so nothing was stored. Type it, or pipe it in.")
        if not (key.isascii() and key.isprintable()) or " " in key:
            raise UsageError("Give the API key alone, on one line. Nothing was stored.")
        conceal(key)
        return Login(key, self.address)

    async def try_key(self, key: str, emit: Sink) -> str:
        """Return the model that answered. Some servers list their models to anybody."""
        endpoint = dataclasses.replace(self._endpoint, key=key, key_source="what you gave")
        config = dataclasses.replace(self._config, max_tokens=16)
        try:
            if endpoint.model == _UNNAMED:
                endpoint = await _with_some_model(endpoint, config)
            async with choice.open_endpoint(endpoint, config, emit) as model:
                await model.complete([Message("user", "Say OK.")], emit)
        except ModelError as error:
            remedy = "Nothing was stored; `codeact login --no-check` stores a key untried."
            raise ModelError(f"{error} {remedy}") from None
        return endpoint.name


async def _with_some_model(endpoint: Endpoint, config: ModelConfig) -> Endpoint:
    model = PROVIDERS[endpoint.provider].default_model
    if not model or (endpoint.provider == "openai" and not endpoint.is_official):
        model = next(iter(await choice.models_at(endpoint, config)), model)
    if not model:
        raise UsageError("Name a model to try the key on with -m, or pass --no-check.")
    named = dataclasses.replace(endpoint, name=f"{endpoint.provider}/{model}", model=model)
    return named.described_by(catalog.look_up(named.name).row)
