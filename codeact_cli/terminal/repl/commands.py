"""The slash commands. Each one's docstring is its line in /help."""

import os
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text

from codeact_cli.config.forms import MODULE
from codeact_cli.config.sections import EFFORTS
from codeact_cli.core.errors import PartialError, UsageError
from codeact_cli.core.records import Action
from codeact_cli.core.text import byte_size, one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.session.command import Table, Task
from codeact_cli.terminal.diff_view import coloured
from codeact_cli.terminal.layout import Verbatim, columns, spending
from codeact_cli.terminal.repl import choosing
from codeact_cli.terminal.repl.repl_context import ReplContext
from codeact_cli.undo.outline import as_typed

if TYPE_CHECKING:
    from codeact_cli.session.session import Session

Handler = Callable[[ReplContext, str], Awaitable[None]]
Choices = Callable[[ReplContext], Iterable[str]]
_KEYS = [
    ("!COMMAND", "Run bash in the sandbox. The model sees it."),
    ("@PATH", "Attach a file or an image."),
    ("Alt-Enter", "Start a new line; so do Shift-Enter, and \\ before Enter."),
    ("Esc Esc", "Rewind."),
    ("Ctrl-R", "Search what you typed before."),
    ("Ctrl-G", "Write the message in $EDITOR."),
    ("Ctrl-C", "Stop the turn. Variables are kept."),
]


@dataclass(frozen=True)
class Command:
    argument: str  # in brackets if it may be left out
    summary: str
    handler: Handler
    choices: Choices  # with which its argument is completed
    runs_in_turn: bool  # or else it waits until the turn is over


COMMANDS: dict[str, Command] = {}


def command(
    name: str, argument: str = "", choices: Choices = lambda _: (), runs_in_turn: bool = False
) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        COMMANDS[name] = Command(argument, handler.__doc__ or "", handler, choices, runs_in_turn)
        return handler

    return register


async def dispatch(repl: ReplContext, name: str, argument: str) -> None:
    if found := COMMANDS.get(name):
        if found.argument[:1].isalpha() and not argument:
            raise UsageError(f"Write it as: {name} {found.argument}")
        await found.handler(repl, argument)
        return
    offered = {f"/{each.name}": each for each in (await repl.session()).feature_commands}
    if name not in offered:
        raise UsageError(f"There is no command or skill {name}. /help and /skills list them.")
    match await offered[name](argument):
        case str(text):
            repl.transcript.say(text, "dim")
        case Table(rows):
            repl.transcript.draw(columns(list(rows)))
        case Task(text):
            await repl.ask(text)


@command("/help", runs_in_turn=True)
async def _help(repl: ReplContext, _: str) -> None:
    """Show this list."""
    rows = [(f"{name} {found.argument}", found.summary) for name, found in COMMANDS.items()]
    repl.transcript.draw(columns([*rows, *_KEYS]))


@command("/py", "CODE")
async def _python(repl: ReplContext, code: str) -> None:
    """Run Python in the sandbox. The model sees it."""
    await (await repl.session()).execute(Action("python", code))


@command("/btw", "QUESTION", runs_in_turn=True)
async def _aside(repl: ReplContext, question: str) -> None:
    """Ask on the side, even during a turn. Nothing runs, and it is not kept."""
    repl.transcript.draw_aside(question, await (await repl.session()).aside(question))


@command("/vars")
async def _variables(repl: ReplContext, _: str) -> None:
    """List Python's variables."""
    variables = await (await repl.session()).interpreter.variables()
    rows: list[tuple[str, ...]] = [(v.name, v.kind, byte_size(v.size)) for v in variables]
    repl.transcript.draw(columns(rows) if rows else Text("There are no variables.", "dim"))


@command("/last", "[N]", runs_in_turn=True)
async def _last(repl: ReplContext, back: str) -> None:
    """Show the last action's output unfolded; with 2 the one before, and so on."""
    if back and not back.isdecimal():
        raise UsageError("Write it as /last, or with a number, as in /last 2.")
    output = repl.transcript.output(int(back or 1)).rstrip() or "There is no output."
    await repl.transcript.pour(output.split("\n"), Verbatim)


@command("/history")
async def _history(repl: ReplContext, _: str) -> None:
    """Outline the conversation as the model has it."""
    entries = (await repl.session()).conversation.entries
    rows: list[tuple[str, ...]] = [(e.kind, one_line(e.message.text, 200)) for e in entries]
    repl.transcript.draw(columns(rows) if rows else Text("Nothing has been said yet.", "dim"))


def _model_names(repl: ReplContext) -> list[str]:
    from codeact_cli.model.choice import suggested_names

    return suggested_names(repl.config.model)


@command("/model", "[NAME]", _model_names)
async def _model(repl: ReplContext, name: str) -> None:
    """Show the model, or change it and keep the conversation."""
    if name:
        await repl.use_model(name)
    repl.transcript.say(f"The model is {(await repl.session()).status.model}.")


@command("/effort", "[LEVEL]", lambda _: (*EFFORTS, "default"))
async def _effort(repl: ReplContext, level: str) -> None:
    """Show how hard the model thinks, or change it."""
    if level not in ("", "default", *EFFORTS):
        raise UsageError(f"/effort takes one of {', '.join(EFFORTS)} and default.")
    session = await repl.session()
    if level:
        await session.set_effort(None if level == "default" else level)
    repl.transcript.say(f"The effort is {session.status.effort or 'left to the provider'}.")


@command("/thinking", runs_in_turn=True)
async def _thinking(repl: ReplContext, _: str) -> None:
    """Hide the model's reasoning, or show it again."""
    shown = repl.transcript.shows_reasoning = not repl.transcript.shows_reasoning
    repl.transcript.say(f"The model's reasoning is now {'shown' if shown else 'hidden'}.", "dim")


