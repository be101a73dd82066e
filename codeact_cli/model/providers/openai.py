"""OpenAI's Responses, and the choice between that and chat."""

import contextlib
import dataclasses
import hashlib
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import ClassVar

from codeact_cli.config.sections import ModelConfig
from codeact_cli.core.errors import ModelError
from codeact_cli.core.events import Sink
from codeact_cli.core.records import Message, ToolCall
from codeact_cli.core.threads import in_thread
from codeact_cli.model import failures
from codeact_cli.model.http import HttpProvider
from codeact_cli.model.provider import (
    CallPiece,
    Delta,
    Endpoint,
    Json,
    Provider,
    Reasoning,
    Request,
    Sealed,
    Stop,
    StopReason,
    TextPiece,
    Tokens,
    in_order,
)
from codeact_cli.model.providers.chat import Chat

_Change = tuple[type[HttpProvider], str]  # the adapter to go on with, and why
_INCOMPLETE: dict[str, StopReason] = {"max_output_tokens": "length", "content_filter": "refused"}
_LACKS_IT = re.compile(r"(?i)responses api|operation is unsupported|model not supported")


class OpenAI(Provider):
    """Only Responses keeps a model's reasoning, but not every gateway passes it on."""

    def __init__(self, endpoint: Endpoint, config: ModelConfig) -> None:
        super().__init__(endpoint, config)
        is_asked_for = endpoint.model.startswith("responses/")
        is_better = endpoint.is_official and endpoint.row.get("supports_reasoning")
        is_needed = endpoint.row.get("mode") == "responses"
        adapter = Responses if is_asked_for or is_better or is_needed else Chat
        self._adapters: list[Provider] = [adapter(endpoint, config)]  # the last is in use

    def learn(self, row: Json) -> None:
        super().learn(row)
        self._adapters[-1].learn(row)

    @property
    def takes_calls(self) -> bool:
        """OpenAI's reasoning models take them only by Responses, which a gateway may lack."""
        row, is_by_chat = self.endpoint.row, isinstance(self._adapters[-1], Chat)
        is_bound = row.get("litellm_provider") == "openai" and row.get("supports_reasoning")
        return super().takes_calls and not (is_bound and is_by_chat)

    @property
    def signer(self) -> str:
        return self._adapters[-1].signer

    async def open(self, emit: Sink) -> None:
        await self._adapters[-1].open(emit)

    async def list_models(self) -> list[str]:
        return await self._adapters[-1].list_models()

    async def close(self) -> None:
        for adapter in self._adapters:
            await adapter.close()

    async def stream(self, request: Request) -> AsyncGenerator[Delta]:
        adapter = self._adapters[-1]
        try:
            async with contextlib.aclosing(adapter.stream(request)) as deltas:
                async for delta in deltas:
                    yield delta
        except ModelError as error:
            if not (change := self._change_after(error, adapter)):
                raise
            kind, why = change
            self._adapters.append(await in_thread(kind, adapter.endpoint, self.config))
            raise failures.AdjustedError(why) from None

    def _change_after(self, error: ModelError, adapter: Provider) -> _Change | None:
        if isinstance(adapter, Responses) or "v1/responses" not in str(error):
            return None
        return Responses, "The server asks for Responses."


class Azure(OpenAI):
    """Its v1 interface is OpenAI's. A deployment's name says nothing of its model."""

    def __init__(self, endpoint: Endpoint, config: ModelConfig) -> None:
        address = re.sub(r"/openai(/.*)?$", "", endpoint.address.partition("?")[0]) + "/openai/v1"
        model = f"responses/{endpoint.model.removeprefix('responses/')}"
        super().__init__(dataclasses.replace(endpoint, address=address, model=model), config)

    @property
    def takes_calls(self) -> bool:
        return True

    def _change_after(self, error: ModelError, adapter: Provider) -> _Change | None:
        says_so = isinstance(error, failures.RefusedRequestError) and _LACKS_IT.search(str(error))
        lacks_it = says_so or isinstance(error, failures.NoSuchPathError)
        if isinstance(adapter, Chat) or not lacks_it:
            return None
        return Chat, "The deployment takes only chat."


class Responses(HttpProvider):
    path = "/responses"
    optional_fields: ClassVar[dict[str, str | None]] = {
        "temperature": "--temperature",
        "reasoning.summary": None,  # only organisations that OpenAI has verified get one
        "reasoning.effort": "--effort",
        "prompt_cache_key": None,
        "include": None,
        "reasoning": None,
    }

    def __init__(self, endpoint: Endpoint, config: ModelConfig) -> None:
        model = endpoint.model.removeprefix("responses/")
        super().__init__(dataclasses.replace(endpoint, model=model), config)

    @property
    def signer(self) -> str:
        return "openai/responses"

    @property
    def temperature(self) -> float | None:
        reasons = self.endpoint.row.get("supports_reasoning") and self.effort != "none"
        return None if reasons else super().temperature

    def encode(self, request: Request) -> Json:
        system = "\n\n".join(m.text for m in request.messages if m.role == "system")
        others = (message for message in request.messages if message.role != "system")
        row = self.endpoint.row
        reasons = self.effort or not row or row.get("supports_reasoning")
        reasoning = {"summary": "auto", **({"effort": self.effort} if self.effort else {})}
        tools = [{"type": "function", **each, "strict": False} for each in request.functions]
        cache_key = hashlib.sha256(system.encode(errors="replace")).hexdigest()[:32]
        return {
            "model": self.endpoint.model,
            "stream": True,
            "store": False,  # or OpenAI keeps the conversation for thirty days
            "max_output_tokens": self.config.max_tokens,
            "temperature": self.temperature,
            "reasoning": reasoning if reasons else None,
            "include": ["reasoning.encrypted_content"] if reasons else None,
            "prompt_cache_key": cache_key if system else None,
            "tools": tools or None,
            "instructions": system or None,
            "input": [item for message in others for item in _items(message, request)],
        }

    async def decode(self, events: AsyncIterator[str], request: Request) -> AsyncGenerator[Delta]:
        reader = _EventReader(self.endpoint, self.config.max_tokens)
        async for data in events:
            event = {"type": "done"} if data == "[DONE]" else json.loads(data)  # from gateways
            if event.get("type") in ("keepalive", "ping", "response.in_progress"):
                request.on_ping()
            for delta in reader.read(event):
                yield delta


