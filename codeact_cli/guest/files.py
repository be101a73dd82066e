"""Moves files between the host and the sandbox, one or a whole workspace, in bounded memory."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from collections.abc import Callable

from codeact_cli.wire.link import Channel, RequestFailedError
from codeact_cli.wire.messages import Download, TreeEntry

READ_SIZE = 1024**2


async def receive(path: str, channel: Channel) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        async for data in channel.data():
            file.write(data)


async def send(request: Download, channel: Channel) -> None:
    with open(request.path, "rb") as file:
        if request.spans is None:
            while data := file.read(READ_SIZE):
                await channel.write(data)
        for offset, size in request.spans or ():
            await channel.write(os.pread(file.fileno(), size, offset))


async def write_tree(root: str, channel: Channel, on_written: Callable[[str], None]) -> None:
    while isinstance(entry := await channel.receive(), TreeEntry):
        try:
            await _write_one(os.path.join(root, entry.path), entry, channel)
        except OSError as error:
            raise RequestFailedError(f"{error.strerror}: {entry.path}") from None
        finally:
            on_written(entry.path)  # half of a change must not pass for the sandbox's own work


async def _write_one(path: str, entry: TreeEntry, channel: Channel) -> None:
    mode = entry.mode
    if not (os.path.islink(path) or os.path.isfile(path) or stat.S_ISDIR(mode)):
        shutil.rmtree(path, ignore_errors=True)
    elif os.path.islink(path) or (os.path.isfile(path) and not stat.S_ISREG(mode)):
        os.remove(path)
    if stat.S_ISLNK(mode):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.symlink(entry.target, path)
    elif stat.S_ISDIR(mode):
        os.makedirs(path, exist_ok=True)
        os.chmod(path, stat.S_IMODE(mode) | stat.S_IRWXU)
    elif mode:
        await _replace_file(path, entry, channel)


async def _replace_file(path: str, entry: TreeEntry, channel: Channel) -> None:
    """Replace the file in one step, since an action or a server may be reading it."""
    unfinished = os.path.join(os.path.dirname(path), f".codeact-{os.urandom(6).hex()}")
    try:
        await receive(unfinished, channel)
        os.chmod(unfinished, stat.S_IMODE(entry.mode))
        if entry.written:
            os.utime(unfinished, ns=(entry.written, entry.written))
        os.rename(unfinished, path)
    finally:
        with contextlib.suppress(OSError):
            os.remove(unfinished)
