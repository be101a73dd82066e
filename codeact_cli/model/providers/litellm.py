"""Every provider that has no row of its own, through litellm, which takes seconds to import."""

import asyncio
import contextlib
import os
import re
import sys
import warnings
from collections.abc import AsyncGenerator
from typing import Any

from codeact_cli.core.errors import ModelError
from codeact_cli.core.events import Notice, Sink
from codeact_cli.core.text import one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.model import failures
from codeact_cli.model.provider import Delta, Json, Provider, Request
from codeact_cli.model.providers.chat import ChunkReader, encode_chat

_SETTINGS = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "SSL_CERT_FILE")
_USUAL_LIMIT = 32_000
# Left to itself, litellm loads .env files, downloads its tables and logs to stdout.
_QUIET = {
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOG": "CRITICAL",
}
_COPILOT_SIGN_IN = """from litellm.llms.github_copilot.authenticator import Authenticator
Authenticator().get_access_token()"""


class LiteLLM(Provider):
    _loading: asyncio.Future[Any] | None = None

    async def open(self, emit: Sink) -> None:
        """Does not wait for the import, so that the user can type meanwhile."""
        await super().open(emit)
        if self.endpoint.provider == "github_copilot":
            await _sign_in_to_copilot(emit)
        self._loading = in_thread(_import_litellm)

    async def close(self) -> None:
        if self._loading and not self._loading.cancel() and not self._loading.exception():
            await self._loading.result().close_litellm_async_clients()

    async def stream(self, request: Request) -> AsyncGenerator[Delta]:
        assert self._loading
        while not self._loading.done():  # the import is no stall of the model's
            await asyncio.wait([self._loading], timeout=0.1)
            request.on_ping()
        litellm, reader = self._loading.result(), ChunkReader(self.endpoint)
        try:
            response = await litellm.acompletion(**self._arguments(request))
            try:
                async for chunk in response:
                    for delta in reader.read(_as_sent(chunk, response)):
                        yield delta
            finally:
                await response.aclose()
        except ModelError:
            raise
        except Exception as error:  # litellm lets several libraries' errors through
            raise self._explain(error) from None

    def _arguments(self, request: Request) -> Json:
        endpoint = self.endpoint
        arguments = {
            "model": "/".join(filter(None, [endpoint.provider, endpoint.model])),
            "api_base": endpoint.address or None,
            # Without a key, litellm would take one from the environment.
            "api_key": endpoint.key or (None if endpoint.may_read_key else "none"),
            "max_retries": 0,  # ours are visible
            "timeout": 3600,
            **encode_chat(endpoint, request),
            "temperature": self.temperature,
            "reasoning_effort": self.effort,
            "max_tokens": self.config.max_tokens or self._usual_limit(),
            "extra_headers": self.users_headers or None,
            **self.config.parameters,
        }
        return {name: value for name, value in arguments.items() if value is not None}

    def _usual_limit(self) -> int | None:
        """Without a limit Bedrock stops at 4,096 tokens, and it reserves quota by a higher one."""
        endpoint = self.endpoint
        most: int = endpoint.row.get("max_output_tokens") or 0
        if "claude" in endpoint.model.lower():
            return min(most or _USUAL_LIMIT, _USUAL_LIMIT)
        has_room = 0 < most < (endpoint.window or 0)
        return min(most, _USUAL_LIMIT) if has_room and "bedrock" in endpoint.provider else None

    def _explain(self, error: Exception) -> ModelError:
        text = str(getattr(error, "original_exception", None) or error)
        if re.search(r"Google Cloud SDK not found|No module named '(google|vertexai)", text):
            return ModelError("Vertex needs its extra: install 'codeact-cli[vertex]'.")
        if "Missing credentials" in text:  # litellm calls this an error of the server's.
            return ModelError(f"{self.endpoint.name} needs a key: {one_line(text, 300)}")
        if "tool_use_failed" in text:
            return failures.MalformedCallError(text)
        if type(error).__name__ == "MidStreamFallbackError":
            return failures.BrokenStreamError(failures.without_secrets(self.endpoint, text))
        if re.search(
            r"(?i)cannot connect|connection error|certificate|proxy auth|socks|\b407\b", text
        ):
            # litellm does not say which of these it used.
            settings = [name for name in _SETTINGS if os.getenv(name) or os.getenv(name.lower())]
            if "certificate" in text.lower():
                settings.append("SSL_CERT_FILE")
            return failures.unreachable(self.endpoint, text, " and ".join(dict.fromkeys(settings)))
        headers = getattr(error, "litellm_response_headers", None) or {}
        status = getattr(error, "status_code", None) or 400
        return failures.refused(self.endpoint, int(status), text, headers)


def _as_sent(chunk: Any, response: Any) -> Json:
    """With the finish reason that the provider gave, where litellm would say stop."""
    fields: Json = chunk.model_dump(exclude_none=True)
    for choice in fields.get("choices") or []:
        if choice.get("finish_reason") == "stop":
            choice["finish_reason"] = response.received_finish_reason or "stop"
    return fields


async def _sign_in_to_copilot(emit: Sink) -> None:
    """litellm refuses to wait for the user within an event loop, so another process does it."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-Iuc", _COPILOT_SIGN_IN),
        env={**os.environ, **_QUIET},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
    )
    assert process.stdout
    try:
        async for line in process.stdout:
            emit(Notice(one_line(line.decode(errors="replace"), 300), "warning"))
        if await process.wait():
            raise ModelError("The sign-in to GitHub Copilot failed. Check the network, and retry.")
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()


def _import_litellm() -> Any:
    os.environ.update(_QUIET)
    import litellm

    litellm.suppress_debug_info = True
    warnings.filterwarnings("ignore", module="pydantic|litellm")
    # It turns "error", and any finish reason that it does not know, into "stop" as each chunk is
    # made, and keeps no trace. Half a command would then run.
    translate = litellm.litellm_core_utils.core_helpers.map_finish_reason
    litellm.types.utils.map_finish_reason = lambda reason: (
        reason if translate(reason) == "stop" else translate(reason)
    )
    return litellm
