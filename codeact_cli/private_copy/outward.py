"""Brings the sandbox's changes to the user's folder, or under --copy only writes them down.

Both versions of each path are stored, and the journal has the change, before a file is touched.
"""

import contextlib
import errno
import fcntl
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from codeact_cli.core.text import listed
from codeact_cli.portable.scanner import SIZE, WRITTEN, FileStats, FolderScanner, folders_above
from codeact_cli.private_copy.copy_folders import CopyFolder
from codeact_cli.private_copy.journal import Journal
from codeact_cli.private_copy.synced_folders import SyncedFolders, version_at
from codeact_cli.workspace import writing
from codeact_cli.workspace.change_plan import EDITED, plan
from codeact_cli.workspace.changes import Change, Version, by_path
from codeact_cli.workspace.databases import unit_of
from codeact_cli.workspace.folder import Folder, is_within, open_regular
from codeact_cli.workspace.ignore import IgnoredFolders
from codeact_cli.workspace.objects import Objects, locked
from codeact_cli.workspace.restore import carry_out
from codeact_cli.workspace.survey import is_apart

_READ_AT_ONCE = 64 * 1024**2


class FileInUseError(Exception):
    """The file is being written."""


def bring_out(
    folders: SyncedFolders, paths: Collection[str], journal: Journal, objects: Objects
) -> None:
    """Raises OSError, as on a full disk, and the changes then stay in the copy for another try."""
    _Outward(folders, journal, objects).bring(paths)


def stored(folder: Folder, path: str, objects: Objects) -> Version | None:
    """Store what is at the path now, and return its version. Raises OSError if it does not fit."""
    version = version_at(folder, path)
    if version and version.is_file and not objects.has_intact(version.content):
        above, name = os.path.split(path)
        try:
            with folder.directory(above) as parent, open_regular(parent, name) as file:
                mark = writing.mark_of(parent, name)
                version = version._replace(content=objects.add_file(file, repair=True))
                if writing.mark_of(parent, name) != mark:
                    raise FileInUseError
        except (FileNotFoundError, NotADirectoryError):
            raise FileInUseError from None
    return version


def stranded(copy_folder: CopyFolder, workspace: Path, objects: Objects) -> list[Change]:
    """Store the files that only an abandoned copy has. Each is the old version of a change."""
    manifest, own, users = (
        copy_folder.read_manifest(),
        Folder(copy_folder.tree / copy_folder.subfolder),
        Folder(workspace),
    )
    if not own.root.is_dir():
        return []
    scanner = FolderScanner(str(own.root), lambda path: not is_apart(path), manifest.stats)
    changes, free = [], shutil.disk_usage(objects.folder).free
    with contextlib.closing(scanner):
        for path in sorted(path for path in scanner.look() if not is_apart(path)):
            if _size(scanner.stats, path) > free:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            version = version_at(own, path)
            if not (version and version.is_file) or objects.has(version.content):
                continue
            if version != manifest.agreed.get(path) and version != version_at(users, path):
                with contextlib.suppress(FileInUseError):
                    changes.append(Change(path, stored(own, path, objects), None))
    return changes


