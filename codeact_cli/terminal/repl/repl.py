"""Reads a line, acts on it, and survives whatever that does."""

import asyncio
import contextlib
import os
import re
import signal
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from prompt_toolkit.history import FileHistory, History, InMemoryHistory

from codeact_cli import __version__
from codeact_cli.config.sections import Config
from codeact_cli.core import home
from codeact_cli.core.debug import explained
from codeact_cli.core.errors import PartialError, UsageError
from codeact_cli.core.records import Action
from codeact_cli.session.configuring import config_for
from codeact_cli.terminal.dialog import ReplDialog
from codeact_cli.terminal.keyboard import Keyboard, PlainKeyboard
from codeact_cli.terminal.repl import commands
from codeact_cli.terminal.repl.completer import InputCompleter
from codeact_cli.terminal.repl.editor import Editor
from codeact_cli.terminal.repl.repl_context import NotStartedError, ReplContext
from codeact_cli.terminal.screen import Screen, StreamScreen
from codeact_cli.terminal.transcript import ConversationTranscript

_COMMAND = re.compile(r"(/[\w-]+)(?:\s+(.*))?", re.DOTALL)  # /etc/hosts is no command


async def converse(flags: Mapping[str, Any]) -> int:
    await Repl(flags).run()
    return 0


class Repl:
    _keyboard: Keyboard
    _screen: Screen

    def __init__(self, flags: Mapping[str, Any]) -> None:
        config = config_for(flags)
        if config.terminal.json:
            raise UsageError("--json is for scripts. Use it with `codeact run`.")
        self._editor: Editor | None = None
        if sys.stdout.isatty() and os.environ.get("TERM") not in ("dumb", "unknown"):
            completer = InputCompleter(
                self._summaries, self._choices, lambda: self._context.config.workspace.workspace
            )
            self._editor = Editor(
                _history(config), completer, self._status, self._interrupt, self._is_idle
            )
            self._editor.calls_user = not config.terminal.no_notify
            self._keyboard = self._screen = self._editor
        else:
            self._keyboard = PlainKeyboard(sys.stdin.fileno())
            self._screen = StreamScreen(sys.stdout)
        self._transcript = ConversationTranscript(self._screen, echoes=bool(self._editor))
        dialog = ReplDialog(self._keyboard, self._transcript)
        self._context = ReplContext(
            flags, config, self._keyboard, self._screen, self._transcript, dialog
        )
        self._busy: asyncio.Task[None] | None = None
        self._beside: set[asyncio.Task[None]] = set()  # commands that run during its turn
        self._keyboard.takes_at_once = self._take_at_once

    async def run(self) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, self._interrupt)
        where = self._context.config.workspace.workspace
        self._transcript.say(f"codeact {__version__} in {where}. /help lists the commands.", "dim")
        async with contextlib.AsyncExitStack() as cleanup:
            cleanup.push_async_callback(self._context.close)
            cleanup.push_async_callback(self._stop_beside)
            if self._editor:
                editing = asyncio.create_task(self._editor.run())
                editing.add_done_callback(lambda _: self._stop_turn())  # the terminal may have gone
                cleanup.push_async_callback(_stop, editing)
            while (line := await self._keyboard.read()) is not None:
                if line.strip():
                    self._busy = asyncio.create_task(self._handle(line.strip()))
                    try:
                        await asyncio.wait([self._busy])
                    finally:
                        await _stop(self._busy)
            await self._context.remind_of_copy()

    async def _handle(self, line: str) -> None:
        self._transcript.echo(line)
        self._context.is_past_stopping = False
        try:
            await self._act_on(line)
        finally:
            self._screen.show(None)

    async def _act_on(self, line: str) -> None:
        try:
            if line.startswith("!"):
                await (await self._context.session()).execute(Action("bash", line[1:].strip()))
            elif command := _COMMAND.fullmatch(line):
                await commands.dispatch(self._context, command[1], command[2] or "")
            else:
                await self._context.ask(line)
        except NotStartedError:
            pass
        except PartialError as error:
            self._transcript.say(str(error), "yellow")
        except Exception as error:  # even a bug in codeact must not cost the user their variables
            self._transcript.say(str(explained(error)), "red")

    def _take_at_once(self, line: str) -> bool:
        """Begin a command that need not wait for the turn. Return whether the line is one."""
        named = _COMMAND.fullmatch(line := line.strip())
        command = commands.COMMANDS.get(named[1]) if named else None
        if self._is_idle() or not (command and command.runs_in_turn and self._context.started):
            return False
        self._beside.add(task := asyncio.create_task(self._act_on(line)))
        task.add_done_callback(self._beside.discard)
        return True

    def _is_idle(self) -> bool:
        return not self._busy or self._busy.done()

    def _interrupt(self) -> bool:
        """Stop what runs beside the turn, or else the turn. Return whether there was either."""
        stopped = [task.cancel() for task in self._beside if not task.cancelling()]
        if any(stopped):
            self._transcript.say("Stopped answering.", "dim")
            return True
        return self._stop_turn()

    def _stop_turn(self) -> bool:
        if not self._busy or self._busy.done():
            return False
        self._keyboard.give_back()
        if not (self._busy.cancelling() or self._context.is_past_stopping):
            self._busy.cancel()
        return True

    async def _stop_beside(self) -> None:
        for task in tuple(self._beside):
            await _stop(task)

    def _summaries(self) -> dict[str, str]:
        own = {name: found.summary for name, found in commands.COMMANDS.items()}
        skills = self._context.started.feature_commands if self._context.started else ()
        return own | {f"/{s.name}": s.summary for s in skills if f"/{s.name}" not in own}

    def _choices(self, command: str) -> Iterable[str]:
        found = commands.COMMANDS.get(command)
        return found.choices(self._context) if found else ()

    def _status(self) -> str:
        if not (session := self._context.started):
            return "starting; you can type" if self._context.is_starting else "not started"
        status = session.status
        parts = [status.model, status.sandbox, f"context {status.context_used:.0%}"]
        if self._beside:
            parts.append("answering")
        if not self._is_idle():
            parts.append("Ctrl-C stops")
        while parts[1:] and len(" · ".join(parts)) >= self._screen.console.width:
            del parts[0]
        return " · ".join(parts)


async def _stop(task: asyncio.Task[None]) -> None:
    if task.cancel():
        await asyncio.wait([task])


def _history(config: Config) -> History:
    if not config.store.no_session:
        with contextlib.suppress(OSError):  # which the session reports
            return FileHistory(home.private_file("history"))
    return InMemoryHistory()
