"""The slash commands that make sense in an editor. Each one's docstring is its line in the menu."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from acp import schema

from codeact_cli.acp.editor_settings import EditorSettings
from codeact_cli.acp.updates import UpdateWriter
from codeact_cli.config.forms import MODULE, Form
from codeact_cli.core.errors import UsageError
from codeact_cli.core.events import Notice
from codeact_cli.core.records import Action
from codeact_cli.core.text import byte_size, one_line, shorten
from codeact_cli.export.markdown import fenced
from codeact_cli.session.command import Task
from codeact_cli.session.session import Session
from codeact_cli.undo.outline import as_typed

_COMMAND = re.compile(r"/([\w-]+)(?:\s+(.*))?", re.DOTALL)  # /etc/hosts is no command
_LONGEST_DIFF = 200_000


@dataclass(frozen=True)
class Context:
    session: Session
    settings: EditorSettings
    narrator: UpdateWriter
    ask: Callable[[str], Awaitable[None]]  # with the prompt's files, and in the session's mode

    def tell(self, text: str) -> None:
        self.narrator(Notice(text))


Handler = Callable[[Context, str], Awaitable[None]]


@dataclass(frozen=True)
class Command:
    argument: str  # in brackets if it may be left out
    handler: Handler


COMMANDS: dict[str, Command] = {}


def command(name: str, argument: str = "") -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        COMMANDS[name] = Command(argument, handler)
        return handler

    return register


def offered(session: Session | None) -> list[schema.AvailableCommand]:
    listed = {name: (c.handler.__doc__ or "", c.argument) for name, c in COMMANDS.items()}
    for each in session.feature_commands if session else ():
        listed.setdefault(each.name, (each.summary, each.argument))
    return [
        schema.AvailableCommand.model_validate(
            {"name": name, "description": summary, "input": {"hint": hint} if hint else None}
        )
        for name, (summary, hint) in listed.items()
    ]


async def dispatch(context: Context, line: str) -> None:
    """A command that cannot be done is an answer, not a failure of the agent."""
    written = _COMMAND.fullmatch(line)
    if line.startswith("!"):
        await context.session.execute(Action("bash", line[1:].strip()))
    elif written and (found := COMMANDS.get(written[1])):
        try:
            if found.argument[:1].isalpha() and not written[2]:
                raise UsageError(f"Write it as: /{written[1]} {found.argument}")
            await found.handler(context, written[2] or "")
        except UsageError as error:
            context.tell(str(error))
    elif written:
        offered = {each.name: each for each in context.session.feature_commands}
        if written[1] not in offered:
            context.tell(f"There is no command /{written[1]}. Type / for the list.")
        elif isinstance(output := await offered[written[1]](written[2] or ""), Task):
            await context.ask(output.text)
    else:
        await context.ask(line)


@command("undo")
async def _undo(context: Context, _: str) -> None:
    """Take back the last turn: its files, variables and messages."""
    await context.session.undo()


@command("redo")
async def _redo(context: Context, _: str) -> None:
    """Reverse the last /undo or /rewind."""
    await context.session.redo()


@command("rewind", "[TURN [files|conversation]]")
async def _rewind(context: Context, argument: str) -> None:
    """List the turns, or go back to before one."""
    match argument.split():
        case []:
            turns = await context.session.turns()
            lines = [f"{turn.number}. {one_line(as_typed(turn.opening), 100)}" for turn in turns]
            context.narrator.say(fenced("\n".join(lines) or "There has been no turn.", "text"))
        case [number] if number.isdecimal():
            await context.session.rewind(int(number))
        case [number, "files" | "conversation" as part] if number.isdecimal():
            await context.session.rewind(int(number), part)
        case _:
            raise UsageError("Write it as /rewind 3, /rewind 3 files or /rewind 3 conversation.")


@command("btw", "QUESTION")
async def _aside(context: Context, question: str) -> None:
    """Ask on the side. Nothing runs, and it is not kept."""
    context.narrator.say_untrusted(await context.session.aside(question))


@command("diff", "[all]")
async def _diff(context: Context, extent: str) -> None:
    """Show the latest turn's changes or what waits in the copy; or all that the session did."""
    if extent not in ("", "all"):
        raise UsageError("Write it as /diff, or as /diff all.")
    if diff := await context.session.diff("session" if extent else "last_turn_with_changes"):
        context.narrator.say(fenced(shorten("\n".join(diff), _LONGEST_DIFF), "diff"))
    else:
        context.tell("No files changed.")


@command("apply")
async def _apply(context: Context, _: str) -> None:
    """Under --copy, bring the changes into the workspace."""
    await context.session.apply()


@command("discard")
async def _discard(context: Context, _: str) -> None:
    """Under --copy, drop the changes."""
    await context.session.discard()


@command("plan", "[TASK]")
async def _plan(context: Context, task: str) -> None:
    """Agree on a plan first, for this task or the next."""
    context.settings.set_mode("plan")
    if task:
        await context.ask(task)
    else:
        context.tell("The next task starts with a plan.")


@command("py", "CODE")
async def _python(context: Context, code: str) -> None:
    """Run Python in the sandbox. The model sees it."""
    await context.session.execute(Action("python", code))


@command("vars")
async def _variables(context: Context, _: str) -> None:
    """List Python's variables."""
    if variables := await context.session.interpreter.variables():
        lines = (f"{each.name}: {each.kind}, {byte_size(each.size)}" for each in variables)
        context.narrator.say(fenced("\n".join(lines), "text"))
    else:
        context.tell("There are no variables.")


@command("allow-import", "NAME")
async def _allow_import(context: Context, name: str) -> None:
    """Let the model import a package."""
    context.session.runner.allow_import(_parsed(MODULE, name))
    context.tell(f"The model may now import {name}.")


@command("model", "[NAME]")
async def _model(context: Context, name: str) -> None:
    """Show the model, or change it and keep the conversation."""
    if name:
        await context.settings.set("model", name)
    context.tell(f"The model is {context.session.status.model}.")


@command("effort", "[LEVEL]")
async def _effort(context: Context, level: str) -> None:
    """Show how hard the model thinks, or change it."""
    if level:
        await context.settings.set("effort", level)
    context.tell(f"The effort is {context.session.status.effort or 'left to the provider'}.")


@command("compact")
async def _compact(context: Context, _: str) -> None:
    """Replace all but the last step by a summary."""
    before = context.session.status.context_used
    await context.session.compact()
    after = context.session.status.context_used
    context.tell(f"The context went from {before:.0%} to {after:.0%}.")


@command("clear")
async def _clear(context: Context, _: str) -> None:
    """Forget the conversation, and keep the variables."""
    await context.session.clear()
    context.tell("The conversation is cleared. Variables are kept.")


@command("reset")
async def _reset(context: Context, _: str) -> None:
    """Start a fresh sandbox, and keep the conversation."""
    await context.session.reset()
    context.tell("The sandbox is new: its variables and jobs are gone.")


def _parsed(form: Form, text: str) -> Any:
    try:
        return form.parse(text)
    except ValueError:
        raise UsageError(f"That command takes {form.expected}.") from None
