"""Sorts a provider's failures by what to do about them."""

import email.utils
import json
import re
import time
from collections.abc import Mapping
from typing import Any

from codeact_cli.core.errors import ModelError
from codeact_cli.core.records import ContextPart
from codeact_cli.core.text import one_line
from codeact_cli.model.provider import Endpoint

RETRIES_IN_AN_OUTAGE = 9  # with the waits between them, over a minute
_OVERFLOW = re.compile(
    r"(?i)context[ _]?(length|size|window|limit)|(prompt|input|request) (is )?too (long|large)"
    r"|too many (input )?tokens|maximum number of tokens|reduce the length|range of input length"
)
_OVER_A_MINUTES_TOKENS = re.compile(r"Request too large for .* tokens per min")  # no wait helps
_OUT_OF_CREDIT = re.compile(r"(?i)insufficient[_ ](quota|balance)|credit balance|spend(ing)? limit")
_DAILY_QUOTA = re.compile(r'"quotaId":\s*"[^"]*PerDay')
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"([\d.]+)s"')
_MALFORMED = re.compile(r"(?i)malformed_function_call|unexpected_tool_call|tool_use_failed")
_BAD_KEY = re.compile(r"(?i)api[ _]key (not valid|expired)|valid api key")  # Gemini's is a 400
_BLIND = re.compile(r"(?i)image.*(not supported|unsupported)|(decode|load|process) (the )?image")
_REASONING = re.compile(
    r"(?i)signature|encrypted.content|thinking.? block|reasoning_(content|details)"
    r"|\brs_\w+|type 'reasoning'"
)
_POLICY = re.compile(
    r"(?i)content[ _](filter|policy|management|exists risk)|usage polic|_policy|invalid_prompt"
    r"|flagged|moderation|data_?inspection|inappropriate|prohibited|safety"
)
# An error inside a stream has a name in place of a status.
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}
_LASTING = re.compile(r"invalid|image|policy|filter|mismatch|unsupported")


class RefusedRequestError(ModelError):
    """The provider will not take this request. It may take it without one of the `suspects`."""

    def __init__(self, cause: str, remedy: str, suspects: tuple[ContextPart, ...]) -> None:
        super().__init__(f"{cause}. {remedy}")
        self.cause = cause
        self.suspects = suspects  # the likeliest first


class ContextOverflowError(RefusedRequestError):
    """The request does not fit the model's window, or the server's limit in bytes."""


class AdjustedError(ModelError):
    """The provider has learnt what this server wants, so the call can be made again at once."""

    def __init__(self, change: str, is_news: bool = False) -> None:
        super().__init__(change)
        self.is_news = is_news  # the user asked for something that will not be sent


class MalformedCallError(ModelError):
    """The provider has dropped a native call that it could not read. The model must be told."""


class NoSuchPathError(ModelError):
    """The server has no such model, or does not speak this protocol."""


class PassingError(ModelError):
    """The same call may well succeed if it is made again."""

    def __init__(self, cause: str, remedy: str, retries: int, wait: float | None = None) -> None:
        super().__init__(f"{cause}. {remedy}")
        self.cause = cause
        self.retries = retries
        self.wait = wait


class RateLimitError(PassingError):
    """Every caller of the model should wait, not just the one that was refused."""


class UnreachableError(PassingError):
    """No connection could be made. If one ever was, this is an outage; if not, a mistake."""


class BrokenStreamError(PassingError):
    """The stream stalled or was cut. Each try is paid for, so there are few."""

    def __init__(self, detail: str) -> None:
        super().__init__(f"The reply broke off ({one_line(detail, 200)})", "Try again later.", 4)


def bad_ending(reason: object) -> ModelError:
    if _MALFORMED.search(str(reason)):
        return MalformedCallError("The model wrote a call that cannot be read.")
    said = f"The reply ended with {one_line(str(reason), 60)}, so none of it was used"
    return PassingError(said, "Try again later.", 2)


def unreachable(endpoint: Endpoint, detail: str, settings: str = "") -> ModelError:
    where = without_secrets(endpoint, endpoint.address) or f"the provider of {endpoint.name}"
    is_own = endpoint.service.is_local or not endpoint.is_official
    remedy = "Check that the server is running, and --api-base." if is_own else "Check the network."
    remedy += f" Check {settings} too." if settings else ""
    return UnreachableError(f"Cannot connect to {where} ({_quoted(endpoint, detail)})", remedy, 1)


def reported_in_stream(endpoint: Endpoint, error: Any) -> ModelError:
    fields = error if isinstance(error, dict) else {}
    names = [str(fields[key]) for key in ("code", "type") if fields.get(key)]
    statuses = [int(name) if name.isdecimal() else _STATUSES.get(name, 0) for name in names]
    unlisted = 400 if any(map(_LASTING.search, names)) else 500
    status = next((status for status in statuses if 400 <= status < 600), unlisted)
    return refused(endpoint, status, json.dumps({"error": error}), {})


