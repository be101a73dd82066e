"""Works out what a list of changes will do to each path, given the files as they are now."""

import contextlib
import errno
import hashlib
import os
import stat
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from codeact_cli.core.spelling import folded, is_respelling, refuse_respelling
from codeact_cli.workspace import lines
from codeact_cli.workspace.changes import NOT_STORED, Change, Version, by_path, from_rows
from codeact_cli.workspace.databases import is_in_use, unit_of
from codeact_cli.workspace.diffs import text_lines
from codeact_cli.workspace.folder import Folder, is_within, open_regular
from codeact_cli.workspace.ignore import IgnoredFolders
from codeact_cli.workspace.objects import Objects

EDITED = "it has been edited since"
HOLDS_OTHERS = "it holds other files"
FOLDER_IN_THE_WAY = "a folder with other files is in its place"
NO_COPY = "no copy of it was kept"
_PRUNED = "its copy is pruned or damaged"
_NO_FOLDER = "its folder is gone"
_HAS_NAMESAKE = "its name differs only in case from that of another"
_MAY_HOLD = "it may hold what could not be put in place"
_IN_USE = "a program outside the sandbox has it open for writing"
_CLASHES = (EDITED, _IN_USE, FOLDER_IN_THE_WAY, _NO_FOLDER, _HAS_NAMESAKE)
# How ELF, Mach-O, Java's and WebAssembly's files begin, and static libraries.
_COMPILED = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\0asm", b"!<arch>\n")


@dataclass
class Plan:
    # In order of path. Each goes from the version that is there, and both its versions are stored.
    steps: list[Change] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)  # each path with the reason

    @property
    def missed(self) -> list[str]:
        """The paths whose changes were left out, but for folders that other files keep in place."""
        return [path for path, why in self.left.items() if why != HOLDS_OTHERS]

    @property
    def clashes(self) -> dict[str, str]:
        """The paths that are left because of what somebody else did, each with the reason."""
        return {path: why for path, why in self.left.items() if why in _CLASHES}


class _ObstacleError(Exception):
    """Its text says why a change cannot be made."""


def plan(
    changes: Iterable[Change], folder: Folder, objects: Objects, waiting: Iterable[Change] = ()
) -> Plan:
    """Plan the changes, which are in the order in which to make them.

    Nothing is touched. The folder is taken to be as it would be with the changes that are
    `waiting`.
    """
    overlay = {change.path: change.new for change in waiting}
    return _Planner(folder, objects, overlay).plan(by_path(changes))


def is_built(change: Change, ignored: IgnoredFolders, objects: Objects) -> bool:
    """What a build made must keep its time, or it would pass for newer than its source.

    A source must not, or it would pass for older than what has been built since.
    """
    if not (change.new and change.new.is_file):
        return False
    if change.zone == "ignored" or change.path in ignored:
        return True
    with contextlib.suppress(OSError), objects.open(change.new.content) as file:
        return file.read(8).startswith(_COMPILED)
    return False


def read_plan(name: str, objects: Objects) -> Plan:
    stored = objects.read_json(name)
    return Plan(from_rows(stored["steps"]), stored["left"])


def inspect(folder: Folder, path: str) -> tuple[Version | None, str]:
    """Return what is at the path now and, for a file, its content as an unstored version."""
    directory, name = os.path.split(path)
    try:
        with folder.directory(directory) as parent:
            refuse_respelling(parent, name)
            status = os.lstat(name, dir_fd=parent)
            if stat.S_ISLNK(status.st_mode):
                return Version(status.st_mode, os.readlink(name, dir_fd=parent)), ""
            if not stat.S_ISREG(status.st_mode):
                return Version(status.st_mode, ""), ""
            with open_regular(parent, name) as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            return Version(status.st_mode, digest), Version.unstored(status).content
    except OSError as error:
        is_absent = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
        return None if is_absent else Version(0, NOT_STORED), ""


