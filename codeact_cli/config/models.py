"""Settles which model each address and key file is for, as the options are read."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from codeact_cli.config.sections import ModelConfig, ModelServer

_NO_SERVER: dict[str, Any] = {
    "api_base": None,
    "api_key_file": None,
    "model_param": (),
    "header": (),
}


def overlaid(
    config: ModelConfig, values: Mapping[str, Any], *, is_from_file: bool = False
) -> ModelConfig:
    """Lay one source of options over the earlier ones: a table of config.toml, flags or /model.

    An address, a key file, headers and parameters go into `servers`, with their model.
    A source other than config.toml also overrides the options of the named model that is chosen.
    """
    values = {name: value for name, value in values.items() if name in vars(config)}
    model = values.get("model", config.model)
    named = dict(config.named)
    if model in named and not is_from_file:
        named[model] = _overridden(dict(named[model]), values)
    servers = config.servers
    if values.keys() & {"model", *_NO_SERVER}:
        given = {name: values.get(name, default) for name, default in _NO_SERVER.items()}
        is_unclaimed = is_from_file and "api_base" in values and not model
        servers = _with_server(config, ModelServer(model, **given, is_unclaimed=is_unclaimed))
    values.update(_NO_SERVER, servers=servers, named=tuple(named.items()))
    return dataclasses.replace(config, **values)


def _with_server(config: ModelConfig, new: ModelServer) -> tuple[ModelServer, ...]:
    """What was given before any model was chosen is for the first model that is."""
    if config.servers and not config.model and not any(x.api_base for x in config.servers):
        # A key file with neither a model nor an address beside it goes where the new source says.
        (loose,) = config.servers
        key_file, parameters = new.api_key_file or loose.api_key_file, loose.model_param
        new = new._replace(api_key_file=key_file, header=loose.header + new.header)
        return (new._replace(model_param=parameters + new.model_param),)
    first = config.model or new.model
    return (*(each._replace(model=each.model or first) for each in config.servers), new)


def _overridden(own: dict[str, Any], values: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    """Return a named model's options with `values`. Its key file is for its own address only."""
    if "api_base" in values and values["api_base"] != own.get("api_base"):
        own.pop("api_key_file", None)
        own.pop("header", None)
    joined = {name: own.get(name, ()) + values.get(name, ()) for name in ("model_param", "header")}
    return tuple({**own, **values, "model": own["model"], **joined}.items())
