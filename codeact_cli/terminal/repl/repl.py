"""Reads a line, acts on it, and survives whatever that does."""

import asyncio
import contextlib
import os
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from prompt_toolkit.history import FileHistory, History, InMemoryHistory

from codeact_cli import __version__
from codeact_cli.config.sections import Config
from codeact_cli.core import home
from codeact_cli.core.bus import for_user
from codeact_cli.core.debug import explained
from codeact_cli.core.errors import CodeactError, PartialError, UsageError
from codeact_cli.core.events import Asked, Event, Finished, Typed
from codeact_cli.core.threads import in_thread, uninterrupted
from codeact_cli.session.command import (
    Command,
    CommandOutput,
    Diff,
    Fork,
    SideAnswer,
    Table,
    Task,
    split_command,
)
from codeact_cli.session.configuring import config_for
from codeact_cli.session.held_session import HeldSession, id_for
from codeact_cli.terminal.dialog import ReplDialog
from codeact_cli.terminal.diff_view import coloured
from codeact_cli.terminal.keyboard import Keyboard, PlainKeyboard
from codeact_cli.terminal.layout import columns
from codeact_cli.terminal.login import offer_login
from codeact_cli.terminal.repl.commands import TerminalCommands
from codeact_cli.terminal.repl.completer import InputCompleter, mentioned_files
from codeact_cli.terminal.repl.input_area import InputArea
from codeact_cli.terminal.repl.pasted_images import PastedImages, is_image
from codeact_cli.terminal.repl.status_line import status_line
from codeact_cli.terminal.screen import Screen, StreamScreen
from codeact_cli.terminal.transcript import ConversationTranscript
from codeact_cli.undo.working_copy import unapplied

Value = TypeVar("Value")
_LONG_TURN = 10  # seconds, after which the user may have turned to something else


async def converse(flags: Mapping[str, Any], task: str | None = None) -> int:
    await offer_login(flags)
    repl = Repl(flags)
    if task:
        repl.keyboard.submit(task)
    await repl.run()
    return 0


