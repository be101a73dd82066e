"""Ollama's own /api/chat. Its OpenAI-compatible one cannot be given the size of the context."""

import contextlib
import dataclasses
import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import ClassVar
from urllib.parse import urlsplit

from codeact_cli.core.errors import ModelError
from codeact_cli.core.events import Sink
from codeact_cli.core.records import Message
from codeact_cli.model import failures
from codeact_cli.model.http import HttpProvider
from codeact_cli.model.provider import (
    CallPiece,
    Delta,
    Json,
    Reasoning,
    Request,
    Stop,
    StopReason,
    TextPiece,
    Tokens,
)

# Ollama's own default, 4,096, is too small for an agent; a model's maximum can take all memory.
_WINDOW = 16_384
_STOPS: dict[str, StopReason] = {"stop": "end", "length": "length"}
_THINK = {"none": False, "minimal": "low", "xhigh": "high", "max": "high"}
_OUTSIDE_OPTIONS = ("options", "think", "format", "keep_alive", "truncate", "shift")


class Ollama(HttpProvider):
    path = "/api/chat"
    streams_lines = True
    optional_fields: ClassVar[dict[str, str | None]] = {"think": "--effort"}
    _thinks = False

    def base_of(self, address: str) -> str:
        address = super().base_of(address).removesuffix("/v1")
        if "://" in address:
            return address
        port = "" if ":" in urlsplit(f"//{address}").netloc else ":11434"
        return f"http://{address}{port}"  # OLLAMA_HOST is usually given without either

    async def list_models(self) -> list[str]:
        """Those that can chat: first those that are made for code, and the newest first."""
        with contextlib.suppress(ModelError, LookupError, TypeError):  # no Ollama is running
            listed = (await self.connection.fetch("/api/tags"))["models"]
            names = [str(model["name"]) for model in listed if "embed" not in model["name"]]
            return sorted(names, key=lambda name: "code" not in name)
        return []

    async def open(self, emit: Sink) -> None:
        model, address = self.endpoint.model, self.endpoint.address
        try:
            shown = await self.connection.fetch("/api/show", {"model": model})
        except failures.PassingError as failure:
            raise ModelError(f"{failure.cause}. Run `ollama serve`, or set OLLAMA_HOST.") from None
        if not isinstance(shown, dict):
            raise ModelError(f"No Ollama answers at {address}. Check OLLAMA_HOST.")
        if "error" in shown:
            raise ModelError(f"Ollama does not have {model}. Run `ollama pull {model}`.")
        details, abilities = shown.get("model_info") or {}, shown.get("capabilities") or []
        trained = [size for key, size in details.items() if key.endswith(".context_length")]
        self._thinks = "thinking" in abilities
        self.endpoint = dataclasses.replace(
            self.endpoint,
            window=self.config.context_window or min([*trained, _WINDOW]),
            row={"supports_vision": "vision" in abilities},
        )

    @property
    def signer(self) -> str:
        return f"ollama/{self.endpoint.model}"

    def parameters(self) -> Json:
        """One such as top_k belongs among the options."""
        given = super().parameters()
        outside = {name: given.pop(name) for name in _OUTSIDE_OPTIONS if name in given}
        options = {**given, **(outside.get("options") or {})}
        return {**outside, "options": options} if options else outside

    def encode(self, request: Request) -> Json:
        options = {
            "num_ctx": self.endpoint.window,
            "num_predict": self.config.max_tokens,
            "temperature": self.temperature,
        }
        return {
            "model": self.endpoint.model,
            "stream": True,
            "truncate": False,  # or it drops the oldest messages, the task among them, unasked
            "think": _THINK.get(self.effort or "", self.effort) if self._thinks else None,
            "options": {name: value for name, value in options.items() if value is not None},
            "tools": [{"type": "function", "function": each} for each in request.functions] or None,
            "messages": list(_encode_messages(request)),
        }

    async def decode(self, events: AsyncIterator[str], request: Request) -> AsyncGenerator[Delta]:
        async for data in events:
            line = json.loads(data)
            if "error" in line:
                raise failures.reported_in_stream(self.endpoint, line["error"])
            message = line.get("message") or {}
            if thinking := message.get("thinking"):
                yield Reasoning(thinking)
            if text := message.get("content"):
                yield TextPiece(text)
            for call in message.get("tool_calls") or []:
                name, given = call["function"]["name"], call["function"].get("arguments") or {}
                yield CallPiece(object(), call.get("id") or "", name, json.dumps(given))
            if line.get("done"):
                yield Tokens(int(line.get("prompt_eval_count", 0)), int(line.get("eval_count", 0)))
                if (reason := line.get("done_reason", "stop")) not in _STOPS:
                    raise failures.bad_ending(reason)
                yield Stop(_STOPS[reason])


def _encode_messages(request: Request) -> Iterator[Json]:
    asked = Message("assistant", "")  # the reply whose calls are being answered
    for message in request.messages:
        asked = message if message.calls else asked
        fields = {
            "thinking": message.thoughts and message.thoughts.text,
            "images": [request.images[path].data for path in message.images],
            "tool_calls": [
                {"id": c.id, "function": {"name": c.name, "arguments": json.loads(c.arguments)}}
                for c in message.calls
            ],
            "tool_call_id": message.call_id,
            "tool_name": next((c.name for c in asked.calls if c.id == message.call_id), None),
        }
        present = {name: value for name, value in fields.items() if value}
        yield {"role": message.role, "content": message.text, **present}
