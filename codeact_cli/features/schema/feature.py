"""Tells the model the schema, and sends back answers that do not match it."""

from pathlib import Path
from typing import TYPE_CHECKING

from codeact_cli.agent.participant import Rejection, Step, with_demand
from codeact_cli.config.sources import read_user_file
from codeact_cli.core.events import Asked
from codeact_cli.core.records import Answer
from codeact_cli.core.threads import in_thread
from codeact_cli.session.context import SessionContext
from codeact_cli.session.feature import Feature

if TYPE_CHECKING:
    from codeact_cli.agent.json_schema import JsonSchema

_DEMAND = (
    "Your answer must be JSON that is valid against this JSON Schema. "
    "Give it to final_answer, or reply with the JSON alone.\n{schema}"
)


class AnswerSchema(Feature):
    """A turn may bring a schema of its own. Its answer must then match the session's too."""

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._of_session: list[JsonSchema] = []
        self._of_turn: list[JsonSchema] = []

    def for_sub_agent(self) -> Feature:
        return AnswerSchema(self.context)  # which has only the schema of its own turn

    async def open(self) -> None:
        if given := self.config.agent.schema:
            self._of_session = [await in_thread(_read, given)]

    async def before_turn(self, asked: Asked) -> Asked:
        self._of_turn = list(self._of_session)
        own = self.session.config.agent.schema
        if own and own != self.config.agent.schema:
            self._of_turn.append(await in_thread(_read, own))
        for schema in self._of_turn:
            asked = with_demand(asked, _DEMAND.format(schema=schema.text))
        return asked

    async def on_answer(self, answer: Answer, step: Step) -> Answer | Rejection:
        for schema in self._of_turn:
            value, errors = schema.read(answer.value)
            if errors:
                return Rejection(schema.mismatch(errors))
            answer = Answer(value, as_json=True)
        return answer


def _read(given: Path | str) -> "JsonSchema":
    from codeact_cli.agent.json_schema import JsonSchema  # jsonschema is slow to import.

    if isinstance(given, str):
        return JsonSchema(given, "--schema")
    return JsonSchema(read_user_file(given), str(given))
