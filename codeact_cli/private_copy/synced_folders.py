"""The user's folder and its copy: what the two last agreed on, and where each has changed since.

A file's size and times only say where to look. Whether a path has changed is always decided by its
digest, so that neither side takes the echo of a write from the other for news.
"""

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal

from codeact_cli.core.text import byte_size, listed
from codeact_cli.portable.scanner import WRITTEN, FileStats, FolderScanner, folders_above, is_folder
from codeact_cli.private_copy import sizing
from codeact_cli.private_copy.copy_folders import CopyManifest
from codeact_cli.workspace import writing
from codeact_cli.workspace.change_plan import inspect
from codeact_cli.workspace.changes import Change, Version, by_path
from codeact_cli.workspace.copying import remove_tree
from codeact_cli.workspace.databases import parts_of, unit_of
from codeact_cli.workspace.folder import Folder, is_within
from codeact_cli.workspace.survey import Survey, is_apart

# How the sandbox gets at the copy: as a mount, over its stream, by its path on the host, or never,
# since it works in the user's own folder and the copy only serves undo.
Access = Literal["mount", "stream", "direct", "in place"]


class SyncedFolders:
    """Its methods do blocking I/O, and one thread at a time may call them."""

    def __init__(
        self, survey: Survey, own: Path, manifest: CopyManifest, limit: int, access: Access
    ) -> None:
        """No sandbox may be at work on the copy yet. `limit` is on its size."""
        self.survey = survey
        self.users, self.own = Folder(survey.root), Folder(own)
        self.access = access
        self.is_filling = True  # no sandbox may act on the copy until this is false
        self.is_given_up = False  # setting this interrupts a long first copy
        self.agreed = manifest.agreed
        self.remarks: list[str] = []  # for the user and the model
        # Each side's changes that have yet to cross, with the time at which each was last heard.
        self.unseen = dict.fromkeys(survey.first_changes | manifest.stale, 0.0)
        self.unsent: dict[str, float] = {}
        self.put_off: set[str] = set()  # the user's changes that wait for the sandbox's to go out
        self.waiting: dict[str, list[Change]] = {}  # under --copy, what waits for an apply
        self.reserved: set[str] = set()  # the places of mounts
        self._git_folders: set[str] = set()
        self.limit = limit
        self.room = 0  # what is left of that
        self.too_large: set[str] = set()
        self.copied_whole: set[str] = set()  # by the user's leave, beyond the limit
        self.scanner = FolderScanner(str(own), self._should_enter, manifest.stats)
        self._drop_leftovers()

    @property
    def manifest(self) -> CopyManifest:
        stale = {*self.unseen, *self.put_off, *self.waiting}
        return CopyManifest(self.survey.findings, self.scanner.stats, self.agreed, stale)

    @property
    def is_quiet(self) -> bool:
        """Whether it is certain that nothing has to cross. This never blocks."""
        scanners = self.survey.scanner, self.scanner
        return not (self.unseen or self.unsent) and all(each.is_quiet for each in scanners)

    @property
    def own_repositories(self) -> set[str]:
        """Each folder of the copy that has a .git."""
        return {os.path.dirname(path) for path in self._git_folders if path in self.scanner.stats}

    def look(self, *, everywhere: bool = False) -> None:
        changed = self.scanner.look(everywhere=everywhere)
        self.unsent.update(dict.fromkeys(changed, time.monotonic()))
        self._git_folders.update(path for path in changed if os.path.basename(path) == ".git")
        self.look_at_users()

    def look_at_users(self) -> None:
        self.unseen.update(dict.fromkeys(self.survey.refresh(), time.monotonic()))

    def ready_to_send(self, patience: float) -> set[str]:
        """Return no path during a removal, as somebody may be removing the copy itself."""
        ready, there = settled(self.unsent, patience), self.scanner.stats
        unsettled = self.unsent.keys() - ready
        return set() if any(p in self.agreed and p not in there for p in unsettled) else ready

    def just_made(self, seconds: float) -> set[str]:
        """Return the user's newest files, as an editor may be about to rename one to `.env`."""
        if self.access == "in place":
            return set()
        stats, now = self.survey.stats, time.time_ns()
        heard = (path for path, when in self.unseen.items() if when)
        new = (path for path in heard if path in stats and path not in self.agreed)
        return {path for path in new if abs(now - stats[path][WRITTEN]) < seconds * 1e9}

    def agreed_at(self, path: str) -> Version | None:
        return Version(*self.agreed[path]) if path in self.agreed else None

    def agree(self, path: str, version: Version | None) -> None:
        if version:
            self.agreed[path] = version.mode, version.content
            # The sandbox may remove it before the next look, which must know that it was there.
            self.scanner.stats.setdefault(path, (version.mode, 0, 0, 0, 0))
        else:
            self.agreed.pop(path, None)

    def is_database(self, path: str) -> bool:
        """Whether the path is a part of a database, which a journal on either side shows."""
        known = self.agreed, self.scanner.stats, self.survey.stats
        return any(journal in paths for journal in parts_of(path)[1:] for paths in known)

    def has_changed_in(self, side: Folder, database: str) -> bool:
        return any(version_at(side, part) != self.agreed_at(part) for part in parts_of(database))

    def is_copied(self, path: str) -> bool:
        """Whether the user has something there that belongs in the copy."""
        is_left_out = is_within(path, self.too_large) or is_within(path, self.reserved)
        return not is_left_out and self.survey.is_shown(path)

    def hold(self, waiting: Iterable[Change]) -> None:
        """From now on the copy has these changes, which the user's folder lacks."""
        before, self.waiting = self.waiting, by_path(waiting)
        self.unseen.update(dict.fromkeys([*before, *self.waiting], 0.0))

    def mountable(self) -> set[str]:
        """Return what is too large to copy, and can be mounted because nothing in it is hidden."""
        if not (self.too_large and self.access == "mount"):
            return set()
        survey = self.survey
        secret = {*survey.hidden, *(os.path.join(top, ".git") for top in survey.repositories)}
        unsafe = secret.union(*map(folders_above, secret))
        caches = {path for path in self.too_large if f"{path}/CACHEDIR.TAG" in survey.stats}
        return {path for path in self.too_large - unsafe - caches if survey.is_shown(path)}

    def reserve(self, path: str, *, for_folder: bool) -> None:
        """Make a place on which to mount. No symlink may lead the engine elsewhere."""
        for place in reversed([path, *folders_above(path)]):
            above, name = os.path.split(place)
            with self.own.directory(above) as parent:
                mode = os.lstat(name, dir_fd=parent).st_mode if writing.mark_of(parent, name) else 0
                if place == path and not for_folder:
                    if not stat.S_ISREG(mode):
                        with writing.replacing(parent, name, 0o644):
                            pass
                elif not stat.S_ISDIR(mode):
                    if mode:
                        writing.remove(parent, name)
                    writing.put_folder(parent, name, 0o755)
        self.reserved.add(path)

    def leave_out(self, paths: Collection[str], *, can_mount: bool) -> None:
        self.too_large.update(paths)
        mounted = self.mountable() if can_mount else set()
        remedy = f"A --max-copy above {byte_size(self.limit)} allows more, if the disk has room."
        absent = "not covered by undo" if self.access == "in place" else "absent from the sandbox"
        for state, group in (("read-only in the sandbox", mounted), (absent, set(paths) - mounted)):
            if names := listed(sorted(group)):
                self.remarks.append(f"Too large to copy, and so {state}: {names}. {remedy}")

    def unhide(self, path: str, is_shown: bool) -> None:
        """Show a hidden path from the next exchange on, or hide it again."""
        survey = self.survey
        survey.unhidden = survey.unhidden | {path} if is_shown else survey.unhidden - {path}
        if not is_shown:  # An edit by the sandbox does not make the secret its own.
            survey.written = {x: y for x, y in survey.written.items() if not is_within(x, {path})}
        self.unseen.update(dict.fromkeys(survey.rejudge(path), 0.0))

    def weight_of(self, path: str) -> int:
        return sizing.weight_of(self._stats_in({path}))

    def copy_whole(self, path: str, is_copied: bool) -> None:
        """Take in what was too large, or leave it out again. No sandbox may be at work."""
        self._drop([path])
        self.reserved.discard(path)
        if is_copied:
            self.too_large.discard(path)
            self.copied_whole.add(path)
            self.room = max(self.room, 0) + self.weight_of(path)
            self.limit += self.weight_of(path)
            self.unseen.update(dict.fromkeys(self._stats_in({path}), 0.0))
        else:
            self.copied_whole.discard(path)
            self.too_large.add(path)

    def _stats_in(self, paths: Collection[str]) -> FileStats:
        stats = self.survey.stats.copy()  # A question may need them while changes cross.
        return {path: stats[path] for path in stats if is_within(path, paths)}

    def _should_enter(self, path: str) -> bool:
        return not (is_apart(path) or path in self.reserved)

    def _drop_leftovers(self) -> None:
        """Nothing that an earlier sandbox left may pass for the user's, or for this one's work.

        A `node_modules` stays, since it never crosses and is slow to make again.
        """
        doubtful = self.scanner.look() | (self.scanner.stats.keys() ^ self.agreed.keys())
        doubtful = {path for path in doubtful if os.path.basename(path) != "node_modules"}
        self._drop(
            path
            for path in doubtful
            if path not in self.agreed or version_at(self.own, path) != self.agreed_at(path)
        )
        self.unseen.update(dict.fromkeys(self.survey.stats.keys() ^ self.agreed.keys(), 0.0))

    def choose_what_fits(self, whole: Collection[str]) -> None:
        """The paths that are to be copied `whole` do not count against the limit."""
        self.copied_whole = set(whole)
        stats, free = self.survey.stats, shutil.disk_usage(self.own.root).free
        if whole:
            stats = {path: stats[path] for path in stats if not is_within(path, whole)}
        self.room = min(self.limit, free // 2) - sizing.weight_of(stats)
        if self.room < 0:
            allowance = min(self.limit, sizing.weight_of(self.scanner.stats) + free // 2)
            shown = {path: stats[path] for path in filter(self.survey.is_shown, stats)}
            self.leave_out(sizing.too_large(shown, allowance), can_mount=True)
            copied = {path: stats[path] for path in filter(self.is_copied, shown)}
            self.room = allowance - sizing.weight_of(copied)
            self._drop(self.too_large)

    def _drop(self, paths: Iterable[str]) -> None:
        for path in sorted(paths):
            self.agreed.pop(path, None)
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                with self.own.directory(os.path.dirname(path)) as parent:
                    open_up(parent)
                if is_folder(self.scanner.stats.get(path)):
                    remove_tree(self.own.root / path)
                else:
                    os.remove(self.own.root / path)
        for path in self.scanner.look() - self.scanner.stats.keys():
            self.agreed.pop(path, None)


def open_up(folder: int) -> None:
    """The sandbox may have made a folder of the copy read-only."""
    if (mode := os.fstat(folder).st_mode) & stat.S_IRWXU != stat.S_IRWXU:
        os.fchmod(folder, stat.S_IMODE(mode) | stat.S_IRWXU)


def version_at(folder: Folder, path: str) -> Version | None:
    return as_copied(inspect(folder, path)[0])


def as_copied(version: Version | None) -> Version | None:
    """No setuid bit crosses, nor a socket, and the host must be able to write in any folder."""
    if not version or not version.is_stored or stat.S_ISLNK(version.mode):
        return version
    if version.is_folder:
        return Version(version.mode & ~0o7000 | stat.S_IRWXU, "")
    return Version(version.mode & ~0o7000, version.content) if version.is_file else None


def settled(pending: dict[str, float], patience: float) -> set[str]:
    """Return the paths that have been left alone for so many seconds, with the folders above."""
    since = time.monotonic() - patience
    busy = {unit_of(path) for path, heard in pending.items() if heard > since}
    ready = {path for path in pending if unit_of(path) not in busy} if busy else set(pending)
    return ready | {above for path in ready for above in folders_above(path) if above in pending}
