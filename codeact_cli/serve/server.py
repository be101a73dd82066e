"""Starts the server from the command's flags, and saves its sessions when a signal ends it."""

import asyncio
import contextlib
import json
import os
import re
import secrets
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TextIO

import uvicorn

from codeact_cli.core import events
from codeact_cli.core.errors import UsageError
from codeact_cli.core.streams import reserve_stdout
from codeact_cli.core.text import printable
from codeact_cli.serve.gate import Gate
from codeact_cli.serve.routes import application
from codeact_cli.serve.sessions import Sessions
from codeact_cli.session.configuring import config_for
from codeact_cli.session.runtime import Runtime

_TOKEN_VARIABLE = "CODEACT_SERVE_TOKEN"
_TIME_TO_READ = 2  # seconds that clients get for their last events, once all is saved


@dataclass(frozen=True)
class ServerOptions:
    host: str
    port: int
    names: Sequence[str]
    max_sessions: int
    idle_timeout: float


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """A signal cancels `serve` instead, so that the sessions end before the connections."""
        yield

    async def stop(self, serving: asyncio.Task[None]) -> None:
        self.should_exit = True
        await asyncio.wait([serving], timeout=_TIME_TO_READ)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await serving


async def serve(options: ServerOptions, flags: Mapping[str, Any]) -> int:
    config, token, stdout = config_for(flags), _token(), reserve_stdout()
    runtime = Runtime(config.agent.max_cost)  # All the sessions share this one budget.
    async with contextlib.AsyncExitStack() as cleanup:
        listener = cleanup.enter_context(_listen(options.host, options.port))
        config = await cleanup.enter_async_context(runtime.prepared(config, _report))
        sessions = Sessions(runtime, config, options.max_sessions, options.idle_timeout)
        app = Gate(application(sessions), token, [options.host, *options.names])
        settings = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_level="error",
            proxy_headers=False,
            server_header=False,
        )
        await sessions.restore()
        server = _Server(settings)
        serving = asyncio.create_task(server.serve([listener]))
        cleanup.push_async_callback(server.stop, serving)
        cleanup.push_async_callback(sessions.close)
        _announce(listener, token, stdout)
        await asyncio.shield(serving)
    return 0


def _token() -> str:
    token = os.environ.get(_TOKEN_VARIABLE) or secrets.token_urlsafe(32)
    if not re.fullmatch(r"[!-~]{16,}", token):
        raise UsageError(
            f"{_TOKEN_VARIABLE} must have at least 16 ASCII characters, and no space. "
            "Unset it to get a random token."
        )
    return token


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # TypeError is for a name that cannot be encoded.
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise UsageError(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port."
        ) from None


def _announce(listener: socket.socket, token: str, stdout: TextIO) -> None:
    address, port, *_ = listener.getsockname()
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
    print(json.dumps({"url": url, "token": token}), file=stdout, flush=True)


def _report(event: events.Event) -> None:
    if isinstance(event, events.Notice | events.Working):
        print(printable(event.text), file=sys.stderr)
