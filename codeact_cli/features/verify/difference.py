"""The change that is to be verified: which of its files are tests, and what it did to those."""

import contextlib
import io
import json
import os
import re
import stat
import tarfile
import tomllib
from collections.abc import Iterator, Sequence
from typing import Any

from codeact_cli.core.errors import UsageError
from codeact_cli.core.text import one_line
from codeact_cli.private_copy.copy import PrivateCopy
from codeact_cli.sandbox.process import ProcessOutput
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.workspace.changes import Change, Version

Overlay = dict[str, Version | None]  # what a tree has in place of today's files

_LARGEST_READ = 4 * 1024**2
_TEST = re.compile(
    r"(^|/)(tests?|specs?|__tests__|__snapshots__|__mocks__|testdata)/"
    r"|(^|/)(conftest\.py|test_[^/]*|tests?\.\w+)$|[._-](tests?|spec)\.\w+$|Tests?\.\w+$"
)
_PLAIN_TEST = re.compile(r"(^|/)test_[^/]*\.py$|_test\.(py|go)$")
_DOC = re.compile(
    r"(?i)\.(md|markdown|rst|adoc|png|jpe?g|gif|svg|pdf)$|(^|/)docs?/.*\.txt$"
    r"|(^|/)(readme|changelog|changes|history|news|licen[cs]e|authors|notice|notes)(\.txt)?$"
)
_OF_THE_CODE = re.compile(r"(^|/)(src|lib|templates|prompts)/(?!(.*/)?README)")
_CODE = re.compile(r"\.(py|[cm]?[jt]sx?|go|rs|java|kt|scala|rb|php|cs|swift|c|cc|cpp|h|hpp)$")
_SETTINGS = re.compile(
    r"(^|/)(conftest\.py|\.?pytest\.(ini|toml|py)|tox\.ini|sitecustomize\.py|\.mocharc[.\w]*"
    r"|(jest|vitest)\.(config|setup|workspace)\.\w+|setupTests\.\w+|\.cargo/config(\.toml)?)$"
)
_KEYS_OF_SETTINGS = {
    "pyproject.toml": ("tool.pytest",),
    "package.json": ("scripts.test", "jest", "mocha"),
    "Cargo.toml": ("test", "lib.test", "lib.doctest", "package.autotests"),
}
_TESTS_IN_RUST = re.compile(rb"(?m)^#\[cfg\(test\)\]\s*(pub )?mod \w+ \{")
# This prints the changed paths, an empty one, and an archive of their old versions.
_OLD_VERSIONS = r"""set -e
git rev-parse --git-dir >/dev/null
if [[ $1 != HEAD ]] || git rev-parse -q --verify HEAD >/dev/null; then
  base=$(git merge-base --end-of-options "$1" HEAD)
else
  base=$(git hash-object -t tree /dev/null)
fi
work=$(mktemp -d); trap 'rm -rf "$work"' EXIT; mkdir "$work/old"
git diff --name-only --no-renames --relative -z "$base" -- >"$work/paths"
git ls-files -z --others --exclude-standard >>"$work/paths"
export GIT_INDEX_FILE=$work/index
git read-tree "$base"
comm -z12 <(sort -zu "$work/paths") <(git ls-files -z | sort -z) |
  git checkout-index -z --stdin --prefix="$work/old/"
mkdir -p "$work/old/$(git rev-parse --show-prefix)"
cat "$work/paths"; printf '\0'; tar -C "$work/old/$(git rev-parse --show-prefix)" -c .
"""


