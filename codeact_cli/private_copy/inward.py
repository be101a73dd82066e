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
from codeact_cli.portable.scanner import INODE, MODE, SIZE, WRITTEN, FileStat, folders_above
from codeact_cli.private_copy.sizing import LEAST_WEIGHT
from codeact_cli.private_copy.synced_folders import SyncedFolders, as_copied, open_up, version_at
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
    folders: SyncedFolders, paths: Collection[str], objects: Objects, *, is_undo: bool = False
) -> None:
    """A database that the sandbox has open is left alone, except by an undo."""
    with contextlib.closing(_Inward(folders, objects)) as inward:
        inward.bring(paths, is_undo)


class _Inward:
    def __init__(self, folders: SyncedFolders, objects: Objects) -> None:
        self._folders = folders
        self._objects = objects
        self._ignored = IgnoredFolders(folders.users)
        self._unfit: list[str] = []
        self._own, self._users = Cursor(folders.own), Cursor(folders.users)

    def close(self) -> None:
        self._own.close()
        self._users.close()

    def bring(self, paths: Collection[str], is_undo: bool) -> None:
        folders = self._folders
        databases = {unit_of(path) for path in paths if folders.is_database(path)}
        busy = {each for each in databases if folders.has_changed_in(folders.own, each)}
        busy |= {each for each in databases if not is_undo and is_in_use(folders.own, each)}
        free = [path for path in paths if unit_of(path) not in busy]
        folders.put_off.update(path for path in paths if unit_of(path) in busy)
        wanted = set(filter(self._mode_for, free))
        for path in sorted(free, reverse=True):
            old = folders.agreed.get(path)
            if old and (path not in wanted or stat.S_ISDIR(old[0]) != self._is_folder(path)):
                self._attempt(path, is_wanted=False)
        for path in sorted(wanted):
            if folders.is_given_up:
                return
            self._attempt(path, is_wanted=True)
        for path in paths:
            folders.unseen.pop(path, None)
        if self._unfit:
            folders.leave_out(self._unfit, can_mount=False)

    def _mode_for(self, path: str) -> int:
        """Return the mode of what the copy should have there, or 0 for nothing."""
        folders = self._folders
        if (chain := folders.waiting.get(path)) and not is_within(path, folders.survey.hidden):
            return chain[-1].new.mode if chain[-1].new else 0
        return folders.survey.stats[path][MODE] if folders.is_copied(path) else 0

    def _is_folder(self, path: str) -> bool:
        return stat.S_ISDIR(self._mode_for(path))

    def _attempt(self, path: str, *, is_wanted: bool) -> None:
        folders = self._folders
        above, name = os.path.split(path)
        try:
            if is_wanted and above not in folders.agreed:
                self._make_folders_for(path)
            parent = self._own.at(above)
            if is_wanted and folders.is_filling and self._copy_small_file(parent, path):
                return
            open_up(parent)
            mark = writing.mark_of(parent, name)
            if mark and is_respelling(parent, name):
                folders.remarks.append(f"{path} is left out, as another name differs only in case.")
            elif self._is_untouched(path, is_there=bool(mark)):
                folders.agree(path, self._put(parent, path, mark) if is_wanted else None)
                if not is_wanted and mark:
                    writing.remove(parent, name)
            else:
                raise _NotNowError
        except (_NotNowError, FileNotFoundError, NotADirectoryError):
            folders.put_off.add(path)
        except OSError as error:  # such as a file that the user cannot read
            if error.errno in writing.NO_ROOM:
                self._unfit.append(path)

    def _copy_small_file(self, parent: int, path: str) -> bool:
        """Copy a file the quick way, as nobody reads the copy yet. Return whether it could."""
        folders, (above, _, name) = self._folders, path.rpartition("/")
        if path in folders.agreed or path in folders.waiting:
            return False
        file_stat = folders.survey.stats[path]
        if not stat.S_ISREG(file_stat[MODE]) or file_stat[SIZE] > secrets.LARGEST:
            return False
        data, now = read_start(self._users.at(above), name, file_stat[SIZE] + 1)
        if (len(data), now.st_mtime_ns, now.st_ino) != (
            file_stat[SIZE],
            file_stat[WRITTEN],
            file_stat[INODE],
        ):
            raise _NotNowError
        version = Version(file_stat[MODE] & ~0o7000, hashlib.sha256(data).hexdigest())
        try:
            writing.create(parent, name, data, version.mode, file_stat[WRITTEN])
        except (FileExistsError, PermissionError):
            return False
        folders.agree(path, version)
        return True

    def _is_untouched(self, path: str, *, is_there: bool) -> bool:
        agreed, found = self._folders.agreed_at(path), None
        if is_there:
            found = version_at(self._folders.own, path)
        return found == agreed or bool(found and found.is_folder and not agreed)

    def _make_folders_for(self, path: str) -> None:
        """The user may have removed a folder in which a change is waiting."""
        if path not in self._folders.waiting:
            return
        for folder in reversed(list(folders_above(path))):
            with self._folders.own.directory(os.path.dirname(folder)) as parent:
                if not writing.mark_of(parent, os.path.basename(folder)):
                    writing.put_folder(parent, os.path.basename(folder), 0o755)
                    self._folders.agree(folder, Version(stat.S_IFDIR | 0o755, ""))

    def _put(self, parent: int, path: str, mark: tuple[int, ...]) -> Version | None:
        folders, name, mode = self._folders, os.path.basename(path), self._mode_for(path)
        waiting = folders.waiting[path][-1].new if path in folders.waiting else None
        agreed = folders.agreed_at(path)
        if stat.S_ISREG(mode) and not (agreed or waiting):
            return self._copy_file(parent, path, mark)  # this reads it once, not twice
        version = as_copied(waiting) or version_at(folders.users, path)
        if not version or not version.is_stored or stat.S_IFMT(version.mode) != stat.S_IFMT(mode):
            raise _NotNowError
        if version == agreed:
            if version.is_file and not waiting:
                _follow_touch(parent, name, folders.survey.stats[path])
        elif version.is_folder:
            writing.put_folder(parent, name, version.mode)
        elif not version.is_file:
            writing.put_symlink(parent, name, version.content)
        elif waiting:
            change = folders.waiting[path][-1]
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
        folders, name = self._folders, os.path.basename(path)
        file_stat = folders.survey.stats[path]
        mode = file_stat[MODE] & ~0o7000
        if not (mark or folders.is_filling):  # what was there at the start is counted already
            if file_stat[SIZE] > max(folders.room, _ALWAYS_COPIED):
                raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
            folders.room -= max(file_stat[SIZE], LEAST_WEIGHT)
        with (
            folders.users.open_exactly(path) as source,
            writing.replacing(parent, name, mode, file_stat[WRITTEN]) as file,
        ):
            is_large = file_stat[SIZE] > secrets.LARGEST
            is_cloned = is_large and _clone(source, file)
            digest = hashlib.sha256()
            while piece := source.read(_PIECE if is_large else secrets.LARGEST):
                digest.update(piece)
                if not is_cloned:
                    file.write(piece)
            # Only what the survey has judged may go in, but a log must not wait for a pause.
            now = os.fstat(source.fileno())
            is_same = (now.st_size, now.st_mtime_ns) == (file_stat[SIZE], file_stat[WRITTEN])
            is_judged = now.st_ino == file_stat[INODE] and (is_same or (is_large and not is_cloned))
            if not is_judged or writing.mark_of(parent, name) != mark:
                raise _NotNowError
        return Version(mode, digest.hexdigest())


def _follow_touch(parent: int, name: str, file_stat: FileStat) -> None:
    """Pass on a new time alone, since `make` and many a server go by a file's time."""
    if file_stat[WRITTEN] > os.lstat(name, dir_fd=parent).st_mtime_ns:
        os.utime(name, ns=(file_stat[WRITTEN],) * 2, dir_fd=parent, follow_symlinks=False)


def _clone(source: BinaryIO, target: BinaryIO) -> bool:
    """Let the two files share their blocks, and return whether the file system can."""
    with contextlib.suppress(OSError):
        fcntl.ioctl(target, _FICLONE, source.fileno())
        return True
    return False
