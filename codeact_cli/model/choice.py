"""Chooses a model, finds its address and key, and opens it."""

import contextlib
import dataclasses
import os
import pkgutil
from collections.abc import AsyncIterator, Iterable

from codeact_cli.config.sections import ModelConfig, ModelServer
from codeact_cli.config.sources import read_user_file
from codeact_cli.core.debug import conceal
from codeact_cli.core.errors import ModelError, UsageError
from codeact_cli.core.events import Event, Notice, Sink
from codeact_cli.core.threads import from_any_thread, in_thread
from codeact_cli.model import catalog
from codeact_cli.model.model import Model
from codeact_cli.model.provider import Endpoint, Provider
from codeact_cli.model.providers import ANY_OTHER, PROVIDERS

RECOMMENDED_LOCAL = (
    "local/Qwen/Qwen2.5-Coder-7B-Instruct-GGUF/qwen2.5-coder-7b-instruct-q4_k_m.gguf"
)
_NO_MODEL = f"""\
No model is set up. Set an API key, such as ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY,
or start Ollama and run `ollama pull qwen2.5-coder`,
or install the `local` extra and pass -m {RECOMMENDED_LOCAL}"""
# litellm's providers that are addressed by --api-base, and so are missing from the catalog.
_SELF_HOSTED = ("hosted_vllm", "litellm_proxy", "lm_studio", "llamafile")
# How the names start of litellm's providers that sign in by themselves, whatever key they get.
_SIGN_IN = (
    *("bedrock", "chatgpt", "gdc", "gigachat", "github_copilot", "microsoft_365_copilot"),
    *("oci", "sagemaker", "sap", "vertex_ai", "watsonx"),
)


async def choose_name(config: ModelConfig, emit: Sink) -> str:
    if config.model:
        return config.model
    config = _with_server(config, _server_for(config, _ignore))
    if config.api_base:
        if not (served := await _suggested_by("openai", config)):
            raise ModelError(
                f"{config.api_base} lists no model. Check --api-base and the key, or use -m."
            )
        name, why = f"openai/{served}", f"{config.api_base} serves it"
    elif defaults := _defaults_with_keys():
        name, variable = next(iter(defaults.items()))
        why = f"{variable} is set"
    elif pulled := await _suggested_by("ollama", ModelConfig()):
        name, why = f"ollama_chat/{pulled}", "Ollama has it"
    else:
        raise UsageError(_NO_MODEL)
    emit(Notice(f"Using {name}, because {why}. Choose another with -m."))
    return name


def suggested_names(config: ModelConfig) -> list[str]:
    """List the named models, those chosen so far, and the defaults of the keys that are set."""
    used = [server.model for server in reversed(config.servers) if server.model]
    return list(dict.fromkeys([*dict(config.named), *used, *_defaults_with_keys()]))


@contextlib.asynccontextmanager
async def open_model(config: ModelConfig, emit: Sink) -> AsyncIterator[Model]:
    """The model that `config.model` names. It holds nothing of any one session."""
    warn = from_any_thread(emit)
    provider = await in_thread(lambda: _create(*locate(config, warn)))
    try:
        await _describe(provider)
        await provider.open(emit)
        yield Model(provider)
    finally:
        await provider.close()


async def _describe(provider: Provider) -> None:
    """For a model that the catalog lacks, ask its provider, or else drop its gateway's name."""
    endpoint = provider.endpoint
    if endpoint.row or endpoint.service.is_local:
        return
    key = f"{endpoint.address} {endpoint.name}"
    if not (row := await in_thread(catalog.recall, key)):
        with contextlib.suppress(ModelError, LookupError, TypeError, ValueError, AttributeError):
            if row := await provider.describe():
                await in_thread(catalog.remember, key, row)
    provider.learn(row or await in_thread(catalog.of_maker, endpoint.model))


