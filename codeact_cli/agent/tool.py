"""A tool, wherever it comes from: how it is described, found, and bound to a call."""

import itertools
import keyword
import math
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from codeact_cli.core.text import one_line, printable

_IN_SIGNATURE = ("title", "type", "default", "$ref")
_IN_ANNOTATIONS = (
    *("additionalProperties", "anyOf", "enum", "format", "items", "prefixItems"),
    *("properties", "propertyNames", "uniqueItems"),
)
_SUMMARY = 300
_INTRODUCTION = 4000
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_NAME_WEIGHT = 3
_SATURATION = 1.2
_LENGTH_EFFECT = 0.75


class Accompanied(NamedTuple):
    """A tool's value, with texts and images that the model is shown beside it."""

    value: Any
    extras: list[str | bytes]


@dataclass(frozen=True)
class Tool:
    name: str  # as Python writes it, such as mcp.git.git_log
    description: str
    parameters: dict[str, Any]  # a JSON Schema
    run: Callable[[dict[str, Any]], Awaitable[Any]]
    declared: str = ""  # a function's own parameters and result, which say more than the schema
    rest: str = ""  # the parameter that takes any number of arguments
    needs_approval: bool = False
    timeout: float | None = None
    is_listed: bool = True  # in the prompt, in searches, and among the native functions

    @classmethod
    def of_text(
        cls,
        name: str,
        parameter: str,
        description: str,
        run: Callable[[str], Awaitable[Any]],
        *,
        is_listed: bool = True,
    ) -> "Tool":
        """Make a tool that takes one string."""

        async def checked(arguments: dict[str, Any]) -> Any:
            if list(arguments) != [parameter] or not isinstance(arguments[parameter], str):
                raise TypeError(f"it takes one string, `{parameter}`")
            return await run(arguments[parameter])

        properties = {parameter: {"type": "string"}}
        schema = {"type": "object", "properties": properties, "required": [parameter]}
        return cls(name, description, schema, checked, is_listed=is_listed)

    @property
    def signature(self) -> str:
        if self.declared:
            return self.name + self.declared
        parameters = []
        for name, schema in self._properties.items():
            is_required = name in self.parameters.get("required", [])
            default = "" if is_required else f" = {schema.get('default')!r}"
            parameters.append(f"{python_name(name)}: {_annotation(schema)}{default}")
        if more := self.parameters.get("additionalProperties"):
            parameters.append(f"**more: {_annotation(more)}")
        return f"{self.name}({', '.join(parameters)})"

    @property
    def summary(self) -> str:
        is_cut = len(words := " ".join(self.description.split())) > _SUMMARY
        rest = f" help({self.name}) has the rest." if is_cut else ""
        return f"{self.signature}: {one_line(words, _SUMMARY)}{rest}".removesuffix(": ")

    @property
    def introduction(self) -> str:
        """The prompt gives all that is known of a tool, unless that is very long."""
        about = "\n".join(filter(None, [self.description, *self._details()]))
        if len(about) > _INTRODUCTION:
            about = f"{about[:_INTRODUCTION]}... help({self.name}) has the rest."
        return printable(f"{self.signature}: {about}".removesuffix(": ").replace("\n", "\n  "))

    @property
    def manual(self) -> str:
        return "\n".join(filter(None, [self.signature, self.description, *self._details()]))

    def bind(self, positional: list[Any], named: dict[str, Any]) -> dict[str, Any]:
        declared = {python_name(name): name for name in self._properties}
        places = list(itertools.takewhile(lambda name: name != self.rest, declared.values()))
        arguments = dict(zip(places, positional, strict=False))
        if more := positional[len(places) :]:
            if not self.rest:
                raise TypeError(f"too many arguments for {self.signature}")
            arguments[self.rest] = more
        for name, value in named.items():
            if (name := declared.get(name, name)) in arguments:
                raise TypeError(f"`{name}` is given twice to {self.signature}")
            arguments[name] = value
        if missing := [
            name for name in self.parameters.get("required", []) if name not in arguments
        ]:
            raise TypeError(f"`{missing[0]}` is missing from {self.signature}")
        return arguments

    def _details(self) -> Iterator[str]:
        """Yield what the signature does not say of each parameter, and of their types."""
        defined = schemas_in(self.parameters.get("$defs") or self.parameters.get("definitions"))
        for name, schema in {**self._properties, **defined}.items():
            details = {k: v for k, v in schema.items() if k not in _IN_SIGNATURE}
            if self.declared:
                details = {k: v for k, v in details.items() if k not in _IN_ANNOTATIONS}
            fields = schemas_in(schema.get("properties"))
            if fields and not self.declared:
                details["properties"] = {k: _annotation(v) for k, v in fields.items()}
            words = details.pop("description", "")
            if words or details:
                yield f"  {python_name(name)}: {words} {details or ''}".rstrip()
            for field, inner in fields.items():
                if "description" in inner:
                    yield f"  {python_name(name)}.{field}: {inner['description']}"

    @property
    def _properties(self) -> dict[str, dict[str, Any]]:
        return schemas_in(self.parameters.get("properties"))


def schemas_in(table: Any) -> dict[str, dict[str, Any]]:
    """`true` is a schema too, and one that says nothing."""
    pairs = table.items() if isinstance(table, dict) else ()
    return {name: each if isinstance(each, dict) else {} for name, each in pairs}


def python_name(name: str) -> str:
    plain = re.sub(r"^(?=\d)|\W", "_", name) or "_"
    return f"{plain}_" if keyword.iskeyword(plain) else plain


def _annotation(schema: Any) -> str:
    match schema:
        case {"enum": list(values)} if len(values) <= 12:
            return " | ".join(map(repr, values))
        case {"anyOf": list(options)} | {"oneOf": list(options)}:
            return " | ".join(map(_annotation, options))
        case {"type": list(kinds)}:
            return " | ".join(_annotation({"type": kind}) for kind in kinds)
        case {"type": "array", **rest}:
            return f"list[{_annotation(rest.get('items'))}]"
        case {"type": str(kind)}:
            return _TYPES.get(kind, "dict")
        case {"$ref": str(reference)}:
            return reference.rpartition("/")[2]
    return "Any"


def rank(tools: Collection[Tool], query: str) -> list[Tool]:
    """Sort the tools by how well each fits the query, with BM25."""
    documents = [Counter(_words(t.name) * _NAME_WEIGHT + _words(t.manual)) for t in tools]
    usual_length = sum(document.total() for document in documents) / max(len(tools), 1)
    scores = [0.0] * len(tools)
    for word in set(_words(query)):
        holders = [index for index, document in enumerate(documents) if word in document]
        rarity = math.log(1 + (len(tools) - len(holders) + 0.5) / (len(holders) + 0.5))
        for index in holders:
            count, length = documents[index][word], documents[index].total() / usual_length
            damping = _SATURATION * (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * length)
            scores[index] += rarity * count / (count + damping)
    ranked = sorted(zip(scores, tools, strict=True), key=lambda pair: -pair[0])
    return [tool for score, tool in ranked if score or not query.strip()]


def _words(text: str) -> list[str]:
    """Names are split at underscores and capitals, and common endings are dropped."""
    words = re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return [re.sub(r"(?<=\w{3})(ies|ing|ed|es|e|s|y)$", "", word) for word in words]
