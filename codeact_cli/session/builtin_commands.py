"""The slash commands that belong to no feature. Each one's docstring is its summary."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from codeact_cli.config.forms import MODULE
from codeact_cli.config.sections import EFFORTS
from codeact_cli.core.records import Action
from codeact_cli.core.text import byte_size, one_line
from codeact_cli.session.command import (
    ArgumentError,
    Command,
    CommandOutput,
    Diff,
    Fork,
    SideAnswer,
    Table,
    parsed,
    turn_number,
)
from codeact_cli.undo.outline import as_typed

if TYPE_CHECKING:  # The REPL offers these commands before the session has been imported.
    from codeact_cli.session.session import Session

    Handler = Callable[[Session, str], Awaitable[CommandOutput]]


def builtin_commands(opened: Callable[[], Awaitable[Session]]) -> list[Command]:
    """`opened` gives the session, and is called only when a command runs."""

    def command(name: str, argument: str, handler: Handler, **traits: Any) -> Command:
        async def run(text: str) -> CommandOutput:
            return await handler(await opened(), text)

        return Command(name, argument, handler.__doc__ or "", run, **traits)

    return [
        # The user's own code passes no hook, and no limit on languages or imports.
        command("py", "CODE", _python, widens=True),
        command("btw", "QUESTION", _aside, runs_in_turn=True),
        command("vars", "", _variables),
        command("history", "", _history),
        command("cost", "", _cost, runs_in_turn=True),
        command("model", "[NAME]", _model, widens=True),
        command("effort", "[LEVEL]", _effort, widens=True, choices=lambda: [*EFFORTS, "default"]),
        command("allow-import", "NAME", _allow_import, widens=True),
        command("clear", "", _clear),
        command("reset", "", _reset),
        command("compact", "", _compact),
        command("diff", "[all]", _diff, choices=lambda: ["all"]),
        command("apply", "", _apply),
        command("discard", "", _discard),
        command("undo", "", _undo),
        command("redo", "", _redo),
        command("rewind", "[TURN [PART]]", _rewind),
        command("fork", "[TURN]", _fork),
    ]


async def _python(session: Session, code: str) -> None:
    """Run Python in the sandbox. The model sees it."""
    await session.execute(Action("python", code))


async def _aside(session: Session, question: str) -> SideAnswer:
    """Ask on the side. Nothing runs, and it is not kept."""
    return SideAnswer(question, await session.aside(question))


async def _variables(session: Session, _: str) -> Table | str:
    """List Python's variables."""
    variables = await session.interpreter.variables()
    rows = [(each.name, each.kind, byte_size(each.size)) for each in variables]
    return Table(rows) if rows else "There are no variables."


async def _history(session: Session, _: str) -> Table | str:
    """Outline the conversation as the model has it."""
    rows = [(each.kind, one_line(each.message.text, 200)) for each in session.conversation.entries]
    return Table(rows) if rows else "Nothing has been said yet."


async def _cost(session: Session, _: str) -> str:
    """Show the session's tokens, their cost, and the share that came from the cache."""
    spent = session.status.spent
    parts = [spent.in_words()]
    if spent.cost is None:
        parts.append("no known price")
    if spent.input_tokens:
        parts.append(f"{spent.cached_tokens / spent.input_tokens:.0%} of input from the cache")
    return " · ".join(parts)


async def _model(session: Session, name: str) -> str:
    """Show the model, or change it and keep the conversation."""
    if name:
        await session.set_model(name)
    return f"The model is {session.status.model}."


async def _effort(session: Session, level: str) -> str:
    """Show how hard the model thinks, or change it."""
    if level not in ("", "default", *EFFORTS):
        raise ArgumentError(f"/effort takes one of {', '.join(EFFORTS)} and default.")
    if level:
        await session.set_effort(None if level == "default" else level)
    return f"The effort is {session.status.effort or 'left to the provider'}."


async def _allow_import(session: Session, name: str) -> str:
    """Let the model import a package."""
    session.runner.allow_import(parsed(MODULE, name, "allow-import"))
    return f"The model may now import {name}."


async def _clear(session: Session, _: str) -> str:
    """Forget the conversation, and keep the variables."""
    await session.clear()
    return "The conversation is cleared. Variables are kept."


async def _reset(session: Session, _: str) -> str:
    """Start a fresh sandbox, and keep the conversation."""
    await session.reset()
    return "The sandbox is new: its variables and jobs are gone."


async def _compact(session: Session, _: str) -> str:
    """Replace all but the last step by a summary."""
    before = session.status.context_used
    await session.compact()
    return f"The context went from {before:.0%} to {session.status.context_used:.0%}."


async def _diff(session: Session, extent: str) -> Diff | str:
    """Show the latest turn's changes or what waits in the copy; or all that the session did."""
    if extent not in ("", "all"):
        raise ArgumentError("Write it as /diff, or as /diff all.")
    lines = await session.diff("session" if extent else "last_turn_with_changes")
    return Diff(lines) if lines else "No files changed."


async def _apply(session: Session, _: str) -> None:
    """Under --copy, bring the changes into the workspace."""
    await session.apply()


async def _discard(session: Session, _: str) -> None:
    """Under --copy, drop the changes."""
    await session.discard()


async def _undo(session: Session, _: str) -> None:
    """Take back the last turn: its files, variables and messages."""
    await session.undo()


async def _redo(session: Session, _: str) -> None:
    """Reverse the last /undo or /rewind."""
    await session.redo()


async def _rewind(session: Session, argument: str) -> Table | str | None:
    """List the turns, or go back to before one. PART is files, conversation or all."""
    match argument.split():
        case []:
            turns = await session.turns()
            rows = [(str(turn.number), one_line(as_typed(turn.opening), 100)) for turn in turns]
            return Table(rows) if rows else "There is no turn to rewind."
        case [number]:
            await session.rewind(turn_number(number))
        case [number, "all" | "files" | "conversation" as part]:
            await session.rewind(turn_number(number), part)
        case _:
            raise ArgumentError("Write it as /rewind 3, /rewind 3 files or /rewind 3 conversation.")
    return None


async def _fork(session: Session, number: str) -> Fork:
    """Make a new session, with the conversation and variables as they were after a turn."""
    return Fork(await session.fork(turn_number(number) if number else None))
