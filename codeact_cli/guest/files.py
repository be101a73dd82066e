"""Moves files between the host and the sandbox, in bounded memory."""

from __future__ import annotations

import os

from .link import Channel


async def receive(path: str, channel: Channel) -> None:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            async for data in channel.data():
                file.write(data)
    except OSError as error:
        await channel.send({"error": error.strerror})
    else:
        await channel.send({})
