"""Notices the commits that an action makes, and takes them back with its turn."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from codeact_cli.core.events import Committed, Notice, Sink
from codeact_cli.core.text import counted, listed
from codeact_cli.workspace import repository
from codeact_cli.workspace.folder import stamp_of
from codeact_cli.workspace.repository import GitError, Repository

_TITLES_KEPT = 20


class Branches:
    """Where a repository's branches are. Only `is_quiet` does not block."""

    def __init__(self, repository: Repository, git_write: bool) -> None:
        self._repository = repository
        self._git_write = git_write
        self._stamps = self._take_stamps()
        self._tips = self._read_tips()

    @property
    def is_quiet(self) -> bool:
        return self._stamps == self._take_stamps()

    def moves(self) -> list[Committed]:
        """Those since the last call that the sandbox can have made."""
        if self.is_quiet:
            return []
        self._stamps = self._take_stamps()
        before, self._tips = self._tips, self._read_tips()
        found: list[Committed] = []
        for ref, new in self._tips.items():
            if before.get(ref) != new and (self._git_write or self._came_from_sandbox(ref)):
                with contextlib.suppress(GitError):
                    found += self._move(ref, new, before)
        return found

    def _move(self, ref: str, new: str, before: dict[str, str]) -> Iterator[Committed]:
        known = "".join(f"^{tip}\n" for tip in before.values())
        listing = self._repository.git(
            "rev-list", "--format=%H %h %s", "--topo-order", new, "--stdin", given=known.encode()
        )
        made = [line.split(" ", 1) for line in os.fsdecode(listing).split("\n")[1::2]]
        titles = tuple(title[:100] for _, title in made[:_TITLES_KEPT])
        first = made[-1][0] if made else ""
        if ref in before and (made or ref != "HEAD"):
            yield Committed(ref, before[ref], new, first, titles)
        elif made:  # a new branch goes back to where it forked
            fork = self._repository.text("rev-parse", "--verify", "-q", f"{first}^")
            yield Committed(ref, fork, new, first, titles)

    def _came_from_sandbox(self, ref: str) -> bool:
        """Rather than from the user, who may commit while an action runs."""
        last_reason = ("log", "-g", "-1", "--no-show-signature", "--format=%gs", ref, "--")
        return self._repository.text(*last_reason).startswith("codeact: ")

    def _read_tips(self) -> dict[str, str]:
        rows = self._repository.text(
            "for-each-ref", "--format=%(refname) %(objectname)", "refs/heads"
        )
        tips = dict(row.split(" ") for row in rows.split("\n") if row)
        if not self._repository.text("symbolic-ref", "-q", "HEAD"):
            tips["HEAD"] = self._repository.text("rev-parse", "HEAD")
        return {ref: tip for ref, tip in tips.items() if tip}

    def _take_stamps(self) -> list[int]:
        git_dir, common, stamps = self._repository.git_dir, self._repository.common, []
        for path in (git_dir, git_dir / "logs/HEAD", common / "refs/heads"):
            with contextlib.suppress(OSError):
                stamps.append(stamp_of(path.lstat()))
        return stamps


def move_commits(
    workspace: Path, moves: Sequence[Committed], forwards: bool, emit: Sink
) -> list[str]:
    """Return what was left, in words. Doing so twice is harmless.

    The commits stay in git's own log of where a branch has been.
    """
    left = []
    found = repository.nearest(workspace) if moves else None
    for move in moves if forwards else reversed(moves):
        branch = move.ref.removeprefix("refs/heads/")
        what = f"{counted(len(move.titles), 'commit')} on {branch} ({listed(move.titles)})"
        what = what if move.titles else f"the move of {branch}"
        try:
            if not found:
                raise GitError("the repository is gone")
            _move_branch(found, move, forwards)
        except GitError as error:
            emit(Notice(f"Left {what}: {error}.", "warning"))
            left.append(what)
        else:
            emit(Notice(f"{'Brought' if forwards else 'Took'} back {what}."))
    return left


def _move_branch(target: Repository, move: Committed, forwards: bool) -> None:
    here, there = (move.old, move.new) if forwards else (move.new, move.old)
    if (tip := target.text("rev-parse", "--verify", "-q", move.ref)) == there:
        return
    if tip != here:
        raise GitError("the branch has moved on since")
    if move.first and not forwards:
        holders = target.text("for-each-ref", "--format=%(refname)", "--contains", move.first)
        if others := [ref for ref in holders.split("\n") if ref and ref != move.ref]:
            raise GitError(f"{listed(others, 3)} has been built on that")
    if move.ref == (target.text("symbolic-ref", "-q", "HEAD") or "HEAD"):
        empty = target.text("hash-object", "-t", "tree", "--stdin")
        # Between two trees, so that whatever else the user has staged stays staged.
        target.git("read-tree", "-i", "-m", here or empty, there or empty)
    update = [move.ref, there] if there else ["-d", move.ref]
    reason = "redo" if forwards else "undo"
    target.git("update-ref", "-m", f"codeact {reason}", "--no-deref", *update, here)
