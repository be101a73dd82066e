"""Named models, and the rule that an address and a key file stay with what they were given for."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from codeact_cli.config.sections import ModelConfig, ModelServer

_OF_THE_SERVER: dict[str, Any] = {"api_base": None, "api_key_file": None, "model_param": ()}


def overlaid(config: ModelConfig, values: Mapping[str, Any], insists: bool = False) -> ModelConfig:
    """Lay one source of options over those before it.

    If it names another model or address, what was given for the old one is set aside, and the
    model package takes it up again only for that server. A source that `insists`, such as the
    flags, wins over the options of a named model, unless that model is chosen after it.
    """
    values = {name: value for name, value in values.items() if name in vars(config)}
    moves_model = config.model and values.get("model", config.model) != config.model
    moves_address = values.get("api_base", config.api_base) != config.api_base
    if moves_model or (moves_address and (config.model or config.api_base)):
        left = ModelServer(config.model, config.api_base, config.api_key_file, config.model_param)
        config = dataclasses.replace(config, earlier=(*config.earlier, left), **_OF_THE_SERVER)
    if "api_base" in values and not (insists or config.model or "model" in values):
        config = dataclasses.replace(config, lone_address=values["api_base"])
    elif values.get("api_base", "") == config.lone_address:
        config = dataclasses.replace(config, lone_address=None)
    if "model_param" in values:
        values["model_param"] = config.model_param + values["model_param"]
    insisted = frozenset() if "model" in values else config.insisted
    return dataclasses.replace(config, **values, insisted=insisted.union(values if insists else ()))


def expanded(config: ModelConfig) -> ModelConfig:
    """The options of the named model that `config.model` names, in place of the general ones."""
    own = {**_OF_THE_SERVER, **dict(dict(config.named)[config.model or ""])}
    insisted = {name: getattr(config, name) for name in config.insisted - {"model"}}
    if insisted.get("api_base", own["api_base"]) != own["api_base"]:
        own["api_key_file"] = None
    insisted["model_param"] = own["model_param"] + insisted.get("model_param", ())
    return dataclasses.replace(config, **{**own, **insisted})
