"""The guest's half of mirroring a workspace that cannot be mounted."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat

from .link import Channel, Message

UNREADABLE = "\0"  # marks a folder whose contents could not be listed
_BATCH = 1000


async def describe(root: str, skipped: list[str], channel: Channel) -> None:
    """Rows of a path, its mode, and what changes when it does. An empty batch ends them."""
    rows = []
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name not in skipped]
        for path in (os.path.join(folder, name) for name in [*folders, *files]):
            with contextlib.suppress(OSError):
                status = os.lstat(path)
                rows.append([path[len(root) + 1 :], status.st_mode, _mark(path, status)])
            if len(rows) == _BATCH:
                await channel.send({"rows": rows})
                rows = []
    if rows:
        await channel.send({"rows": rows})
    await channel.send({"rows": []})


async def write(root: str, channel: Channel) -> None:
    try:
        while entry := await channel.message():
            await _write_one(os.path.join(root, entry["path"]), entry, channel)
    except OSError as error:
        await channel.send({"error": f"{error.strerror}: {error.filename}"})
    else:
        await channel.send({})


async def _write_one(path: str, entry: Message, channel: Channel) -> None:
    mode = entry["mode"]
    if os.path.islink(path) or os.path.isfile(path):
        os.remove(path)
    elif not stat.S_ISDIR(mode):
        shutil.rmtree(path, ignore_errors=True)
    if stat.S_ISLNK(mode):
        os.symlink(entry["target"], path)
    elif stat.S_ISDIR(mode):
        os.makedirs(path, exist_ok=True)
        os.chmod(path, stat.S_IMODE(mode) | stat.S_IRWXU)
    elif mode:
        with open(path, "wb") as file:
            async for data in channel.data():
                file.write(data)
        os.chmod(path, stat.S_IMODE(mode))


def _mark(path: str, status: os.stat_result) -> str:
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(path)
    if stat.S_ISDIR(status.st_mode) and not os.access(path, os.R_OK | os.X_OK):
        return UNREADABLE
    is_file = stat.S_ISREG(status.st_mode)
    return f"{status.st_size} {status.st_ctime_ns} {status.st_ino}" if is_file else ""
