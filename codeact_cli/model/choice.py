"""Chooses a model, finds its address and key, and opens it."""

import contextlib
import dataclasses
import os
import pkgutil
from collections.abc import AsyncIterator, Iterable

from codeact_cli.config import logins
from codeact_cli.config.sections import ModelConfig, ModelServer
from codeact_cli.config.sources import read_user_file
from codeact_cli.core.debug import conceal
from codeact_cli.core.errors import ModelError, UsageError
from codeact_cli.core.events import Event, Notice, Sink
from codeact_cli.core.threads import from_any_thread, in_thread
from codeact_cli.model import catalog
from codeact_cli.model.model import Model
from codeact_cli.model.provider import Endpoint, Provider, Service
from codeact_cli.model.providers import ANY_OTHER, PROVIDERS, WITH_KEYS

RECOMMENDED_LOCAL = (
    "local/Qwen/Qwen2.5-Coder-7B-Instruct-GGUF/qwen2.5-coder-7b-instruct-q4_k_m.gguf"
)
_NO_MODEL = f"""\
No model is set up. Run `codeact login`, or set a key such as ANTHROPIC_API_KEY or OPENAI_API_KEY,
or start Ollama and run `ollama pull qwen2.5-coder`,
or install the `local` extra and pass -m {RECOMMENDED_LOCAL}"""
# litellm's providers that are addressed by --api-base, and so are missing from the catalog.
_SELF_HOSTED = ("hosted_vllm", "litellm_proxy", "lm_studio", "llamafile")
# How the names start of litellm's providers that sign in by themselves, whatever key they get.
_SIGN_IN = (
    *("bedrock", "chatgpt", "gdc", "gigachat", "github_copilot", "microsoft_365_copilot"),
    *("oci", "sagemaker", "sap", "vertex_ai", "watsonx"),
)


class MissingKeyError(UsageError):
    def __init__(self, message: str, provider: str = "") -> None:
        super().__init__(message)
        self.provider = provider  # empty if no model is chosen, so that any key would do


async def choose_name(config: ModelConfig, emit: Sink) -> str:
    if config.model:
        return config.model
    config, defaults = _for_own_server(config), _defaults_with_keys()
    if config.api_base:
        if not (served := await models_at(_endpoint(config, "openai", ""), config)):
            raise ModelError(
                f"{config.api_base} lists no model. Check --api-base and the key, or use -m."
            )
        name, why = f"openai/{served[0]}", f"{config.api_base} serves it"
    elif defaults:
        name, why = next(iter(defaults.items()))
    elif pulled := await pulled_models():
        name, why = f"ollama_chat/{pulled[0]}", "Ollama has it"
    elif stored := logins.providers():
        raise UsageError(f"No model is chosen. Name one, as in -m {stored[0]}/MODEL.")
    else:
        raise MissingKeyError(_NO_MODEL)
    emit(Notice(f"Using {name}, because {why}. Choose another with -m."))
    return name


async def missing_key(config: ModelConfig) -> MissingKeyError | None:
    """Return the error that a session would meet for want of a key. Others are its own to find."""
    try:
        if config.model:
            await in_thread(locate, config, _ignore)
        elif not _for_own_server(config).api_base:
            await choose_name(config, _ignore)
    except MissingKeyError as error:
        return error
    except (UsageError, ModelError):
        pass
    return None


def key_variable(provider: str) -> str:
    """Return the variable that holds the provider's key, if one is set."""
    return _first_set(PROVIDERS.get(provider, ANY_OTHER).key_variables)


def has_key(provider: str) -> bool:
    return bool(key_variable(provider) or logins.find(provider))


async def served_models(config: ModelConfig) -> list[str]:
    """List the models of the OpenAI-compatible server that the user has named, if there is one."""
    if config.model:
        endpoint, config = await in_thread(locate, config, _ignore)
    else:
        config = _for_own_server(config)
        endpoint = _endpoint(config, "openai", "")
    is_own = endpoint.provider == "openai" and not endpoint.is_official
    return await models_at(endpoint, config) if is_own else []


async def pulled_models() -> list[str]:
    return await models_at(_endpoint(ModelConfig(), "ollama", ""), ModelConfig())


async def models_at(endpoint: Endpoint, config: ModelConfig) -> list[str]:
    provider = await in_thread(_create, endpoint, config)
    try:
        return await provider.list_models()
    finally:
        await provider.close()


def suggested_names(config: ModelConfig) -> list[str]:
    """List the named models, those chosen so far, and the defaults of the keys that are set."""
    used = [server.model for server in reversed(config.servers) if server.model]
    return list(dict.fromkeys([*dict(config.named), *used, *_defaults_with_keys()]))


@contextlib.asynccontextmanager
async def open_model(config: ModelConfig, emit: Sink) -> AsyncIterator[Model]:
    """The model that `config.model` names. It holds nothing of any one session."""
    endpoint, config = await in_thread(locate, config, from_any_thread(emit))
    async with open_endpoint(endpoint, config, emit) as model:
        yield model


@contextlib.asynccontextmanager
async def open_endpoint(
    endpoint: Endpoint, config: ModelConfig, emit: Sink
) -> AsyncIterator[Model]:
    provider = await in_thread(_create, endpoint, config)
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


