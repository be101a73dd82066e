"""Takes back, and brings back, the commits that sessions of version 0.1.0 recorded."""

from collections.abc import Sequence
from pathlib import Path

from codeact_cli.core.events import Committed, Notice, Sink
from codeact_cli.core.text import counted, listed
from codeact_cli.workspace import repository
from codeact_cli.workspace.repository import GitError, Repository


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