def _create(endpoint: Endpoint, config: ModelConfig) -> Provider:
    """Imports the provider's module, so it runs in a thread."""
    adapter = pkgutil.resolve_name(f"codeact_cli.model.providers.{endpoint.service.adapter}")
    provider: Provider = adapter(endpoint, config)
    return provider


def locate(config: ModelConfig, warn: Sink) -> tuple[Endpoint, ModelConfig]:
    """Return where the model is, and the options that apply to it."""
    own = dict(config.named).get(config.model or "")
    if own:
        config, is_unclaimed = dataclasses.replace(config, **dict(own)), False
    else:
        server = _server_for(config, warn)
        config, is_unclaimed = _with_server(config, server), server.is_unclaimed
    assert config.model
    provider, model = _split(config.model, config.api_base)
    row = catalog.look_up(config.model).row
    if provider == "huggingface" and "://" in model:  # litellm's name for an Inference Endpoint
        config, model = dataclasses.replace(config, api_base=config.api_base or model), "tgi"
    if provider is None:
        raise UsageError(f"The model {model} is unknown. {_remedy_for_unknown(model, config)}")
    endpoint = _endpoint(config, provider, model, may_read_key=not (own and config.api_base))
    if is_unclaimed:
        endpoint = _without_stray_key(endpoint, config, warn)
    if not endpoint.may_read_key and provider.startswith(_SIGN_IN):
        raise UsageError(
            f"{endpoint.name} would send your login to {endpoint.address}, but an address from "
            f"config.toml gets it only beside a top-level model. Use -m {provider}/{model} "
            "with --api-base."
        )
    service = endpoint.service
    if service.address_variables and not endpoint.address:
        variables = " or ".join(service.address_variables)
        raise UsageError(f"{endpoint.name} needs an address. Set {variables}, or --api-base.")
    if service.key_variables and endpoint.is_official and not (endpoint.key or service.is_local):
        variables = " or ".join(service.key_variables)
        raise UsageError(f"{endpoint.name} needs a key. Set {variables}, or --api-key-file.")
    return dataclasses.replace(endpoint, window=config.context_window).described_by(row), config


def _remedy_for_unknown(name: str, config: ModelConfig) -> str:
    import difflib

    if close := difflib.get_close_matches(name, dict(config.named).keys() - {name}, 1):
        return f"Did you mean {close[0]}?"
    if name.endswith("/"):
        return "Put the model's name after the slash."
    return (
        f"Name its provider, as in anthropic/{name} or ollama/{name}, "
        "or give its server with --api-base."
    )


def _without_stray_key(endpoint: Endpoint, config: ModelConfig, warn: Sink) -> Endpoint:
    """An address that names no provider is taken for OpenAI-compatible, and gets no other's key."""
    is_theirs = endpoint.provider == "openai" or endpoint.is_official or endpoint.service.is_local
    if is_theirs or endpoint.provider in _SELF_HOSTED or config.api_key_file:
        return endpoint
    if not endpoint.key and endpoint.service is not ANY_OTHER:  # litellm finds its keys itself
        return endpoint
    said = f"The api-base in config.toml is not given for {endpoint.provider}/"
    remedy = "Put the model that it serves beside it, or pass --api-base."
    key = endpoint.key_source or "that provider's key"
    warn(Notice(f"{said}, so {key} is not sent to it. {remedy}", "warning"))
    return dataclasses.replace(endpoint, key="", key_source="", may_read_key=False)


def _split(name: str, address: str | None) -> tuple[str | None, str]:
    """The provider, if one can be told, and the model's name there."""
    prefix, _, model = name.partition("/")
    if model and (prefix in PROVIDERS or prefix in _SELF_HOSTED or not address):
        return prefix, model
    row, names_provider = catalog.look_up(name)
    if address:  # where OWNER/MODEL is a usual name
        return (prefix, model) if model and names_provider else ("openai", name)
    if provider := row.get("litellm_provider"):
        return provider if provider in PROVIDERS else "", name
    return None, name


