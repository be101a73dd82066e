"""The slash commands. Each one's docstring is its line in /help."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from codeact_cli.errors import UsageError
from codeact_cli.records import Action
from codeact_cli.settings.forms import MODULE
from codeact_cli.terminal.layout import spending
from codeact_cli.text import byte_size, one_line

if TYPE_CHECKING:
    from codeact_cli.terminal.repl.loop import Repl

Handler = Callable[["Repl", str], Awaitable[None]]
_KEYS = [
    ("!COMMAND", "Run bash in the sandbox. The model sees it."),
    ("@PATH", "Attach a file or an image."),
    ("Alt-Enter", "Start a new line; so does \\ before Enter."),
    ("Ctrl-R", "Search what you typed before."),
    ("Ctrl-G", "Write the message in $EDITOR."),
    ("Ctrl-C", "Stop the turn. Variables are kept."),
]


@dataclass(frozen=True)
class Command:
    argument: str  # in brackets if it may be left out
    summary: str
    handler: Handler


COMMANDS: dict[str, Command] = {}


def command(name: str, argument: str = "") -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        COMMANDS[name] = Command(argument, handler.__doc__ or "", handler)
        return handler

    return register


async def dispatch(repl: "Repl", name: str, argument: str) -> None:
    if not (found := COMMANDS.get(name)):
        raise UsageError(f"There is no command {name}. /help lists them.")
    if found.argument[:1].isalpha() and not argument:
        raise UsageError(f"Write it as: {name} {found.argument}")
    await found.handler(repl, argument)


def columns(rows: list[tuple[str, ...]]) -> Table:
    table = Table.grid(padding=(0, 2))
    for number in range(len(rows[0])):
        table.add_column(style="" if number else "cyan", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


@command("/help")
async def _help(repl: "Repl", _: str) -> None:
    """Show this list."""
    rows = [(f"{name} {found.argument}", found.summary) for name, found in COMMANDS.items()]
    repl.transcript.draw(columns([*rows, *_KEYS]))


@command("/py", "CODE")
async def _python(repl: "Repl", code: str) -> None:
    """Run Python in the sandbox. The model sees it."""
    await (await repl.agent()).run_for_user(Action("python", code))


@command("/plan", "[TASK]")
async def _plan(repl: "Repl", task: str) -> None:
    """Agree on a plan first, for this task or the next."""
    repl.plan_next = True
    if task:
        await repl.ask(task)
    else:
        repl.transcript.say("The next task starts with a plan.", "dim")


@command("/vars")
async def _variables(repl: "Repl", _: str) -> None:
    """List Python's variables."""
    variables = await (await repl.agent()).performer.interpreter.variables()
    rows: list[tuple[str, ...]] = [(v.name, v.kind, byte_size(v.size)) for v in variables]
    repl.transcript.draw(columns(rows) if rows else Text("There are no variables.", "dim"))


@command("/last")
async def _last(repl: "Repl", _: str) -> None:
    """Show the last action's output, unfolded."""
    repl.transcript.say(repl.transcript.last_output.rstrip() or "There is no output.")


@command("/history")
async def _history(repl: "Repl", _: str) -> None:
    """Outline the conversation as the model has it."""
    entries = (await repl.agent()).conversation.entries
    rows: list[tuple[str, ...]] = [(e.kind, one_line(e.message.text, 200)) for e in entries]
    repl.transcript.draw(columns(rows) if rows else Text("Nothing has been said yet.", "dim"))


@command("/model", "[NAME]")
async def _model(repl: "Repl", name: str) -> None:
    """Show the model, or change it and keep the conversation."""
    if name:
        await repl.use_model(name)
    repl.transcript.say(f"The model is {(await repl.agent()).models.current.endpoint.name}.")


@command("/cost")
async def _cost(repl: "Repl", _: str) -> None:
    """Show the session's tokens and cost."""
    spent = (await repl.agent()).budget.spent
    repl.transcript.say(spending(spent) + (" · no known price" if spent.cost is None else ""))


@command("/allow-import", "NAME")
async def _allow_import(repl: "Repl", name: str) -> None:
    """Let the model import a package."""
    try:
        MODULE.parse(name)
    except ValueError:
        raise UsageError(f"/allow-import takes {MODULE.expected}.") from None
    (await repl.agent()).allow_import(name)
    repl.transcript.say(f"The model may now import {name}.", "dim")


@command("/clear")
async def _clear(repl: "Repl", _: str) -> None:
    """Forget the conversation, and keep the variables."""
    (await repl.agent()).clear()
    repl.transcript.say("The conversation is cleared. Variables are kept.", "dim")


@command("/reset")
async def _reset(repl: "Repl", _: str) -> None:
    """Start a fresh sandbox, and keep the conversation."""
    await (await repl.agent()).reset()
    repl.transcript.say("The sandbox is new: its variables and jobs are gone.", "dim")


@command("/exit")
async def _exit(repl: "Repl", _: str) -> None:
    """Leave; so does Ctrl-D."""
    repl.keyboard.waiting.appendleft(None)
