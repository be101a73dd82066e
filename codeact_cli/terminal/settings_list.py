"""`codeact config`: each setting, and where it came from."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from codeact_cli.config import logins
from codeact_cli.config.forms import MEMORY, Port, Shared
from codeact_cli.config.masking import HIDDEN, without_secrets
from codeact_cli.config.sections import Config, options
from codeact_cli.config.sources import Layer, layers, load_config
from codeact_cli.core import home
from codeact_cli.core.text import counted
from codeact_cli.model import choice
from codeact_cli.model.providers import WITH_KEYS
from codeact_cli.terminal.plain_table import print_table


class _Setting(NamedTuple):
    name: str
    value: Any
    source: str


def show_settings(flags: Mapping[str, Any]) -> None:
    config, sources = load_config(flags), layers(flags)
    settings = [*_options(config, sources), *_tables(config), *_keys()]
    if config.terminal.json:
        print(json.dumps({name: {"value": value, "source": x} for name, value, x in settings}))
        return
    path = home.config_file()
    print(f"Settings: {path}{'' if path.exists() else ' (there is none)'}")
    print(f"Sessions and keys: {home.data_folder()}\n")
    # What the user has set comes first.
    settings.sort(key=lambda setting: setting.source == "default")
    print_table([(name, _in_words(value), source) for name, value, source in settings])


def _options(config: Config, sources: list[Layer]) -> Iterator[_Setting]:
    """An address or a key file that was given for another model does not count."""
    name = config.model.model
    if own := dict(config.model.named).get(name or ""):
        sources = [Layer(f'{home.config_file()} [models."{name}"]', dict(own)), *sources]
    config = replace(config, model=replace(choice.settled(config.model), model=name))
    values: dict[str, Any] = {}
    for section in vars(config).values():
        values = vars(section) | values
    for field, option in options().items():
        value, giving = values[field], [layer for layer in sources if field in layer.values]
        origins = [layer.origin(field) for layer in giving if layer.values[field] == value][-1:]
        if not origins and value != option.default:  # Several sources have added to it.
            origins = [layer.origin(field) for layer in giving]
        if option.form is MEMORY:
            value = f"{value / 1024**3:g}g"
        yield _Setting(option.name, _shown(field, value), " and ".join(origins) or "default")


def _shown(field: str, value: Any) -> Any:
    match field, value:
        case _, None | bool() | int() | float():
            return value
        case "header", tuple():
            return [f"{each.partition(':')[0]}: {HIDDEN}" for each in value]
        case "env", tuple():
            return [f"{each.split('=')[0]}={HIDDEN}" if "=" in each else each for each in value]
        case "model_param", tuple():
            return [without_secrets(f"{name}={text}") for name, text in value]
        case _, Shared(source, target, writable):
            return f"{source}:{target}{':rw' if writable else ''}"
        case _, Port(outside, inside):
            return f"{outside}:{inside}"
    if type(value) is tuple:
        return [_shown(field, each) for each in value]
    return without_secrets(str(value))


def _tables(config: Config) -> Iterator[_Setting]:
    """These are only named, since their commands and variables may hold any secret."""
    source = str(home.config_file())
    if config.model.named:
        yield _Setting("models", [name for name, _ in config.model.named], source)
    if config.tools.mcp_servers:
        yield _Setting("mcpServers", [name for name, _ in config.tools.mcp_servers], source)
    if config.hooks.hook_tables:
        yield _Setting("[hooks]", counted(len(config.hooks.hook_tables), "table"), source)


def _keys() -> Iterator[_Setting]:
    for provider in WITH_KEYS:
        if variable := choice.key_variable(provider):
            yield _Setting(f"{provider} key", HIDDEN, variable)
        elif login := logins.find(provider):
            only = f", for {without_secrets(login.address)}" if login.address else ""
            yield _Setting(f"{provider} key", HIDDEN, f"codeact login{only}")


def _in_words(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(value) or "-"
    if isinstance(value, bool):
        return str(value).lower()
    return "-" if value is None else str(value).removesuffix(".0" if type(value) is float else "")