def settled(config: ModelConfig) -> ModelConfig:
    """Return the options that apply to the chosen model."""
    if own := dict(config.named).get(config.model or ""):
        return dataclasses.replace(config, **dict(own))
    return _with_server(config, _server_for(config, _ignore))


def locate(config: ModelConfig, warn: Sink) -> tuple[Endpoint, ModelConfig]:
    """Return where the model is, and the options that apply to it."""
    is_named = config.model in dict(config.named)
    is_unclaimed = not is_named and _server_for(config, warn).is_unclaimed
    config = settled(config)
    assert config.model
    provider, model = _split(config.model, config.api_base)
    row = catalog.look_up(config.model).row
    if provider == "huggingface" and "://" in model:  # litellm's name for an Inference Endpoint
        config, model = dataclasses.replace(config, api_base=config.api_base or model), "tgi"
    if provider is None:
        raise UsageError(f"The model {model} is unknown. {_remedy_for_unknown(model, config)}")
    config = _at_address_of_login(config, provider)
    endpoint = _endpoint(config, provider, model, may_read_key=not (is_named and config.api_base))
    login = _login_for(config, provider)
    if is_unclaimed and not (login and _same_address(login.address, endpoint.address)):
        endpoint = _without_stray_key(endpoint, config, warn)
    if not endpoint.may_read_key and provider.startswith(_SIGN_IN):
        raise UsageError(
            f"{endpoint.name} would send your login to {endpoint.address}, but an address from "
            f"config.toml gets it only beside a top-level model. Use -m {provider}/{model} "
            "with --api-base."
        )
    _require_address(endpoint)
    service = endpoint.service
    if service.key_variables and endpoint.is_official and not (endpoint.key or service.is_local):
        variables = " or ".join(service.key_variables)
        remedy = f"Run `codeact login {provider}`, or set {variables}, or --api-key-file."
        raise MissingKeyError(f"{endpoint.name} needs a key. {remedy}", provider)
    return dataclasses.replace(endpoint, window=config.context_window).described_by(row), config


def locate_without_key(config: ModelConfig) -> tuple[Endpoint, ModelConfig]:
    """Return where a new key for the model's provider would go. Earlier keys play no part."""
    is_unclaimed = (
        config.model not in dict(config.named) and _server_for(config, _ignore).is_unclaimed
    )
    config = settled(config)
    name = config.model or ""
    provider, _, model = name.partition("/")
    if is_unclaimed and provider != "openai":
        config = _with_server(config, ModelServer(name, None, None, (), ()))
    service = PROVIDERS[provider]
    endpoint = Endpoint(name, provider, model, service, _address(config, service))
    _require_address(endpoint)
    return endpoint.described_by(catalog.look_up(name).row), config


def _require_address(endpoint: Endpoint) -> None:
    if endpoint.service.address_variables and not endpoint.address:
        variables = " or ".join(endpoint.service.address_variables)
        raise UsageError(f"{endpoint.name} needs an address. Set {variables}, or --api-base.")


def _login_for(config: ModelConfig, provider: str) -> logins.Login | None:
    """A key file and the environment both win over a stored key."""
    if provider not in WITH_KEYS or config.api_key_file or key_variable(provider):
        return None
    return logins.find(provider)


def _at_address_of_login(config: ModelConfig, provider: str) -> ModelConfig:
    """A key that was stored for a server brings that server, unless another is named."""
    login = _login_for(config, provider)
    if not login or config.api_base or _first_set(PROVIDERS[provider].address_variables):
        return config
    return dataclasses.replace(config, api_base=login.address or None)


def _for_own_server(config: ModelConfig) -> ModelConfig:
    """With no model chosen, an address is taken for that of an OpenAI-compatible server."""
    config = settled(config)
    is_first = next(iter(_defaults_with_keys()), "").startswith("openai/")
    return _at_address_of_login(config, "openai") if is_first else config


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
    login = _login_for(config, provider)
    if provider == "azure" and not (config.api_key_file or key_variable(provider) or login):
        service = ANY_OTHER  # litellm can sign in to Entra by itself.
    address, source, text = _address(config, service), "", ""
    may_read_key = may_read_key or address == service.address or bool(config.api_key_file)
    if config.api_key_file:
        source, text = str(config.api_key_file), read_user_file(config.api_key_file)
        if not text.strip():
            raise UsageError(f"{source} is empty. Put the API key in it.")
    elif login:
        if _same_address(login.address, address) if login.address else may_read_key:
            source, text, may_read_key = f"`codeact login {provider}`", login.key, True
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


def _address(config: ModelConfig, service: Service) -> str:
    given = config.api_base or os.getenv(_first_set(service.address_variables))
    return (given or service.address).rstrip("/")


def _first_set(variables: Iterable[str]) -> str:
    return next(filter(os.environ.get, variables), "")


def _defaults_with_keys() -> dict[str, str]:
    """The default model of each provider that has a key, with why. The environment's are first."""
    reasons = {name: f"{key_variable(name)} is set" for name in WITH_KEYS if key_variable(name)}
    for name in filter(logins.providers().__contains__, WITH_KEYS):
        reasons.setdefault(name, f"a key for {name} is stored")
    return {
        f"{name}/{PROVIDERS[name].default_model}": reason
        for name, reason in reasons.items()
        if PROVIDERS[name].default_model
    }
