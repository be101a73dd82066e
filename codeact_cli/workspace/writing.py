"""Changes one name in an open folder. Nothing here writes through a symlink."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator
from typing import BinaryIO

from codeact_cli.workspace.folder import DIRECTORY


@contextlib.contextmanager
def replacing(parent: int, name: str, mode: int) -> Iterator[BinaryIO]:
    """The old file stays until the new one is whole."""
    with _renamed_to(parent, name) as unfinished:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(unfinished, flags, 0o600, dir_fd=parent), "wb") as file:
            yield file
            file.flush()
            os.fchmod(file.fileno(), stat.S_IMODE(mode))


def put_symlink(parent: int, name: str, target: str) -> None:
    with _renamed_to(parent, name) as unfinished:
        os.symlink(target, unfinished, dir_fd=parent)


def put_folder(parent: int, name: str, mode: int) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=parent)
    folder = os.open(name, DIRECTORY, dir_fd=parent)
    try:
        os.fchmod(folder, stat.S_IMODE(mode))
    finally:
        os.close(folder)


def remove(parent: int, name: str) -> None:
    """A folder goes only if it is empty."""
    is_folder = stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode)
    (os.rmdir if is_folder else os.unlink)(name, dir_fd=parent)


@contextlib.contextmanager
def _renamed_to(parent: int, name: str) -> Iterator[str]:
    unfinished = f".codeact-{secrets.token_hex(6)}"
    try:
        yield unfinished
        os.rename(unfinished, name, src_dir_fd=parent, dst_dir_fd=parent)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(unfinished, dir_fd=parent)
        raise
