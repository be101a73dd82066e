"""Moves files between the host and the sandbox, in bounded memory."""

import contextlib
from collections.abc import AsyncIterable

from codeact_cli.errors import SandboxError
from codeact_cli.guest.link import ChannelClosedError
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.text import one_line


async def upload(
    sandbox: Sandbox, name: str, chunks: AsyncIterable[bytes], variable: str | None = None
) -> str:
    """Write `name` in the scratch folder and return its path, which `variable` will hold too."""
    path = f"{sandbox.backend.folders['scratch']}/{name}"
    with (
        sandbox.explained(f"store {name}"),
        await sandbox.link.open({"op": "upload", "path": path, "variable": variable}) as channel,
    ):
        with contextlib.suppress(ChannelClosedError):  # it says why below
            async for chunk in chunks:
                await channel.write(chunk)
            await channel.end_data()
        error = (await channel.message()).get("error")
    if error:
        cause = one_line(str(error), 100)
        raise SandboxError(f"The sandbox could not store {name}: {cause}. Free some disk space.")
    return path
