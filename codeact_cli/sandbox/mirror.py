"""Keeps the private copy and a workspace that cannot mount it alike, over the guest's stream.

Each end sends only what has changed since the two last agreed. Where both have changed a path, the
host's stands. When nothing has changed, nothing is said.
"""

import asyncio
import contextlib
import errno
import os
import stat
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from codeact_cli.core.errors import SandboxError
from codeact_cli.core.events import Sink, Working
from codeact_cli.core.spelling import folded, is_respelling
from codeact_cli.core.text import listed, one_line
from codeact_cli.core.threads import in_thread, uninterrupted
from codeact_cli.portable.scanner import FolderScanner, in_order
from codeact_cli.wire.frames import ProtocolError
from codeact_cli.wire.link import Channel, ChannelClosedError, Link, RequestFailedError, expected
from codeact_cli.wire.messages import LEFT_BEHIND, Done, ReadTree, TreeEntry, WriteTree
from codeact_cli.workspace import writing
from codeact_cli.workspace.folder import Folder, is_within
from codeact_cli.workspace.ignore import DEPENDENCIES

MAX_PULLED = 4 * 1024**3  # bytes of one file
_MOST_PATHS = 1_000_000  # in one pull
_WORTH_MENTIONING = 2000  # files
_State = tuple[int, str]  # a mode, with a symlink's target or something that changes with a file


class _ChangedHereError(Exception):
    """The host's file has changed since the two ends last agreed."""


@dataclass
class _Pull:
    gone: list[str] = field(default_factory=list)  # from the sandbox, and not yet from here
    changed_here: list[str] = field(default_factory=list)
    failed: set[str] = field(default_factory=set)
    namesakes: list[str] = field(default_factory=list)  # among those that failed
    arrived: set[str] = field(default_factory=set)

    def warnings(self) -> list[str]:
        reasons = {
            "Not copied back, being changed here too, so the user's version stands": (
                self.changed_here
            ),
            "Not copied back, being unwritable or too large": sorted(self.failed),
            "Here these differ only in case from other names, so rename them": self.namesakes,
            "So these were not removed here": self.gone,
        }
        return [f"{reason}: {listed(paths)}." for reason, paths in reasons.items() if paths]


