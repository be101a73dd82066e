"""The sandbox's end of a mirrored workspace. It knows what the host has yet to be sent."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import stat

from codeact_cli.portable.scanner import MODE, FolderScanner, in_order
from codeact_cli.wire.link import Channel
from codeact_cli.wire.messages import LEFT_BEHIND, Done, ReadTree, TreeEntry

from .files import READ_SIZE
from .processes import running

# Two writes within one tick of the file system's clock may leave a file's times the same.
_TICK = 0.01


class Mirror:
    def __init__(self, root: str, unmirrored: tuple[str, ...]) -> None:
        self._root = root
        self._unmirrored = set(unmirrored)
        self._mapping = re.compile(rb" rw.s .* " + re.escape(os.fsencode(root)) + rb"/(.+)")
        self._scanner = FolderScanner(root, self._is_mirrored)
        self._scanner.watcher.close_if_deaf()
        self._agreed: dict[str, tuple[int, ...]] = {}  # each path as the host last had it
        self._changed: set[str] = set()
        self._last_sent: set[str] = set()
        self._look()

    def has_changes(self) -> bool:
        self._look()
        return bool(self._changed)

    def adopt(self, path: str) -> None:
        """The host has just written this, so it is no news to the host."""
        self._agreed[path] = self._state(path)
        self._changed.discard(path)
        self._last_sent.discard(path)

    async def settle(self) -> None:
        """Take in the events of the host's writes now, lest they delay the next action."""
        self._look()
        await asyncio.sleep(_TICK)

    async def send_changes(self, request: ReadTree, channel: Channel) -> None:
        self._look()
        unconfirmed = self._last_sent if request.was_cut_short else ()
        self._last_sent, self._changed = {*self._changed, *request.again, *unconfirmed}, set()
        if self._last_sent:
            await asyncio.sleep(_TICK)
        stats = self._scanner.stats
        for path in in_order(self._last_sent, stats):
            mode = stats[path][MODE] if path in stats else 0
            if stat.S_ISREG(mode):
                await self._send_file(path, mode, request.largest, channel)
                continue
            with contextlib.suppress(OSError):  # it has changed again, which the next look finds
                target = os.readlink(f"{self._root}/{path}") if stat.S_ISLNK(mode) else ""
                await channel.send(TreeEntry(path, mode, target))

    async def _send_file(self, path: str, mode: int, largest: int, channel: Channel) -> None:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            descriptor = os.open(os.path.join(self._root, path), flags)
        except FileNotFoundError:
            return  # the next look finds that it has gone
        except OSError:
            await channel.send(TreeEntry(path, mode, LEFT_BEHIND))
            return
        with open(descriptor, "rb") as file:
            status = os.fstat(descriptor)
            if (left := status.st_size) > largest:
                await channel.send(TreeEntry(path, mode, LEFT_BEHIND))
                return
            await channel.send(TreeEntry(path, mode, written=status.st_mtime_ns))
            while data := file.read(
                min(left, READ_SIZE)
            ):  # the file may grow as fast as it is read
                left -= len(data)
                await channel.write(data)
            await channel.send(Done())

    def _look(self) -> None:
        for path in filter(self._is_mirrored, self._scanner.look(also=self._mapped())):
            state = self._state(path) if path in self._scanner.stats else ()
            if state != self._agreed.get(path, ()):
                self._agreed[path] = state
                self._changed.add(path)

    def _mapped(self) -> set[str]:
        """Return the files that are mapped for writing, since the kernel reports no such write."""
        paths: set[str] = set()
        for pid in running():
            with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
                paths.update(map(os.fsdecode, self._mapping.findall(maps.read())))
        return paths

    def _is_mirrored(self, path: str) -> bool:
        return self._unmirrored.isdisjoint(path.split("/"))

    def _state(self, path: str) -> tuple[int, ...]:
        try:
            status = os.lstat(f"{self._root}/{path}")
        except OSError:
            return ()
        if stat.S_ISDIR(status.st_mode):
            return (status.st_mode,)
        return status.st_mode, status.st_size, status.st_ctime_ns, status.st_ino
