"""Versions of a path, and changes from one to another."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from codeact_cli.core.records import FileChange
from codeact_cli.core.text import counted, listed
from codeact_cli.workspace.objects import Objects

NOT_STORED = "\0"  # starts the content of what was too large to keep, unreadable, or not looked at
# Where a change happened: in a folder that git ignores, or in a mount.
Zone = Literal["", "ignored", "mount"]
_NAMED_IN_IGNORED = 3
_RUNS_UNASKED = re.compile(
    r"""(^|/)(
        \.(vscode|idea|zed|run|fleet|devcontainer|husky|githooks|claude|codex|gemini|cursor|windsurf
          |continue|opencode|agents|cargo|yarn/(plugins|releases)|github/workflows)(/|$)
      | ( \.envrc | \.mcp\.json | opencode\.jsonc? | \.aider\.conf\.yml | \.devcontainer\.json
        | .*\.code-workspace | \.pre-commit-config\.ya?ml | \.?lefthook[\w-]*\.(ya?ml|toml|json)
        | \.?mise(\.\w+)?\.toml | \.exrc | \.nvim(\.lua|rc) | \.dir-locals\.el | \.gdbinit
        | \.npmrc | \.yarnrc(\.yml)? | \.pnpmfile\.cjs | (site|user)customize\.py
        | site-packages/[^/]*\.pth | bin/activate )$
    )""",
    re.VERBOSE | re.IGNORECASE,
)


class Version(NamedTuple):
    mode: int
    content: str  # a file's digest, or a symlink's target

    @classmethod
    def unstored(cls, status: os.stat_result) -> "Version":
        """Return a version that stays the same when its file is renamed, so it can be found."""
        identity = f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"
        return cls(status.st_mode, NOT_STORED + identity)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_stored(self) -> bool:
        return not self.content.startswith(NOT_STORED)

    @property
    def unstored_size(self) -> int:
        size, known, _ = self.content.removeprefix(NOT_STORED).partition(" ")
        return int(size) if known and not self.is_stored else 0


class Change(NamedTuple):
    path: str
    old: Version | None
    new: Version | None
    zone: Zone = ""
    is_linked: bool = False  # the file has other names, and they changed with it
    times: tuple[int, int] = (0, 0)  # when each version was written, if it is to keep that time

    @property
    def versions(self) -> list[Version]:
        return [version for version in (self.old, self.new) if version]

    @property
    def is_of_folder(self) -> bool:
        return all(version.is_folder for version in self.versions)

    @property
    def takes_away(self) -> bool:
        """Whether it removes a file, or rewrites an unstored one without making it longer."""
        old, new = self.old, self.new
        if not old or (old.is_folder and old.is_stored):
            return False
        if not new or new.is_folder != old.is_folder:
            return True
        is_rewritten = not old.is_stored and new.content != old.content
        return is_rewritten and new.unstored_size <= old.unstored_size

    def reversed(self) -> "Change":
        return self._replace(old=self.new, new=self.old, times=(self.times[1], self.times[0]))


def from_rows(rows: Iterable[Sequence[Any]]) -> list[Change]:
    return [
        Change(path, old and Version(*old), new and Version(*new), *rest)
        for path, old, new, *rest in rows
    ]


def read_changes(names: Iterable[str], objects: Objects) -> list[Change]:
    """Return the changes of stored lists and plans. Raises FileNotFoundError if one is pruned."""
    changes = []
    for stored in map(objects.read_json, names):
        changes += from_rows(stored["steps"] if isinstance(stored, dict) else stored)
    return changes


def by_path(changes: Iterable[Change]) -> dict[str, list[Change]]:
    """Return each path's changes in order, joined except where somebody else came between."""
    chains: dict[str, list[Change]] = defaultdict(list)
    for change in changes:
        if (chain := chains[change.path]) and chain[-1].new == change.old:
            earlier = chain.pop()
            change = change._replace(
                old=earlier.old,
                is_linked=earlier.is_linked and change.is_linked,
                times=(earlier.times[0], change.times[1]),
            )
        if change.old != change.new:
            chain.append(change)
    return {path: chains[path] for path in sorted(chains) if chains[path]}


def net(changes: Iterable[Change]) -> list[Change]:
    """Return one change for each path, from its first version to its last."""
    spans = (chain[-1]._replace(old=chain[0].old) for chain in by_path(changes).values())
    return [change for change in spans if change.versions]


def as_files(changes: Iterable[Change]) -> tuple[FileChange, ...]:
    """Return the changed files as a person counts them: a folder only if nothing in it is."""
    every = net(changes)
    parents = {os.path.dirname(change.path) for change in every}
    return tuple(
        FileChange(
            f"{change.path}/" if change.is_of_folder else change.path,
            "added" if not change.old else "modified" if change.new else "deleted",
            is_ignored=change.zone == "ignored",
        )
        for change in every
        if not (change.path in parents and change.is_of_folder)
    )


def describe(files: Sequence[FileChange]) -> str:
    """Return words such as "2 files: a.py, b.py (new); and ignored files: out/ (90 new)"."""
    plain = [_named(file) for file in files if not file.is_ignored]
    groups: dict[tuple[str, str], list[FileChange]] = defaultdict(list)
    for file in files:
        if file.is_ignored:
            groups[file.path.partition("/")[0], file.change].append(file)
    ignored: list[str] = []
    for (folder, change), group in sorted(groups.items(), key=lambda item: item[0][1] != "deleted"):
        many = f"{folder}/ ({len(group):,} {'new' if change == 'added' else change})"
        ignored += [many] if len(group) > _NAMED_IN_IGNORED else map(_named, group)
    parts = [f"{counted(len(plain), 'file')}: {listed(plain)}"] if plain else []
    if ignored:
        parts.append(f"ignored files: {listed(ignored)}")
    return "; and ".join(parts)


def run_unasked(changes: Iterable[Change]) -> list[str]:
    """Return the paths that were written and that the user's tools run or obey by themselves."""
    written = (change for change in net(changes) if change.new and not change.new.is_folder)
    return [change.path for change in written if _RUNS_UNASKED.search(change.path)]


def _named(file: FileChange) -> str:
    return file.path + {"added": " (new)", "deleted": " (deleted)", "modified": ""}[file.change]
