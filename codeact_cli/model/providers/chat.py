"""OpenAI's chat completions, which most servers speak, each with an accent."""

import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Any, ClassVar

from codeact_cli.config.sections import ModelConfig
from codeact_cli.core.records import Message
from codeact_cli.model import failures
from codeact_cli.model.http import HttpProvider
from codeact_cli.model.provider import (
    CallPiece,
    Delta,
    Endpoint,
    Json,
    Reasoning,
    Request,
    Sealed,
    Stop,
    StopReason,
    TextPiece,
    Tokens,
)

_ENDS = ("stop", "end", "end_turn", "eos", "eos_token", "stop_sequence", "complete", "completed")
_STOPS: dict[str, StopReason] = {
    **dict.fromkeys(_ENDS, "end"),
    **dict.fromkeys(["tool_calls", "function_call", "tool_use"], "tool"),
    **dict.fromkeys(["length", "max_tokens", "model_length"], "length"),
    **dict.fromkeys(["content_filter", "refusal", "safety", "recitation", "sensitive"], "refused"),
}
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_UNWANTED_REASONING = re.compile(r"\breasoning(_content)?\b(?!.*passed back)")
_UNWANTED_MARKS = re.compile(r"(?i)cache|content.{,40}(string|array|list)")
_OPENROUTERS_RATES = {
    "prompt": "input_cost_per_token",
    "completion": "output_cost_per_token",
    "input_cache_read": "cache_read_input_token_cost",
    "input_cache_write": "cache_creation_input_token_cost",
}
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class Chat(HttpProvider):
    path = "/chat/completions"
    optional_fields: ClassVar[dict[str, str | None]] = {
        "stream_options": None,
        "stream_options.include_usage": None,
        "temperature": "--temperature",
        "reasoning_effort": "--effort",
    }

    def __init__(self, endpoint: Endpoint, config: ModelConfig) -> None:
        super().__init__(endpoint, config)
        # OpenAI's own newer models refuse the older name; many other servers know only that one.
        is_openai = endpoint.provider == "openai" and endpoint.is_official
        self._limit_field = "max_completion_tokens" if is_openai else "max_tokens"
        self._takes_reasoning = self._takes_cache_marks = True

    async def list_models(self) -> list[str]:
        match await self.connection.fetch("/models"):
            case {"data": list(listed)}:
                names = (each.get("id") for each in listed if isinstance(each, dict))
                return [name for name in names if isinstance(name, str)]
        return []

    def encode(self, request: Request) -> Json:
        body = encode_chat(self.endpoint, request, self._takes_cache_marks)
        for message in [] if self._takes_reasoning else body["messages"]:
            for field in _REASONING_FIELDS:
                message.pop(field, None)
        return {
            "model": self.endpoint.model,
            **body,
            "temperature": self.temperature,
            "reasoning_effort": self.effort,
            self._limit_field: self.config.max_tokens,
        }

    def adjust(self, refusal: failures.RefusedRequestError, sent: Json) -> None:
        if "max_tokens" in sent and "max_completion_tokens" in refusal.cause:
            self._limit_field = "max_completion_tokens"
            raise failures.AdjustedError("max_tokens becomes max_completion_tokens")
        has_reasoning = any(message.keys() & _REASONING_FIELDS for message in sent["messages"])
        if has_reasoning and _UNWANTED_REASONING.search(refusal.cause):
            self._takes_reasoning = False
            raise failures.AdjustedError("The server sends reasoning, but does not take it back.")
        has_marks = '"cache_control":' in json.dumps(sent["messages"][0])
        if has_marks and _UNWANTED_MARKS.search(refusal.cause):
            self._takes_cache_marks = False
            raise failures.AdjustedError(f"{refusal.cause}. Going on with no cache.", is_news=True)
        if "v1/responses" not in refusal.cause:  # which names the effort, but is not about it
            super().adjust(refusal, sent)

    async def decode(self, events: AsyncIterator[str], request: Request) -> AsyncGenerator[Delta]:
        reader = ChunkReader(self.endpoint)
        async for data in events:
            for delta in reader.end() if data == "[DONE]" else reader.read(json.loads(data)):
                yield delta


class OpenRouter(Chat):
    async def describe(self) -> Json:
        listed = (await self.connection.fetch("/models"))["data"]
        (about,) = (each for each in listed if each["id"] == self.endpoint.model)
        inputs = (about.get("architecture") or {}).get("input_modalities") or ()
        rates = {
            ours: max(float(rate), 0)
            for theirs, ours in _OPENROUTERS_RATES.items()
            if (rate := (about.get("pricing") or {}).get(theirs))
        }
        return {
            "max_input_tokens": int(about["context_length"]),
            "supports_vision": "image" in inputs,
            "supports_function_calling": "tools" in (about.get("supported_parameters") or ()),
            **rates,
        }

    def encode(self, request: Request) -> Json:
        reasoning = {"effort": self.effort} if self.effort else None
        return {**super().encode(request), "reasoning_effort": None, "reasoning": reasoning}