class Difference:
    """Its methods do blocking I/O."""

    def __init__(self, changes: Sequence[Change], copy: PrivateCopy) -> None:
        self.changes = [change for change in changes if change.zone != "mount"]
        self._copy = copy
        # What git ignores is put back for the old run, and is nobody's edit.
        self.edits = {x.path: x for x in self.changes if not (x.zone or x.is_of_folder)}

    @property
    def is_of_docs_alone(self) -> bool:
        return all(
            _DOC.search(path) and not (_TEST.search(path) or _OF_THE_CODE.search(path))
            for path in self.edits
        )

    @property
    def has_code(self) -> bool:
        return any(map(_CODE.search, self.edits))

    def old_files(self) -> Overlay:
        return {change.path: change.old for change in self.changes}

    def old_code_with_new_tests(self) -> Overlay:
        """The tests of a file of Rust's are at its end."""
        overlay = {path: old for path, old in self.old_files().items() if not _TEST.search(path)}
        for path, version in overlay.items():
            if version and path.endswith(".rs"):
                old, new = self.old(path), self.new(path)
                if tests := _TESTS_IN_RUST.search(new):
                    code = old[: had.start()] if (had := _TESTS_IN_RUST.search(old)) else old
                    digest = self._copy.objects.add(code + new[tests.start() :])
                    overlay[path] = version._replace(content=digest)
        return overlay

    def only_changed_tests(self) -> list[str]:
        """Return the changed files of tests, unless one is a helper that any test may use."""
        paths = [path for path, edit in self.edits.items() if edit.new and _TEST.search(path)]
        return paths if all(map(_PLAIN_TEST.search, paths)) else []

    def changed_settings(self, commands: Sequence[str]) -> list[str]:
        """A script that a command names is one of them."""
        named = {os.path.normpath(word) for command in commands for word in command.split()}
        return [
            path
            for path in self.edits
            if _SETTINGS.search(path)
            or path in named
            or _settings_in(path, self.old(path)) != _settings_in(path, self.new(path))
        ]

    def texts(self) -> Iterator[tuple[str, str, str]]:
        """Yield the path, the old text and the new text of each file that may hold tests."""
        for path in filter(_CODE.search, self.edits):
            old, new = (x.decode(errors="replace") for x in (self.old(path), self.new(path)))
            if _TEST.search(path) or path.endswith(".rs"):
                yield path, old, new

    def old(self, path: str) -> bytes:
        version = self.edits[path].old if path in self.edits else None
        if not (version and version.is_file and version.is_stored):
            return b""
        with self._copy.objects.open(version.content) as file:
            return file.read(_LARGEST_READ)

    def new(self, path: str) -> bytes:
        with contextlib.suppress(OSError), self._copy.folders.own.open_exactly(path) as file:
            return file.read(_LARGEST_READ)
        return b""


async def changes_since(base: str, sandbox: Sandbox) -> list[Change]:
    """The sandbox's git does this, as the filters that it applies may be the workspace's."""
    printed = bytearray()

    def keep(output: ProcessOutput) -> None:
        printed.extend(b"" if output.is_stderr else output.data)

    argv = ["bash", "-c", _OLD_VERSIONS, "bash", base]
    status, _, complaint = await sandbox.run(argv, on_output=keep)
    if status:
        cause = one_line(complaint, 200).rstrip(".") or "it shares no history with HEAD"
        remedy = "Name a commit of this repository; a shallow clone must have fetched it"
        raise UsageError(f"git cannot compare the files with {base}: {cause}. {remedy}.")
    names, _, archive = (b"\0" + printed).partition(b"\0\0")
    paths = dict.fromkeys(map(os.fsdecode, names.split(b"\0")[1:]))
    return await sandbox.exchange.run(lambda: _changes(list(paths), archive, sandbox.exchange.copy))


def _changes(paths: list[str], archive: bytes, copy: PrivateCopy) -> list[Change]:
    copy.journal.open()
    old: Overlay = {}
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        for member in files:
            path = os.path.normpath(member.name)
            if member.issym():
                old[path] = Version(stat.S_IFLNK | 0o777, member.linkname)
            elif member.isfile() and (file := files.extractfile(member)):
                old[path] = Version(stat.S_IFREG | member.mode, copy.objects.add(file.read()))
    changes = []
    for path in (path for path in paths if path not in copy.survey.hidden):
        new = copy.folders.agreed_at(path)
        if new and new.is_folder and path not in old:
            raise UsageError(f"The submodule {path} has changed, and its old files cannot be had.")
        if new or path in old:
            changes.append(Change(path, old.get(path), new))
    return changes


def _settings_in(path: str, text: bytes) -> list[Any]:
    name = os.path.basename(path)
    if name == "setup.cfg":
        return re.findall(rb"(?ms)^\[tool:pytest\].*?(?=^\[|\Z)", text)
    found = []
    for key in _KEYS_OF_SETTINGS.get(name, ()):
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            table = json.loads(text) if name.endswith(".json") else tomllib.loads(text.decode())
            for part in key.split("."):
                table = table[part]
            found.append(table)
    return found
