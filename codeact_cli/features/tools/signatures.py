"""What a callable takes: written for the model, as a JSON Schema, and as a check on each call."""

import contextlib
import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import pydantic

from codeact_cli.core.text import one_line
from codeact_cli.features.tools.annotations import written
from codeact_cli.portable.jsonable import jsonable

Parameter = inspect.Parameter
_ANYTHING = inspect.signature(lambda *args, **kwargs: None)


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        """Raises TypeError if the model could not give one of the parameters."""
        try:
            declared = inspect.signature(function)
        except ValueError:  # many functions in C declare none
            declared = _ANYTHING
        module = sys.modules.get(getattr(innermost(function), "__module__", None) or "")
        names = getattr(innermost(function), "__globals__", None) or getattr(module, "__dict__", {})
        # What a partial has fixed, such as a key, is not the model's to see or to change.
        self._fixed = {name for each in _partials(function) for name in each.keywords}
        self._all = [
            p.replace(annotation=_evaluated(p.annotation, names))
            for p in declared.parameters.values()
            if p.name not in self._fixed
        ]
        self._offered = list(filter(_can_be_given, self._all))
        self._returns = _evaluated(declared.return_annotation, names)
        self._model = _model_of(self._offered)
        self.rest = next((p.name for p in self._all if p.kind is p.VAR_POSITIONAL), "")
        with warnings.catch_warnings(action="ignore"):  # of defaults that JSON cannot hold
            self.schema = self._model.model_json_schema()

    def __str__(self) -> str:
        returns = "" if self._returns is Parameter.empty else f" -> {written(self._returns)}"
        return f"({', '.join(map(_written, self._offered))}){returns}"

    def checked(self, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments as their annotations have them: those to give in order, and by name."""
        if fixed := self._fixed & arguments.keys():
            raise TypeError(f"`{min(fixed)}` cannot be given")
        valid = self._validated(arguments)
        fields = self._model.model_fields
        named = {
            str(fields[key].alias): getattr(valid, key)
            for key in valid.model_fields_set & fields.keys()
        }
        in_order = []
        for p in self._all:
            if p.kind is p.POSITIONAL_ONLY or (self.rest and p.kind is p.POSITIONAL_OR_KEYWORD):
                in_order.append(named.pop(p.name, p.default))
        return [*in_order, *named.pop(self.rest, ())], named | (valid.model_extra or {})

    def _validated(self, arguments: dict[str, Any]) -> pydantic.BaseModel:
        try:
            return self._model.model_validate(arguments)
        except pydantic.ValidationError as error:
            errors = error.errors()
        with contextlib.suppress(ValueError):  # a date, say, serves where text is due
            refused = arguments.keys() & {each["loc"][0] for each in errors}
            return self._model.model_validate(
                arguments | {name: jsonable(arguments[name]) for name in refused}
            )
        problems = (f"`{'.'.join(map(str, each['loc']))}`: {each['msg']}" for each in errors[:5])
        raise TypeError("; ".join(problems))


def innermost(function: Callable[..., Any]) -> Callable[..., Any]:
    """The callable that has the name, the description and the annotations."""
    return inspect.unwrap([function, *(each.func for each in _partials(function))][-1])  # type: ignore[no-any-return]


def _partials(function: Any) -> Iterator[functools.partial[Any]]:
    while isinstance(function, functools.partial):
        yield function
        function = function.func


def _evaluated(annotation: Any, names: dict[str, Any]) -> Any:
    try:
        return eval(annotation, names) if isinstance(annotation, str) else annotation
    except NameError:  # imported only for the type checker
        return Any


def _checked_as(parameter: Parameter) -> Any:
    """A table travels as records, and an array as lists. Here they are built again."""
    kind = Any if parameter.annotation is parameter.empty else parameter.annotation
    name = getattr(kind, "__name__", "").lower()
    if name in ("dataframe", "series", "ndarray"):
        build: Any = sys.modules["numpy"].array if name == "ndarray" else kind
        return Annotated[Any, pydantic.AfterValidator(lambda value: build(value))]
    return kind


def _can_be_given(parameter: Parameter) -> bool:
    try:
        pydantic.TypeAdapter(_checked_as(parameter)).json_schema()
    except pydantic.PydanticUserError as error:
        if parameter.default is not parameter.empty:
            return False
        cause = one_line(str(error).partition(". ")[0], 200)
        raise TypeError(
            f"the model cannot give its `{parameter.name}` ({cause}). "
            "Give that a default, or fix it with functools.partial"
        ) from None
    return True


def _model_of(parameters: list[Parameter]) -> type[pydantic.BaseModel]:
    """Fields go by aliases, since a parameter may have a name that pydantic keeps for itself."""
    config = pydantic.ConfigDict(extra="forbid")
    fields: dict[str, Any] = {}
    for number, p in enumerate(parameters):
        kind, default = _checked_as(p), ... if p.default is p.empty else p.default
        if p.kind is p.VAR_KEYWORD:
            config["extra"] = "allow"
            fields["__pydantic_extra__"] = (dict[str, kind], pydantic.Field(init=False))  # type: ignore[valid-type]
        elif p.kind is p.VAR_POSITIONAL:
            fields[f"field_{number}"] = (list[kind], pydantic.Field([], alias=p.name))  # type: ignore[valid-type]
        elif default is ... or isinstance(default, str | int | float | None):
            fields[f"field_{number}"] = (kind, pydantic.Field(default, alias=p.name))
        else:  # pydantic would copy it at each call, and a connection cannot be copied
            fields[f"field_{number}"] = (kind, pydantic.Field(default_factory=list, alias=p.name))
    return pydantic.create_model("arguments", __config__=config, **fields)


def _written(p: Parameter) -> str:
    stars = "*" if p.kind is p.VAR_POSITIONAL else "**" if p.kind is p.VAR_KEYWORD else ""
    kind = "" if p.annotation is p.empty else f": {written(p.annotation)}"
    if p.default is p.empty:
        return f"{stars}{p.name}{kind}"
    try:
        return f"{p.name}{kind} = {one_line(repr(jsonable(p.default)), 100)}"
    except (TypeError, ValueError):
        return f"{p.name}{kind} = ..."
