"""Keeps each turn's files, variables and messages, and takes all three back together."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Iterator

from codeact_cli.agent import prompts
from codeact_cli.agent.conversation import Conversation
from codeact_cli.config.sections import Config
from codeact_cli.core import events, home
from codeact_cli.core.debug import explained
from codeact_cli.core.errors import PartialError, SandboxError, UsageError
from codeact_cli.core.events import Notice, Sink, Told
from codeact_cli.core.text import counted, listed
from codeact_cli.core.threads import in_thread, uninterrupted
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.state import FOR_REPL, FOR_RUN, VariableStore
from codeact_cli.store.checkpoints import Checkpoints, recover
from codeact_cli.store.outline import PastTurn, past_turns
from codeact_cli.store.session_log import SessionLog
from codeact_cli.store.undoing import beyond_undo, left_by_moves, numbered, redo, rewind, undo_turn
from codeact_cli.store.working_copy import Extent, session_diff
from codeact_cli.workspace.changes import as_files, describe, net
from codeact_cli.workspace.diffs import previews

_HEARTBEAT = 0.05  # seconds between the signs of life that a running action gives


class TurnRecorder:
    def __init__(
        self,
        log: SessionLog,
        interpreter: Interpreter,
        conversation: Conversation,
        config: Config,
        shows_edits: bool,
        emit: Sink,
    ) -> None:
        self.stored = log.stored
        self._log = log
        self._sandbox = interpreter.sandbox
        mounts = [m.source for m in config.sandbox.mount if m.writable and m.source.is_dir()]
        self._checkpoints = Checkpoints(log, mounts, config.workspace.git_write, emit)
        allowance = FOR_RUN if config.store.is_one_shot else FOR_REPL
        self._variables = VariableStore(interpreter, log.objects, allowance)
        self._conversation = conversation
        self._shows_edits = shows_edits
        self._emit = emit
        self._starting: asyncio.Future[list[str]] | None = None  # the turn's checkpoint
        self._is_in_turn = False
        self._has_checkpoint = False
        self._has_acted = False
        self._mentioned: set[str] = set()
        self._unsaved: dict[str, OSError] = {}  # the parts of the turn that the disk refused

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wraps a turn. The checkpoint is taken while the model writes its first reply."""
        if move := self._log.history.unfinished_move:
            raise UsageError(
                f"The last {move.kind} was cut short. Finish it first: {move.kind} again."
            )
        with contextlib.suppress(OSError):  # which recording the turn reports
            await in_thread(self._log.open)
        if not self._starting or self._starting.done():  # or else an idle turn has left one going
            self._starting = in_thread(self._checkpoints.start_turn, self._sandbox.folder.hidden)
            self._starting.add_done_callback(lambda taken: taken.cancelled() or taken.exception())
        self._is_in_turn, self._has_checkpoint, self._has_acted = True, False, False
        self._unsaved.clear()
        try:
            yield
        finally:
            self._is_in_turn = False
            with self._sparing_the_result():
                if self._has_acted:
                    await self._save_variables()
                await uninterrupted(in_thread(self._end_turn))
            self._report_unsaved()

    @contextlib.asynccontextmanager
    async def action(self) -> AsyncIterator[None]:
        """Wraps an action. What changes meanwhile is the turn's, and nothing else is."""
        if self._is_in_turn and not self._has_acted:
            await self._await_checkpoint()
        if not (self._is_in_turn and self._has_checkpoint):
            yield
            return
        earlier = len(self._checkpoints.changes)
        try:
            await self._record(self._checkpoints.before_action)
            async with self._beating():
                yield
        finally:
            await self._record(self._checkpoints.after_action)
            if self._shows_edits and (changes := self._checkpoints.changes[earlier:]):
                shown = await uninterrupted(in_thread(previews, changes, self._log.objects))
                self._emit(events.Edited(*shown))

    def report_changes(self) -> None:
        """Says nothing if it could not know."""
        if self._has_acted and not self._has_checkpoint:
            return
        with self._sparing_the_result():
            changes = net(self._checkpoints.changes) if self._has_acted else []
            if lost := as_files(beyond_undo(changes)):
                self._warn(f"Undo cannot bring back {describe(lost)}.")
            self._emit(events.FilesChanged(as_files(changes), bool(self._log.history.copied)))

    def diff(self, extent: Extent) -> Iterator[str]:
        return session_diff(self._log, extent)

    def turns(self) -> list[PastTurn]:
        """Blocks."""
        return past_turns(self._log)

    async def resume(self) -> None:
        history = self._log.history
        if not history.stretch:
            return
        await in_thread(recover, self._log, self._emit)
        await self._replay()
        stored, turns = self.stored, counted(len(history.turns), "turn")
        self._emit(Notice(f"Resumed {stored.id}, with {turns} in {stored.workspace}."))
        said = [prompts.remark("resumed")]
        if not all(turn.finished for turn in history.turns[-1:]):
            said.append(prompts.remark("was_cut_off"))
        if not history.state_is_current:
            self._warn("The last turn's variables were not saved. They are as before that turn.")
            said.append(prompts.remark("variables_older"))
        if history.state and (missing := await self._restore(history.state)):
            self._warn(f"These variables did not come back: {missing}.")
            said.append(prompts.remark("variables_lost", names=missing))
        if history.moved or history.is_fresh_fork:  # or else it has been told
            said += await in_thread(list, self._how_files_differ())
        self._emit(Told(" ".join(said)))

    async def undo(self) -> None:
        await self._move(undo_turn)

    async def rewind(self, number: int, part: events.Part) -> None:
        first = numbered(self.stored, self._log.history, number)
        await self._move(functools.partial(rewind, first=first, part=part))

    async def redo(self) -> None:
        await self._move(redo)

    async def note_reset(self) -> None:
        if self._log.history.state:
            self._unsaved.clear()
            await self._save_variables()
            self._report_unsaved()

    def close(self) -> None:
        in_thread(self._checkpoints.close)  # the kernel takes a while to let go of its watches

    async def _move(self, move: Callable[[SessionLog, Sink], None]) -> None:
        """If it stops halfway, the conversation and the variables follow as far as it came."""
        history = self._log.history
        before, partial, left = history.turns, None, ""
        try:
            await in_thread(move, self._log, self._emit)
        except PartialError as error:  # it came to its end, so the model must still be told
            partial = error
        finally:
            await self._replay()
            if any(turn.acted for turn in set(before) ^ set(history.turns)):
                left = await self._put_variables_back()
        for remark in await in_thread(list, self._how_files_differ()):
            self._emit(Told(remark))
        if partial:
            raise partial
        if left:
            raise PartialError("That is only partly done, since some variables were not put back.")

    async def _put_variables_back(self) -> str:
        """Return those that were left, in words."""
        history, unsaved = self._log.history, "all of them, as that state was not saved"
        if left := await self._restore(history.state) if history.state_is_current else unsaved:
            self._warn(f"These variables could not be put back, and are left: {left}.")
            self._emit(Told(prompts.remark("variables_left", names=left)))
        return left

    def _how_files_differ(self) -> Iterator[str]:
        """From what the conversation says of them, just after a rewind or a fork. Blocks."""
        history = self._log.history
        if lost := [f"“{turn.title}”" for turn in history.only_said]:
            yield prompts.remark("files_rewound", turns=listed(lost))
        if history.is_fresh_fork or history.only_done:
            yield prompts.remark("files_ahead")
        if left := left_by_moves(self._log):
            yield prompts.remark("files_left", paths=listed(left, 20))

    async def _await_checkpoint(self) -> None:
        assert self._starting, "an action runs only in a turn"
        if not self._starting.done():
            self._emit(events.Working("Taking a checkpoint"))
        try:
            uncovered = await asyncio.shield(self._starting)
        except OSError as error:
            self._warn(f"Undo will not cover this turn's files: no checkpoint ({error.strerror}).")
            self._unsaved["the checkpoint for undo"] = error
        else:
            self._has_checkpoint = True
            if new := [name for name in uncovered if name not in self._mentioned]:
                self._mentioned.update(new)
                self._emit(Notice(f"Undo does not cover {listed(new)}."))
        self._has_acted = True

    @contextlib.asynccontextmanager
    async def _beating(self) -> AsyncIterator[None]:
        beating = asyncio.create_task(self._beat())
        try:
            yield
        finally:
            beating.cancel()
            await uninterrupted(asyncio.wait([beating]))

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT)
            self._log.show_alive()
            if self._checkpoints.has_news:
                with contextlib.suppress(OSError):  # which the end of the action reports
                    await uninterrupted(in_thread(self._checkpoints.during_action))

    async def _record(self, record: Callable[[], None]) -> None:
        try:
            if self._checkpoints.is_quiet:
                record()
            else:
                await uninterrupted(in_thread(record))
        except OSError as error:
            self._warn(f"An action's changes could not be recorded for undo: {error.strerror}.")

    def _end_turn(self) -> None:
        try:
            late = as_files(self._checkpoints.end_turn(self._has_checkpoint))
        except OSError as error:
            self._unsaved["the record of the turn"] = error
            return
        if late:
            self._emit(Notice(f"The turn also changed {describe(late)}."))

    def _report_unsaved(self) -> None:
        if error := next(iter(self._unsaved.values()), None):
            what = " and ".join(self._unsaved)
            cause = f"Could not save {what} in {home.data_folder()}: {error.strerror}."
            self._emit(events.Unsaved(f"{cause} Mend that, or work with --no-session."))

    async def _save_variables(self) -> None:
        try:
            state = await self._variables.save()
        except SandboxError as error:
            self._warn(str(error))
        except OSError as error:
            self._unsaved["the variables"] = error
        else:
            self._emit(events.Saved(state))

    async def _restore(self, state: str | None) -> str:
        """Return what could not be put back, in words."""
        try:
            missing = await self._variables.restore(state)
        except SandboxError as error:
            return f"all of them ({str(error).rstrip('.')})"
        except OSError:
            return "all of them, as their copy has been pruned"
        return listed([f"{name} ({reason})" for name, reason in missing.items()], 40)

    async def _replay(self) -> None:
        def read() -> None:
            self._conversation.apply(events.Cleared())
            for event in self.stored.standing_events(self._log.history):
                self._conversation.apply(event)

        if self._log.history.stretch:  # or else there has been no turn, and so there is no log
            await in_thread(read)

    @contextlib.contextmanager
    def _sparing_the_result(self) -> Iterator[None]:
        """Once a turn has its result, a failure in the bookkeeping must not contradict it."""
        try:
            yield
        except Exception as error:
            self._warn(str(explained(error)))

    def _warn(self, text: str) -> None:
        self._emit(Notice(text, "warning"))
