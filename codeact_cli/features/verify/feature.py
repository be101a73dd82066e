"""Verifies each answer that comes with a change to the code, and offers /verify."""

from __future__ import annotations

import asyncio
import functools
from typing import TYPE_CHECKING

from codeact_cli.agent.participant import Rejection, Step
from codeact_cli.core.errors import LimitError
from codeact_cli.core.events import Verified
from codeact_cli.core.evidence import Evidence
from codeact_cli.core.records import Answer
from codeact_cli.core.text import listed, shorten
from codeact_cli.core.threads import in_thread
from codeact_cli.session.command import Command
from codeact_cli.session.feature import Feature
from codeact_cli.workspace.changes import Change, net

if TYPE_CHECKING:  # Most of this feature is imported only once a turn has changed a file.
    from codeact_cli.agent.loop import Turn
    from codeact_cli.features.verify.verifier import Verifier

_FAILURES_SHOWN = 3
_SENT_BACK = "The change breaks or removes tests."
_MEND = (
    "codeact ran the tests in a fresh sandbox, with and without your change. Mend the cause, and "
    "weaken no test. If the task itself calls for this, say so in your answer."
)


class Verify(Feature):
    _turn: Turn
    _earlier = 0  # how many changes the journal had before the turn
    _last: tuple[list[Change], Evidence] | None = None  # that this turn has verified
    _has_sent_back = False

    def for_sub_agent(self) -> Verify:
        return Verify(self.context)

    def commands(self) -> list[Command]:
        summary = "Test the uncommitted changes, or all since a commit, against the old files."
        return [Command("verify", "[REF]", summary, self._on_demand)]

    async def before_work(self, turn: Turn) -> None:
        self._turn, self._earlier = turn, len(self._changes)
        self._last, self._has_sent_back = None, False

    async def on_answer(self, answer: Answer, step: Step) -> Answer | Rejection:
        config, changes = self.session.config.agent, net(self._changes[self._earlier :])
        policy = config.verify
        # What a sub-agent does to its caller's files is verified with the caller's answer.
        if policy == "never" or self.session.shares_files or not (changes or self._last):
            return answer
        known = self._last[1] if self._last and self._last[0] == changes else None
        try:
            evidence = known or await self._verify(changes, is_asked_for=policy == "strict")
        except asyncio.CancelledError:
            self.emit(Verified.of(Evidence(reasons=["it was interrupted"])))
            self._turn.answer = answer if policy == "auto" else None
            raise
        if not (evidence or self._last):
            return answer
        self._last = changes, (evidence := evidence or Evidence())
        self.emit(Verified.of(evidence))

        is_last_step = step.number % config.max_steps == 0
        may_send_back = not (known if policy == "strict" else self._has_sent_back or is_last_step)
        if evidence.is_bad and may_send_back:
            self._has_sent_back = True
            return Rejection(_for_model(evidence))
        if policy == "strict" and (evidence.is_bad or not evidence.is_complete):
            cause = "; ".join(evidence.reasons) or "tests are broken or removed"
            raise LimitError(f"Under --verify strict the answer does not count: {cause}.")
        return answer

    @property
    def _changes(self) -> list[Change]:
        return self.session.sandbox.exchange.copy.journal.changes

    @functools.cached_property
    def _verifier(self) -> Verifier:
        from codeact_cli.features.verify.verifier import Verifier

        return Verifier(self.session)

    async def _verify(self, changes: list[Change], *, is_asked_for: bool) -> Evidence | None:
        """Return None if the change is not one of code."""
        from codeact_cli.features.verify.difference import Difference

        difference = Difference(changes, self.session.sandbox.exchange.copy)
        if difference.is_of_docs_alone:
            return None
        suites = await in_thread(self._verifier.suites)
        if not (suites or difference.has_code or is_asked_for):
            return None
        return await self._verifier.verify(difference, suites)

    async def _on_demand(self, base: str) -> None:
        """Outside a repository, the change is all that the session has done since it was opened."""
        from codeact_cli.features.verify.difference import changes_since

        async with self.session.between_turns(may_stop=True):
            sandbox = self.session.sandbox
            await sandbox.refresh()
            has_git = sandbox.exchange.copy.outer or "" in sandbox.survey.repositories
            if base or has_git:
                changes = await changes_since(base or "HEAD", sandbox)
            else:
                changes = net(self._changes)
            self.emit(Verified.of(await self._verify(changes, is_asked_for=True) or Evidence()))


def _for_model(evidence: Evidence) -> str:
    lists = {"Broken": evidence.broken, "Removed or newly skipped": evidence.removed}
    lines = [f"{title}: {listed(names, 30)}" for title, names in lists.items() if names]
    # Tests that fail for one reason, as in a file that does not load, have one message.
    first_with: dict[str, str] = {}
    for name, text in zip(evidence.broken, evidence.messages, strict=True):
        first_with.setdefault(text, name)
    shown = [(name, text.strip()) for text, name in first_with.items() if text.strip()]
    lines += [f"\n{name}:\n{shorten(text, 1500)}" for name, text in shown[:_FAILURES_SHOWN]]
    return "\n".join([_SENT_BACK, *lines, "", _MEND])
