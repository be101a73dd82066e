"""Anthropic's Messages."""

import itertools
import json
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import ClassVar

from codeact_cli.core.errors import UsageError
from codeact_cli.core.records import Message, ToolCall
from codeact_cli.model import failures
from codeact_cli.model.http import HttpProvider
from codeact_cli.model.provider import (
    CallPiece,
    Delta,
    Json,
    Reasoning,
    Request,
    Sealed,
    Stop,
    StopReason,
    TextPiece,
    Tokens,
    in_order,
    parsed_headers,
)

_STOPS: dict[str | None, StopReason] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "tool",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refused",
}
_UNLISTED_LIMIT = 32_000
# The tokens that each effort may think for, on models that take a budget.
_BUDGETS = {"low": 2048, "medium": 8192, "high": 16_384, "xhigh": 24_576, "max": 32_000}
_LEAST_BUDGET = 1024
_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}


class Anthropic(HttpProvider):
    path = "/v1/messages"
    optional_fields: ClassVar[dict[str, str | None]] = {
        "temperature": "--temperature",
        "output_config.effort": "--effort",
        "output_config": "--effort",
        "thinking.display": None,
        "thinking": None,
    }

    def base_of(self, address: str) -> str:
        return address.removesuffix("/messages").removesuffix("/v1")

    def headers(self) -> dict[str, str]:
        own, key = {"anthropic-version": "2023-06-01"}, self.endpoint.key
        if workspace := os.getenv("ANTHROPIC_WORKSPACE_ID", "").strip():
            own["anthropic-workspace-id"] = workspace
        # These may hold a login, so they go only where the key of Anthropic's variables does.
        if (key and self.endpoint.key_source.startswith("ANTHROPIC_")) or not self.config.api_base:
            own |= parsed_headers(os.getenv("ANTHROPIC_CUSTOM_HEADERS", "").split("\n"))
        if not all(each.isascii() and each.isprintable() for pair in own.items() for each in pair):
            raise UsageError("ANTHROPIC_CUSTOM_HEADERS must hold lines of `NAME: VALUE`, in ASCII.")
        if key and self.endpoint.key_source != "ANTHROPIC_AUTH_TOKEN":
            return {"x-api-key": key, **own}
        return {**super().headers(), **own}

    async def describe(self) -> Json:
        about = await self.connection.fetch(f"/v1/models/{self.endpoint.model}") or {}
        if "max_input_tokens" not in about:  # A gateway may pass on only the list.
            listed = (await self.connection.fetch("/v1/models"))["data"]
            (about,) = (each for each in listed if each["id"] == self.endpoint.model)
        able = about.get("capabilities") or {}
        kinds = able.get("thinking", {}).get("types", {})

        def has(ability: Json | None) -> bool:
            return (ability or {}).get("supported", True) is True

        return {
            "max_input_tokens": int(about["max_input_tokens"]),
            "max_output_tokens": int(about.get("max_tokens") or _UNLISTED_LIMIT),
            "supports_vision": has(able.get("image_input")),
            "supports_output_config": has(able.get("effort")),
            "supports_adaptive_thinking": has(kinds.get("adaptive")),
        }

    @property
    def signer(self) -> str:
        return "anthropic"

    @property
    def temperature(self) -> float | None:
        """Thinking allows none, so one that the model takes turns off thinking not asked for."""
        return None if self.effort in _BUDGETS else super().temperature

    def encode(self, request: Request) -> Json:
        system = [_text(m.text) for m in request.messages if m.role == "system"]
        others = (message for message in request.messages if message.role != "system")
        messages: list[Json] = [
            {"role": role, "content": [block for said in run for block in _blocks(said, request)]}
            for role, run in itertools.groupby(others, _role)
        ]
        if system:  # a call without one is never continued, and writing to the cache costs extra
            # A mark looks back only twenty blocks, so the end of the last request gets one too.
            asked = [message["content"] for message in messages if message["role"] == "user"]
            for blocks in (system, *asked[-2:]):
                blocks[-1].update(_CACHE_MARK)
        tools = [
            {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]}
            for f in request.functions
        ]
        most = self.endpoint.row.get("max_output_tokens")
        limit = self.config.max_tokens or most or _UNLISTED_LIMIT
        limit = min(limit, most or limit)
        return {
            "model": self.endpoint.model,
            "max_tokens": limit,
            "stream": True,
            "temperature": self.temperature,
            **self._thinking(limit),
            "tools": tools or None,
            "system": system or None,
            "messages": messages,
        }

    def _thinking(self, limit: int) -> Json:
        row, effort = self.endpoint.row, self.effort
        if not row and self.endpoint.model.startswith("claude-"):  # newer than the catalog
            row = {"supports_adaptive_thinking": True, "supports_output_config": True}
        fields: Json = {}
        if effort and row.get("supports_output_config"):
            fields["output_config"] = {"effort": effort if effort in _BUDGETS else "low"}
        budget = min(_BUDGETS.get(effort or "", 0), limit // 2)
        if row.get("supports_adaptive_thinking"):
            if self.temperature is None:
                fields["thinking"] = {"type": "adaptive", "display": "summarized"}
        elif budget >= _LEAST_BUDGET:
            fields["thinking"] = {"type": "enabled", "budget_tokens": budget}
        return fields

    async def decode(self, events: AsyncIterator[str], request: Request) -> AsyncGenerator[Delta]:
        usage: Json = {}
        reason: str | None = None
        details: Json = {}  # of a refusal
        thinking: Json = {}  # the block that is being written
        async for data in events:
            match event := json.loads(data):
                case {"type": "ping"}:
                    request.on_ping()
                case {"type": "error"}:
                    raise failures.reported_in_stream(self.endpoint, event.get("error"))
                case {"type": "message_start" | "message_delta"}:
                    counts = event.get("message", event).get("usage") or {}
                    usage.update({key: n for key, n in counts.items() if n is not None})
                    reason = event.get("delta", {}).get("stop_reason") or reason
                    details = event.get("delta", {}).get("stop_details") or details
                    yield _tokens(usage)
                case {"type": "message_stop"}:
                    if reason not in _STOPS:
                        raise failures.bad_ending(reason or "no reason")
                    why = filter(None, map(details.get, ("category", "explanation")))
                    yield Stop(_STOPS[reason], detail=": ".join(why))
                case _:
                    for delta in _read_block(event, thinking):
                        yield delta


def _read_block(event: Json, thinking: Json) -> Iterator[Delta]:
    match event.get("content_block") or event.get("delta") or event:
        case {"type": "text" | "text_delta", "text": text} if text:
            yield TextPiece(text)
        case {"type": "thinking" | "redacted_thinking"} as block:
            thinking.update(block)
            yield Reasoning()
        case {"type": "thinking_delta", "thinking": text} if text:
            thinking["thinking"] += text
            yield Reasoning(text)
        case {"type": "signature_delta", "signature": signature}:
            thinking["signature"] = (thinking.get("signature") or "") + signature
        case {"type": "content_block_stop"}:
            if thinking.get("signature") or thinking.get("data"):
                yield Sealed(dict(thinking))
            thinking.clear()
        case {"type": "tool_use", "id": id, "name": name}:
            yield CallPiece(event["index"], id, name)
        case {"type": "input_json_delta", "partial_json": arguments} if arguments:
            yield CallPiece(event["index"], arguments=arguments)


def _tokens(usage: Json) -> Tokens:
    fresh, read, written, output = (
        int(usage.get(f"{kind}_tokens", 0))
        for kind in ("input", "cache_read_input", "cache_creation_input", "output")
    )
    return Tokens(fresh + read + written, output, read, written)


def _role(message: Message) -> str:
    return "assistant" if message.role == "assistant" else "user"


def _blocks(message: Message, request: Request) -> list[Json]:
    if message.role == "tool":
        answered = _call_id(message.call_id)
        return [{"type": "tool_result", "tool_use_id": answered, "content": message.text}]
    blocks: list[Json] = [
        {"type": "image", "source": {"type": "base64", **request.images[path]._asdict()}}
        for path in message.images
    ]
    for part in in_order(message):
        match part:
            case str():
                blocks.append(_text(part))
            case ToolCall(id, name, arguments):
                given = json.loads(arguments)
                blocks.append(
                    {"type": "tool_use", "id": _call_id(id), "name": name, "input": given}
                )
            case _:
                blocks.append(part)
    return blocks or [_text("")]


def _text(text: str) -> Json:
    return {"type": "text", "text": text if text.strip() else "(empty)"}  # which is refused


def _call_id(given: str) -> str:
    """Another provider's may hold characters that are refused here."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", given)
