"""The slash commands that need a terminal. All others come from the session."""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from codeact_cli.config.models import overlaid
from codeact_cli.core.errors import PartialError, UsageError
from codeact_cli.core.text import counted, listed
from codeact_cli.core.threads import in_thread
from codeact_cli.session.command import ArgumentError, Command, CommandOutput, Table, turn_number
from codeact_cli.terminal.keyboard import PickerRow
from codeact_cli.terminal.layout import Verbatim
from codeact_cli.terminal.sessions import other_sessions
from codeact_cli.undo.outline import PastTurn, as_typed

if TYPE_CHECKING:
    from codeact_cli.terminal.repl.repl import Repl

_KEYS = [
    ("!COMMAND", "Run bash in the sandbox. The model sees it."),
    ("@PATH", "Attach a file or an image. An image can be dropped here, too."),
    ("Ctrl-V", "Attach the image on the clipboard."),
    ("Alt-Enter", "Start a new line; so do Shift-Enter, and \\ before Enter."),
    ("Esc Esc", "Rewind."),
    ("Ctrl-R", "Search what you typed before."),
    ("Ctrl-G", "Write the message in $EDITOR."),
    ("Esc, Ctrl-C", "Stop the turn. Variables are kept."),
]


class TerminalCommands:
    def __init__(self, repl: Repl) -> None:
        self._repl = repl

    def by_name(self) -> dict[str, Command]:
        """/model and /rewind are the session's own commands, with something done before them."""
        shared = self._repl.held.commands
        last = "Show the last action's output unfolded; with 2 the one before, and so on."
        thinking = "Hide the model's reasoning, or show it again."
        export = "Write the session as Markdown, a page (.html), a notebook (.ipynb) or a script."
        commands = [
            dataclasses.replace(shared["model"], run=self._model, choices=self._model_names),
            dataclasses.replace(shared["rewind"], run=self._rewind),
            Command("resume", "[ID]", "Switch to a session, or search for one.", self._resume),
            Command("export", "[FILE]", export, self._export),
            Command("last", "[N]", last, self._last, runs_in_turn=True),
            Command("thinking", "", thinking, self._thinking, runs_in_turn=True),
            Command("help", "", "Show this list.", self._help, runs_in_turn=True),
            Command("exit", "", "Leave; so does Ctrl-D.", self._exit),
        ]
        return {command.name: command for command in commands}

    async def _help(self, _: str) -> Table:
        commands = [each for each in self._repl.commands().values() if not each.is_users_own]
        rows = [(f"/{each.name} {each.argument}", each.summary) for each in commands]
        if not self._repl.held.opened:
            rows.append(("…", "There are more commands once the session has started."))
        return Table([*rows, *_KEYS])

    async def _last(self, back: str) -> None:
        if back and not back.isdecimal():
            raise ArgumentError("Write it as /last, or with a number, as in /last 2.")
        transcript = self._repl.transcript
        output = transcript.output(int(back or 1)).rstrip() or "There is no output."
        await transcript.draw_in_parts(output.split("\n"), Verbatim)

    async def _thinking(self, _: str) -> str:
        transcript = self._repl.transcript
        transcript.shows_reasoning = not transcript.shows_reasoning
        state = "shown" if transcript.shows_reasoning else "hidden"
        return f"The model's reasoning is now {state}."

    async def _exit(self, _: str) -> None:
        self._repl.keyboard.waiting.appendleft(None)

    async def _export(self, name: str) -> str:
        """FILE is on this machine, and is found from the terminal's own folder."""
        from codeact_cli.export import export_to

        stored = (await self._repl.in_job(self._repl.held.session)).stored
        if not stored.log.exists():
            raise UsageError("There is nothing to export yet.")
        name = name or time.strftime("codeact-%Y%m%d-%H%M%S.md")
        path = Path(os.path.expanduser(name)).absolute()
        if os.path.lexists(path):
            raise UsageError(f"{path} exists. Choose another name.")
        await in_thread(export_to, path, stored)
        return f"Wrote {path}."

    async def _model(self, name: str) -> CommandOutput:
        repl = self._repl
        if name and not repl.held.opened:  # The model may be why the session did not start.
            model = overlaid(repl.config.model, {"model": name})
            await repl.start_over(repl.held.id, dataclasses.replace(repl.config, model=model))
            name = ""
        return await self._run_shared("model", name)

    def _model_names(self) -> list[str]:
        from codeact_cli.model.choice import suggested_names

        return suggested_names(self._repl.config.model)

    async def _resume(self, reference: str) -> None:
        if chosen := reference or await self._pick_session():
            await self._repl.resume(chosen)

    async def _rewind(self, argument: str) -> None:
        """Ask for what the argument leaves out, and offer the turn's task to be sent again."""
        turns = await (await self._repl.in_job(self._repl.held.session)).turns()
        number, _, part = argument.partition(" ")
        if not (turn := await self._pick_turn(turns, number)):
            return
        if not (part := part or await self._pick_part(turns[turn.number - 1 :])):
            return
        try:
            await self._run_shared("rewind", f"{turn.number} {part}")
        except PartialError:
            self._repl.keyboard.offer(as_typed(turn.opening))
            raise
        self._repl.keyboard.offer(as_typed(turn.opening))

    async def _run_shared(self, name: str, argument: str) -> CommandOutput:
        return await self._repl.in_job(lambda: self._repl.held.run_command(name, argument))

    async def _pick_turn(self, turns: Sequence[PastTurn], number: str) -> PastTurn | None:
        if not turns:
            raise UsageError("There is no turn to rewind.")
        if number:
            if not 1 <= turn_number(number) <= len(turns):
                raise UsageError(f"There is no turn {number}. /rewind alone lists them.")
            return turns[int(number) - 1]
        rows = {
            turn.number: PickerRow(
                f"{turn.number}. {as_typed(turn.opening)}", _when(turn.time) + _files([turn])
            )
            for turn in reversed(turns)
        }
        chosen = await self._repl.keyboard.choose("Go back to before which turn?", rows)
        return turns[chosen - 1] if chosen else None

    async def _pick_part(self, taken_back: Sequence[PastTurn]) -> str:
        said, files = f"{counted(len(taken_back), 'turn')} and the variables", _files(taken_back)
        rows = {
            "all": PickerRow("Everything", f"{said}; {files}"),
            "files": PickerRow("Files only", files),
            "conversation": PickerRow("Conversation only", said),
        }
        question = f"Take back what, from turn {taken_back[0].number} on?"
        return await self._repl.keyboard.choose(question, rows) or ""

    async def _pick_session(self) -> str | None:
        workspace, held = self._repl.config.workspace.workspace, self._repl.held
        rows = {}
        others = await in_thread(other_sessions, workspace, held.id if held.opened else None)
        for id, when, place, title in others:
            details = [when, id] if place == str(workspace) else [when, id, place]
            rows[id] = PickerRow(title, " · ".join(details))
        if not rows:
            raise UsageError("There is no other session.")
        return await self._repl.keyboard.choose("Go on with which session?", rows)


def _files(turns: Sequence[PastTurn]) -> str:
    paths = dict.fromkeys(file.path for turn in turns for file in turn.files)
    return listed(list(paths)) or "no files"


def _when(nanoseconds: int) -> str:
    if not nanoseconds:
        return ""
    then = time.localtime(nanoseconds / 1e9)
    is_today = then[:3] == time.localtime()[:3]
    return time.strftime("%H:%M · " if is_today else "%Y-%m-%d %H:%M · ", then)
