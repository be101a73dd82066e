"""Puts to a client the questions that the server's own options call for.

New hosts, imports, installs and commits are never asked about: a yes would widen those options.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from codeact_cli.core.errors import UsageError
from codeact_cli.core.questions import Choice, Decision, Question, User
from codeact_cli.serve.shapes import NewAnswer, OpenQuestion


@dataclass(frozen=True)
class _Waiting:
    shown: OpenQuestion
    choices: dict[str, Choice]
    decision: asyncio.Future[Decision]


class OpenQuestions(User):
    def __init__(self, announce: Callable[[dict[str, Any]], None]) -> None:
        self._announce = announce
        self._by_id: dict[str, _Waiting] = {}

    @property
    def waiting(self) -> list[OpenQuestion]:
        return [each.shown for each in self._by_id.values() if not each.decision.done()]

    def answer(self, given: NewAnswer) -> None:
        """An answer without an id is for the only question that waits."""
        fitting = [self._by_id[each.id] for each in self.waiting if given.id in (None, each.id)]
        if not fitting:
            raise LookupError("No such question waits. GET /sessions/ID shows those that do.")
        if len(fitting) > 1:
            raise UsageError("Several questions wait. Give the `id` of the one that this answers.")
        (question,) = fitting
        if not (choice := question.choices.get(given.answer)):
            raise UsageError(f"The answer must be one of {', '.join(question.choices)}.")
        if choice.needs_words and not given.text.strip():
            raise UsageError(f"That answer needs `text`. {choice.asks_for_words}".strip())
        question.decision.set_result(Decision(given.answer, given.text))

    async def ask(self, question: Question) -> Decision:
        if question.widens:
            return await super().ask(question)
        # Edited code would be the client's own, which `serve` does not run.
        choices = {choice.name: choice for choice in question.choices if choice.name != "edit"}
        shown = OpenQuestion(
            id=question.id,
            kind=question.kind,
            question=question.text,
            text=question.subject or question.text,
            language=question.action.language if question.action else None,
            choices=list(choices),
        )
        waiting = self._by_id[question.id] = _Waiting(shown, choices, asyncio.Future())
        try:
            self._announce({"type": "question", **shown.model_dump()})
            return await waiting.decision
        finally:
            del self._by_id[question.id]
