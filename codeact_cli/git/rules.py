"""What passes from a private repository to the user's, and what passes the other way."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from codeact_cli.core.text import listed
from codeact_cli.git import commits, files, state
from codeact_cli.git.state import State
from codeact_cli.workspace.repository import GitError, Repository

_REF = re.compile(
    rf"(?:HEAD|refs/(?:heads|tags|remotes|notes)/\S+) (?:{state.ID})?"
    r"|HEAD ref: refs/heads/\S+|refs/remotes/\S+ ref: refs/remotes/\S+"
)
_HOOK_OR_SETTING = re.compile(
    r"file/(?:hooks|info/).*"
    r"|config/(?!extensions\.|lfs\.repositoryformatversion|remote\..+\.vcs$"
    r"|core\.(?:repositoryformatversion|bare|worktree)$).+",
    re.DOTALL,
)
_LFS_HOOK = re.compile(r'\w+ #!/bin/sh\ncommand -v git-lfs .*\ngit lfs [\w-]+ "\$@"\n')


@dataclass(frozen=True)
class Guard:
    """Tells the paths of a repository that the sandbox does not see."""

    is_outside: Callable[[str], bool]  # the workspace, which is a subfolder
    is_unseen: Callable[[str], bool]  # for that reason or another


def hooks_and_settings(keys: Iterable[str]) -> list[str]:
    return list(filter(_HOOK_OR_SETTING.fullmatch, keys))


def is_upstream(key: str, base: State, mine: State) -> bool:
    """Whether a setting only ties a branch to one of the user's remotes, as `git push -u` does."""
    if not (setting := re.fullmatch(r"(config/branch\..+)\.(?:remote|merge)", key)):
        return False
    remote, merge = (mine.get(f"{setting[1]}.{name}", "")[:-1] for name in ("remote", "merge"))
    is_known = f"config/remote.{remote}.url" in base and re.fullmatch(r"refs/heads/[^\s\0]+", merge)
    return bool(is_known) or not (remote or merge)


def is_lfs_hook(file: str) -> bool:
    """git-lfs writes these unasked, and rewrites those of another version."""
    return bool(_LFS_HOOK.fullmatch(file))


def outgoing(source: Repository, base: State, mine: State, guard: Guard) -> tuple[State, list[str]]:
    """Return `base` with the data that the sandbox may change, and remarks on the rest.

    Raises GitError if none of it may be taken.
    """
    if (operation := state.under_way(mine)) and operation != state.under_way(base):
        raise GitError("a merge, rebase, cherry-pick or bisect is under way. Finish or abort it")
    keys = state.differing(base, mine)
    taken = [key for key in keys if key in ("stash", "format")]
    taken += (key for key in keys if _REF.fullmatch(f"{key} {mine.get(key, '')}"))
    taken += (key for key in keys if state.OPERATION.fullmatch(key) and key not in mine)
    if "HEAD" in keys and "HEAD" not in taken:
        raise GitError("HEAD is neither a branch nor a commit")
    staged, remarks = state.paths(keys), []
    if base:
        _check_commits(source, base, {key: mine.get(key) for key in taken}, guard)
        unseen = set(filter(guard.is_unseen, staged))
        following = _following_head(source, base, mine, unseen)
        if outside := sorted(filter(guard.is_outside, following)):
            raise GitError(
                f"that would change {listed(outside, 3)}, outside the workspace. "
                f"Go back to {state.branch(base).removeprefix('refs/heads/')} as it was"
            )
        if following:
            remarks.append(
                f"git could not update {listed(sorted(following), 3)} in the user's folder, "
                "since the sandbox does not see that."
            )
        if left := unseen - following:
            remarks.append(
                f"What was staged for {listed(sorted(left), 3)} stays in the sandbox, "
                "since that is hidden or outside the workspace."
            )
        taken += (f"index/{path}" for path in following)
        staged = [path for path in staged if path not in unseen]
    else:
        taken.append("file/shallow")
    taken += (f"{kind}/{path}" for path in staged for kind in ("index", "skip"))
    return state.edited(base, base, {key: mine.get(key) for key in taken}), remarks


