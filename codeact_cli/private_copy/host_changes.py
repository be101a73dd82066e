"""Changes that a session makes on the host itself, and that its undo must know all the same."""

import contextlib
import stat
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from codeact_cli.portable.scanner import INODE, MODE, SIZE, WRITTEN, FileStat, FolderScanner
from codeact_cli.private_copy.outward import FileInUseError, stored
from codeact_cli.private_copy.synced_folders import SyncedFolders, version_at
from codeact_cli.workspace.changes import NOT_STORED, Change, Version
from codeact_cli.workspace.ignore import IgnoredFolders
from codeact_cli.workspace.objects import Objects
from codeact_cli.workspace.survey import is_apart


def made_in_place(
    folders: SyncedFolders, paths: Collection[str], objects: Objects
) -> Iterator[Change]:
    """Yield what a hook, or code with no sandbox, changed in the user's own folder.

    Call this while the copy still has the old versions.
    """
    ignored = IgnoredFolders(folders.users)
    for path in sorted(paths):
        old, is_gone = folders.agreed_at(path), path not in folders.survey.stats
        if (is_gone or folders.is_copied(path)) and version_at(folders.users, path) != old:
            with contextlib.suppress(FileInUseError):
                new = stored(folders.users, path, objects)
                if stored(folders.own, path, objects) == old:
                    yield ignored.with_zone(Change(path, old, new))


def only_named(folders: SyncedFolders) -> list[Change]:
    """Return all that has changed, for hooks, where there is no undo and so nothing is stored."""
    changes, ignored = [], IgnoredFolders(folders.users)
    for path in sorted(folders.unseen):
        old = folders.agreed_at(path)
        new = _unstored(folders.survey.stats[path]) if folders.survey.is_shown(path) else None
        if old != new:
            folders.agree(path, new)
            changes.append(ignored.with_zone(Change(path, old, new)))
    folders.unseen.clear()
    return changes


def _unstored(file_stat: FileStat) -> Version:
    return Version(
        file_stat[MODE], f"{NOT_STORED}{file_stat[SIZE]} {file_stat[WRITTEN]} {file_stat[INODE]}"
    )


class WritableMounts:
    """Notices what is lost from writable mounts, whose files are never stored.

    Undo must hear of a loss, so that it spares the files that may have been made from it.
    """

    def __init__(self) -> None:
        self._scanners: dict[Path, FolderScanner] = {}
        self._versions: dict[str, Version] = {}

    def follow(self, folders: Iterable[Path]) -> None:
        for folder in set(folders) - self._scanners.keys():
            self._scanners[folder] = FolderScanner(str(folder), lambda path: not is_apart(path))

    @property
    def is_quiet(self) -> bool:
        return all(scanner.is_quiet for scanner in self._scanners.values())

    def losses(self) -> list[Change]:
        """Return what has been removed or overwritten since the last call."""
        changes = []
        for folder, scanner in self._scanners.items():
            for inner in sorted(scanner.look() if folder.is_dir() else ()):
                path = str(folder / inner)
                old, new = self._versions.pop(path, None), None
                if (file_stat := scanner.stats.get(inner)) and not stat.S_ISDIR(file_stat[MODE]):
                    new = self._versions[path] = _unstored(file_stat)
                changes.append(Change(path, old, new, "mount"))
        return [change for change in changes if change.takes_away]

    def close(self) -> None:
        for scanner in self._scanners.values():
            scanner.close()
