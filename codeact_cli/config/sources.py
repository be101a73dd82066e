"""Reads settings. Flags win over CODEACT_* variables, and those over config.toml."""

import dataclasses
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from codeact_cli.config import logins
from codeact_cli.config.forms import anchored
from codeact_cli.config.models import overlaid
from codeact_cli.config.sections import Config, ModelConfig, Option, options
from codeact_cli.core import home
from codeact_cli.core.errors import UsageError
from codeact_cli.core.spelling import real_path
from codeact_cli.core.text import decoded

_PREFIX = "CODEACT_"
_OTHER_VARIABLES = ("HOME", "PROJECT_DIR", "PYTHON", "SERVE_TOKEN", "STDIN")  # these are no options


class Layer(NamedTuple):
    """The values that one source gives, by their fields."""

    place: str  # in config.toml; empty for the flags and the variables
    values: dict[str, Any]
    kind: Literal["file", "variables", "flags"] = "file"

    def origin(self, field: str) -> str:
        name = options()[field].name
        variable = _PREFIX + name.upper().replace("-", "_")
        return {"file": self.place, "variables": variable, "flags": f"--{name}"}[self.kind]


def layers(flags: Mapping[str, Any]) -> list[Layer]:
    """Return the sources that apply to the workspace. Each wins over those before it."""
    variables, flagged = dict(_from_environment()), dict(_from_flags(flags))
    config, file = _read_config(), home.config_file()
    sections = config.pop("workspace", {})
    if not isinstance(sections, dict) or not all(isinstance(s, dict) for s in sections.values()):
        raise UsageError(f'In {file}, write `workspace` as [workspace."PATH"].')
    for given in (flagged, variables):
        if "workspace" in given:
            workspace = given["workspace"] = _existing_folder(given["workspace"])
            break
    else:
        workspace = _existing_folder(Path())
    named = tuple(_named_models(config.pop("models", {})))
    found = [Layer(str(file), dict(_from_table(config), named=named))]
    folders = {path: real_path(anchored(path, file.parent)) for path in sections}
    # Outer folders first, so that the nearest section wins. All are read, to report mistakes.
    for path in sorted(folders, key=lambda path: len(folders[path].parts)):
        overrides = dict(_from_table(sections[path]))
        if workspace.is_relative_to(folders[path]):
            found.append(Layer(f'{file} [workspace."{path}"]', overrides))
    return [*found, Layer("", variables, "variables"), Layer("", flagged, "flags")]


def load_config(flags: Mapping[str, Any]) -> Config:
    """`flags` maps the fields of options to their values as given; None stands for not given."""
    *_, variables, flagged = sources = layers(flags)
    model = ModelConfig(named=sources[0].values.pop("named"))
    values: dict[str, Any] = {}
    for layer in sources:
        tables = values.get("hook_tables", ()) + layer.values.get("hook_tables", ())
        values.update(layer.values, hook_tables=tables)  # a folder's hooks add to the general ones
        model = overlaid(model, layer.values, is_from_file=layer.kind == "file")
    workspace = (variables.values | flagged.values).get("workspace")
    values.update(workspace=workspace or real_path(Path()), workspace_is_named=bool(workspace))
    values.update(hooks_are_named="hooks" in flagged.values)
    loaded = dataclasses.replace(Config().with_values(**values), model=model)
    logins.refuse_to_share(loaded.workspace.workspace, loaded.sandbox.mount)
    if not loaded.agent.languages and loaded.agent.actions != "tools":
        raise UsageError("With neither Python nor bash the model cannot act. Add --actions tools.")
    return loaded


def _existing_folder(path: Path) -> Path:
    if not os.path.isdir(path):
        problem = "is not a folder" if os.path.exists(path) else "does not exist"
        raise UsageError(f"The workspace {path} {problem}. Name an existing folder with -C.")
    return real_path(path)