def _items(message: Message, request: Request) -> Iterator[Json]:
    if message.role == "tool":
        yield {"type": "function_call_output", "call_id": message.call_id, "output": message.text}
    elif message.role == "user":
        urls = [request.images[path].url for path in message.images]
        images = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in urls]
        content = [*images, {"type": "input_text", "text": message.text}]
        yield {"type": "message", "role": "user", "content": content}
    else:
        yield from _reply_items(message)


def _reply_items(reply: Message) -> Iterator[Json]:
    head: Json = {"type": "message"}  # with the phase of the text that follows, if it has one
    for part in in_order(reply):
        match part:
            case str():
                content = [{"type": "output_text", "text": part, "annotations": []}]
                yield {**head, "role": "assistant", "content": content}
            case ToolCall(id, name, arguments):
                yield {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}
            case {"type": "message"}:
                head = part
            case {"type": "reasoning"}:
                yield part


class _EventReader:
    """Turns the events of one reply into deltas."""

    def __init__(self, endpoint: Endpoint, max_tokens: int | None) -> None:
        self._endpoint = endpoint
        self._max_tokens = max_tokens
        self._head: Json = {}  # of the message that is being written
        self._has_refused = False
        self._streamed_calls: set[object] = set()

    def read(self, event: Json) -> Iterator[Delta]:
        key, text = event.get("output_index"), event.get("delta")
        match event.get("type", "error" if "error" in event else "").removeprefix("response."):
            case "output_text.delta" if text:
                yield TextPiece(text)
            case "reasoning_summary_text.delta" | "reasoning_text.delta" if text:
                yield Reasoning(text)
            case "reasoning_summary_part.done":
                yield Reasoning("\n")
            case "refusal.delta" | "refusal.done":
                self._has_refused = True
            case "function_call_arguments.delta" if text:
                self._streamed_calls.add(key)
                yield CallPiece(key, arguments=text)
            case "output_item.added":
                yield from self._open(key, event["item"])
            case "output_item.done":
                yield from self._close(key, event["item"])
            case "completed" | "incomplete" | "failed" as status:
                yield from self._end(status, event["response"])
            case "error":
                raise failures.reported_in_stream(self._endpoint, event.get("error") or event)

    def _open(self, key: object, item: Json) -> Iterator[Delta]:
        if item["type"] == "reasoning":
            yield Reasoning()
        elif item["type"] == "function_call":
            yield CallPiece(key, item["call_id"], item["name"])
        elif item["type"] == "message":
            if self._head:
                yield TextPiece("\n")  # or a fence that opens this message would join the last line
            self._head = {"type": "message", **_phase(item)}
            yield Sealed(self._head)

    def _close(self, key: object, item: Json) -> Iterator[Delta]:
        if item["type"] == "reasoning" and item.get("encrypted_content"):  # an id alone gives 404
            kept = {name: item[name] for name in ("type", "id", "encrypted_content")}
            yield Sealed({**kept, "summary": item.get("summary") or []})
        elif item["type"] == "function_call" and key not in self._streamed_calls:
            yield CallPiece(key, arguments=item["arguments"])
        elif item["type"] == "message":
            self._head.update(_phase(item))

    def _end(self, status: str, response: Json) -> Iterator[Delta]:
        if usage := response.get("usage"):
            details = usage.get("input_tokens_details") or {}
            yield Tokens(
                int(usage["input_tokens"]),
                int(usage["output_tokens"]),
                int(details.get("cached_tokens") or 0),
                int(details.get("cache_write_tokens") or 0),
                tier=response.get("service_tier") or "",
            )
        if status == "failed" or response.get("error"):
            raise failures.reported_in_stream(self._endpoint, response.get("error"))
        if status == response.get("status", status) == "completed":
            # Ollama calls a reply completed even where the limit cut it.
            is_cut = usage and usage["output_tokens"] == self._max_tokens
            yield Stop("refused" if self._has_refused else "length" if is_cut else "end")
            return
        reason = (response.get("incomplete_details") or {}).get("reason")
        if reason not in _INCOMPLETE:
            raise failures.bad_ending(reason or response.get("status"))
        yield Stop(_INCOMPLETE[reason])


def _phase(item: Json) -> Json:
    return {"phase": item["phase"]} if item.get("phase") else {}
