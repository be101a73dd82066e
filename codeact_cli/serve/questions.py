"""Puts to a client the questions that the server's own options call for.

New hosts, imports, installs and commits are never asked about: a yes would widen those options.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from codeact_cli.core import questions
from codeact_cli.core.errors import UsageError
from codeact_cli.core.questions import User
from codeact_cli.serve.shapes import Answer, Question


@dataclass(frozen=True)
class _Open:
    question: Question
    answer: asyncio.Future[Answer]


class Questions(User):
    def __init__(self, announce: Callable[[dict[str, Any]], None]) -> None:
        self._announce = announce
        self._open: dict[str, _Open] = {}

    @property
    def waiting(self) -> list[Question]:
        return [each.question for each in self._open.values() if not each.answer.done()]

    def answer(self, given: Answer) -> None:
        """Without an id, it is for the only question that waits."""
        fitting = [question for question in self.waiting if given.id in (None, question.id)]
        if not fitting:
            raise LookupError("No such question waits. GET /sessions/ID shows those that do.")
        if fitting[1:]:
            raise UsageError("Several questions wait. Give the `id` of the one that this answers.")
        if given.answer not in fitting[0].choices:
            raise UsageError(f"The answer must be one of {', '.join(fitting[0].choices)}.")
        if given.answer == "amend" and not given.text.strip():
            raise UsageError("An amendment needs `text`, which says what should change.")
        self._open[fitting[0].id].answer.set_result(given)

    async def ask(self, asked: questions.Question) -> questions.Decision:
        if asked.widens:
            return await super().ask(asked)
        shown = Question.model_validate(
            {
                "id": asked.id,
                "kind": asked.kind,
                "text": asked.subject or asked.text,
                "language": asked.action.language if asked.action else None,
                "choices": [choice.name for choice in asked.choices if choice.name != "edit"],
            }
        )
        given = await self._wait_for_answer(shown)
        return questions.Decision(given.answer, given.text)

    async def _wait_for_answer(self, question: Question) -> Answer:
        asked = self._open[question.id] = _Open(question, asyncio.Future())
        try:
            self._announce({"type": "question", **question.model_dump()})
            return await asked.answer
        finally:
            del self._open[question.id]
