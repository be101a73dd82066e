"""Keeps each turn's files, variables and messages, and takes all three back together."""

import asyncio
import contextlib
import functools
import time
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
from codeact_cli.private_copy.host_changes import WritableMounts
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.variable_store import FOR_REPL, FOR_RUN, VariableStore
from codeact_cli.store.session_log import SessionLog
from codeact_cli.undo import working_copy
from codeact_cli.undo.outline import PastTurn, past_turns
from codeact_cli.undo.undoing import left_by_undos, numbered, redo, rewind, undo_turn
from codeact_cli.undo.working_copy import Extent, session_diff
from codeact_cli.workspace.changes import Change, as_files, describe, net, run_unasked
from codeact_cli.workspace.diffs import previews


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
        self._exchange = interpreter.sandbox.exchange
        self._journal = self._exchange.copy.journal
        self._mounts = WritableMounts()
        allowance = FOR_RUN if config.store.is_one_shot else FOR_REPL
        self._variables = VariableStore(interpreter, log.objects, allowance)
        self._conversation = conversation
        self._shows_edits = shows_edits
        self._emit = emit
        self._is_in_turn = False
        self._has_acted = False
        # These count the journal's changes that the user has been told of.
        self._named = self._named_in_git = 0
        self._unsaved: dict[str, OSError] = {}  # the parts of the turn that the disk refused

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wrap a turn, and save its variables and its record once it has ended."""
        if move := self._log.history.unfinished_plan:
            raise UsageError(
                f"The last {move.kind} was cut short. Finish it first: {move.kind} again."
            )
        # The end of the turn reports a log that cannot be written.
        with contextlib.suppress(OSError):
            await in_thread(self._log.open)
        self._name_late_changes()
        self._is_in_turn, self._has_acted = True, False
        self._unsaved.clear()
        try:
            yield
        finally:
            self._is_in_turn = False
            with self._sparing_the_result():
                if self._has_acted:
                    await self._save_variables()
                    # No watcher hears of some changes, such as a write to a memory map.
                    with contextlib.suppress(SandboxError):
                        await self._exchange.sync(everywhere=True)
                self._name_late_changes()
                await uninterrupted(in_thread(self._end_turn))
            self._report_unsaved()

    @contextlib.asynccontextmanager
    async def action(self) -> AsyncIterator[None]:
        """Wrap an action, and note and show what it does to files."""
        if self._is_in_turn and not self._has_acted:
            self._has_acted = True
            self._emit(events.Checkpointed(time=time.time_ns()))
        # What has gone from the mounts up to now is somebody else's doing.
        await self._look_at_mounts()
        earlier = len(self._journal.changes)
        try:
            yield
        except asyncio.CancelledError:
            with contextlib.suppress(SandboxError):
                await uninterrupted(self._exchange.sync())
            raise
        finally:
            if losses := await self._look_at_mounts():
                with contextlib.suppress(OSError):  # The end of the turn reports a failure.
                    await self._exchange.run(functools.partial(self._journal.record, losses))
            if self._shows_edits and (changes := self._journal.changes[earlier:]):
                shown = await uninterrupted(in_thread(previews, changes, self._log.objects))
                self._emit(events.Edited(*shown))

    def report_changes(self) -> None:
        with self._sparing_the_result():
            changes = self._take_unnamed()
            if lost := as_files(change for change in changes if change.zone == "mount"):
                self._warn(f"Undo cannot bring back {describe(lost)}.")
            self._emit(events.FilesChanged(as_files(changes), self._journal.holds_back))

    def diff(self, extent: Extent) -> Iterator[str]:
        return session_diff(self._log, extent)

    def turns(self) -> list[PastTurn]:
        """This does blocking I/O."""
        return past_turns(self._log)

    async def resume(self) -> None:
        history = self._log.history
        if not history.has_begun:
            return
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
        if history.undone_or_redone or history.is_fresh_fork:  # Or else the model knows already.
            said += await in_thread(list, self._how_files_differ())
        self._emit(Told(" ".join(said)))

    async def undo(self) -> None:
        await self._move(undo_turn)

    async def rewind(self, number: int, part: events.Part) -> None:
        first = numbered(self.stored, self._log.history, number)
        await self._move(functools.partial(rewind, first=first, part=part))

    async def redo(self) -> None:
        await self._move(redo)

    async def apply(self) -> None:
        await self._move_files(working_copy.apply)

    async def discard(self) -> None:
        await self._move_files(working_copy.discard)

    async def note_reset(self) -> None:
        if self._log.history.state:
            self._unsaved.clear()
            await self._save_variables()
            self._report_unsaved()

    def close(self) -> None:
        in_thread(self._mounts.close)  # The kernel takes a while to let go of its watches.
        self._exchange.on_close = self._name_late_changes

    async def _move_files(self, move: Callable[[SessionLog, Sink], None]) -> None:
        """Nothing crosses meanwhile, and afterwards the sandbox has the files as they are left."""

        def work() -> None:
            try:
                move(self._log, self._emit)
            finally:
                self._exchange.copy.follow_undo_or_apply()

        await self._sandbox.revive()
        with contextlib.suppress(SandboxError), self._sandbox.explained("hand over its changes"):
            await self._sandbox.pull()
        self._name_late_changes()
        await self._exchange.run(work)

    async def _move(self, move: Callable[[SessionLog, Sink], None]) -> None:
        """If an undo stops halfway, the conversation and the variables follow as far as it came."""
        history = self._log.history
        before, partial, left = history.turns, None, ""
        try:
            await self._move_files(move)
        except PartialError as error:  # It came to its end, so the model must still be told.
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
        """Return, in words, the variables that could not be put back."""
        history, left = self._log.history, "all of them, as that state was not saved"
        if history.state_is_current:
            left = await self._restore(history.state)
        if left:
            self._warn(f"These variables could not be put back, and are left: {left}.")
            self._emit(Told(prompts.remark("variables_left", names=left)))
        return left

    def _how_files_differ(self) -> Iterator[str]:
        """Say how the files differ from what the conversation says. This does blocking I/O."""
        history = self._log.history
        if lost := [f"“{turn.title}”" for turn in history.only_said]:
            yield prompts.remark("files_rewound", turns=listed(lost))
        if history.is_fresh_fork or history.only_done:
            yield prompts.remark("files_ahead")
        if left := left_by_undos(self._log):
            yield prompts.remark("files_left", paths=listed(left, 20))

    async def _look_at_mounts(self) -> list[Change]:
        self._mounts.follow(m.source for m in self._sandbox.spec.options.mount if m.writable)
        return [] if self._mounts.is_quiet else await uninterrupted(in_thread(self._mounts.losses))

    def _take_unnamed(self) -> list[Change]:
        """Return the changes to files that are still to be named, and name the rest."""
        changes, in_git = self._journal.changes[self._named :], self._journal.git_changes
        self._named += len(changes)
        # A branch's checkout is not the user's, and names its commits as they land.
        for change in () if self.stored.branch else in_git[self._named_in_git :]:
            text = f"In git: {change.describe()}."
            if self._journal.holds_back:
                text += " Under --copy, even what --git-commit allows waits for an apply."
            else:
                for commit in change.new_commits:
                    self._emit(events.Committed(*commit))
            self._emit(Notice(text))
        self._named_in_git = len(in_git)
        if risky := run_unasked(changes):
            self._warn(f"Read these before your tools run them unasked: {listed(risky, 50)}.")
        return net(changes)

    def _name_late_changes(self) -> None:
        if late := as_files(self._take_unnamed()):
            self._emit(Notice(f"After its last action, the sandbox also changed {describe(late)}."))

    def _end_turn(self) -> None:
        if failure := self._exchange.copy.failure:
            self._unsaved["the changes to files"] = failure
        try:
            self._log.sync()
        except OSError as error:
            self._unsaved["the record of the turn"] = error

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

        if self._log.history.has_begun:  # Before the first turn, there is no log.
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