def _from_flags(flags: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for field, option in options().items():
        if flags.get(field) is not None:
            yield field, _parse(option, flags[field], f"--{option.name}")


def _from_environment() -> Iterator[tuple[str, Any]]:
    fields = {option.name.upper().replace("-", "_"): field for field, option in options().items()}
    _refuse_mistyped_variables([*fields, *_OTHER_VARIABLES])
    for name, field in fields.items():
        variable, option = _PREFIX + name, options()[field]
        if value := os.environ.get(variable):
            is_list = option.form.repeats and field not in ("model_param", "header")  # have commas
            values = [part.strip() for part in value.split(",")] if is_list else value
            yield field, _parse(option, values, variable)


def _refuse_mistyped_variables(known: list[str]) -> None:
    """A name that is like none of codeact's belongs to somebody else, such as the user's script."""
    for variable, value in os.environ.items():
        name = variable.removeprefix(_PREFIX)
        if name == variable or not value or name in known or name.startswith("INPUT_"):
            continue
        import difflib

        as_long = [each for each in known if abs(len(each) - len(name)) <= 3]
        if close := difflib.get_close_matches(name.upper(), as_long, 1, cutoff=0.75):
            raise UsageError(
                f"{variable} is an unknown variable. Did you mean {_PREFIX}{close[0]}?"
            )


def _from_table(table: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    by_name = {option.name: (field, option) for field, option in options().items()}
    for key, value in table.items():
        if key == "mcpServers" and isinstance(value, dict):
            yield "mcp_servers", tuple(value.items())
            continue
        if key == "hooks" and isinstance(value, dict):
            yield "hook_tables", (value,)
            continue
        if key.replace("_", "-") not in by_name:
            import difflib

            close = difflib.get_close_matches(key, by_name, 1)
            remedy = f"Did you mean {close[0]}?" if close else "See `codeact run --help`."
            raise UsageError(f"{home.config_file()} has an unknown setting, {key}. {remedy}")
        field, option = by_name[key.replace("_", "-")]
        # A path that started from the working directory would let each workspace bring its own.
        value = option.form.anchor(value, home.config_file().parent)
        yield field, _parse(option, value, f"{key} in {home.config_file()}")


def _named_models(tables: Any) -> Iterator[tuple[str, tuple[tuple[str, Any], ...]]]:
    path = home.config_file()
    if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
        raise UsageError(f"In {path}, write `models` as [models.NAME].")
    for name, table in tables.items():
        inner = [key for key, value in table.items() if isinstance(value, dict)]
        if inner and "model" not in table and inner[0].replace("_", "-") != "model-param":
            raise UsageError(f'In {path}, quote a name with a dot: [models."{name}.{inner[0]}"].')
        values = dict(_from_table(table))
        if stray := [field for field in values if field not in vars(ModelConfig())]:
            raise UsageError(f"[models.{name}] in {path} cannot hold {stray[0]}. Move it out.")
        if "model" not in values:
            raise UsageError(f'[models.{name}] in {path} needs a line model = "PROVIDER/MODEL".')
        yield name, tuple(values.items())


def _read_config() -> dict[str, Any]:
    path = home.config_file()
    if not os.path.exists(path):
        return {}
    import tomllib

    try:
        return tomllib.loads(read_user_file(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Correct it or remove it.") from None


def read_user_file(path: Path) -> str:
    try:
        return decoded(path.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_user_json(path: Path) -> Any:
    return parse_user_json(read_user_file(path), path)


def parse_user_json(text: str, path: Path) -> Any:
    """Read JSON that may have comments and trailing commas, as other programs' settings do."""
    import json5

    try:
        # json5 leaves a pair of \u escapes as two halves of a character, which json joins.
        return json.loads(json.dumps(json5.loads(text)))
    except (ValueError, RecursionError) as error:
        problem = str(error).replace("<string>:", "line ")
        raise UsageError(f"{path} is not valid JSON: {problem}. Correct it.") from None


def _parse(option: Option, value: Any, source: str) -> Any:
    try:
        return option.form.parse(value)
    except (ValueError, TypeError):
        shown = (
            ", ".join(map(repr, value))
            if option.form.repeats and type(value) is list
            else repr(value)
        )
        raise UsageError(f"{source} must be {option.form.expected}, not {shown}.") from None
