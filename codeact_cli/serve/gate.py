"""What a request must pass before any route sees it, and the form of every refusal."""

import contextlib
import secrets
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from codeact_cli.core.text import byte_size, one_line
from codeact_cli.portable import exact_json

MAX_BODY = 32 * 1024**2
TOO_LARGE = (
    f"A body may have {byte_size(MAX_BODY)} at most. "
    "Put a larger file in the workspace, and name it in the task."
)
HEALTH = "/health"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class ExactJson(JSONResponse):
    def render(self, content: Any) -> bytes:
        """Write it as `--json` does, with escapes for what UTF-8 cannot carry in a file's name."""
        return f"{exact_json.dumps(content)}\n".encode()


def refusal(status: int, cause: str) -> ExactJson:
    return ExactJson(
        {"error": cause}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None
    )


class Gate:
    def __init__(self, app: ASGIApp, token: str, names: Iterable[str]) -> None:
        """`names` are those that a request may call the server by, beside its own address."""
        self._app = app
        self._token = token.encode()
        self._names = {*_LOOPBACK, *(name.lower() for name in names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A probe has no token and calls the server by any name, and all it learns is that it is up.
        if scope["path"] == HEALTH and scope["method"] in ("GET", "HEAD"):
            return await self._app(scope, receive, send)
        if refused := self._judge(Headers(scope=scope), scope["server"][0]):
            return await refused(scope, receive, send)
        # `curl -d` calls its JSON a form. That is harmless, since no form can send the token.
        MutableHeaders(scope=scope)["content-type"] = "application/json"
        return await self._app(scope, receive, send)

    def _judge(self, headers: Headers, own_address: str) -> ExactJson | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if _name_in(host) not in {own_address, *self._names}:
            remedy = "Use its address, or start it with --server-name."
            return refusal(403, f"This server is not called {one_line(host, 100)}. {remedy}")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            remedy = "Call it from your own server."
            return refusal(403, f"Pages of {one_line(origin, 100)} may not call this. {remedy}")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secrets.compare_digest(token.encode(), self._token):
            remedy = "Send `Authorization: Bearer TOKEN`, with that of the server's first line."
            return refusal(401, f"The token is missing or wrong. {remedy}")
        if int(headers.get("content-length", 0)) > MAX_BODY:
            return refusal(413, TOO_LARGE)
        return None


def _name_in(host: str) -> str | None:
    with contextlib.suppress(ValueError):
        return urlsplit(f"//{host}").hostname
    return None