def _with_server(config: ModelConfig, server: ModelServer) -> ModelConfig:
    return dataclasses.replace(
        config,
        api_base=server.api_base,
        api_key_file=server.api_key_file,
        model_param=server.model_param,
        header=server.header,
    )


def _server_for(config: ModelConfig, warn: Sink) -> ModelServer:
    """Return the address, the key file and the parameters that are meant for the chosen model."""
    named = {name: dict(options)["model"] for name, options in config.named}
    known: list[ModelServer] = []
    for server in config.servers:
        warn_if_latest = warn if server is config.servers[-1] else _ignore
        server = server._replace(model=named.get(server.model or "", server.model))
        known.append(_completed(server, known, warn_if_latest))
    chosen = ModelServer(
        config.model, config.api_base, config.api_key_file, config.model_param, config.header
    )
    return _completed(chosen, known, warn)


def _completed(chosen: ModelServer, known: list[ModelServer], warn: Sink) -> ModelServer:
    """Fill in what `chosen` lacks from the latest of `known` with its provider and address."""
    for earlier in reversed(known):
        address = chosen.api_base or earlier.api_base
        if not _same_provider(earlier, chosen._replace(api_base=address)):
            continue
        if _same_address(address, earlier.api_base):
            return ModelServer(
                chosen.model,
                address,
                chosen.api_key_file or earlier.api_key_file,
                earlier.model_param + chosen.model_param,
                earlier.header + chosen.header,
                chosen.is_unclaimed if chosen.api_base else earlier.is_unclaimed,
            )
        if earlier.api_key_file and not chosen.api_key_file:
            said = f"{earlier.api_key_file} was given for another address, so it is not sent"
            warn(Notice(f"{said}. To send it, pass --api-key-file.", "warning"))
            warn = _ignore
    return chosen


def _ignore(event: Event) -> None:
    pass


def _same_provider(one: ModelServer, other: ModelServer) -> bool:
    if not (one.model and other.model) or one.model == other.model:
        return True
    provider = _split(one.model, one.api_base)[0]
    return bool(provider) and provider == _split(other.model, other.api_base)[0]


def _same_address(one: str | None, other: str | None) -> bool:
    return (one or "").rstrip("/") == (other or "").rstrip("/")


def _endpoint(
    config: ModelConfig, provider: str, model: str, may_read_key: bool = True
) -> Endpoint:
    service = PROVIDERS.get(provider, ANY_OTHER)
    if provider == "azure" and not (config.api_key_file or _first_set(service.key_variables)):
        service = ANY_OTHER  # litellm can sign in to Entra by itself.
    address = config.api_base or os.getenv(_first_set(service.address_variables), service.address)
    address, source, text = address.rstrip("/"), "", ""
    may_read_key = may_read_key or address == service.address or bool(config.api_key_file)
    if config.api_key_file:
        source, text = str(config.api_key_file), read_user_file(config.api_key_file)
        if not text.strip():
            raise UsageError(f"{source} is empty. Put the API key in it.")
    elif may_read_key:
        source = _first_set(service.key_variables)
        text = os.getenv(source, "")
    if not ((key := text.strip()).isascii() and key.isprintable()):
        raise UsageError(f"{source} must hold the API key alone, on one line.")
    conceal(key)
    for header in config.header:
        conceal(header.partition(":")[2].strip())
    return Endpoint(
        config.model or "", provider, model, service, address, key, source, may_read_key
    )


def _first_set(variables: Iterable[str]) -> str:
    return next(filter(os.environ.get, variables), "")


def _defaults_with_keys() -> dict[str, str]:
    """The default model of each provider whose key is set, with the key's variable."""
    return {
        f"{prefix}/{service.default_model}": variable
        for prefix, service in PROVIDERS.items()
        if service.default_model and (variable := _first_set(service.key_variables))
    }


async def _suggested_by(prefix: str, config: ModelConfig) -> str | None:
    provider = await in_thread(lambda: _create(_endpoint(config, prefix, ""), config))
    try:
        return await provider.suggest_model()
    finally:
        await provider.close()
