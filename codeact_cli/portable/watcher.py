"""Hears from the kernel which paths have changed. The standard library has no inotify."""

from __future__ import annotations

import contextlib
import errno
import os
import select
import struct

_EVENT = struct.Struct("iIII")  # a watch, what happened, a cookie, and the length of the name
_CHANGES = 0x3CE  # MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE and DELETE
_FOLDERS_ONLY = 0x3000000  # ONLYDIR and DONT_FOLLOW
_OVERFLOW, _IGNORED = 0x4000, 0x8000
# Other machines, or the other side of a virtual one, change these without the kernel hearing.
_REMOTE = ("nfs", "cifs", "smb", "9p", "fuse", "virtiofs", "drvfs", "vboxsf", "ceph", "lustre")


class Watcher:
    """Where inotify is missing, or runs out, every answer is "look at it all"."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._folders: dict[int, str] = {}
        self._inotify = -1
        with contextlib.suppress(ImportError, AttributeError, OSError):
            import ctypes

            self._libc, self._errno = ctypes.CDLL(None, use_errno=True), ctypes.get_errno
            if _is_local(root):
                self._inotify = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    @property
    def is_on(self) -> bool:
        return self._inotify >= 0

    @property
    def is_quiet(self) -> bool:
        """Whether it is certain that nothing has changed since `take`. This never blocks."""
        if (inotify := self._inotify) < 0:
            return False
        waiting = select.poll()
        waiting.register(inotify, select.POLLIN)
        return not waiting.poll(0)

    def add(self, folder: str) -> None:
        """Call this before listing the folder, or what comes between the two is missed."""
        if not self.is_on:
            return
        path = os.fsencode(os.path.join(self._root, folder))
        watch = self._libc.inotify_add_watch(self._inotify, path, _CHANGES | _FOLDERS_ONLY)
        if watch >= 0:
            self._folders[watch] = folder
        elif self._errno() not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES):
            self.close()

    def take(self) -> set[str] | None:
        """The paths that may have changed since the last call, or None if any may have."""
        if not self.is_on:
            return None
        heard: set[str] = set()
        is_whole = True
        with contextlib.suppress(BlockingIOError):
            while is_whole:
                is_whole = self._decode(os.read(self._inotify, 1 << 20), heard)
        return heard if is_whole else None

    def close_if_deaf(self) -> None:
        """A sandbox's kernel, or its file system, may take a watch and never tell of anything."""
        self.add("")
        with contextlib.suppress(OSError):
            os.utime(self._root)
        if self.is_quiet:
            self.close()

    def close(self) -> None:
        inotify, self._inotify = self._inotify, -1
        if inotify >= 0:
            os.close(inotify)

    def _decode(self, events: bytes, heard: set[str]) -> bool:
        offset = 0
        while offset < len(events):
            watch, mask, _, length = _EVENT.unpack_from(events, offset)
            offset += _EVENT.size + length
            if mask & _OVERFLOW:
                return False
            if mask & _IGNORED:
                self._folders.pop(watch, None)
            elif length and watch in self._folders:
                name = os.fsdecode(events[offset - length : offset].rstrip(b"\0"))
                heard.add(os.path.join(self._folders[watch], name))
        return True


def _is_local(path: str) -> bool:
    device = os.stat(path).st_dev
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        own = (line for line in mounts if f" {os.major(device)}:{os.minor(device)} " in line)
        return not any(line.partition(" - ")[2].startswith(_REMOTE) for line in own)
