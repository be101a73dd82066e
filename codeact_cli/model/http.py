"""The HTTP that providers have in common: proxies, certificates, streams and refused fields."""

import contextlib
import dataclasses
import functools
import json
import logging
import os
import re
import ssl
import urllib.request
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from typing import Any, ClassVar

import httpx2

from codeact_cli.config.sections import ModelConfig
from codeact_cli.core.errors import ModelError, UsageError
from codeact_cli.core.text import one_line
from codeact_cli.model import failures
from codeact_cli.model.provider import Delta, Endpoint, Json, Provider, Request

_log = logging.getLogger(__name__)
_LARGEST_EVENT = 32 * 1024**2  # one may repeat the whole reply
_LONGEST_ERROR = 64 * 1024


class ServerConnection:
    """To one server. Making it loads the certificate store, so it is made in a thread."""

    def __init__(self, endpoint: Endpoint, headers: Mapping[str, str]) -> None:
        self._endpoint = endpoint
        try:
            url = self._base = httpx2.URL(endpoint.address)
        except httpx2.InvalidURL as error:
            address = failures.without_secrets(endpoint, endpoint.address)
            raise UsageError(
                f"{address} is no valid address ({error}). Check --api-base."
            ) from None
        self._url = functools.cache(self._join)
        self._proxy = _proxy_variable(url)
        verify = _certificates() if url.scheme == "https" else False
        try:
            self._client = httpx2.AsyncClient(
                headers=headers,
                timeout=httpx2.Timeout(None, connect=10),
                # The default, 5 s, would cost a handshake after most actions.
                limits=httpx2.Limits(max_connections=None, keepalive_expiry=50),
                trust_env=bool(self._proxy),
                verify=verify,
            )
        except (ValueError, OSError, httpx2.InvalidURL) as error:
            cause = failures.without_secrets(endpoint, str(error))
            raise UsageError(
                f"The proxy settings cannot be used ({one_line(cause, 200)}). Check {self._proxy} "
                "and NO_PROXY. A proxy's address starts with http://, https:// or socks5://."
            ) from None

    async def close(self) -> None:
        await self._client.aclose()

    async def fetch(self, path: str, body: Json | None = None) -> Any:
        """The JSON that a quick request returns, whatever its status; None if it is not JSON."""
        method, url = "POST" if body else "GET", self._url(path)
        with self._explained():
            response = await self._client.request(method, url, json=body, timeout=10)
        try:
            return response.json()
        except ValueError:
            return None

    async def events(
        self, path: str, body: Json, on_ping: Callable[[], None], as_lines: bool = False
    ) -> AsyncGenerator[str]:
        """The data of each server-sent event or, `as_lines`, each line."""
        # Half of a surrogate pair, even escaped, would be refused in every later request.
        content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        url, headers = self._url(path), {"Content-Type": "application/json"}
        shown = failures.without_secrets(self._endpoint, str(url).partition("?")[0])
        _log.debug("POST %s: %s bytes, with %s", shown, len(content), ", ".join(body))
        with self._explained():
            async with self._client.stream("POST", url, content=content, headers=headers) as answer:
                request_id = answer.headers.get("request-id") or answer.headers.get("x-request-id")
                _log.debug("%s answered %s, request id %s", shown, answer.status_code, request_id)
                await self._check(answer)
                # Wrapped, as EventSource hides comments and not all servers label their streams.
                stream = httpx2.Response(
                    200,
                    headers={"Content-Type": "text/event-stream; charset=utf-8"},
                    content=_as_events(answer) if as_lines else _noting_comments(answer, on_ping),
                    request=answer.request,
                )
                async for event in httpx2.EventSource(stream, _LARGEST_EVENT):
                    if data := event.data.strip():
                        yield data

    def _join(self, path: str) -> httpx2.URL:
        return self._base.copy_with(path=self._base.path.rstrip("/") + path)

    async def _check(self, answer: httpx2.Response) -> None:
        kind, status = answer.headers.get("content-type", ""), answer.status_code
        if answer.is_success and "html" not in kind and "application/json" not in kind:
            return
        body = ""
        async for text in answer.aiter_text():
            if len(body := body + text) > _LONGEST_ERROR:
                break
        if self._proxy and (status == 407 or (status >= 400 and "html" in kind)):
            said = f"{status} {answer.reason_phrase}"
            if status < 500 and status != 429:
                raise self._proxy_failure(said)
            body = f"{said}, perhaps from the proxy in {self._proxy}"
        if answer.is_success:
            with contextlib.suppress(ValueError, LookupError, TypeError):
                raise failures.reported_in_stream(self._endpoint, json.loads(body)["error"])
            body = "something other than a stream"
        raise failures.refused(self._endpoint, status, body, answer.headers)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except httpx2.ProxyError as error:
            raise self._proxy_failure(str(error)) from None
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.UnsupportedProtocol) as error:
            raise self._connection_failure(str(error) or "timed out") from None
        except (httpx2.HTTPError, ssl.SSLError) as error:
            through = f", through the proxy in {self._proxy}" if self._proxy else ""
            detail = f"{str(error) or type(error).__name__}{through}"
            raise failures.BrokenStreamError(detail) from None
        except Exception as error:  # httpx2 lets those of its SOCKS library through
            if type(error).__module__.startswith("socksio"):
                raise self._proxy_failure(str(error)) from None
            raise

    def _connection_failure(self, detail: str) -> ModelError:
        if "CERTIFICATE_VERIFY_FAILED" in detail or "certificate" in detail:
            host = self._url("").host
            return ModelError(
                f"The certificate of {host} is not trusted ({one_line(detail, 200)}). "
                "If it is your own or a proxy's, name its authority's file in SSL_CERT_FILE."
            )
        if self._proxy:
            return self._proxy_failure(detail)
        return failures.unreachable(self._endpoint, detail)

    def _proxy_failure(self, detail: str) -> ModelError:
        host, said = self._url("").host, failures.without_secrets(self._endpoint, detail)
        return failures.UnreachableError(
            f"Cannot reach {host} through the proxy in {self._proxy} ({one_line(said, 200)})",
            f"Check the proxy, or add {host} to NO_PROXY.",
            1,
        )


