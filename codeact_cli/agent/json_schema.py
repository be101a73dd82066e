"""Reads a model's answer as JSON of a given shape, for `--schema` and `llm(schema=...)`."""

import contextlib
import functools
import itertools
import re
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any

import jsonschema
import referencing
import referencing.exceptions

from codeact_cli.core.errors import UsageError
from codeact_cli.core.text import one_line, shorten
from codeact_cli.portable import exact_json

_FENCED = re.compile(r"^(```|~~~)[^\n]*\n(.*?)\n\1", re.DOTALL | re.MULTILINE)
_ERRORS_SHOWN = 8
_FORMATS = jsonschema.FormatChecker(())
_FORMATS.checkers.update(jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers)


class JsonSchema:
    def __init__(self, text: str, name: str) -> None:
        self._name = name
        try:
            schema = exact_json.loads(text, parse_constant=exact_json.refuse_constant)
            jsonschema.Draft202012Validator({"type": ["object", "boolean"]}).validate(schema)
            draft = jsonschema.validators.validator_for(schema)
            draft.check_schema(schema)
        except RecursionError:
            raise UsageError(f"{name} is nested too deeply. Flatten it with $ref.") from None
        except ValueError as error:
            raise UsageError(f"{name} is not JSON: {error}. Correct it.") from None
        except (jsonschema.SchemaError, jsonschema.ValidationError) as error:
            problem = f"at {error.json_path}, {one_line(error.message, 200)}"
            raise UsageError(f"{name} is not a JSON Schema: {problem}. Correct it.") from None
        self.text = exact_json.dumps(schema, ensure_ascii=False)
        if isinstance(schema := _in_decimal(schema), dict):
            # With this key, a `$ref` to the root would bring back the stock rules.
            schema.pop("$schema", None)
        # With an empty registry, a `$ref` is never fetched from the network.
        registry: referencing.Registry[Any] = referencing.Registry()
        self._validator = _exact(draft)(schema, registry=registry, format_checker=_FORMATS)

    def read(self, answer: Any) -> tuple[Any, str]:
        """Return the value that an answer stands for or, if none fits, what is wrong with it."""
        readings = list(_readings(answer))
        for value in readings:
            if not self._errors(value):
                return value, ""
        errors = self._errors(readings[0])
        if readings[0] is answer and isinstance(answer, str) and "is not of type" in errors[0]:
            errors = ["It is not JSON."]
        return None, "\n".join(errors)

    def mismatch(self, errors: str) -> str:
        """Return the words that send an answer back to the model."""
        return f"Your answer does not match the schema.\n{errors}\nAnswer again."

    def _errors(self, value: Any) -> list[str]:
        try:
            found = self._validator.iter_errors(_in_decimal(value))
            errors = list(itertools.islice(found, _ERRORS_SHOWN))
        except RecursionError:
            return ["It is nested too deeply to be checked."]
        except referencing.exceptions.Unresolvable as error:
            raise UsageError(f"{self._name} refers to {error.ref}. Put that inside it.") from None
        return [f"{error.json_path}: {shorten(error.message, 300)}" for error in errors]


def _readings(answer: Any) -> Iterator[Any]:
    """Text may be JSON, bare or fenced; failing that, it stands for itself."""
    if isinstance(answer, str):
        for text in (answer, *(fenced[2] for fenced in _FENCED.finditer(answer))):
            with contextlib.suppress(ValueError, RecursionError):
                yield exact_json.loads_strictly(text)
    yield answer


class _Number(Decimal):
    """In messages, such a number looks as it does in JSON."""

    __repr__ = Decimal.__str__


def _in_decimal(value: Any) -> Any:
    """Numbers are judged as they are written: in binary, 19.99 is no multiple of 0.01."""
    if isinstance(value, dict):
        return {name: _in_decimal(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_in_decimal, value))
    return _Number(str(value)) if isinstance(value, float | Decimal) else value


@functools.cache
def _exact(draft: Any) -> Any:
    def multiple_of(validator: Any, unit: Any, value: Any, _: Any) -> Iterator[Exception]:
        if validator.is_type(value, "number") and Fraction(value) % Fraction(unit):
            yield jsonschema.ValidationError(f"{value!r} is not a multiple of {unit}")

    def is_integer(_: Any, value: Any) -> bool:
        return type(value) is int or (isinstance(value, Decimal) and value == value.to_integral())

    types = draft.TYPE_CHECKER.redefine("integer", is_integer)
    return jsonschema.validators.extend(draft, {"multipleOf": multiple_of}, type_checker=types)  # type: ignore[no-untyped-call]


@_FORMATS.checks("email")
def _is_email(value: Any) -> bool:
    """jsonschema's own check takes any text with an @ in it."""
    return not isinstance(value, str) or bool(re.fullmatch(r'(".+"|[^\s@]+)@[^\s@,;<>]+', value))
