"""Moves files into a sandbox, in bounded memory."""

import contextlib
import fcntl
import os
import sys
from collections.abc import AsyncIterable, AsyncIterator
from typing import BinaryIO

from codeact_cli.core.threads import in_thread
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.wire.link import ChannelClosedError
from codeact_cli.wire.messages import Done, Upload

_CHUNK = 1024**2


async def upload(
    sandbox: Sandbox, name: str, chunks: AsyncIterable[bytes], variable: str | None = None
) -> str:
    """Write `name` in the scratch folder and return its path, which `variable` will hold too."""
    await sandbox.revive()
    path = f"{sandbox.backend.folders.scratch}/{name}"
    with (
        sandbox.explained(f"store {name}"),
        await sandbox.link.open(Upload(path, variable)) as channel,
    ):
        with contextlib.suppress(ChannelClosedError):  # The guest's reply, below, says why.
            async for chunk in chunks:
                await channel.write(chunk)
            await channel.send(Done())
        await channel.expect(Done)
    return path


async def in_one_chunk(data: bytes) -> AsyncIterator[bytes]:
    yield data


async def chunks_of(file: BinaryIO) -> AsyncIterator[bytes]:
    if sys.platform == "linux":
        # A pipe would give only 64 kB at a time. For another file, this fails.
        with contextlib.suppress(OSError):
            fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, _CHUNK)
    while chunk := await in_thread(os.read, file.fileno(), _CHUNK):
        yield chunk
