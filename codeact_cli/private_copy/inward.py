"""Brings the user's changes into the copy. What the sandbox has changed is never overwritten."""

import contextlib
import errno
import fcntl
import hashlib
import os
import shutil
import stat
from collections.abc import Collection
from typing import BinaryIO

from codeact_cli.core.spelling import is_respelling
from codeact_cli.portable.scanner import INODE, MODE, SIZE, WRITTEN, Stamp, folders_above
from codeact_cli.private_copy.pair import FolderPair, as_copied, open_up, version_at
from codeact_cli.private_copy.sizing import LEAST_WEIGHT
from codeact_cli.workspace import secrets, writing
from codeact_cli.workspace.change_plan import is_built
from codeact_cli.workspace.changes import Version
from codeact_cli.workspace.databases import is_in_use, unit_of
from codeact_cli.workspace.folder import Cursor, is_within, read_start
from codeact_cli.workspace.ignore import IgnoredFolders
from codeact_cli.workspace.objects import Objects

_PIECE = 1024**2
_ALWAYS_COPIED = 1024**2  # bytes, so that a new source file is never left out
_FICLONE = 0x40049409


class _NotNowError(Exception):
    """The sandbox has changed the path too, or the user has changed it again."""


def bring_in(
    pair: FolderPair, paths: Collection[str], objects: Objects, *, is_undo: bool = False
) -> None:
    """A database that the sandbox has open is left alone, except by an undo."""
    with contextlib.closing(_Inward(pair, objects)) as inward:
        inward.bring(paths, is_undo)