@command("/cost", runs_in_turn=True)
async def _cost(repl: ReplContext, _: str) -> None:
    """Show the session's tokens, their cost, and the share that came from the cache."""
    spent = (await repl.session()).status.spent
    parts = [spending(spent), *(["no known price"] if spent.cost is None else [])]
    if spent.input_tokens:
        parts.append(f"{spent.cached_tokens / spent.input_tokens:.0%} of input from the cache")
    repl.transcript.say(" · ".join(parts))


@command("/allow-import", "NAME")
async def _allow_import(repl: ReplContext, name: str) -> None:
    """Let the model import a package."""
    try:
        MODULE.parse(name)
    except ValueError:
        raise UsageError(f"/allow-import takes {MODULE.expected}.") from None
    (await repl.session()).runner.allow_import(name)
    repl.transcript.say(f"The model may now import {name}.", "dim")


@command("/clear")
async def _clear(repl: ReplContext, _: str) -> None:
    """Forget the conversation, and keep the variables."""
    await (await repl.session()).clear()
    repl.transcript.say("The conversation is cleared. Variables are kept.", "dim")


@command("/reset")
async def _reset(repl: ReplContext, _: str) -> None:
    """Start a fresh sandbox, and keep the conversation."""
    await (await repl.session()).reset()
    repl.transcript.say("The sandbox is new: its variables and jobs are gone.", "dim")


@command("/compact")
async def _compact(repl: ReplContext, _: str) -> None:
    """Replace all but the last step by a summary."""
    session = await repl.session()
    before = session.status.context_used
    await session.compact()
    after = session.status.context_used
    repl.transcript.say(f"The context went from {before:.0%} to {after:.0%}.", "dim")


@command("/diff", "[all]", lambda _: ["all"])
async def _diff(repl: ReplContext, extent: str) -> None:
    """Show the latest turn's changes or what waits in the copy; or all that the session did."""
    if extent not in ("", "all"):
        raise UsageError("Write it as /diff, or as /diff all.")
    diff = await (await repl.session()).diff("session" if extent else "last_turn_with_changes")
    await repl.transcript.pour(diff or ["No files changed."], coloured)


@command("/apply")
async def _apply(repl: ReplContext, _: str) -> None:
    """Under --copy, bring the changes into the workspace."""
    await (await _to_the_end(repl)).apply()


@command("/discard")
async def _discard(repl: ReplContext, _: str) -> None:
    """Under --copy, drop the changes."""
    await (await _to_the_end(repl)).discard()


@command("/undo")
async def _undo(repl: ReplContext, _: str) -> None:
    """Take back the last turn: its files, variables and messages."""
    await (await _to_the_end(repl)).undo()


@command("/redo")
async def _redo(repl: ReplContext, _: str) -> None:
    """Reverse the last /undo or /rewind."""
    await (await _to_the_end(repl)).redo()


@command("/rewind", "[TURN]")
async def _rewind(repl: ReplContext, number: str) -> None:
    """Go back to before a turn: its files, its conversation and variables, or all."""
    turns = await (await repl.session()).turns()
    turn = await choosing.turn(repl.keyboard, turns, _turn_number(number))
    if turn and (part := await choosing.part(repl.keyboard, turns[turn.number - 1 :])):
        try:
            await (await _to_the_end(repl)).rewind(turn.number, part)
        except PartialError:
            repl.keyboard.offer(as_typed(turn.opening))
            raise
        repl.keyboard.offer(as_typed(turn.opening))


@command("/fork", "[TURN]")
async def _fork(repl: ReplContext, number: str) -> None:
    """Go on in a new session, with the conversation and variables as after a turn."""
    session = await repl.session()
    original, forked = session.status.id, await session.fork(_turn_number(number))
    repl.transcript.say(forked)
    await repl.resume(forked)
    repl.transcript.say(f"This is the fork. To go back: /resume {original}", "dim")


@command("/resume", "[ID]")
async def _resume(repl: ReplContext, reference: str) -> None:
    """Go on with another session, or search for one."""
    current = repl.started.status.id if repl.started else None
    workspace = repl.config.workspace.workspace
    if chosen := reference or await choosing.session(repl.keyboard, workspace, current):
        await repl.resume(chosen)


@command("/export", "[FILE]")
async def _export(repl: ReplContext, name: str) -> None:
    """Write the session as Markdown, a page (.html), a notebook (.ipynb) or a script (.py)."""
    from codeact_cli.export import export_to

    stored = (await repl.session()).stored
    if not stored.log.exists():
        raise UsageError("There is nothing to export yet.")
    path = Path(os.path.expanduser(name or time.strftime("codeact-%Y%m%d-%H%M%S.md"))).absolute()
    if os.path.lexists(path):
        raise UsageError(f"{path} exists. Choose another name.")
    await in_thread(export_to, path, stored)
    repl.transcript.say(f"Wrote {path}.", "dim")


@command("/exit")
async def _exit(repl: ReplContext, _: str) -> None:
    """Leave; so does Ctrl-D."""
    repl.keyboard.waiting.appendleft(None)


def _turn_number(text: str) -> int | None:
    if text and not text.isdecimal():
        raise UsageError("A turn is given by its number, counted from 1. /rewind lists them.")
    return int(text) if text else None


async def _to_the_end(repl: ReplContext) -> "Session":
    """For what Ctrl-C must not stop halfway, such as undoing the files but not the variables."""
    session = await repl.session()
    repl.is_past_stopping = True
    return session
