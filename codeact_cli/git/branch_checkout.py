"""The checkout in which `--branch` works, from which commits land on the user's branch.

It is a repository of its own in the data folder, which borrows the user's objects. So the user's
repository gains objects and one ref, has no worktree to clean up after a kill, and lets the user
check the branch out at any time. All of this does blocking I/O.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from codeact_cli.core import events, home
from codeact_cli.core.errors import CodeactError, PartialError, UsageError
from codeact_cli.core.text import counted, listed, one_line
from codeact_cli.git import commits, files, state
from codeact_cli.git.working_tree import WorkingTree
from codeact_cli.workspace import repository
from codeact_cli.workspace.copying import remove_tree
from codeact_cli.workspace.repository import GitError, Repository

DAYS_KEPT = 14
_AFTER_UNDO = "Take back an earlier change, or bring it back"


def workspace_for(workspace: Path, name: str) -> Path:
    """Return the folder that stands for the workspace in that branch's checkout."""
    found = repository.nearest(workspace)
    top = found.top if found else workspace
    return _folder_for(top, name) / "checkout" / workspace.relative_to(top)


class BranchCheckout:
    """Whoever holds one has the branch's lock, until `close`."""

    def __init__(self, workspace: Path, name: str, emit: events.Sink) -> None:
        self.name, self.ref = name, f"refs/heads/{name}"
        self.workspace = workspace_for(workspace, name)
        self.user = _users_repository(workspace, name)
        self._users_workspace, self._emit = workspace, emit
        self._folder = _folder_for(self.user.top, name)
        self._lock = _lock(self._folder, name)
        record = _read_record(self._folder)
        self._expected = record.get("expected", "")  # the user's branch, as it was last seen
        self._safe = record.get("safe", "")  # the checkout's last commit that the user has
        self.tree = WorkingTree(self._folder / "checkout", self.user)

    def prepare(self, *, goes_on: bool, unhide: Collection[str] = ()) -> None:
        """Start from the branch, or from HEAD. A session that `goes_on` keeps what it had left."""
        with self._explained():
            if reason := self._obstacle():
                remedy = "Name another branch, or switch away from that one"
                raise UsageError(f"--branch cannot work on {self.name}: {reason}. {remedy}.")
            self.tree.follow_user(self.ref)
            with contextlib.suppress(PartialError):  # A kill may have kept commits from landing.
                self.land()
            theirs = _id_of(self.user, self.ref)
            if not (goes_on and self._safe and theirs == self._expected):
                self._start_from(theirs)
            self.tree.copy_untracked([self._users_workspace / path for path in unhide])
            self.workspace.mkdir(parents=True, exist_ok=True)

    def commit(
        self,
        message: str,
        hidden: Collection[str] = (),
        make: Callable[[state.State, state.State], None] | None = None,
    ) -> None:
        """Commit the files as they are. `make` brings the checkout from one state to the other."""
        own, inner = self.tree.repository, self.workspace.relative_to(self.tree.top)
        with self._explained():
            old = state.read(own)
            commit = self.tree.commit(message, {str(inner / path) for path in hidden})
            present = state.read(own)
            # The model may have made a branch of its own for the work.
            is_ours = self.ref not in old or commits.contains(own, commit, old[self.ref])
            ref = self.ref if is_ours else state.branch(old)
            new = present | ({"HEAD": f"ref: {ref}"} if is_ours else {}) | {ref: commit}
            if make and new != old:
                make(old, new)
            else:
                state.write(own, present, new, "codeact")

    def land(self) -> None:
        """Move the user's branch. Raises PartialError if the work had to go to another one."""
        own = self.tree.repository
        with self._explained():
            tip, head = _id_of(own, self.ref), _id_of(own, "HEAD")
            if self._safe and tip and tip != self._safe:
                self._land_tip(tip)
            if self._safe and head and not commits.contains(own, tip, head) and self._news(head):
                self._land_apart(head, "the sandbox had left that branch")

    def follow_undo(self) -> None:
        """Where a commit had to stay, a new one takes its files back."""
        self.commit(_AFTER_UNDO)
        self.land()

    def close(self, *, removes: bool = False) -> None:
        if removes and self._safe == _id_of(self.tree.repository, "HEAD"):
            _remove(self._folder)
        os.close(self._lock)

    def _obstacle(self) -> str:
        refs = state.read_refs(self.user)
        if state.branch(refs) == self.ref or f"elsewhere/{self.ref}" in refs:
            return "it is checked out"
        nested = (x for x in refs if x.startswith(f"{self.ref}/") or self.ref.startswith(f"{x}/"))
        return f"git cannot have it beside {other}" if (other := next(nested, "")) else ""

    def _start_from(self, theirs: str) -> None:
        if not (start := theirs or _id_of(self.user, "HEAD")):
            raise UsageError("--branch starts from a commit, and there is none yet. Make one.")
        if self._safe and (left := self.tree.uncommitted()):
            what = f"An earlier session on {self.name} left these uncommitted: {listed(left)}"
            self._emit(events.Notice(f"{what}. `codeact diff ID` has them.", "warning"))
        self._note("", "")  # Until the reset is whole, nothing in the checkout is anybody's work.
        self.tree.reset(self.ref, start)
        self._note(theirs, start)

    def _land_tip(self, tip: str) -> None:
        theirs = _id_of(self.user, self.ref)
        has_moved = theirs not in (self._expected, tip) and "it has been moved meanwhile"
        if reason := has_moved or (theirs != tip and self._obstacle()):
            try:
                self._land_apart(tip, reason)
            except PartialError:
                self._note(self._expected, tip)
                raise
        self._move(self.name, tip, theirs)
        self._note(tip, tip)

    def _land_apart(self, tip: str, reason: str) -> None:
        spare = f"{self.name.replace('/', '-')}-{tip[:7]}"
        self._move(spare, tip, _id_of(self.user, f"refs/heads/{spare}"))
        problem = f"The work is on the branch {spare} and not on {self.name}, as {reason}."
        self._emit(events.Notice(problem, "warning"))
        raise PartialError(f"Merge {spare} to have all of the work.")

    def _move(self, name: str, tip: str, old: str) -> None:
        news = self._news(tip)
        self.tree.give_objects(tip)
        self.user.git("update-ref", "-m", "codeact", f"refs/heads/{name}", tip, old)
        files.give_to_owner(self.user.common)
        for commit in news:
            self._emit(events.Committed(commit.id, name, commit.subject))
        subjects = f" ({listed([commit.subject for commit in news])})" if news else ""
        what = f"has {counted(len(news), 'new commit')}{subjects}" if news else f"is at {tip[:7]}"
        self._emit(events.Notice(f"The branch {name} {what}."))

    def _news(self, tip: str) -> list[commits.Commit]:
        known = state.tips(state.read_refs(self.user))
        return commits.leading_to(self.tree.repository, [tip], known)

    def _note(self, expected: str, safe: str) -> None:
        self._expected, self._safe = expected, safe
        record = json.dumps({"expected": expected, "safe": safe})
        files.write(self._folder, "record.json", files.plain(record))

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (GitError, OSError) as error:
            cause = one_line(str(error), 300).rstrip(".")
            raise CodeactError(
                f"git failed on the branch {self.name}: {cause}. Mend that, and go on with -c."
            ) from None


