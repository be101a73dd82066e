"""Chooses what to leave out of a copy that would be too large."""

import os
from collections import Counter, defaultdict

from codeact_cli.core.errors import UsageError
from codeact_cli.core.text import byte_size
from codeact_cli.portable.scanner import SIZE, FileStats, folders_above, is_folder
from codeact_cli.workspace.folder import is_within

LEAST_WEIGHT = 16 * 1024  # of any entry, so that the limit on size bounds their number too
_MOST_PATHS = 400  # since each is a mount
_LARGE_SHARE = 64  # a file is large if that many of it would fill the allowance


def weight_of(stats: FileStats) -> int:
    return sum(max(file_stat[SIZE], LEAST_WEIGHT) for file_stat in stats.values())


def build_caches(stats: FileStats) -> set[str]:
    """Return the folders that are tagged as caches, as cargo's `target` is."""
    return {os.path.dirname(path) for path in stats if path.endswith("/CACHEDIR.TAG")}


def too_large(stats: FileStats, allowance: int) -> set[str]:
    """Choose caches of builds first, then large files one by one, and then whole folders."""
    excess = weight_of(stats) - allowance
    if excess <= 0:
        return set()
    weights, children = _weights_and_children(stats)

    def heaviest_in(folder: str) -> str:
        return max(children[folder], key=weights.__getitem__, default="")

    def next_folder() -> str:
        """Return the innermost that makes up the excess, or else the heaviest at the top."""
        path = heaviest_in("")
        while (inner := heaviest_in(path)) and weights[inner] >= excess:
            path = inner
        return path

    files = (path for path in stats if not is_folder(stats[path]))
    large = [path for path in files if weights[path] * _LARGE_SHARE > allowance]
    large.sort(key=weights.__getitem__, reverse=True)
    first = [*sorted(build_caches(stats)), *large[: _MOST_PATHS // 2]]
    chosen: set[str] = set()
    while excess > 0:
        path = first.pop(0) if first else next_folder()
        if is_within(path, chosen):
            continue
        chosen = {other for other in chosen if not is_within(other, {path})} | {path}
        if len(chosen) > _MOST_PATHS:
            raise UsageError(
                f"The workspace has too many files for a copy of {byte_size(allowance)}. "
                "Raise --max-copy, free some disk space, or list some in .codeactignore."
            )
        weight = weights[path]
        excess -= weight
        for holder in (path, *folders_above(path)):
            weights[holder] -= weight
    return chosen


def _weights_and_children(stats: FileStats) -> tuple[Counter[str], dict[str, list[str]]]:
    weights = Counter[str]()
    children: dict[str, list[str]] = defaultdict(list)
    for path, file_stat in stats.items():
        children[os.path.dirname(path)].append(path)
        for holder in (path, *folders_above(path)):
            weights[holder] += max(file_stat[SIZE], LEAST_WEIGHT)
    return weights, children
