"""Finds the servers that run in the sandbox."""

from __future__ import annotations

import asyncio
import contextlib
import os
from pathlib import Path

from codeact_cli.wire.link import ChannelClosedError, Link
from codeact_cli.wire.messages import Listening

from .processes import descendants, running

_FIRST_EPHEMERAL_PORT = 32768
_LISTENING = "0A"


def listening() -> dict[int, str]:
    """Return the command behind each port. Those that took any free port are left out."""
    if not (sockets := _others_sockets()):
        return {}
    found: dict[int, str] = {}
    for pid in descendants(os.getpid(), running()):
        for port in map(sockets.get, _open_in(pid)):
            if port and port not in found:
                with contextlib.suppress(OSError):
                    command = Path(f"/proc/{pid}/cmdline").read_text(errors="replace")
                    found[port] = command.replace("\0", " ").strip()[:200]
    return dict(sorted(found.items()))


async def report_each(link: Link) -> None:
    """Tell the host of each port on which a server starts to listen, and stays for a second."""
    seen: set[int] = set()
    reported: set[int] = set()
    with contextlib.suppress(ChannelClosedError):
        while True:
            await asyncio.sleep(1)
            earlier, seen = seen, set(_others_sockets().values())
            for port in sorted((earlier & seen) - reported):
                reported.add(port)
                with await link.open(Listening(port)) as channel:
                    await channel.closed.wait()


def _others_sockets() -> dict[str, int]:
    """Return the port of each listening socket that is not the supervisor's own."""
    ports = {}
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), open(f"/proc/net/{table}") as file:
            for row in (row for row in map(str.split, file) if row[3] == _LISTENING):
                ports[row[9]] = int(row[1].rpartition(":")[2], 16)
    own = _open_in(os.getpid())
    return {
        f"socket:[{inode}]": port
        for inode, port in ports.items()
        if port < _FIRST_EPHEMERAL_PORT and f"socket:[{inode}]" not in own
    }


def _open_in(pid: int) -> list[str]:
    targets = []
    with contextlib.suppress(OSError):
        for entry in os.scandir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                targets.append(os.readlink(entry))
    return targets