class Mirror:
    def __init__(self, link: Link, folder: Folder, emit: Sink) -> None:
        self._link = link
        self._emit = emit
        self._folder = folder
        self._scanner = FolderScanner(str(folder.root), _is_mirrored)
        self._agreed: dict[str, _State] = {}  # each path here, as it was when the two last agreed
        self._to_look_at: set[str] = set()
        self._owed: set[str] = set()  # what the last pull had to leave
        self._was_cut_short = False
        self._one_at_a_time = asyncio.Lock()

    def close(self) -> None:
        in_thread(self._scanner.close)  # the kernel takes a while to let go of its watches

    async def push(self) -> None:
        async with self._one_at_a_time:
            if self._scanner.is_quiet and not self._to_look_at:
                return
            found = await uninterrupted(in_thread(self._find_changes))
            if len(found) >= _WORTH_MENTIONING:
                self._emit(Working(f"Copying {len(found):,} files into the sandbox"))
            if found:
                await self._send_all(found)
            for path, state in found.items():
                self._agree(path, state)
            self._owed -= found.keys()
            self._to_look_at = set()

    async def pull(self, *, has_changes: bool) -> list[str]:
        """Return what could not be done, in words."""
        async with self._one_at_a_time:
            if not (has_changes or self._owed or self._was_cut_short):
                return []
            request = ReadTree(tuple(self._owed), self._was_cut_short, MAX_PULLED)
            self._was_cut_short, pull = True, _Pull()
            with await self._link.open(request) as channel:
                await self._receive_all(channel, pull)
            # What is gone goes last, since a file that fails to arrive may have been made from it.
            if not pull.failed:
                self._remove_gone(pull, "")
            self._was_cut_short, self._owed = False, {*pull.failed, *pull.gone}
        return pull.warnings()

    def _agree(self, path: str, state: _State | None) -> None:
        if state:
            self._agreed[path] = state
        else:
            self._agreed.pop(path, None)

    # From here to there

    def _find_changes(self) -> dict[str, _State | None]:
        """Return the paths that differ, each with its state or None. This does blocking I/O."""
        self._to_look_at |= self._scanner.look()
        found: dict[str, _State | None] = {}
        for path in filter(_is_mirrored, self._to_look_at):
            found[path] = None
            with (
                contextlib.suppress(OSError),
                self._folder.directory(os.path.dirname(path)) as parent,
            ):
                if path in self._scanner.stats:
                    found[path] = _state(parent, os.path.basename(path))
        return {path: state for path, state in found.items() if state != self._agreed.get(path)}

    async def _send_all(self, found: dict[str, _State | None]) -> None:
        with await self._link.open(WriteTree()) as channel:
            with contextlib.suppress(ChannelClosedError):  # the guest's reply says why
                for path in in_order(found, {path for path in found if found[path]}):
                    await self._send(path, found[path] or (0, ""), channel)
                await channel.send(Done())
            try:
                await channel.expect(Done)
            except RequestFailedError as failure:
                cause = one_line(str(failure), 200)
                raise SandboxError(f"The workspace could not be copied in ({cause}).") from None

    async def _send(self, path: str, state: _State, channel: Channel) -> None:
        if not stat.S_ISREG(state[0]):
            await channel.send(TreeEntry(path, *state))
            return
        try:
            file = self._folder.open_exactly(path)
        except OSError:
            return  # it cannot be read, or has changed again
        with file:
            await channel.send(
                TreeEntry(path, state[0], written=os.fstat(file.fileno()).st_mtime_ns)
            )
            while data := file.read(1024**2):
                await channel.write(data)
            await channel.send(Done())

    # From there to here

    async def _receive_all(self, channel: Channel, pull: _Pull) -> None:
        for _ in range(_MOST_PATHS):
            if isinstance(item := await channel.receive(), Done):
                return
            entry = _checked(expected(item, TreeEntry))
            has_data = stat.S_ISREG(entry.mode) and entry.target != LEFT_BEHIND
            data = _bounded(channel.data())
            if _is_mirrored(entry.path):
                await self._receive(entry, data, pull)
            if has_data:
                async for _ in data:  # whatever was not written
                    pass
        raise ProtocolError("too many files")

    async def _receive(self, entry: TreeEntry, data: AsyncIterator[bytes], pull: _Pull) -> None:
        path = entry.path
        self._to_look_at.add(path)  # the scanner misses a change that is taken back at once
        if not entry.mode:
            if path in self._agreed:
                pull.gone.append(path)
        elif entry.target == LEFT_BEHIND or is_within(path, pull.failed):
            pull.failed.add(path)
        else:
            if stat.S_ISDIR(self._agreed.get(path, (0, ""))[0]) and not stat.S_ISDIR(entry.mode):
                self._remove_gone(pull, f"{path}/")
            try:
                await self._write(entry, data, pull)
                pull.arrived.add(path)
            except (_ChangedHereError, OSError, ValueError) as error:
                self._leave(path, error, pull)

    async def _write(self, entry: TreeEntry, data: AsyncIterator[bytes], pull: _Pull) -> None:
        above, name = os.path.split(entry.path)
        with self._folder.directory(above) as parent:
            if is_respelling(parent, name):
                self._respell(parent, entry.path, pull)
            current = self._unchanged(parent, entry.path)
            if current and stat.S_ISDIR(current[0]) != stat.S_ISDIR(entry.mode):
                writing.remove(parent, name)
                del self._agreed[entry.path]
            if stat.S_ISDIR(entry.mode):
                writing.put_folder(parent, name, entry.mode & 0o777 | stat.S_IRWXU)
            elif stat.S_ISLNK(entry.mode):
                writing.put_symlink(parent, name, entry.target)
            else:
                with writing.replacing(parent, name, entry.mode & 0o777, entry.written) as file:
                    async for piece in data:
                        file.write(piece)
                    self._unchanged(parent, entry.path)  # the data may have taken long to arrive
            self._agree(entry.path, _state(parent, name))

    def _respell(self, parent: int, path: str, pull: _Pull) -> None:
        """Where case is ignored, follow a rename such as `mv a A`, and refuse a second file."""
        old = next((gone for gone in pull.gone if folded(gone) == folded(path)), None)
        if not old:
            pull.namesakes.append(path)
            raise FileExistsError

        def moved(known: str) -> str:
            return path + known.removeprefix(old) if is_within(known, [old]) else known

        self._unchanged(parent, old)
        name = os.path.basename(path)
        os.rename(os.path.basename(old), name, src_dir_fd=parent, dst_dir_fd=parent)
        self._agreed = {moved(known): state for known, state in self._agreed.items()}
        self._agree(path, _state(parent, name))
        pull.gone = list(map(moved, pull.gone))

    def _remove_gone(self, pull: _Pull, inside: str) -> None:
        paths = [p for p in pull.gone if p.startswith(inside) and p not in pull.arrived]
        pull.gone = [path for path in pull.gone if not path.startswith(inside)]
        for path in paths:
            try:
                with self._folder.directory(os.path.dirname(path)) as parent:
                    if _state(parent, os.path.basename(path)) and self._unchanged(parent, path):
                        writing.remove(parent, os.path.basename(path))
            except FileNotFoundError:
                pass
            except (_ChangedHereError, OSError) as error:
                self._leave(path, error, pull)
                continue
            self._agreed.pop(path, None)

    def _unchanged(self, parent: int, path: str) -> _State | None:
        current = _state(parent, os.path.basename(path))
        if current != self._agreed.get(path):
            raise _ChangedHereError
        return current

    def _leave(self, path: str, error: Exception, pull: _Pull) -> None:
        """Either the next pull tries it again, or the next push puts the sandbox right."""
        number = getattr(error, "errno", None)
        if number == errno.ENOTEMPTY:  # it holds what the user has added
            self._agreed[path] = 0, ""
        elif isinstance(error, _ChangedHereError) or number in (errno.ENOENT, errno.ENOTDIR):
            pull.changed_here.append(path)
        else:
            pull.failed.add(path)


