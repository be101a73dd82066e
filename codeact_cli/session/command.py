"""Slash commands. Each is written once and returns data, which a front end draws in its own way."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import field
from typing import Any

from codeact_cli.config.forms import Form
from codeact_cli.core.errors import UsageError
from codeact_cli.wire.frozen import Frozen

_COMMAND = re.compile(r"/([\w-]+)(?:\s+(.*))?", re.DOTALL)  # A path such as /etc/hosts is none.


class ArgumentError(UsageError):
    """The text after a command's name is missing or wrong."""


class Table(Frozen):
    rows: Sequence[tuple[str, ...]]


class Diff(Frozen):
    lines: Sequence[str]


class Task(Frozen):
    """The front end takes this as if the user had typed it, with the files that they attached.

    Without `text` no turn begins, and the options wait for the user's next task.
    """

    text: str
    options: Mapping[str, Any] = field(default_factory=dict)  # for `Session.ask`


class SideAnswer(Frozen):
    """The model's own Markdown, which is no part of the conversation."""

    question: str
    answer: str


class Fork(Frozen):
    """A new stored session, which the front end goes on with if it can."""

    id: str


CommandOutput = str | Table | Diff | Task | SideAnswer | Fork | None


class Command(Frozen):
    name: str  # without the slash
    argument: str  # as in "PORT", or "[FOCUS]" if it may be left out
    summary: str
    run: Callable[[str], Awaitable[CommandOutput]]  # is given the text after the name
    choices: Callable[[], Iterable[str]] = tuple  # with which the argument is completed
    runs_in_turn: bool = False  # or else it waits until the turn is over
    widens: bool = False  # it goes beyond the options, or changes one, so `serve` does not offer it
    is_users_own: bool = False  # as a skill is: /help leaves it out, and its argument is a hint

    async def __call__(self, argument: str) -> CommandOutput:
        is_needed = self.argument and not (self.argument.startswith("[") or self.is_users_own)
        if is_needed and not argument:
            raise ArgumentError(f"Write it as: /{self.name} {self.argument}")
        return await self.run(argument)


def split_command(line: str) -> tuple[str, str] | None:
    """Return the name and the argument, or None if the line is not a command."""
    written = _COMMAND.fullmatch(line)
    return (written[1], written[2] or "") if written else None


def distinct(commands: Iterable[Command]) -> dict[str, Command]:
    """Return them by name. Of two with one name the first counts, unless it is the user's own."""
    by_name: dict[str, Command] = {}
    for command in sorted(commands, key=lambda command: command.is_users_own):
        by_name.setdefault(command.name, command)
    return by_name


def turn_number(text: str) -> int:
    if not re.fullmatch(r"\d{1,9}", text):
        raise ArgumentError("A turn is given by its number, counted from 1. /rewind lists them.")
    return int(text)


def parsed(form: Form, text: str, command: str) -> Any:
    """Read a command's argument as the value of an option is read."""
    try:
        return form.parse(text)
    except ValueError:
        raise ArgumentError(f"/{command} takes {form.expected}.") from None
