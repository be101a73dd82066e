"""`llm()` and `agent()`: code hands work to the model."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from codeact_cli.agent import prompts
from codeact_cli.agent.limits import Budget
from codeact_cli.agent.reading import whole_text
from codeact_cli.agent.tool import Tool
from codeact_cli.config.sections import AgentConfig
from codeact_cli.core.events import Sink
from codeact_cli.core.records import Message, Result
from codeact_cli.model.model import Model
from codeact_cli.portable import exact_json
from codeact_cli.portable.jsonable import jsonable

_CALLS_AT_ONCE = 16
_TRIES_FOR_A_SCHEMA = 3
_ABOUT_LLM = "Return a model's reply to this text alone or, given a JSON Schema, a value that fits."
_LLM_PARAMETERS = {
    "type": "object",
    "properties": {"prompt": {"type": "string"}, "schema": {"type": "object"}},
    "required": ["prompt"],
}


class Delegation:
    """One serves a session and all its sub-agents, so that its limits hold for them together."""

    def __init__(
        self, config: AgentConfig, model: Callable[[], Model], budget: Budget, emit: Sink
    ) -> None:
        self._config = config
        self._model = model
        self._budget = budget
        self._emit = emit
        self._calls: Counter[str] = Counter()
        self._at_once = asyncio.Semaphore(_CALLS_AT_ONCE)

    def start_turn(self) -> None:
        self._calls.clear()

    def tools(self, ask_sub_agent: Callable[[str], Awaitable[Result]]) -> list[Tool]:
        """These have no timeout, since the session's own limits bound them."""

        async def delegate(task: str) -> Any:
            self._count("agent", self._config.max_agents, "--max-agents")
            return _answer_of(await ask_sub_agent(task))

        llm = Tool("llm", _ABOUT_LLM, _LLM_PARAMETERS, self._llm)
        about = "Have a fresh agent do a task on the same files, and return its answer."
        agent = Tool.of_text("agent", "task", about, delegate)
        return [llm, agent]

    async def _llm(self, arguments: dict[str, Any]) -> Any:
        prompt, schema = arguments.pop("prompt"), arguments.pop("schema", None)
        if arguments or not isinstance(prompt, str) or not isinstance(schema, dict | None):
            raise TypeError("it takes a string, `prompt`, and may take a dict, `schema`")
        if schema is None:
            return await self._ask([Message("user", prompt)])
        return await self._ask_for_value(prompt, exact_json.dumps(jsonable(schema)))

    async def _ask_for_value(self, prompt: str, schema_text: str) -> Any:
        from codeact_cli.agent.json_schema import Schema  # jsonschema is slow to import

        schema = Schema(schema_text, "The schema")
        asked = [Message("user", prompts.remark("llm_schema", prompt=prompt, schema=schema.text))]
        for _ in range(_TRIES_FOR_A_SCHEMA):
            value, errors = schema.read(reply := await self._ask(asked))
            if not errors:
                return value
            mismatch = prompts.remark("schema_mismatch", errors=errors)
            asked += [Message("assistant", reply), Message("user", mismatch)]
        raise ValueError(f"{_TRIES_FOR_A_SCHEMA} replies did not match the schema. {errors}")

    async def _ask(self, messages: list[Message]) -> str:
        self._count("llm", self._config.max_llm_calls, "--max-llm-calls")
        async with self._at_once:
            return await whole_text(self._model(), messages, self._budget, self._emit)

    def _count(self, name: str, most: int, flag: str) -> None:
        if self._calls[name] >= most:
            raise RuntimeError(f"a turn may call it {most:,} times ({flag})")
        self._calls[name] += 1


def _answer_of(result: Result) -> Any:
    if result.status != "answered" or not result.answer:
        said = f" It said: {result.answer.text}" if result.answer else ""
        raise RuntimeError(f"{result.reason}{said}")
    return result.answer.value
