"""Under `--branch`, ends each turn with a commit, and lands the commits on the user's branch."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from codeact_cli.core import events
from codeact_cli.core.bus import MAIN_AGENT, of_agent
from codeact_cli.core.errors import CodeactError, PartialError
from codeact_cli.core.records import Answer
from codeact_cli.core.text import one_line, printable, shorten
from codeact_cli.core.threads import uninterrupted
from codeact_cli.git import branch_checkout, repository_change
from codeact_cli.git.state import State
from codeact_cli.session.feature import Feature

if TYPE_CHECKING:
    from codeact_cli.agent.loop import Turn

_LONGEST_SUBJECT = 72
_LONGEST_BODY = 4000
_FEWEST_WORDS = 3  # "Done." would say nothing in a log
_LATE = "Keep what a background job changed after the last turn"


class Branch(Feature):
    _task = ""
    _evidence = ""
    _trouble = ""  # why the turn's work is not all on the branch
    _is_whole = False  # whether the last turn's work was committed

    def for_sub_agent(self) -> None:
        return None

    async def start(self) -> None:
        if not (checkout := self.context.checkout):
            return
        self.cleanup.callback(self.session.subscribe(of_agent(MAIN_AGENT, self._follow)))
        self.cleanup.push_async_callback(self._keep_late_changes)
        alone = "Your own files stay as they are, and what you have not committed is not seen"
        self.emit(events.Notice(f"Working on the branch {checkout.name}. {alone}."))
        if (checkout.tree.top / ".gitmodules").exists():
            self.emit(events.Notice("A branch's submodules are not checked out.", "warning"))

    def system_prompt(self) -> Iterator[str]:
        if checkout := self.context.checkout:
            yield f"Stay on the branch {checkout.name}. What you leave is committed there for you."

    async def after_work(self, turn: Turn) -> None:
        if checkout := self.context.checkout:
            self._trouble = await self._keep(_message(self._task, turn.answer, self._evidence))
            self._is_whole = not self._trouble
            if self._is_whole and not checkout.exists:
                self.emit(events.Notice(f"With nothing to commit, {checkout.name} is not made."))

    async def after_turn(self) -> None:
        trouble, self._trouble = self._trouble, ""
        if trouble:
            self.emit(events.Unsaved(trouble))

    async def after_undo(self) -> None:
        if checkout := self.context.checkout:
            await self.session.sandbox.exchange.run(checkout.follow_undo)

    @classmethod
    def prune(cls) -> Iterable[str]:
        return (f"checkout {folder}" for folder in branch_checkout.prune(days=0))

    def _follow(self, event: events.Event) -> None:
        match event:
            case events.Asked(task):
                self._task, self._evidence = task, ""
            case events.Typed(action):
                self._task, self._evidence = f"Run {action.code}", ""
            case events.Verified(text):
                self._evidence = text

    async def _keep_late_changes(self) -> None:
        if self._is_whole and (trouble := await uninterrupted(self._keep(_LATE))):
            self.emit(events.Notice(trouble, "warning"))

    async def _keep(self, message: str) -> str:
        """Commit and land. Return what went wrong, if anything did."""
        checkout, sandbox = self.context.checkout, self.session.sandbox
        assert checkout
        exchange = sandbox.exchange
        try:
            with contextlib.suppress(CodeactError):  # A lost sandbox has left its files even so.
                await sandbox.pull()
            await exchange.hand_over_git()
            if not (unfinished := exchange.copy.unfinished_in_git):
                hidden = sandbox.survey.hidden - sandbox.survey.written.keys()
                await exchange.run(lambda: checkout.commit(message, hidden, self._make))
            await exchange.run(checkout.land)
            if unfinished:
                where = f"They are in {checkout.tree.top}"
                raise PartialError(f"{unfinished[0]} So the files are not committed. {where}.")
            await exchange.run(checkout.require_all_committed)
        except CodeactError as error:
            return str(error)
        return ""

    def _make(self, old: State, new: State) -> None:
        """The commit is a part of the turn, and so undo takes it back."""
        checkout, copy = self.context.checkout, self.session.sandbox.exchange.copy
        assert checkout
        copy.journal.open()
        top = os.path.relpath(checkout.tree.top, checkout.workspace)
        change = repository_change.between(
            checkout.tree.repository, top, old, new, copy.objects, {}
        )
        if change:
            copy.journal.record_git(change)
            repository_change.carry_over(change, checkout.workspace, copy.objects)


def _message(task: str, answer: Answer | None, evidence: str) -> str:
    said = printable(answer.text).strip() if answer else ""
    sentence = re.split(r"(?<=[.!?:])\s|\n", said.lstrip("#*- "), maxsplit=1)[0].strip("*.: ")
    is_telling = len(sentence.split()) >= _FEWEST_WORDS and sentence[0] not in "[{"
    subject = sentence if is_telling else task if answer else f"Unfinished: {task}"
    subject = one_line(subject, _LONGEST_SUBJECT)
    body = "" if said.rstrip(".") == subject else shorten(said, _LONGEST_BODY)
    paragraphs = [subject, body, f"Task: {one_line(task, 500)}", printable(evidence)]
    return "\n\n".join(filter(None, paragraphs))