def prune(days: float = DAYS_KEPT) -> Iterator[Path]:
    """Remove the checkouts that have lain idle, and yield each. A branch can make one again."""
    for folder in home.data_folder().glob("branches/*/"):
        with contextlib.suppress(OSError, UsageError):
            if time.time() - folder.stat().st_mtime < days * 24 * 3600:
                continue
            lock = _lock(folder, "")
            try:
                _remove(folder)
            finally:
                os.close(lock)
            yield folder


def _users_repository(workspace: Path, name: str) -> Repository:
    if not (found := repository.find(workspace)):
        raise UsageError(f"--branch needs a git repository, and {workspace} is in none.")
    is_valid = found.text("check-ref-format", "--normalize", f"refs/heads/{name}")
    if is_valid != f"refs/heads/{name}" or name.startswith("-") or name in ("HEAD", "@"):
        raise UsageError(f"git takes no branch named {name!r}. Give one such as fix/login.")
    return found


def _folder_for(top: Path, name: str) -> Path:
    key = hashlib.sha256(os.fsencode(f"{top}\0{name}")).hexdigest()[:16]
    return home.data_folder().resolve() / "branches" / key


def _lock(folder: Path, name: str) -> int:
    try:
        home.private_folder(home.data_folder() / "branches" / folder.name)
        os.utime(folder)
        lock = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise UsageError(f"Cannot write {folder}: {error.strerror}. Check CODEACT_HOME.") from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise UsageError(f"Another codeact works on {name}. Name another branch.") from None
    return lock


def _read_record(folder: Path) -> dict[str, str]:
    with contextlib.suppress(OSError, ValueError):
        return dict(json.loads((folder / "record.json").read_bytes()))
    return {}


def _remove(folder: Path) -> None:
    (folder / "record.json").unlink(missing_ok=True)  # Half a checkout must not pass for work.
    remove_tree(folder)


def _id_of(source: Repository, ref: str) -> str:
    return source.text("rev-parse", "-q", "--verify", f"{ref}^{{commit}}")
