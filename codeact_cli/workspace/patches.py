"""A diff that `git apply` takes: it has the contents of binary files, and paths as git has them."""

import base64
import hashlib
import re
import stat
import string
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from codeact_cli.portable.scanner import folders_above
from codeact_cli.workspace import repository
from codeact_cli.workspace.change_plan import inspect
from codeact_cli.workspace.changes import Change, Version, by_path
from codeact_cli.workspace.diffs import diffed, unified
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.objects import Objects
from codeact_cli.workspace.patch_chains import unbroken

_LENGTHS = string.ascii_uppercase + string.ascii_lowercase  # git's letters for 1 to 52 bytes
# git takes no path that some file system could take for its own folder.
_REFUSED = re.compile(r"(?i)(^|[/\\])(\.git|git~1)[. ]*([/\\:]|$)")


class Patch:
    def __init__(self, workspace: Path, objects: Objects) -> None:
        """This does blocking I/O."""
        self.incomplete: list[str] = []  # the paths that are left out
        self.mixed: list[str] = []  # those that also show edits that somebody else made
        self._objects = objects
        self._folder = Folder(workspace)
        self._prefix, self._algorithm = "", "sha1"
        if found := repository.nearest(workspace):
            # In a subfolder, `git apply` silently skips a path that does not start from the top.
            inner = workspace.relative_to(found.top)
            self._prefix = "".join(f"{name}/" for name in inner.parts)
            if found.text("rev-parse", "--show-object-format") == "sha256":
                self._algorithm = "sha256"

    def lines(self, changes: Iterable[Change]) -> Iterator[str]:
        """One file that git refuses would fail the whole patch, so such a file is left out."""
        wanted = list(diffed(map(_with_modes_of_git, self._in_sequence(list(changes)))))
        lacking = {change.path for change in wanted if not self._can_carry(change)}
        # A file that stays is in the way of a folder, and keeps its own folder from giving way.
        holding = {folder for path in lacking for folder in folders_above(path)}
        lacking |= {
            change.path
            for change in wanted
            if change.path in holding or not lacking.isdisjoint(folders_above(change.path))
        }
        self.incomplete = sorted(lacking)
        carried = [change for change in wanted if change.path not in lacking]
        return unified(carried, self._objects, self._prefix, self._binary)

    def _in_sequence(self, changes: list[Change]) -> Iterator[Change]:
        chains = by_path(diffed(changes))
        gone = set(self._displaced(changes, chains))
        for path, of_path in chains.items():
            if path in gone:
                yield of_path[0]._replace(new=None)
                continue
            chain = unbroken(of_path, self._objects)
            if chain.has_others_edits:
                self.mixed.append(path)
            yield from chain.changes

    def _displaced(self, changes: list[Change], chains: dict[str, list[Change]]) -> Iterator[str]:
        """Yield the files that somebody else removed, where the patch now needs their place."""
        last = {change.path: change.new for change in changes}
        left = {path for path, chain in chains.items() if chain[-1].new}
        for path in left:
            for above in left.intersection(folders_above(path)):
                versions = (last[above], inspect(self._folder, above)[0])
                yield above if any(each and each.is_folder for each in versions) else path

    def _can_carry(self, change: Change) -> bool:
        if _REFUSED.search(change.path):
            return False
        if change.old and change.new and change.old.content == change.new.content:
            return True
        try:
            for version in change.versions:
                if version.is_file:
                    self._contents(change.path, version)
        except FileNotFoundError:
            return False
        return True

    def _binary(self, change: Change) -> Iterator[str]:
        old, new = (self._contents(change.path, v) for v in (change.old, change.new))
        yield f"index {self._blob_id(old)}..{self._blob_id(new)}"
        yield "GIT binary patch"
        for data in (new or b"", old or b""):  # the second is for `git apply --reverse`
            yield f"literal {len(data)}"
            packed = zlib.compress(data)
            for start in range(0, len(packed), len(_LENGTHS)):
                piece = packed[start : start + len(_LENGTHS)]
                yield _LENGTHS[len(piece) - 1] + base64.b85encode(piece, pad=True).decode()
            yield ""

    def _contents(self, path: str, version: Version | None) -> bytes | None:
        return contents_of(path, version, self._folder, self._objects) if version else None

    def _blob_id(self, data: bytes | None) -> str:
        digest = hashlib.new(self._algorithm, usedforsecurity=False)
        if data is None:
            return "00" * digest.digest_size
        digest.update(b"blob %d\0" % len(data))
        digest.update(data)
        return digest.hexdigest()


def contents_of(path: str, version: Version, folder: Folder, objects: Objects) -> bytes:
    """Read a file's stored copy, or else the file if it is still so. Raises FileNotFoundError."""
    if objects.has(version.content):
        with objects.open(version.content) as file:
            return file.read()
    if version.is_stored and inspect(folder, path)[0] == version:
        with folder.open_exactly(path) as file:
            return file.read()
    raise FileNotFoundError(path)


def _with_modes_of_git(change: Change) -> Change:
    """Of a file's mode, git knows only whether its owner may run it."""

    def plain(version: Version | None) -> Version | None:
        if not (version and version.is_file):
            return version
        return version._replace(mode=0o100755 if version.mode & stat.S_IXUSR else 0o100644)

    return change._replace(old=plain(change.old), new=plain(change.new))