class _Planner:
    def __init__(
        self, folder: Folder, objects: Objects, overlay: dict[str, Version | None]
    ) -> None:
        self._folder = folder
        self._overlay = overlay
        self._waiting_in: dict[str, set[str]] = defaultdict(set)  # by folder
        for path in overlay:
            self._waiting_in[os.path.dirname(path)].add(path)
        self._ignored = IgnoredFolders(folder)
        self._objects = objects
        self._steps: dict[str, Change] = {}
        self._left: dict[str, str] = {}
        self._digests: dict[str, str] = {}  # of the files that are there, by their unstored content
        self._holders: dict[str, str] = {}  # their paths, by digest

    def plan(self, chains: dict[str, list[Change]]) -> Plan:
        self._left = {path: NO_COPY for path in chains if chains[path][0].zone == "mount"}
        current = {path: self._inspect(path) for path in chains if path not in self._left}
        for path, version in current.items():
            self._follow(chains[path], version)
        self._spare_what_is_in_use()
        self._drop_the_impossible()
        self._spare_sources_of_namesakes(chains)
        unkept = (path for path, why in self._left.items() if why == NO_COPY)
        missed = (change for path in unkept for change in chains[path])
        if _PRUNED in self._left.values() or any(each.reversed().takes_away for each in missed):
            self._spare_what_was_made()
            self._drop_the_impossible()
        self._include_closed_folders()
        for step in self._steps.values():
            self._keep(step)
        return Plan([self._steps[path] for path in sorted(self._steps)], self._left)

    def _inspect(self, path: str) -> Version | None:
        if path in self._overlay:
            return self._overlay[path]
        version, unstored = inspect(self._folder, path)
        if version and version.is_file:
            self._digests[unstored], self._holders[version.content] = version.content, path
        return version

    def _follow(self, chain: list[Change], current: Version | None) -> None:
        """Go as far along a path's changes as its present version allows."""
        path, reached = chain[0].path, current
        try:
            for change in chain:
                reached = self._next(reached, self._known(change.old), self._known(change.new))
        except _ObstacleError as obstacle:
            self._left[path] = str(obstacle)
        if reached != current:
            is_linked = all(change.is_linked for change in chain)
            is_timed = reached == chain[-1].new and is_built(
                chain[-1], self._ignored, self._objects
            )
            times = (chain[0].times[0], chain[-1].times[1]) if is_timed else (0, 0)
            self._steps[path] = Change(path, current, reached, chain[0].zone, is_linked, times)

    def _known(self, version: Version | None) -> Version | None:
        """A file that was too large to store may still be there, if under another name."""
        if version and version.content in self._digests:
            return Version(version.mode, self._digests[version.content])
        return version

    def _next(
        self, current: Version | None, old: Version | None, new: Version | None
    ) -> Version | None:
        if current == new:
            return new
        if new and not self._is_at_hand(new):
            raise _ObstacleError(_PRUNED if new.is_stored else NO_COPY)
        if current == old:
            return new
        if current and current.is_folder and all(v.is_folder for v in (old, new) if v):
            return current if new else None  # only its mode differs
        if current and old and new and current.is_file and old.is_file and new.is_file:
            mode = new.mode if current.mode == old.mode else current.mode
            return Version(mode, self._merged(old, current, new))
        raise _ObstacleError(EDITED)

    def _is_at_hand(self, version: Version) -> bool:
        if not (version.is_stored and version.is_file):
            return version.is_stored
        return version.content in self._holders or self._objects.has_intact(version.content)

    def _merged(self, base: Version, current: Version, new: Version) -> str:
        if base.content == new.content or current.content == new.content:
            return current.content
        if base.content == current.content:
            return new.content
        before, theirs = text_lines(base, self._objects), text_lines(new, self._objects)
        ours = None if before is None or theirs is None else self._text_of(current)
        if before is None or theirs is None or ours is None:
            raise _ObstacleError(EDITED)
        if (merged := lines.merge(before, ours, theirs)) is None:
            raise _ObstacleError(EDITED)
        return self._objects.add(b"".join(merged))

    def _text_of(self, version: Version) -> list[bytes] | None:
        self._store(version)
        return text_lines(version, self._objects)

    def _drop_the_impossible(self) -> None:
        """A folder goes only if it will be empty, and a path comes only if its folder is there."""
        for path in sorted(self._steps, reverse=True):
            _, old, new, *_ = self._steps[path]
            if old and old.is_folder and not (new and new.is_folder) and self._stays_filled(path):
                self._leave(path, FOLDER_IN_THE_WAY if new else HOLDS_OTHERS)
        going = {folded(path) for path, step in self._steps.items() if not step.new}
        for path in sorted(self._steps):
            if not self._steps[path].old and folded(path) not in going and self._is_taken(path):
                self._leave(path, _HAS_NAMESAKE)
            elif self._steps[path].new and (parent := os.path.dirname(path)):
                step = self._steps.get(parent)
                there = step.new if step else self._inspect(parent)
                if not (there and there.is_folder):
                    self._leave(path, _NO_FOLDER)

    def _spare_what_is_in_use(self) -> None:
        """Leave files that are open for writing, and all parts of a database if one is left."""
        reasons = {unit_of(path): why for path, why in self._left.items() if why == EDITED}
        for path, old, *_ in self._steps.values():
            is_replaced = (old and old.is_file) or unit_of(path) != path
            if is_replaced and path not in self._overlay and is_in_use(self._folder, unit_of(path)):
                reasons[unit_of(path)] = _IN_USE
        for path in [path for path in self._steps if unit_of(path) in reasons]:
            if path not in self._left:  # or else a part of its own changes can still be made
                self._leave(path, reasons[unit_of(path)])

    def _spare_sources_of_namesakes(self, chains: dict[str, list[Change]]) -> None:
        """A file that cannot take its new name keeps its old one."""
        namesakes = {path for path, why in self._left.items() if why == _HAS_NAMESAKE}
        stuck = {chains[path][-1].new for path in self._left if is_within(path, namesakes)}
        if not stuck:
            return
        for path, old, new, *_ in list(self._steps.values()):
            if old and not (old.is_folder or new) and old in stuck:
                self._leave(path, "it could not be given its new name")
        self._drop_the_impossible()

    def _is_taken(self, path: str) -> bool:
        with contextlib.suppress(OSError), self._folder.directory(os.path.dirname(path)) as parent:
            return is_respelling(parent, os.path.basename(path))
        return False

    def _stays_filled(self, path: str) -> bool:
        inside = set(self._waiting_in[path])
        with contextlib.suppress(OSError), self._folder.directory(path) as directory:
            inside.update(f"{path}/{name}" for name in os.listdir(directory))
        steps = [self._steps.get(inner) for inner in inside if self._overlay.get(inner, True)]
        return any(not step or step.new for step in steps)

    def _spare_what_was_made(self) -> None:
        """Leave all but edits to text, as a file may have been made from what cannot return."""
        for path, old, new, *_ in list(self._steps.values()):
            if not old or old.is_folder or (new and old.content == new.content):
                continue
            is_edit = new and new.is_file and old.is_file and self._objects.has(old.content)
            if not (is_edit and text_lines(old, self._objects) is not None):
                self._leave(path, _MAY_HOLD)

    def _leave(self, path: str, reason: str) -> None:
        del self._steps[path]
        self._left[path] = reason

    def _include_closed_folders(self) -> None:
        """Add steps that change nothing, so that read-only folders are opened and closed again."""
        for parent in {os.path.dirname(path) for path in self._steps} - {"", *self._steps}:
            version, _ = inspect(self._folder, parent)
            if version and version.is_folder and not version.mode & stat.S_IWUSR:
                self._steps[parent] = Change(parent, version, version)

    def _keep(self, step: Change) -> None:
        for version in step.versions:
            if version.is_file:
                self._store(version)

    def _store(self, version: Version) -> None:
        """Store the version from the file that has it, unless the stored copy is intact."""
        path = self._holders.get(version.content)
        if path and not self._objects.has_intact(version.content):
            with self._folder.open_exactly(path) as file:
                if self._objects.add_file(file, repair=True) != version.content:
                    raise OSError(errno.EBUSY, "it is being written", path)
        self._objects.vouch_for(version.content)
