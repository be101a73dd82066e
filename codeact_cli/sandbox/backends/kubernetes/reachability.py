"""Finds out whether a sandbox's network is really closed, by calling another sandbox of our own."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from codeact_cli.core.errors import SandboxError
from codeact_cli.core.text import one_line
from codeact_cli.sandbox.backends import Backend

_TIME_TO_ANSWER = 60
# It answers "listen" with its address, and an address with whether that can be reached.
# A policy may take hold a moment after the start, so it takes several calls to say yes.
_PEER = """
import select, socket, sys, time

def can_reach(address):
    try:
        socket.create_connection((address, 8080), timeout=3).close()
    except OSError:
        return False
    time.sleep(1)
    return True

while select.select([0], [], [], 900)[0] and (request := sys.stdin.readline().strip()):
    if request == "listen":
        family, *_, own = socket.getaddrinfo(socket.gethostname(), 8080)[0]
        server = socket.create_server(own, family=family)
        print(own[0], flush=True)
    else:
        print(all(can_reach(request) for _ in range(3)), flush=True)
"""


async def is_closed(closed: Backend, opened: Backend) -> bool | None:
    """Return None if even an open sandbox cannot reach another, since nothing is proved then."""
    async with _peer(opened) as listener:
        address = await listener("listen")
        async with _peer(closed) as caller:
            if await caller(address) == "True":
                return False
        async with _peer(opened) as caller:
            return True if await caller(address) == "True" else None


@contextlib.asynccontextmanager
async def _peer(backend: Backend) -> AsyncIterator[Callable[[str], Awaitable[str]]]:
    process = await backend.start(_PEER, [])

    async def ask(request: str) -> str:
        process.writer.write(f"{request}\n".encode())
        with contextlib.suppress(OSError):
            if answer := await asyncio.wait_for(process.reader.readline(), _TIME_TO_ANSWER):
                return answer.decode(errors="replace").strip()
        last_words = one_line(process.complaints().strip().rpartition("\n")[2], 200)
        raise SandboxError(f"The probe of the network failed: {last_words or 'it did not answer'}.")

    try:
        yield ask
    finally:
        process.writer.close()
        await process.remove()
