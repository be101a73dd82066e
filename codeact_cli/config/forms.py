"""The forms that a setting's value can take, whether it comes as text or from TOML."""

import dataclasses
import json
import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from codeact_cli.config.hosts import HostRule


@dataclass(frozen=True)
class Form:
    """How a setting's value is written. `parse` raises ValueError unless it is `expected`."""

    metavar: str
    expected: str
    parse: Callable[[Any], Any]
    repeats: bool = False
    # Makes a path in the value start from a folder, before the value is parsed.
    anchor: Callable[[Any, Path], Any] = lambda value, _: value


def text(metavar: str, pattern: str = r"(?s).+", expected: str = "some text") -> Form:
    def parse(value: Any) -> str:
        if not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise ValueError
        return value

    return Form(metavar, expected, parse)


def number(metavar: str, kind: type, least: float, most: float = math.inf) -> Form:
    def parse(value: Any) -> Any:
        number = kind(str(value))
        if not (least <= number <= most and math.isfinite(number)):
            raise ValueError
        return number

    bounds = f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:,.0f}"
    return Form(metavar, f"a {'whole ' if kind is int else ''}number {bounds}", parse)


def choice(*choices: str) -> Form:
    return text("|".join(choices), "|".join(choices), f"one of {', '.join(choices)}")


def path(metavar: str) -> Form:
    def parse(value: Any) -> Path:
        return Path(os.path.expanduser(value)).absolute()

    return Form(metavar, "a path", parse, anchor=anchored)


def anchored(value: Any, folder: Path) -> Any:
    """What is not text stays as it is, for the parser to refuse."""
    return str(folder / os.path.expanduser(value)) if isinstance(value, str) else value


def many(form: Form) -> Form:
    def parse(values: Any) -> tuple[Any, ...]:
        return tuple(map(form.parse, _listed(values)))

    def anchor(values: Any, folder: Path) -> list[Any]:
        return [form.anchor(each, folder) for each in _listed(values)]

    return Form(form.metavar, form.expected, parse, repeats=True, anchor=anchor)


def _listed(values: Any) -> Sequence[Any]:
    return values if isinstance(values, list | tuple) else [values]


def _parse_switch(value: Any) -> bool:
    words = ("0", "false", "no", "off", "1", "true", "yes", "on")
    return words.index(str(value).lower()) >= len(words) / 2


def _parse_memory(value: Any) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", str(value).lower())
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if size < 64 * 1024**2:
        raise ValueError
    return size


def _parse_rate(value: Any) -> float:
    if not (match := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(%?)", str(value))):
        raise ValueError
    # Dividing by 100 would round twice, and could put a rate just above the share that equals it.
    if (rate := float(f"{match[1]}e-2" if match[2] else match[1])) > 1:
        raise ValueError
    return rate


class Shared(NamedTuple):
    source: Path
    target: str
    writable: bool


def _parse_mount(value: Any) -> Shared:
    match = re.fullmatch(r"([^:]+)(?::(/[^:]+))?(?::(ro|rw))?", value)
    if not match or not os.path.exists(source := os.path.expanduser(match[1])):
        raise ValueError
    target = os.path.abspath(match[2] or source)
    return Shared(Path(source).resolve(), target, match[3] == "rw")


def _anchor_mount(value: Any, folder: Path) -> Any:
    if not isinstance(value, str):
        return value
    source, colon, rest = value.partition(":")
    return anchored(source, folder) + colon + rest if source else value


def _parse_parameters(given: Any) -> tuple[tuple[str, str], ...]:
    """From a table, or from KEY=JSON. Each value stays JSON text, which can be hashed."""
    if isinstance(given, dict):
        return tuple((key, json.dumps(value, allow_nan=False)) for key, value in given.items())
    pairs = []
    for each in _listed(given):
        key, _, value = str(each).partition("=")
        if not re.fullmatch(r"[\w-]+", key):
            raise ValueError
        pairs.append((key, json.dumps(json.loads(value), allow_nan=False)))
    return tuple(pairs)


PARAMETERS = Form(
    "KEY=JSON",
    """KEY=JSON, as in top_k=20 or 'service_tier="flex"'""",
    _parse_parameters,
    repeats=True,
)


def _parse_schema(value: Any) -> Path | str:
    """A file, or the schema's own text."""
    if isinstance(value, dict):
        return json.dumps(value)
    return value if _is_inline(value) else Path(os.path.expanduser(value)).absolute()


def _is_inline(schema: Any) -> bool:
    return isinstance(schema, str) and schema.lstrip().startswith("{")


def _anchor_schema(value: Any, folder: Path) -> Any:
    return value if _is_inline(value) else anchored(value, folder)


SCHEMA = Form("FILE|JSON", "a file, or a JSON object", _parse_schema, anchor=_anchor_schema)


def _anchor_package(value: Any, folder: Path) -> Any:
    endings = (".txt", ".in", ".toml", ".lock", ".whl", ".tar.gz")
    is_file = isinstance(value, str) and value.endswith(endings) and "://" not in value
    return anchored(value, folder) if is_file else value


PACKAGE = dataclasses.replace(text("PACKAGE_OR_FILE"), anchor=_anchor_package)


class Port(NamedTuple):
    outside: int  # on the host's loopback
    inside: int


def _parse_port(value: Any) -> Port:
    numbers = [int(part) for part in str(value).split(":")]
    if len(numbers) > 2 or not all(0 < number < 65536 for number in numbers):
        raise ValueError
    return Port(numbers[0], numbers[-1])


PORT = Form("[LOCAL:]PORT", "a port, as in 8000, or 9000:8000 for another one here", _parse_port)
MOUNT = Form(
    "PATH[:TARGET][:rw]",
    "a path that exists, with an absolute target if any, as in data:/data:rw",
    _parse_mount,
    anchor=_anchor_mount,
)
HOST = Form("HOST[:PORT]", "a host, such as example.com or localhost:8000", HostRule.parse)
VARIABLE = text("NAME[=VALUE]", r"(?s)[A-Za-z_]\w*(=.*)?", "NAME or NAME=VALUE")
HEADER = text("'NAME: VALUE'", r"[A-Za-z0-9_-]+:[ -~]*", "a header, as in 'X-Team: red'")
SWITCH = Form("", "true or false", _parse_switch)
MEMORY = Form("SIZE", "a size of at least 64m, such as 512m or 4g", _parse_memory)
URL = text("URL", r"https?://[^\s/]+\S*", "an address such as http://localhost:8000/v1")
MODULE = text("NAME", r"\*|\w+(\.\w+)*", "a module's name, such as sqlite3, or '*'")
RATE = Form("RATE", "a share from 0 to 1 or a percentage, as in 0.9 or 90%", _parse_rate)
SECONDS = number("SECONDS", float, 0.01)
