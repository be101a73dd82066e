"""Gives a command one flag for each option."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Iterable
from typing import Annotated, Any, NoReturn, TypeVar

import typer

from codeact_cli.config.forms import MEMORY, SWITCH
from codeact_cli.config.sections import Config, options
from codeact_cli.config.sources import load_config

Subcommand = TypeVar("Subcommand", bound=Callable[..., None])
Workspace = Annotated[
    str | None, typer.Option("--workspace", "-C", metavar="FOLDER", help="The folder worked in.")
]

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


def with_options(*groups: str) -> Callable[[Subcommand], Subcommand]:
    """The command takes them as `**flags`, still unparsed: `load_config` checks every source."""

    def decorate(command: Subcommand) -> Subcommand:
        signature = inspect.signature(command)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        added = [
            _parameter(field)
            for field, option in options().items()
            if not groups or option.group in groups
        ]
        command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in own + added}
        return command

    return decorate


def leave_unchecked(parameters: Iterable[Any]) -> None:
    """Keep typer from checking text and switches with pydantic, at 0.1 s and 10 MB a start."""

    def as_given(parameter: Any, context: typer.Context, value: Any) -> Any:
        return parameter.callback(context, parameter, value) if parameter.callback else value

    for parameter in parameters:
        parameter.process_value = functools.partial(as_given, parameter)


def finish(work: Coroutine[Any, Any, int]) -> NoReturn:
    from codeact_cli.core.threads import run_until_signalled

    raise typer.Exit(run_until_signalled(work))


def all_flags(context: typer.Context, own: dict[str, Any]) -> dict[str, Any]:
    """Flags may come before the subcommand's name as well as after it."""
    return {**context.obj, **{name: value for name, value in own.items() if value is not None}}


def plain_config(context: typer.Context, own: dict[str, Any]) -> Config:
    return load_config(all_flags(context, own))


@functools.cache
def _parameter(field: str) -> inspect.Parameter:
    option = options()[field]
    kind: Any = bool if option.form is SWITCH else list[str] if option.form.repeats else str
    declaration = typer.Option(
        f"--{option.name}",
        *filter(None, [option.short]),
        metavar=option.form.metavar or None,
        help=help_for(field),
        show_default=False,
    )
    annotation = Annotated[kind | None, declaration]
    return inspect.Parameter(
        field, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def help_for(field: str) -> str:
    option = options()[field]
    default = option.default
    if option.form is MEMORY:
        default = f"{default // 1024**3}g"
    return f"{option.help} [default: {default}]" if default else option.help
