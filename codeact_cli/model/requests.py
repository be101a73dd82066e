"""Messages and settings in the format of OpenAI's chat API, which litellm takes too."""

from collections.abc import Sequence
from typing import Any

from codeact_cli.model.endpoint import Endpoint
from codeact_cli.records import Message
from codeact_cli.settings import Settings


def build_request(
    endpoint: Endpoint, settings: Settings, messages: Sequence[Message]
) -> dict[str, Any]:
    encoded = [_encode(endpoint, message) for message in messages]
    if endpoint.is_claude:
        for message in (encoded[0], encoded[-1]):
            _mark_for_cache(message)
    # OpenAI's own newer models refuse the older name; other servers know only that one.
    openai_itself = endpoint.provider == "openai" and not endpoint.api_base
    optional = {
        "temperature": settings.temperature,
        "max_completion_tokens" if openai_itself else "max_tokens": settings.max_tokens,
    }
    return {
        "messages": encoded,
        "stream": True,
        "stream_options": {"include_usage": True},
        **{name: value for name, value in optional.items() if value is not None},
    }


def _encode(endpoint: Endpoint, message: Message) -> dict[str, Any]:
    encoded: dict[str, Any] = {"role": message.role, "content": message.text}
    if thoughts := message.thoughts:
        if endpoint.is_claude and thoughts.signed_blocks:
            encoded["thinking_blocks"] = [dict(block) for block in thoughts.signed_blocks]
        elif endpoint.provider == "deepseek" and thoughts.text:
            encoded["reasoning_content"] = thoughts.text
    return encoded


def _mark_for_cache(message: dict[str, Any]) -> None:
    if isinstance(message["content"], str):
        message["content"] = [{"type": "text", "text": message["content"]}]
    message["content"][-1]["cache_control"] = {"type": "ephemeral"}
