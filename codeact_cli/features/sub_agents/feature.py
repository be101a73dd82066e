"""Offers `llm()` and `agent()`, within limits that a session shares with all its sub-agents."""

import asyncio
import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

from codeact_cli.agent.tool import Tool
from codeact_cli.core.bus import MAIN_AGENT, of_agent
from codeact_cli.core.events import Event, Finished, Verified
from codeact_cli.core.evidence import Evidence
from codeact_cli.core.records import Message, Result
from codeact_cli.core.threads import in_thread, side_by_side
from codeact_cli.portable import exact_json
from codeact_cli.portable.jsonable import jsonable
from codeact_cli.session.context import SessionContext
from codeact_cli.session.feature import Feature
from codeact_cli.workspace.changes import Change, net
from codeact_cli.workspace.diffs import unified

MAX_DEPTH = 2
_CALLS_AT_ONCE = 16
_TRIES_FOR_A_SCHEMA = 3
_INTRODUCTION = (
    "llm(prompt) returns a model's reply, and llm([...]) the replies in order, {at_once} at a "
    "time. It sees only that prompt, of up to {size:,} characters; a turn has {calls:,} calls. "
    "agent(task) returns a sub-agent's answer. Both take schema=JSON_SCHEMA for a checked value. "
    "agent(task, isolated=True) works on its own copy, and gives .answer, .diff, .verified and "
    ".merge(); threads run several at once."
)
_CHARACTERS_PER_TOKEN = 2.5  # with room for the reply
_WITH_SCHEMA = "{prompt}\n\nReply with JSON alone, valid against this JSON Schema:\n{schema}"
_ABOUT_AGENT = (
    "Have a fresh agent do a task on the same files, and return its answer. If it is isolated, it "
    "has its own copy, and the result has .answer, .diff, .verified and .merge()."
)
_ABOUT_MERGE = "What the merge() of an isolated agent's result calls."
_ABOUT_LLM = "Return a model's reply to this text alone, or a list of those for a list of texts."
_LLM_PARAMETERS = {
    "type": "object",
    "properties": {"prompt": {"type": ["string", "array"]}, "schema": {"type": "object"}},
    "required": ["prompt"],
}
_AGENT_PARAMETERS = {
    "type": "object",
    "properties": {
        "task": {"type": "string"},
        "schema": {"type": "object"},
        "isolated": {"type": "boolean", "default": False},
    },
    "required": ["task"],
}