def _proxy_variable(url: httpx2.URL) -> str:
    """The variable that names the proxy for this address, if there is one."""
    if url.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.host):
        return ""  # no proxy can reach this machine's own servers
    proxies = urllib.request.getproxies()
    return next((f"{kind.upper()}_PROXY" for kind in (url.scheme, "all") if kind in proxies), "")


def _certificates() -> ssl.SSLContext:
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        raise UsageError(
            f"SSL_CERT_FILE names {os.getenv('SSL_CERT_FILE')}, which cannot be read as "
            f"certificates ({error.strerror}). Correct it, or unset it."
        ) from None


async def _noting_comments(
    answer: httpx2.Response, on_ping: Callable[[], None]
) -> AsyncIterator[bytes]:
    async for data in answer.aiter_bytes():
        if data.startswith(b":") or b"\n:" in data:
            on_ping()
        yield data
    yield b"\n\n"  # not every server ends its last event


async def _as_events(answer: httpx2.Response) -> AsyncIterator[bytes]:
    """Makes each line an event. `aiter_lines` has no limit, and splits at U+0085 in strings."""
    yield b"data:"
    async for data in answer.aiter_bytes():
        yield data.replace(b"\n", b"\n\ndata:")
    yield b"\n\n"


class HttpProvider(Provider):
    """Posts `encode(request)` to `path`, and hands the stream's events to `decode`."""

    path: ClassVar[str]
    streams_lines: ClassVar[bool] = False
    # Fields that a call can do without, should the server refuse them, with the flag that each
    # stands for. A dot leads into an object.
    optional_fields: ClassVar[dict[str, str | None]] = {}

    def __init__(self, endpoint: Endpoint, config: ModelConfig) -> None:
        endpoint = dataclasses.replace(endpoint, address=self.base_of(endpoint.address))
        super().__init__(endpoint, config)
        self.connection = ServerConnection(endpoint, self.headers() | self.users_headers)
        self._refused_fields: set[str] = set()
        self._suspected_fields: set[str] = set()  # until a request without them is taken

    def base_of(self, address: str) -> str:
        """What `path` is added to, from an address in any of the forms that people give."""
        return address.removesuffix(self.path)

    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.endpoint.key}"} if self.endpoint.key else {}

    @abstractmethod
    def encode(self, request: Request) -> Json:
        """The body. A field that is None is not sent."""

    @abstractmethod
    def decode(self, events: AsyncIterator[str], request: Request) -> AsyncGenerator[Delta]: ...

    def parameters(self) -> Json:
        """The user's own fields, which win over ours."""
        return self.config.parameters

    async def close(self) -> None:
        await self.connection.close()

    async def stream(self, request: Request) -> AsyncGenerator[Delta]:
        ours = {name: value for name, value in self.encode(request).items() if value is not None}
        suspected = set(self._suspected_fields)
        for field in self._refused_fields | suspected:
            ours = _merged(ours, _removal(field))
        body = _merged(ours, self.parameters())
        events = self.connection.events(self.path, body, request.on_ping, self.streams_lines)
        deltas = self.decode(events, request)
        try:
            async with contextlib.aclosing(events), contextlib.aclosing(deltas):
                async for delta in deltas:
                    self._refused_fields |= suspected
                    yield delta
        except failures.ContextOverflowError:
            raise
        except failures.RefusedRequestError as refusal:
            self.adjust(refusal, ours)
            self._suspected_fields.clear()
            raise

    def adjust(self, refusal: failures.RefusedRequestError, sent: Json) -> None:
        """Raise AdjustedError if the next request can avoid what the server complains of."""
        if "reasoning" in refusal.suspects:  # that in the history, which is no matter of a field
            return
        complaint = refusal.cause.removeprefix(self.endpoint.name)
        for field, flag in self.optional_fields.items():
            word = re.sub("_", "[_ ]", field.rpartition(".")[2])
            is_named = re.search(rf"(?i)(?<![a-z]){word}(?![a-z])", complaint)
            if is_named and _merged(sent, _removal(field)) != sent:
                self._suspected_fields.add(field)
                change = f"{refusal.cause}. Going on without {flag or field}."
                raise failures.AdjustedError(change, is_news=bool(flag))


def _merged(base: Json, changes: Json) -> Json:
    """Objects are merged, and null removes a field, as in a JSON merge patch."""
    merged = dict(base)
    for name, value in changes.items():
        if isinstance(value, dict) and value:
            inner = merged.get(name)
            value = _merged(inner if isinstance(inner, dict) else {}, value) or None
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = value
    return merged


def _removal(field: str) -> Json:
    outer, _, inner = field.partition(".")
    return {outer: {inner: None} if inner else None}
