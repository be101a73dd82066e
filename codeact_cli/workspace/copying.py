"""Copies a workspace: symlinks as symlinks, and without what is hidden or installed."""

import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from codeact_cli.workspace.folder import Folder, Found, open_regular, walk
from codeact_cli.workspace.ignore import DEPENDENCIES


def portable(folder: Folder, start: str = "") -> Iterator[Found]:
    found = walk(folder, lambda path: os.path.basename(path) not in DEPENDENCIES, start)
    return (each for each in found if each[1].name not in DEPENDENCIES)


def copy_tree(folder: Folder, target: Path, start: str = "") -> None:
    """Copy the folder, or its subfolder `start`, into `target`, which is an empty folder."""
    modes = {}
    for whole_path, entry, parent in portable(folder, start):
        path = whole_path.removeprefix(f"{start}/")
        status = entry.stat(follow_symlinks=False)
        mode = status.st_mode
        if stat.S_ISDIR(mode):
            (target / path).mkdir()
            modes[path] = mode
        elif stat.S_ISLNK(mode):
            (target / path).symlink_to(os.readlink(entry.name, dir_fd=parent))
        elif stat.S_ISREG(mode):
            with open_regular(parent, entry.name) as source, (target / path).open("xb") as copy:
                shutil.copyfileobj(source, copy)
            os.utime(target / path, ns=(status.st_atime_ns, status.st_mtime_ns))  # for `make`
            modes[path] = mode
    for path, mode in reversed(modes.items()):
        (target / path).chmod(stat.S_IMODE(mode))


def remove_tree(root: Path) -> None:
    """Remove a tree, with its read-only folders. One that is not there is no error."""
    if os.path.lexists(root):
        for parent, folders, _ in os.walk(root):
            for path in (os.path.join(parent, name) for name in folders):
                if not os.path.islink(path):
                    os.chmod(path, stat.S_IRWXU)
        shutil.rmtree(root)