def incoming(
    source: Repository, seen: State, theirs: State, mine: State
) -> tuple[set[str], set[str]]:
    """Return which of the user's changes since `seen` to write, and which to hold back.

    Both are sets of keys. The sandbox has the rest already, or has built on them.
    """
    moved = set(state.differing(seen, theirs))
    both = {key for key in moved if mine.get(key) not in (seen.get(key), theirs.get(key))}
    both.discard("stash")
    refs = filter(state.is_ref, both)
    built_on = {r for r in refs if _adds(source, seen.get(r), theirs.get(r), mine.get(r))}
    held = both - built_on
    staged = {key for key in both if key.startswith("index/")}
    own_branch, operation = state.branch(mine), state.under_way(mine)
    is_busy = bool(operation) and operation != state.under_way(seen)
    if not is_busy and _checkout(mine) in (_checkout(seen), _checkout(theirs)):
        # The sandbox has at most staged files, and there the user's version counts.
        return moved - held - built_on | staged, held - staged
    if not is_busy and own_branch in built_on and mine["HEAD"] == theirs["HEAD"]:
        return moved - both, held - staged
    if is_busy or _checkout(theirs) != _checkout(seen):
        # HEAD, its branch and the index make sense only together.
        names = {"HEAD", own_branch, *" ".join(map(files.text, operation.values())).split()}
        held |= {key for key in moved if key in names or key.startswith("index/")}
        held |= set(filter(state.OPERATION.fullmatch, moved))
    return moved - held - both, held


def _checkout(of: State) -> tuple[str | None, str | None]:
    return of.get("HEAD"), state.tip(of)


def _adds(source: Repository, old: str | None, new: str | None, mine: str | None) -> bool:
    """Whether `new` has commits that `old` lacks, and `mine` has them all."""
    return commits.contains(source, mine, new) and not commits.contains(source, old, new)


def _check_commits(source: Repository, base: State, taken: state.Edits, guard: Guard) -> None:
    """A new commit may change an unseen file only as the user had staged or committed it."""
    own = {key: value for key, value in taken.items() if not key.startswith("refs/remotes/")}
    new, old = state.tips(own), state.tips(base)
    suspect = {
        (path, entry)
        for path, entry in (_committed(source, new, old) if new else ())
        if guard.is_unseen(path) and entry != base.get(f"index/{path}")
    }
    if suspect and (suspect := suspect - _committed(source, old, new, "--max-count=2000")):
        raise GitError(
            f"a new commit changes {listed(sorted({path for path, _ in suspect}), 3)}, which is "
            "hidden or outside the workspace. Make that commit again without it"
        )


def _committed(
    source: Repository, ends: set[str], known: set[str], *options: str
) -> set[tuple[str, str | None]]:
    given = [*ends, *(f"^{id_}" for id_ in known)]
    ids = source.git("rev-list", *options, "--stdin", given="\n".join([*given, ""]).encode())
    return changed_entries(source, "-c", "--root", "--no-commit-id", "--stdin", given=ids)


def _following_head(source: Repository, base: State, mine: State, paths: set[str]) -> set[str]:
    """Return the paths whose entries changed only because another commit is checked out."""
    if not paths:
        return set()
    trees = (state.tip(each) or state.empty("tree", base["format"]) for each in (base, mine))
    changed = changed_entries(source, *trees)
    return {path for path in paths if (path, mine.get(f"index/{path}")) in changed}


def changed_entries(
    source: Repository, *arguments: str, given: bytes = b""
) -> set[tuple[str, str | None]]:
    """Return each path that `git diff-tree` lists, with its entry in the index afterwards."""
    listing = source.git("diff-tree", "-r", "-z", "--raw", "--no-renames", *arguments, given=given)
    rows = os.fsdecode(listing).split("\0")[:-1]
    found = set()
    for row, path in zip(rows[::2], rows[1::2], strict=True):
        *modes_and_ids, _ = row.lstrip(":").split(" ")
        mode, id_ = modes_and_ids[len(modes_and_ids) // 2 - 1], modes_and_ids[-1]
        found.add((path, f"{mode} {id_} 0" if int(mode) else None))
    return found