def _is_mirrored(path: str) -> bool:
    return set(path.split("/")).isdisjoint(DEPENDENCIES)


def _checked(entry: TreeEntry) -> TreeEntry:
    has_plain_names = not {"", ".", ".."} & set(entry.path.split("/"))
    kinds = (0, stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
    has_known_kind = entry.mode & ~0o7777 in kinds and not 0 < entry.mode <= 0o7777
    is_in_bounds = len(entry.path + entry.target) < 8192 and abs(entry.written) < 2**80
    if not (has_plain_names and has_known_kind and is_in_bounds):
        raise ProtocolError("a file of the wrong shape")
    return entry


async def _bounded(data: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    size = 0
    async for piece in data:
        size += len(piece)
        if size > MAX_PULLED:
            raise ProtocolError("a larger file than was asked for")
        yield piece


def _state(parent: int, name: str) -> _State | None:
    try:
        status = os.lstat(name, dir_fd=parent)
    except FileNotFoundError:
        return None
    if stat.S_ISLNK(status.st_mode):
        return status.st_mode, os.readlink(name, dir_fd=parent)
    if stat.S_ISDIR(status.st_mode):
        return status.st_mode, ""
    mark = f"{status.st_size} {status.st_ctime_ns} {status.st_ino}"
    return (status.st_mode, mark) if stat.S_ISREG(status.st_mode) else None