class _Outward:
    def __init__(self, folders: SyncedFolders, journal: Journal, objects: Objects) -> None:
        self._folders = folders
        self._journal = journal
        self._objects = objects
        self._ignored = IgnoredFolders(folders.own)
        self._left: dict[str, list[str]] = defaultdict(list)  # the paths, by the reason
        self._busy: set[str] = set()  # the files and databases that are being written
        self._stuck: set[str] = set()  # the paths that must wait for room on the disk
        self._unkeepable: set[str] = set()  # removals for which the store has no room

    def bring(self, paths: Collection[str]) -> None:
        folders = self._folders
        unknown = {above for path in paths for above in folders_above(path)} - folders.agreed.keys()
        wanted = sorted(filter(self._may_cross, {*paths, *unknown}))
        if differing := list(filter(self._may_differ, wanted)):
            self._journal.open()
            self._find_room(differing)
        found = [self._change_at(path) for path in differing if path not in self._stuck]
        staying = self._busy | set(map(unit_of, self._stuck))
        changes = [change for change in found if change and unit_of(change.path) not in staying]
        if allowed := self._allowed(changes):
            if self._journal.holds_back:
                self._hold(allowed)
            else:
                # A workspace's sessions share a store, and take turns at writing the user's files.
                with locked(self._objects.folder, fcntl.LOCK_EX):
                    self._apply(allowed)
        folders.unseen.update(dict.fromkeys(folders.put_off, 0.0))
        folders.put_off.clear()
        self._agree_on(changes)
        for path in paths:
            if unit_of(path) not in staying:
                del folders.unsent[path]
        for reason, left in self._left.items():
            folders.remarks.append(
                f"Not brought to the user's folder, as {reason}: {listed(left)}."
            )
        if self._stuck:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _agree_on(self, changes: list[Change]) -> None:
        """Each path is then brought in again, so that a merge or a refusal reaches the copy."""
        folders = self._folders
        for change in changes:
            if not self._is_own(change.path):
                folders.agree(change.path, change.new)
                folders.unseen[change.path] = 0.0
            if change.new and change.new.is_file:
                folders.survey.written[change.path] = change.new.content
        if changes:
            folders.look_at_users()

    def _may_cross(self, path: str) -> bool:
        return not (is_apart(path) or is_within(path, self._folders.reserved))

    def _is_own(self, path: str) -> bool:
        """Whether the user has something there that the copy lacks, so that nothing crosses."""
        return is_within(path, self._folders.survey.hidden) or is_within(
            path, self._folders.too_large
        )

    def _may_differ(self, path: str) -> bool:
        """The sizes come first, since a sparse file can be too large even to read."""
        folders = self._folders
        if _size(folders.scanner.stats, path) > max(
            _size(folders.survey.stats, path), _READ_AT_ONCE
        ):
            return True
        return version_at(folders.own, path) != folders.agreed_at(path)

    def _find_room(self, paths: list[str]) -> None:
        """codeact must not fill the disk itself, and a large change must not hold up small ones."""
        folders = self._folders
        own, users = folders.scanner.stats, folders.survey.stats
        needs = {path: 2 * _size(own, path) + _size(users, path) for path in paths}
        room = min(
            shutil.disk_usage(place).free for place in (self._objects.folder, folders.users.root)
        )
        for path in sorted(paths, key=needs.__getitem__):
            room -= needs[path]
            if room < 0:
                (self._stuck if path in own else self._unkeepable).add(path)
        if self._stuck:  # what is stuck may have been made from what was removed
            self._stuck.update(path for path in paths if path not in own)

    def _change_at(self, path: str) -> Change | None:
        folders, old = self._folders, self._folders.agreed_at(path)
        try:
            new = (
                version_at(folders.own, path)
                if self._is_own(path)
                else stored(folders.own, path, self._objects)
            )
        except FileInUseError:
            self._busy.add(unit_of(path))
            return None
        if new == old:
            return None
        if new and not new.is_stored:
            self._left["it cannot be read"].append(path)
            return None
        times = _written(folders.survey.stats, path), _written(folders.scanner.stats, path)
        if chain := folders.waiting.get(path):
            times = chain[-1].times[1], times[1]
        return self._ignored.with_zone(
            Change(path, old, new, "", self._has_other_names(path), times)
        )

    def _has_other_names(self, path: str) -> bool:
        try:
            return os.lstat(self._folders.users.root / path).st_nlink > 1
        except OSError:
            return False

    def _allowed(self, changes: list[Change]) -> list[Change]:
        """A file that cannot take its new name keeps its old one."""
        refused = {change for change in changes if not self._is_allowed(change)}
        moved = {change.new for change in refused if change.new and change.new.is_file}
        return [c for c in changes if c not in refused and (c.new or c.old not in moved)]

    def _is_allowed(self, change: Change) -> bool:
        folders, path = self._folders, change.path
        is_link = change.new and not (change.new.is_file or change.new.is_folder)
        if folders.survey.is_protected(path) or (
            is_link and folders.survey.leads_to_protected(path)
        ):
            reason = "it is protected"
        elif is_within(path, folders.survey.hidden):
            reason = "the user has a hidden file there"
        elif is_within(path, folders.too_large):
            reason = "what the user has there is too large to keep"
        elif path in self._unkeepable:
            reason = "the disk has no room to keep it for an undo"
        elif change.new and self._configures_bare_repository(path):
            reason = "it is a hook or a setting of a repository"
        else:
            return True
        if not (change.new and change.new.is_folder):
            self._left[reason].append(path)
        return False

    def _configures_bare_repository(self, path: str) -> bool:
        above, name = os.path.split(path)
        if os.path.basename(above) == "hooks":
            above = os.path.dirname(above)
        elif name not in ("config", "config.worktree"):
            return False
        parts = (os.path.join(above, part) for part in ("HEAD", "objects", "refs"))
        return all(part in self._folders.scanner.stats for part in parts)

    def _hold(self, changes: list[Change]) -> None:
        folders = self._folders
        for change in changes:
            if change.old and change.old.is_file and not self._objects.has(change.old.content):
                with contextlib.suppress(FileInUseError):
                    stored(folders.users, change.path, self._objects)  # for diffs, and for a merge
        self._journal.record(changes)
        for change in changes:
            chain = folders.waiting.pop(change.path, [])
            folders.waiting |= by_path([*chain, change])

    def _apply(self, changes: list[Change]) -> None:
        folders = self._folders
        torn = self._databases_changed_by_both(changes)
        planned = plan((c for c in changes if c.path not in torn), folders.users, self._objects)
        planned.left |= dict.fromkeys(torn, EDITED)
        own = {change.path: change for change in changes}
        for number, step in enumerate(planned.steps):
            if step.path in own and step.new == own[step.path].new:  # or else it is a merge
                planned.steps[number] = step._replace(times=own[step.path].times)
        self._journal.record(planned.steps)
        done = carry_out(planned, folders.users, self._objects, skips_refused=True)
        made = {step.path for step in done.steps}
        self._journal.record([step.reversed() for step in planned.steps if step.path not in made])
        if missed := [own[path] for path in done.missed if path in own]:
            command = self._journal.set_aside([change.reversed() for change in missed])
            kept = f" (`{command}` has the sandbox's version)" if command else ""
            for change in missed:
                why = done.left[change.path].replace(EDITED, "the user has changed it too")
                self._left[why + kept].append(change.path)

    def _databases_changed_by_both(self, changes: Iterable[Change]) -> set[str]:
        """Return their paths, as one side's journal would corrupt the other side's database."""
        folders = self._folders
        units = {unit_of(change.path) for change in changes if folders.is_database(change.path)}
        torn = {unit for unit in units if folders.has_changed_in(folders.users, unit)}
        return {change.path for change in changes if unit_of(change.path) in torn}


def _size(stats: FileStats, path: str) -> int:
    return stats[path][SIZE] if path in stats else 0


def _written(stats: FileStats, path: str) -> int:
    return stats[path][WRITTEN] if path in stats else 0
