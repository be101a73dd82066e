"""A diff that `git apply` takes: it has the contents of binary files, and paths as git has them."""

import base64
import hashlib
import string
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from codeact_cli.workspace import repository
from codeact_cli.workspace.change_plan import inspect
from codeact_cli.workspace.changes import Change, Version
from codeact_cli.workspace.diffs import unified
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.objects import Objects

_LENGTHS = string.ascii_uppercase + string.ascii_lowercase  # git's letters for 1 to 52 bytes


class Patch:
    def __init__(self, workspace: Path, objects: Objects) -> None:
        """This does blocking I/O."""
        self.incomplete: list[str] = []  # the paths whose contents could not be had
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
        return unified(changes, self._objects, self._prefix, self._binary)

    def _binary(self, change: Change) -> Iterator[str] | None:
        try:
            old, new = (self._contents(change.path, v) for v in (change.old, change.new))
        except FileNotFoundError:
            self.incomplete.append(change.path)
            return None
        return self._binary_lines(old, new)

    def _binary_lines(self, old: bytes | None, new: bytes | None) -> Iterator[str]:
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
        if not version:
            return None
        if self._objects.has(version.content):
            with self._objects.open(version.content) as file:
                return file.read()
        if version.is_stored and inspect(self._folder, path)[0] == version:
            with self._folder.open_exactly(path) as file:
                return file.read()
        raise FileNotFoundError(path)

    def _blob_id(self, data: bytes | None) -> str:
        digest = hashlib.new(self._algorithm, usedforsecurity=False)
        if data is None:
            return "00" * digest.digest_size
        digest.update(b"blob %d\0" % len(data))
        digest.update(data)
        return digest.hexdigest()
