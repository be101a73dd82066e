"""Changes one name in an open folder. Nothing here writes through a symlink."""

import contextlib
import errno
import hashlib
import os
import stat
import sys
from collections.abc import Iterator
from typing import BinaryIO

from codeact_cli.portable.scanner import DIRECTORY
from codeact_cli.workspace.folder import open_regular

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def replacing(parent: int, name: str, mode: int, written: int = 0) -> Iterator[BinaryIO]:
    """The old file stays until the new one is whole. `written` is its time, unless that is now."""
    with _renamed_to(parent, name) as unfinished:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(unfinished, flags, 0o600, dir_fd=parent), "wb") as file:
            yield file
            file.flush()
            _copy_attributes(parent, name, file)
            os.fchmod(file.fileno(), stat.S_IMODE(mode))
            if written:
                os.utime(file.fileno(), ns=(written, written))


@contextlib.contextmanager
def overwriting(parent: int, name: str, mode: int) -> Iterator[BinaryIO]:
    """Write in place, so that the file's other names follow. A failure leaves only its start."""
    with open_regular(parent, name) as present:
        os.fchmod(present.fileno(), stat.S_IMODE(mode) | stat.S_IWUSR)
    flags = os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK
    with open(os.open(name, flags, dir_fd=parent), "wb") as file:
        yield file
        file.flush()
        os.fchmod(file.fileno(), stat.S_IMODE(mode))


def create(parent: int, name: str, data: bytes, mode: int, written: int) -> None:
    """Make a new file, and remove it again if it cannot be written whole."""
    file = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
    try:
        while data:
            data = data[os.write(file, data) :]
        os.fchmod(file, stat.S_IMODE(mode))
        os.utime(file, ns=(written, written))
    except OSError:
        os.unlink(name, dir_fd=parent)
        raise
    finally:
        os.close(file)


def put_symlink(parent: int, name: str, target: str) -> None:
    with _renamed_to(parent, name) as unfinished:
        os.symlink(target, unfinished, dir_fd=parent)


def put_folder(parent: int, name: str, mode: int) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=parent)
        _give_to_owner(parent, name, name)
    set_folder_mode(parent, name, mode)


def set_folder_mode(parent: int, name: str, mode: int) -> None:
    folder = os.open(name, DIRECTORY, dir_fd=parent)
    try:
        os.fchmod(folder, stat.S_IMODE(mode))
    finally:
        os.close(folder)


def remove(parent: int, name: str) -> None:
    """A folder goes only if it is empty."""
    is_folder = stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode)
    (os.rmdir if is_folder else os.unlink)(name, dir_fd=parent)


def mark_of(parent: int, name: str) -> tuple[int, ...]:
    """Return a value to compare after slow work, to see if somebody saved the file meanwhile."""
    try:
        status = os.lstat(name, dir_fd=parent)
    except FileNotFoundError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def remove_unfinished(parent: int, name: str) -> None:
    """Remove what a writer of that name left when it was killed."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(_unfinished_name(name), dir_fd=parent)


def _copy_attributes(parent: int, name: str, file: BinaryIO) -> None:
    """Keep extended attributes, such as an access list, as a write in place would."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError), open_regular(parent, name) as old:
            for key in set(os.listxattr(old.fileno())) - {"security.capability"}:
                os.setxattr(file.fileno(), key, os.getxattr(old.fileno(), key))


def _give_to_owner(parent: int, made: str, name: str) -> None:
    """What root writes, as under sudo, belongs to whoever owned that name, or else its folder."""
    if os.geteuid():
        return
    owner = os.fstat(parent)
    with contextlib.suppress(FileNotFoundError):
        owner = owner if made == name else os.lstat(name, dir_fd=parent)
    if owner.st_uid or owner.st_gid:
        with contextlib.suppress(PermissionError):  # as on a share that does not trust root
            os.chown(made, owner.st_uid, owner.st_gid, dir_fd=parent, follow_symlinks=False)


def _unfinished_name(name: str) -> str:
    return f".codeact-{hashlib.sha256(os.fsencode(name)).hexdigest()[:12]}"


@contextlib.contextmanager
def _renamed_to(parent: int, name: str) -> Iterator[str]:
    remove_unfinished(parent, name)
    unfinished = _unfinished_name(name)
    try:
        yield unfinished
        _give_to_owner(parent, unfinished, name)
        os.rename(unfinished, name, src_dir_fd=parent, dst_dir_fd=parent)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(unfinished, dir_fd=parent)
        raise
