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


async def send(path: str, channel: Channel) -> None:
    """If it cannot be read, the data ends with an error in place of the usual empty message."""
    try:
        with open(path, "rb") as file:
            while data := file.read(1024**2):
                await channel.write(data)
    except OSError as error:
        await channel.send({"error": error.strerror})
    else:
        await channel.end_data()
