"""The words for the model live in the text files beside this one."""

import functools
import tomllib
from pathlib import Path
from string import Template
from typing import Any

from codeact_cli.records import Message

_FOLDER = Path(__file__).parent


def system(part: str, /, **values: object) -> str:
    return Template(_table("system")[part]).substitute(values)


def remark(name: str, /, **values: object) -> str:
    return Template(_table("remarks")[name]).substitute(values)


def examples(with_tools: bool) -> list[Message]:
    table = _table("examples")
    texts = table["plain"] + (table["with_tools"] if with_tools else [])
    return [Message("assistant" if n % 2 else "user", text) for n, text in enumerate(texts)]


@functools.cache
def _table(name: str) -> dict[str, Any]:
    return tomllib.loads((_FOLDER / f"{name}.toml").read_text("utf-8"))