class Repl:
    keyboard: Keyboard
    _screen: Screen

    def __init__(self, flags: Mapping[str, Any]) -> None:
        config = self.config = config_for(flags)
        if config.terminal.json:
            raise UsageError("--json is for scripts. Use it with `codeact run`.")
        self._input_area: InputArea | None = None
        if sys.stdout.isatty() and os.environ.get("TERM") not in ("dumb", "unknown"):
            completer = InputCompleter(self.commands, self._workspace)
            self._input_area = InputArea(
                _history(config),
                completer,
                PastedImages(self._workspace),
                self._status,
                self._interrupt,
                self._is_idle,
                self._send_to_background,
            )
            self._input_area.calls_user = not config.terminal.no_notify
            self.keyboard = self._screen = self._input_area
        else:
            self.keyboard = PlainKeyboard(sys.stdin.fileno())
            self._screen = StreamScreen(sys.stdout)
        self.keyboard.takes_at_once = self._take_at_once
        self.transcript = ConversationTranscript(self._screen, echoes=bool(self._input_area))
        self._user = _Dialog(self.keyboard, self.transcript, self._workspace)
        self.held = self._hold(id_for(config))
        self._own_commands = TerminalCommands(self).by_name()
        self._flags = flags
        self._unattached = list(config.terminal.file)
        self._busy: asyncio.Task[None] | None = None  # acts on the line in hand
        self._beside: set[asyncio.Task[None]] = set()  # commands that run during its turn
        self._turn_began = 0.0
        self._last_reported: Exception | None = None

    async def run(self) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, self._interrupt)
        where = self.config.workspace.workspace
        self.transcript.say(f"codeact {__version__} in {where}. /help lists the commands.", "dim")
        async with contextlib.AsyncExitStack() as cleanup:
            cleanup.push_async_callback(lambda: self.held.close())  # /resume replaces `held`.
            cleanup.push_async_callback(self._stop_beside)
            if self._input_area:
                editing = asyncio.create_task(self._input_area.run())
                editing.add_done_callback(lambda _: self._stop_turn())  # The terminal has gone.
                cleanup.push_async_callback(_stop, editing)
            await self._begin()
            while (line := await self.keyboard.read()) is not None:
                if line.strip():
                    self._busy = asyncio.create_task(self._handle(line.strip()))
                    try:
                        await asyncio.wait([self._busy])
                    finally:
                        await _stop(self._busy)
            await self._remind_of_copy()
            if stored := await in_thread(self.held.stored):
                self.transcript.say(f"To resume: codeact --resume {stored.id}", "dim")

    def commands(self) -> dict[str, Command]:
        return self.held.commands | self._own_commands

    async def in_job(self, work: Callable[[], Awaitable[Value]]) -> Value:
        """Do the work once the session is open, as a job that Ctrl-C stops if it may."""

        async def when_open(_: object) -> Value:
            self._screen.show(None)
            return await work()

        if not self.held.opened:
            self._screen.show("Starting")
        job = self.held.start(when_open)
        await self.held.wait_for(job)
        return job.result()

    # Which session it holds

    async def resume(self, reference: str) -> None:
        """What would keep the other session from opening is raised while this one is open."""
        config = await in_thread(config_for, {**self._flags, "resume": reference})
        id = await in_thread(id_for, config)
        if self.held.opened and id == self.held.id:
            raise UsageError(f"This is session {id}.")
        await in_thread(self._hold(id).check_free)
        await self._remind_of_copy()
        await self.start_over(id, config)

    async def start_over(self, id: str, config: Config) -> None:
        try:
            await uninterrupted(self.held.close())
        finally:  # Even after Ctrl-C, the next line needs a session that is not closed.
            self.config, self.held = config, self._hold(id)
        await self._begin()
        await self.in_job(self.held.session)

    def _workspace(self) -> Path:
        return self.config.workspace.workspace

    def _hold(self, id: str) -> HeldSession:
        return HeldSession(id, lambda: self.config, self._user, for_user(self._watch))

    async def _begin(self) -> None:
        """Show the last turns of a stored session, and open it while the user types."""
        with contextlib.suppress(CodeactError, OSError):  # Opening the session reports these.
            if stored := self.held.stored():
                from codeact_cli.terminal.past import draw_past, last_turns

                draw_past(self.transcript, await in_thread(last_turns, stored))
        self.held.begin_opening().add_done_callback(self._after_opening)

    def _after_opening(self, opening: asyncio.Task[Any]) -> None:
        if not opening.cancelled() and isinstance(error := opening.exception(), Exception):
            self._report(error)
        if self._is_idle():
            self._screen.show(None)  # or a build's last line would stay
        self._screen.refresh()

    async def _remind_of_copy(self) -> None:
        """Tell a user who is leaving the session of the changes that still wait in it."""
        if not (self.held.opened and self.held.opened.status.is_on_copy):
            return
        if (stored := self.held.stored()) and (waiting := await in_thread(unapplied, stored)):
            remedy = f"To keep that: codeact apply {stored.id}"
            self.transcript.say(f"The copy has changes to {waiting}. {remedy}", "yellow")

    # Acting on a line

    async def _handle(self, line: str) -> None:
        self.transcript.echo(line)
        try:
            await self._act_on(line)
        finally:
            self._screen.show(None)

    async def _act_on(self, line: str, is_beside_turn: bool = False) -> None:
        name, argument = split_command(line) or ("", "")
        try:
            if name in self._own_commands:
                output = await self._own_commands[name](argument)
            elif is_beside_turn:
                output = await self.held.act_on(line)
            else:
                output = await self.in_job(lambda: self.held.act_on(line))
            await self._take_output(output)
        except Exception as error:  # Even a bug in codeact must not cost the user their variables.
            self._report(error)

    async def _take_output(self, output: CommandOutput) -> None:
        match output:
            case str(text):
                self.transcript.say(text)
            case Table(rows) if rows:
                self.transcript.draw(columns(rows))
            case Diff(lines):
                await self.transcript.draw_in_parts(lines, coloured)
            case SideAnswer(question, answer):
                self.transcript.draw_aside(question, answer)
            case Task():
                await self._ask(output)
            case Fork(id):
                original = self.held.id
                self.transcript.say(id)
                await self.resume(id)
                self.transcript.say(f"This is the fork. To go back: /resume {original}", "dim")

    async def _ask(self, task: Task) -> None:
        mentioned = await in_thread(mentioned_files, task.text, self.config.workspace.workspace)
        paths, self._unattached = [*self._unattached, *mentioned], []
        for path in paths:
            self.transcript.say(f"Attaching {path.name}.", "dim")
        await self.in_job(lambda: self.held.ask(task, paths))

    def _report(self, error: Exception) -> None:
        """A failure to open comes here twice if a line was waiting for the session."""
        if error is not self._last_reported:
            self._last_reported = error
            colour = "yellow" if isinstance(error, PartialError) else "red"
            self.transcript.say(str(explained(error)), colour)

    def _watch(self, event: Event) -> None:
        if isinstance(event, Asked | Typed):
            self._turn_began = time.monotonic()
        if isinstance(event, Finished) and time.monotonic() - self._turn_began > _LONG_TURN:
            self._screen.call_user("The turn has ended.")
        self.transcript(event)
        self._screen.refresh()

    # During a turn

    def _take_at_once(self, line: str) -> bool:
        """Begin a command that need not wait for the turn. Return whether the line is one."""
        named = split_command(line.strip())
        command = self.commands().get(named[0]) if named else None
        if self._is_idle() or not (command and command.runs_in_turn and self.held.opened):
            return False
        task = asyncio.create_task(self._act_on(line.strip(), is_beside_turn=True))
        self._beside.add(task)
        task.add_done_callback(self._beside.discard)
        return True

    def _is_idle(self) -> bool:
        return not self._busy or self._busy.done()

    def _interrupt(self) -> bool:
        """Stop what runs beside the turn, or else the turn. Return whether there was either."""
        stopped = [task.cancel() for task in self._beside if not task.cancelling()]
        if any(stopped):
            self.transcript.say("Stopped.", "dim")
            return True
        return self._stop_turn()

    def _send_to_background(self) -> None:
        if self.held.opened and not self.held.opened.interpreter.send_to_background():
            self.transcript.say("Only a bash action can go to the background.", "dim")

    def _stop_turn(self) -> bool:
        if not self._busy or self._busy.done():
            return False
        self.keyboard.give_back()
        if self.held.job:
            self.held.cancel()
        elif not self._busy.cancelling():
            self._busy.cancel()
        return True

    async def _stop_beside(self) -> None:
        for task in tuple(self._beside):
            await _stop(task)

    def _status(self) -> str:
        if not (session := self.held.opened):
            has_failed = self.held.opening and self.held.opening.done()
            return "not started" if has_failed else "starting; you can type"
        hints = ["answering"] if self._beside else []
        if not self._is_idle():
            hints.append("Esc or Ctrl-C stops")
        return status_line(session, hints, self._screen.console.width)


class _Dialog(ReplDialog):
    """Only a task can carry an image, so a line with one waits for the turn's end."""

    def __init__(
        self, keyboard: Keyboard, transcript: ConversationTranscript, workspace: Callable[[], Path]
    ) -> None:
        super().__init__(keyboard, transcript)
        self._workspace = workspace

    def interjections(self) -> list[str]:
        self._keyboard.collect()
        waiting, held_back = self._keyboard.waiting, []
        while any(map(self._has_image, filter(None, waiting))):
            held_back.append(waiting.pop())
        taken = super().interjections()
        waiting.extend(reversed(held_back))
        return taken

    def _has_image(self, line: str) -> bool:
        return any(map(is_image, mentioned_files(line, self._workspace())))


async def _stop(task: asyncio.Task[None]) -> None:
    if task.cancel():
        await asyncio.wait([task])


def _history(config: Config) -> History:
    if not config.store.no_session:
        with contextlib.suppress(OSError):  # The session reports an unwritable data folder.
            return FileHistory(home.private_file("history"))
    return InMemoryHistory()