class _Inward:
    def __init__(self, pair: FolderPair, objects: Objects) -> None:
        self._pair = pair
        self._objects = objects
        self._ignored = IgnoredFolders(pair.users)
        self._unfit: list[str] = []
        self._own, self._users = Cursor(pair.own), Cursor(pair.users)

    def close(self) -> None:
        self._own.close()
        self._users.close()

    def bring(self, paths: Collection[str], is_undo: bool) -> None:
        pair = self._pair
        databases = {unit_of(path) for path in paths if pair.is_database(path)}
        busy = {each for each in databases if pair.has_changed_in(pair.own, each)}
        busy |= {each for each in databases if not is_undo and is_in_use(pair.own, each)}
        free = [path for path in paths if unit_of(path) not in busy]
        pair.put_off.update(path for path in paths if unit_of(path) in busy)
        wanted = set(filter(self._mode_for, free))
        for path in sorted(free, reverse=True):
            old = pair.agreed.get(path)
            if old and (path not in wanted or stat.S_ISDIR(old[0]) != self._is_folder(path)):
                self._attempt(path, is_wanted=False)
        for path in sorted(wanted):
            if pair.is_given_up:
                return
            self._attempt(path, is_wanted=True)
        for path in paths:
            pair.unseen.pop(path, None)
        if self._unfit:
            pair.leave_out(self._unfit, can_lend=False)

    def _mode_for(self, path: str) -> int:
        """Of what the copy should have there, or 0."""
        pair = self._pair
        if (chain := pair.waiting.get(path)) and not is_within(path, pair.survey.hidden):
            return chain[-1].new.mode if chain[-1].new else 0
        return pair.survey.stamps[path][MODE] if pair.is_copied(path) else 0

    def _is_folder(self, path: str) -> bool:
        return stat.S_ISDIR(self._mode_for(path))

    def _attempt(self, path: str, *, is_wanted: bool) -> None:
        pair = self._pair
        above, name = os.path.split(path)
        try:
            if is_wanted and above not in pair.agreed:
                self._make_folders_for(path)
            parent = self._own.at(above)
            if is_wanted and pair.is_filling and self._copy_small_file(parent, path):
                return
            open_up(parent)
            mark = writing.mark_of(parent, name)
            if mark and is_respelling(parent, name):
                pair.remarks.append(f"{path} is left out, as another name differs only in case.")
            elif self._is_untouched(path, is_there=bool(mark)):
                pair.agree(path, self._put(parent, path, mark) if is_wanted else None)
                if not is_wanted and mark:
                    writing.remove(parent, name)
            else:
                raise _NotNowError
        except (_NotNowError, FileNotFoundError, NotADirectoryError):
            pair.put_off.add(path)
        except OSError as error:  # such as a file that the user cannot read
            if error.errno in writing.NO_ROOM:
                self._unfit.append(path)

    def _copy_small_file(self, parent: int, path: str) -> bool:
        """The quick way for most of a first copy, as nobody reads that yet. Say if it would do."""
        pair, (above, _, name) = self._pair, path.rpartition("/")
        if path in pair.agreed or path in pair.waiting:
            return False
        stamp = pair.survey.stamps[path]
        if not stat.S_ISREG(stamp[MODE]) or stamp[SIZE] > secrets.LARGEST:
            return False
        data, now = read_start(self._users.at(above), name, stamp[SIZE] + 1)
        if (len(data), now.st_mtime_ns, now.st_ino) != (stamp[SIZE], stamp[WRITTEN], stamp[INODE]):
            raise _NotNowError
        version = Version(stamp[MODE] & ~0o7000, hashlib.sha256(data).hexdigest())
        try:
            writing.create(parent, name, data, version.mode, stamp[WRITTEN])
        except (FileExistsError, PermissionError):
            return False
        pair.agree(path, version)
        return True

    def _is_untouched(self, path: str, *, is_there: bool) -> bool:
        agreed, found = self._pair.agreed_at(path), None
        if is_there:
            found = version_at(self._pair.own, path)
        return found == agreed or bool(found and found.is_folder and not agreed)

    def _make_folders_for(self, path: str) -> None:
        """The user may have removed a folder in which a change is waiting."""
        for folder in reversed(list(folders_above(path))) if path in self._pair.waiting else ():
            with self._pair.own.directory(os.path.dirname(folder)) as parent:
                if not writing.mark_of(parent, os.path.basename(folder)):
                    writing.put_folder(parent, os.path.basename(folder), 0o755)
                    self._pair.agree(folder, Version(stat.S_IFDIR | 0o755, ""))

    def _put(self, parent: int, path: str, mark: tuple[int, ...]) -> Version | None:
        pair, name, mode = self._pair, os.path.basename(path), self._mode_for(path)
        waiting = pair.waiting[path][-1].new if path in pair.waiting else None
        agreed = pair.agreed_at(path)
        if stat.S_ISREG(mode) and not (agreed or waiting):
            return self._copy_file(parent, path, mark)  # which reads it once, not twice
        version = as_copied(waiting) or version_at(pair.users, path)
        if not version or not version.is_stored or stat.S_IFMT(version.mode) != stat.S_IFMT(mode):
            raise _NotNowError
        if version == agreed:
            if version.is_file and not waiting:
                _follow_touch(parent, name, pair.survey.stamps[path])
        elif version.is_folder:
            writing.put_folder(parent, name, version.mode)
        elif not version.is_file:
            writing.put_symlink(parent, name, version.content)
        elif waiting:
            change = pair.waiting[path][-1]
            written = change.times[1] if is_built(change, self._ignored, self._objects) else 0
            with (
                self._objects.open(version.content) as source,
                writing.replacing(parent, name, version.mode, written) as file,
            ):
                shutil.copyfileobj(source, file)
        else:
            return self._copy_file(parent, path, mark)
        return version

    def _copy_file(self, parent: int, path: str, mark: tuple[int, ...]) -> Version:
        pair, name = self._pair, os.path.basename(path)
        stamp = pair.survey.stamps[path]
        mode = stamp[MODE] & ~0o7000
        if not (mark or pair.is_filling):  # what was there at the start is counted already
            if stamp[SIZE] > max(pair.room, _ALWAYS_COPIED):
                raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
            pair.room -= max(stamp[SIZE], LEAST_WEIGHT)
        with (
            pair.users.open_exactly(path) as source,
            writing.replacing(parent, name, mode, stamp[WRITTEN]) as file,
        ):
            is_large = stamp[SIZE] > secrets.LARGEST
            is_cloned = is_large and _clone(source, file)
            digest = hashlib.sha256()
            while piece := source.read(_PIECE if is_large else secrets.LARGEST):
                digest.update(piece)
                if not is_cloned:
                    file.write(piece)
            # Only what the survey has judged may go in, but a log must not wait for a pause.
            now = os.fstat(source.fileno())
            is_same = (now.st_size, now.st_mtime_ns) == (stamp[SIZE], stamp[WRITTEN])
            is_judged = now.st_ino == stamp[INODE] and (is_same or (is_large and not is_cloned))
            if not is_judged or writing.mark_of(parent, name) != mark:
                raise _NotNowError
        return Version(mode, digest.hexdigest())


def _follow_touch(parent: int, name: str, stamp: Stamp) -> None:
    """`make`, and many a server, go by a file's time."""
    if stamp[WRITTEN] > os.lstat(name, dir_fd=parent).st_mtime_ns:
        os.utime(name, ns=(stamp[WRITTEN],) * 2, dir_fd=parent, follow_symlinks=False)


def _clone(source: BinaryIO, target: BinaryIO) -> bool:
    """Where the file system can, the two share their blocks until one is changed."""
    with contextlib.suppress(OSError):
        fcntl.ioctl(target, _FICLONE, source.fileno())
        return True
    return False
