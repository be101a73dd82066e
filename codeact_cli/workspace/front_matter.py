"""Reads the YAML at the top of a skill, a command or a rule, as people write it."""

import contextlib
import re
from typing import Any

from codeact_cli.core.text import one_line, printable

_LONGEST = 8192  # libyaml recurses without a limit, so it is given no more
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
# A key whose value is not a block, a list or wholly in quotes.
_BEFORE_PROSE = re.compile(r"""(?m)^([\w-]+)[ \t]*:[ \t]*+(?![|>]|\n\s*- |(".*"|'.*')\s*$)""")
_GLOB_IN_LIST = re.compile(r"(?m)^([ \t]*- +)([*{!][^'\n]*?)[ \t]*$")
_BEFORE_LIST = re.compile(r"(?m)^([\w-]+)[ \t]*:[ \t]*$(?=\n[ \t]+- )")


def split(text: str) -> tuple[str | None, str]:
    """Return the front matter, if there is one, and the body."""
    front = _FRONT_MATTER.match(text)
    return (front[1], text[front.end() :].strip()) if front else (None, text.strip())


def fields_in(front_matter: str | None) -> dict[str, Any] | None:
    """People write colons, brackets and stars that YAML refuses. Each value is then read as text.

    Return None if even that fails.
    """
    if not front_matter:
        return {}
    import yaml

    loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
    written = printable(front_matter[:_LONGEST])
    lenient = _GLOB_IN_LIST.sub(r"\1'\2'", _BEFORE_PROSE.sub(r"\1: >\n ", written))
    for text in (written, lenient, _BEFORE_LIST.sub(r"\1: >", lenient)):
        with contextlib.suppress(yaml.YAMLError, ValueError, RecursionError):
            fields = yaml.load(text, loader)
            return fields if isinstance(fields, dict) else {}
    return None


def as_line(value: Any, size: int = 200) -> str:
    """A hint such as `[file]` is a list to YAML."""
    if isinstance(value, list):
        value = f"[{', '.join(each for each in value if isinstance(each, str))}]"
    return one_line(value, size) if isinstance(value, str) else ""
