"""The models that the user can name with -m."""

import dataclasses
from typing import NamedTuple

from codeact_cli.config.sections import ModelConfig
from codeact_cli.core.errors import CodeactError
from codeact_cli.core.events import Notice, Sink
from codeact_cli.model import catalog, choice
from codeact_cli.model.provider import Json
from codeact_cli.model.providers import PROVIDERS, WITH_KEYS


class ListedModel(NamedTuple):
    name: str
    window: int | None  # in tokens
    input_price: float | None  # in US dollars for a million tokens
    output_price: float | None


async def usable_models(config: ModelConfig, emit: Sink, *, every: bool) -> list[ListedModel]:
    """Only the user's own server and Ollama are asked. `every` adds providers that have no key."""
    table = catalog.Table()
    names = choice.suggested_names(config)
    try:
        names += [f"openai/{name}" for name in await choice.served_models(config)]
    except CodeactError as error:
        emit(Notice(str(error), "warning"))
    names += [f"ollama_chat/{name}" for name in await choice.pulled_models()]
    for provider in WITH_KEYS:
        if every or choice.has_key(provider):
            names += catalogued(provider, table)
    return [_described(name, config, table) for name in dict.fromkeys(names)]


def catalogued(provider: str, table: catalog.Table) -> list[str]:
    default = PROVIDERS[provider].default_model
    return [f"{provider}/{model}" for model in (default, *table.models_of(provider)) if model]


def _described(name: str, config: ModelConfig, table: catalog.Table) -> ListedModel:
    if own := dict(config.named).get(name):
        config = dataclasses.replace(config, **dict(own))
    else:
        window = config.context_window if name == config.model else None
        config = dataclasses.replace(config, model=name, context_window=window)
    row = table.row_of(config.model or "")
    rates: Json = {**row, **next(iter(row.get("tiered_pricing", [])), {})}
    given, written = (rates.get(f"{side}_cost_per_token") for side in ("input", "output"))
    window = config.context_window or row.get("max_input_tokens")
    if not given:  # The catalog has 0 for a price that it does not know.
        return ListedModel(name, window, None, None)
    return ListedModel(name, window, round(given * 1e6, 6), round((written or 0) * 1e6, 6))