class Gemini(Chat):
    def base_of(self, address: str) -> str:
        """Its compatible interface lies below its own, which is the one that people know."""
        return re.sub(r"/v1beta$", "/v1beta/openai", super().base_of(address))


class HuggingFace(Chat):
    def base_of(self, address: str) -> str:
        """The address of an Inference Endpoint is published without its /v1."""
        is_whole = address.endswith(("/v1", self.path))
        return super().base_of(address) if is_whole else f"{address}/v1"

    def encode(self, request: Request) -> Json:
        """litellm names a model at one host as HOST/OWNER/MODEL; the router, OWNER/MODEL:HOST."""
        host, _, model = self.endpoint.model.partition("/")
        return super().encode(request) | ({"model": f"{model}:{host}"} if "/" in model else {})


def encode_chat(endpoint: Endpoint, request: Request, may_mark: bool = True) -> Json:
    messages = [_encode_message(endpoint, message, request) for message in request.messages]
    if may_mark and "claude" in endpoint.model.lower() and messages[0]["role"] == "system":
        for message in (messages[0], messages[-1]):
            if isinstance(message["content"], str):
                message["content"] = [{"type": "text", "text": message["content"]}]
            message["content"][-1]["cache_control"] = {"type": "ephemeral"}
    return {
        "messages": messages,
        "tools": [{"type": "function", "function": each} for each in request.functions] or None,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def _encode_message(endpoint: Endpoint, message: Message, request: Request) -> Json:
    encoded: Json = {"role": message.role, "content": message.text}
    if message.images:
        urls = [request.images[path].url for path in message.images]
        images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        encoded["content"] = [*images, {"type": "text", "text": message.text}]
    if message.call_id:
        encoded["tool_call_id"] = message.call_id
    if message.calls:
        encoded["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in message.calls
        ]
    if message.role == "assistant" and (message.thoughts or message.calls or request.functions):
        _add_reasoning(encoded, endpoint, message, bool(request.functions))
    return encoded


def _add_reasoning(encoded: Json, endpoint: Endpoint, reply: Message, offers_tools: bool) -> None:
    """Each kind goes back in the field that it came in. See `ChunkReader` for the blocks."""
    text = reply.thoughts.text if reply.thoughts else ""
    for block in reply.thoughts.signed_blocks if reply.thoughts else ():
        match block:
            case {"reasoning_details": details}:
                encoded["reasoning_details"] = details
            case {"extra_content": extra, "call": int(index)} if index < len(reply.calls):
                encoded["tool_calls"][index]["extra_content"] = extra
            case {"extra_content": extra, "call": None}:
                encoded["extra_content"] = extra
            case {"field": field} if reply.calls:  # a model that thinks between calls needs it
                encoded[field] = text
            case {"type": "thinking" | "redacted_thinking"} if _is_claude_by_litellm(endpoint):
                encoded.setdefault("thinking_blocks", []).append(dict(block))
    # These two refuse a history without reasoning, even where another model wrote it.
    family = endpoint.model.lower()
    if (endpoint.provider == "deepseek" or family.startswith("deepseek-")) and (
        text or offers_tools
    ):
        encoded["reasoning_content"] = text or " "
    if reply.calls and (endpoint.provider == "gemini" or family.startswith("gemini")):
        encoded["tool_calls"][0].setdefault("extra_content", _UNSIGNED)


def _is_claude_by_litellm(endpoint: Endpoint) -> bool:
    return "claude" in endpoint.model and endpoint.service.adapter.startswith("litellm")


class ChunkReader:
    """Turns the chunks of one reply into deltas."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._stop: StopReason | None = None
        self._has_refused = False
        self._reasoning_field = ""
        self._details: list[Json] = []  # OpenRouter's reasoning
        self._unsigned: list[str] = []  # Claude's, by way of litellm
        self._call_ids: list[str] = []
        self._call_at: dict[Any, int] = {}  # by the server's index, the place in `_call_ids`

    def read(self, chunk: Json) -> Iterator[Delta]:
        choice = (chunk.get("choices") or [{}])[0]
        if usage := chunk.get("usage"):
            yield _tokens(usage, chunk.get("service_tier"))
        if error := chunk.get("error") or choice.get("error"):
            raise failures.reported_in_stream(self._endpoint, error)
        if chunk.get("object") == "error":  # as vLLM says it
            raise failures.reported_in_stream(self._endpoint, chunk)
        delta = choice.get("delta") or {}
        self._has_refused = self._has_refused or bool(delta.get("refusal"))
        yield from self._read_reasoning(delta)
        yield from _read_content(delta.get("content") or "")
        for piece in delta.get("tool_calls") or []:
            yield from self._read_call(piece)
        if reason := choice.get("finish_reason"):
            # Gemini adds to the reason, as in "content_filter: SAFETY".
            if not (stop := _STOPS.get(str(reason).lower().partition(":")[0])):
                raise failures.bad_ending(reason)
            self._stop = self._stop if self._stop in ("length", "refused") else stop
            yield from self.end(is_last=False)

    def end(self, is_last: bool = True) -> Iterator[Delta]:
        """Not every server gives a reason before its [DONE]."""
        if self._details:
            yield Sealed({"reasoning_details": self._details})
            self._details = []
        yield Stop("refused" if self._has_refused else self._stop or "end", is_last)

    def _read_reasoning(self, delta: Json) -> Iterator[Delta]:
        if field := next(filter(delta.get, _REASONING_FIELDS), None):
            is_signed = delta.get("reasoning_details") or delta.get("thinking_blocks")
            if not (self._reasoning_field or is_signed):
                yield Sealed({"field": field})
            self._reasoning_field = field
            yield Reasoning(delta[field])
        if extra := delta.get("extra_content"):
            yield Sealed({"extra_content": extra, "call": None})
        for piece in delta.get("reasoning_details") or []:
            self._add_detail(piece)
        for piece in delta.get("thinking_blocks") or []:
            if piece.get("type") == "redacted_thinking":
                yield Sealed({"type": piece["type"], "data": piece.get("data")})
                continue
            self._unsigned.append(piece.get("thinking") or "")
            if signature := piece.get("signature"):
                thinking, self._unsigned = "".join(self._unsigned), []
                yield Sealed({"type": "thinking", "thinking": thinking, "signature": signature})

    def _add_detail(self, piece: Json) -> None:
        """A signature covers a whole text, so its pieces must be joined before they go back."""
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece["type"])
        last = self._details[-1] if self._details else {}
        is_same = all(last.get(key) == piece.get(key) for key in ("type", "index"))
        if field and is_same and not last.get("signature"):
            text = (last.get(field) or "") + (piece.get(field) or "")
            last.update({key: value for key, value in piece.items() if value}, **{field: text})
        else:
            self._details.append(piece)

    def _read_call(self, piece: Json) -> Iterator[Delta]:
        index, given_id = piece.get("index"), str(piece.get("id") or "")
        place = self._call_at.get(index)
        if place is None or given_id not in ("", self._call_ids[place]):  # some give all index 0
            place = self._call_at[index] = len(self._call_ids)
            self._call_ids.append(given_id)
        function = piece.get("function") or {}
        name, arguments = function.get("name") or "", function.get("arguments") or ""
        if isinstance(arguments, dict):
            arguments = json.dumps(arguments)
        if given_id or name or arguments:
            yield CallPiece(place, given_id, name, arguments)
        if extra := piece.get("extra_content"):
            yield Sealed({"extra_content": extra, "call": place})


def _read_content(content: str | list[Any]) -> Iterator[TextPiece | Reasoning]:
    for part in content if isinstance(content, list) else [content]:
        match part:
            case str(text) | {"type": "text" | "output_text", "text": str(text)}:
                yield from [TextPiece(text)] if text else []
            case {"type": "thinking", "thinking": thought}:
                yield from (Reasoning(each.text) for each in _read_content(thought))
            case {"type": str()}:
                pass  # such as a citation
            case _:
                raise TypeError("its content is not text")


def _tokens(usage: Json, tier: str | None) -> Tokens:
    def count(source: Json, *names: str) -> int:
        return int(next(filter(None, map(source.get, names)), 0))

    details = {**usage, **(usage.get("prompt_tokens_details") or {})}
    read, cost = count(usage, "prompt_tokens"), usage.get("cost")
    return Tokens(
        read,
        # Gemini counts its thinking in the total alone.
        max(count(usage, "completion_tokens"), count(usage, "total_tokens") - read),
        count(details, "cached_tokens", "prompt_cache_hit_tokens"),
        count(details, "cache_write_tokens", "cache_creation_input_tokens"),
        cost if isinstance(cost, int | float) and cost > 0 else None,
        tier or "",
    )