class SubAgents(Feature):
    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._calls: Counter[str] = Counter()  # in this turn of the main agent
        self._at_once = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._attempts: dict[str, list[Change]] = {}  # what each isolated agent changed

    def tools(self) -> list[Tool]:
        """These have no timeout, since the session's own limits bound them."""
        return [
            Tool("llm", _ABOUT_LLM, _LLM_PARAMETERS, self._llm, is_listed=False),
            Tool("agent", _ABOUT_AGENT, _AGENT_PARAMETERS, self._agent, is_listed=False),
            Tool.of_text("_merge", "attempt", _ABOUT_MERGE, self._merge, is_listed=False),
        ]

    async def start(self) -> None:
        self.cleanup.callback(self.session.subscribe(of_agent(MAIN_AGENT, self._follow)))

    def system_prompt(self) -> Iterator[str]:
        if self.session.tools and not self.config.agent.no_python:
            from codeact_cli.agent.compaction import ASSUMED_WINDOW

            window = self.context.sub_model().window or ASSUMED_WINDOW
            size = int(round(window * _CHARACTERS_PER_TOKEN, -3))
            calls = self.config.agent.max_llm_calls
            yield _INTRODUCTION.format(at_once=_CALLS_AT_ONCE, size=size, calls=calls)

    def _follow(self, event: Event) -> None:
        if isinstance(event, Finished):
            self._calls.clear()

    async def _agent(self, arguments: dict[str, Any]) -> Any:
        task, is_isolated = arguments.pop("task"), arguments.pop("isolated", False)
        schema = _schema_in(arguments)
        if not isinstance(task, str):
            raise TypeError("`task` must be a string")
        self._count("agent", self.config.agent.max_agents, "--max-agents")
        if self.session.depth >= MAX_DEPTH:
            raise RuntimeError(f"sub-agents may be nested {MAX_DEPTH} deep. Do this one yourself")
        if is_isolated:
            return await self._attempt(task, schema)
        return _answer_of(await self.session.ask_sub_agent(task, is_cheap=True, schema=schema))

    async def _attempt(self, task: str, schema: str | None) -> dict[str, Any]:
        """Return the fields of guest/worker/stubs.py's `Attempt`."""
        from codeact_cli.features.sub_agents.isolation import isolated_sandbox

        session, evidence = self.session, Evidence(reasons=["no tests were run"])

        def watch(event: Event) -> None:
            nonlocal evidence
            evidence = event.evidence if isinstance(event, Verified) else evidence

        # Its evidence is for its caller to weigh, so even `strict` does not fail it.
        options = {"verify": "never" if self.context.config.agent.verify == "never" else "auto"}
        async with isolated_sandbox(session) as sandbox:
            result = await session.ask_sub_agent(
                task, sandbox, options=options, is_cheap=True, schema=schema, watch=watch
            )
        copy = sandbox.exchange.copy
        changes = [change for change in net(copy.journal.changes) if not change.zone]
        answer, name = _answer_of(result), os.urandom(4).hex()
        self._attempts[name] = changes
        diff = await in_thread(lambda: "".join(f"{x}\n" for x in unified(changes, copy.objects)))
        verified = {**evidence.public_fields(), "ok": not evidence.is_in_doubt}
        return {"id": name, "answer": answer, "diff": diff, "verified": verified}

    async def _merge(self, attempt: str) -> list[str]:
        from codeact_cli.features.sub_agents.isolation import merge

        if attempt not in self._attempts:
            raise RuntimeError("that copy ended with an earlier sandbox. Apply its .diff instead")
        if self.session.sandbox.spec.options.read_only:
            raise PermissionError("the workspace is read-only")
        exchange = self.session.sandbox.exchange
        return await exchange.run(lambda: merge(self._attempts[attempt], exchange.copy))

    async def _llm(self, arguments: dict[str, Any]) -> Any:
        given, schema = arguments.pop("prompt"), _schema_in(arguments)
        prompts = list(given) if isinstance(given, list | tuple) else [given]
        if not all(isinstance(prompt, str) for prompt in prompts):
            raise TypeError("`prompt` must be a string, or a list of strings")
        if (left := self.config.agent.max_llm_calls - self._calls["llm"]) < len(prompts) > 1:
            raise RuntimeError(f"the turn has only {left:,} calls left (--max-llm-calls)")
        asking = (
            self._ask_for_value(prompt, schema) if schema else self._ask([Message("user", prompt)])
            for prompt in prompts
        )
        replies = await side_by_side(*asking)
        return replies[0] if isinstance(given, str) else replies

    async def _ask_for_value(self, prompt: str, schema_text: str) -> Any:
        from codeact_cli.agent.json_schema import JsonSchema  # jsonschema is slow to import.

        schema = JsonSchema(schema_text, "The schema")
        asked = [Message("user", _WITH_SCHEMA.format(prompt=prompt, schema=schema.text))]
        for _ in range(_TRIES_FOR_A_SCHEMA):
            value, errors = schema.read(reply := await self._ask(asked))
            if not errors:
                return value
            asked += [Message("assistant", reply), Message("user", schema.mismatch(errors))]
        raise ValueError(f"{_TRIES_FOR_A_SCHEMA} replies did not match the schema. {errors}")

    async def _ask(self, messages: list[Message]) -> str:
        from codeact_cli.agent.reply_reading import (
            whole_text,  # It would delay the sandbox's start.
        )

        context = self.context
        self._count("llm", self.config.agent.max_llm_calls, "--max-llm-calls")
        async with self._at_once:
            return await whole_text(context.sub_model(), messages, context.budget, context.emit)

    def _count(self, name: str, most: int, flag: str) -> None:
        if self._calls[name] >= most:
            raise RuntimeError(f"a turn may call it {most:,} times ({flag})")
        self._calls[name] += 1


def _schema_in(arguments: dict[str, Any]) -> str | None:
    schema = arguments.pop("schema", None)
    if arguments or not isinstance(schema, dict | None):
        raise TypeError("`schema` must be a dict, and no other argument is known")
    return None if schema is None else exact_json.dumps(jsonable(schema))


def _answer_of(result: Result) -> Any:
    if result.status != "answered" or not result.answer:
        said = f" It said: {result.answer.text}" if result.answer else ""
        raise RuntimeError(f"{result.reason}{said}")
    return result.answer.value
