"""Slash commands. Each is written once and returns data, which a front end draws in its own way."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from codeact_cli.config.forms import Form
from codeact_cli.core.errors import UsageError


@dataclass(frozen=True)
class Table:
    rows: Sequence[tuple[str, ...]]


@dataclass(frozen=True)
class Diff:
    lines: Sequence[str]


@dataclass(frozen=True)
class Task:
    """The front end takes this as if the user had typed it, with the files that they attached."""

    text: str


CommandOutput = str | Table | Diff | Task | None


@dataclass(frozen=True)
class Command:
    name: str  # without the slash
    argument: str  # as in "PORT", or "[FOCUS]" if it may be left out
    summary: str
    run: Callable[[str], Awaitable[CommandOutput]]  # is given the text after the name
    choices: Callable[[], Iterable[str]] = tuple  # with which the argument is completed
    runs_in_turn: bool = False  # or else it waits until the turn is over
    widens: bool = False  # it allows more than the options do, so `serve` does not offer it
    is_users_own: bool = False  # as a skill is: /help leaves it out, and its argument is a hint

    async def __call__(self, argument: str) -> CommandOutput:
        is_needed = self.argument and not (self.argument.startswith("[") or self.is_users_own)
        if is_needed and not argument:
            raise UsageError(f"Write it as: /{self.name} {self.argument}")
        return await self.run(argument)


def parsed(form: Form, text: str, command: str) -> Any:
    """Read a command's argument as the value of an option is read."""
    try:
        return form.parse(text)
    except ValueError:
        raise UsageError(f"/{command} takes {form.expected}.") from None
