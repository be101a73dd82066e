"""Makes a throwaway tree from the sandbox's copy, with some files in other versions."""

import contextlib
import os
import shutil
import stat
import threading
from collections.abc import Iterator
from pathlib import Path

from codeact_cli.features.verify.difference import Overlay
from codeact_cli.private_copy.copy import PrivateCopy
from codeact_cli.workspace.copying import remove_tree
from codeact_cli.workspace.folder import Folder, Found, open_regular, walk
from codeact_cli.workspace.ignore import CACHES, DEPENDENCIES

ORIGINAL = "/opt/project-original"  # where a bench sees the copy, to borrow its dependencies
_MARKS_OF_A_BUILD = ("CMakeCache.txt", "meson-private", "CACHEDIR.TAG")
_CACHES = (*CACHES, ".cache", ".vite", ".vite-temp")


def make_tree(copy: PrivateCopy, overlay: Overlay, tree: Path, stop: threading.Event) -> None:
    """This does blocking I/O. What an earlier build has left is not taken along."""
    tree.mkdir()
    entered: set[str] = set()
    for found in walk(Folder(copy.tree), entered.__contains__):
        if stop.is_set():
            return
        with contextlib.suppress(FileNotFoundError):
            entered.update(_copy_entry(found, copy.tree, tree))
    root = tree / copy.root.relative_to(copy.tree)
    for path, version in sorted(overlay.items()):
        target = _cleared(root, path, keeps_folder=bool(version and version.is_folder))
        if not version:
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if version.is_folder:
            target.mkdir(exist_ok=True)
        elif version.is_file:
            with copy.objects.open(version.content) as source, target.open("xb") as file:
                shutil.copyfileobj(source, file)
            target.chmod(stat.S_IMODE(version.mode) & 0o777)
        else:
            target.symlink_to(version.content)


def _copy_entry(found: Found, source: Path, tree: Path) -> Iterator[str]:
    """Yield its path if it is a folder to enter."""
    path, entry, parent = found
    status, target = entry.stat(follow_symlinks=False), tree / path
    is_installed = not set(DEPENDENCIES).isdisjoint(path.split("/")[:-1])
    if stat.S_ISLNK(status.st_mode):
        target.symlink_to(os.readlink(entry.name, dir_fd=parent))
    elif stat.S_ISREG(status.st_mode):
        with open_regular(parent, entry.name) as original, target.open("xb") as file:
            shutil.copyfileobj(original, file)
        target.chmod(stat.S_IMODE(status.st_mode) & 0o777)
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
    elif not stat.S_ISDIR(status.st_mode) or entry.name in _CACHES:
        return
    elif is_installed and not entry.name.startswith(("@", ".bin")):
        # Only whole packages are borrowed, so a link to the project's own leads into this tree.
        target.symlink_to(f"{ORIGINAL}/{path}")
    elif not any(os.path.lexists(source / path / mark) for mark in _MARKS_OF_A_BUILD):
        target.mkdir()
        yield path


def _cleared(root: Path, path: str, keeps_folder: bool) -> Path:
    """Remove what is at the path, and any symlink on the way there."""
    place = root
    for name in Path(path).parts:
        if name in ("..", "/"):
            raise PermissionError(f"{path} leads out of the workspace")
        place /= name
        if place.is_symlink() or (place.is_file() and place == root / path):
            place.unlink()
    if not keeps_folder and place.is_dir():
        remove_tree(place)
    return place