def refused(endpoint: Endpoint, status: int, body: str, headers: Mapping[str, str]) -> ModelError:
    said = f"{endpoint.name} answered {status}: {_quoted(endpoint, body)}"
    if _MALFORMED.search(body):
        return MalformedCallError(said)
    overflow = _OVER_A_MINUTES_TOKENS if status == 429 else _OVERFLOW
    if status == 413 or (status not in (401, 403) and overflow.search(body)):
        # Images take few tokens, but many bytes.
        heavy: tuple[ContextPart, ...] = ("old_images", "new_images") if status == 413 else ()
        return ContextOverflowError(said, "Shorten the task, or use a larger model.", heavy)
    if status == 402 or _OUT_OF_CREDIT.search(body):
        return ModelError(f"{said}. Add credit to the account, or choose another model with -m.")
    if _DAILY_QUOTA.search(body):
        return ModelError(f"{said}. Today's quota is spent: raise it, or choose another with -m.")
    hint, is_passing = headers.get("x-should-retry"), status in (408, 409, 429) or status >= 500
    if status == 500 and _BLIND.search(body):  # as llama.cpp and Ollama say it
        return RefusedRequestError(said, "Pass --vision off.", ("new_images", "old_images"))
    if hint == "false" and is_passing:
        return ModelError(f"{said}. It says that trying again now will not help.")
    if hint == "true" or is_passing:
        kind, wait = RateLimitError if status == 429 else PassingError, _wait(headers, body)
        remedy = f"Try again in {wait:,.0f} s." if wait and wait >= 1 else "Try again later."
        return kind(said, remedy, RETRIES_IN_AN_OUTAGE, wait)
    return _rejected(endpoint, status, body, said)


def _rejected(endpoint: Endpoint, status: int, body: str, said: str) -> ModelError:
    """The request itself is at fault."""
    if re.search(r"(?i)workspace[-_ ]id", body):
        return ModelError(f"{said}. Set ANTHROPIC_WORKSPACE_ID to the id of your key's workspace.")
    if status in (400, 404, 422) and _REASONING.search(body):
        return RefusedRequestError(said, "Start afresh with /clear.", ("reasoning",))
    if status in (400, 403, 422, 451) and _POLICY.search(body):
        suspects: tuple[ContextPart, ...] = ("new_images", "failed_turn", "output")
        return RefusedRequestError(said, "Reword the task, or try another model.", suspects)
    if status in (401, 403) or _BAD_KEY.search(body):
        if not endpoint.may_read_key:
            return ModelError(f"{said}. No key was sent. Give this address an api-key-file.")
        source = endpoint.key_source or "".join(endpoint.service.key_variables[:1])
        source = source or f"{endpoint.provider.upper() or 'PROVIDER'}_API_KEY"
        is_missing = endpoint.service.key_variables and not endpoint.key
        unsent = " or --api-key-file: none was sent" if is_missing else ""
        if is_missing and not endpoint.service.is_local:
            unsent += f". `codeact login {endpoint.provider}` with --api-base stores one"
        return ModelError(f"{said}. Check the key in {source}{unsent}.")
    remedy = "Check -m, and that it takes any --max-tokens, --effort or --model-param given."
    if re.search(r"(?i)\bimage|vision", body):
        return RefusedRequestError(said, remedy, ("new_images", "old_images"))
    if status in (404, 405) or status < 400:
        return NoSuchPathError(f"{said}. Check the model's name (-m) and the address (--api-base).")
    return RefusedRequestError(said, remedy, ("new_images", "failed_turn"))


def without_secrets(endpoint: Endpoint, text: str) -> str:
    if len(endpoint.key) > 8:
        text = text.replace(endpoint.key, "[key]")
    return re.sub(r"://[^/\s@]*@", "://", text)


def _quoted(endpoint: Endpoint, body: str) -> str:
    """The provider's own message, without its wrapping."""
    text = re.sub(r"^(litellm\.\w+: )+", "", body)
    if message := re.search(r'"(?:message|error|detail)":\s*("(?:[^"\\]|\\.)++")', body):
        try:
            text = json.loads(message[1])
        except ValueError:
            text = message[1]
    return one_line(without_secrets(endpoint, text), 300).rstrip(".") or "no reason given"


def _wait(headers: Mapping[str, str], body: str) -> float | None:
    """The seconds that the provider asks for, in whichever way it does."""
    in_body = _RETRY_DELAY.search(body)
    for given, unit in [
        (headers.get("retry-after-ms", ""), 0.001),
        (headers.get("retry-after", ""), 1),
        (in_body[1] if in_body else "", 1),
    ]:
        if re.fullmatch(r"\d+(\.\d+)?", given):
            return float(given) * unit
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    seconds = email.utils.mktime_tz(date) - time.time() if date else 0
    return seconds if seconds > 0 else None  # a date gone by only shows that the clocks differ
