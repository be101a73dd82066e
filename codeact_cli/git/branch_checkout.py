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
_NEVER_COMMITTED = ("CLAUDE.local.md",)  # by custom, and yet meant for every session
_AFTER_UNDO = "Take back an earlier change, or bring it back"


def workspace_for(workspace: Path, name: str) -> Path:
    """Return the folder that stands for the workspace in that branch's checkout."""
    found = repository.nearest(workspace)
    top = found.top if found else workspace
    return _folder_for(top, name) / "checkout" / workspace.relative_to(top)


def require_branch(workspace: Path, name: str) -> None:
    """A mistyped name would be a new branch, in which a test or a review finds nothing wrong."""
    found = _users_repository(workspace, name)
    if not (_id_of(found, f"refs/heads/{name}") or _on_remotes(found, name)):
        raise UsageError(f"There is no branch {name}. `git branch` lists them.")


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
        self._hidden: set[str] = set()  # from the sandbox, and so from each commit
        self.tree = WorkingTree(self._folder / "checkout", self.user)

    def prepare(self, *, goes_on: bool, unhide: Collection[str] = ()) -> None:
        """Start from the branch, or from HEAD. A session that `goes_on` keeps what it had left."""
        with self._explained():
            if reason := self._obstacle():
                raise UsageError(f"--branch cannot work on {self.name}: {reason}. Name another.")
            self.tree.follow_user(self.ref)
            with contextlib.suppress(PartialError):  # A kill may have kept commits from landing.
                self.land()
            theirs = _id_of(self.user, self.ref)
            if not (goes_on and self._safe and theirs == self._expected):
                self._start_from(theirs)
            named = (*unhide, *_NEVER_COMMITTED)
            self.tree.copy_untracked([self._users_workspace / path for path in named])
            self.workspace.mkdir(parents=True, exist_ok=True)

    def commit(
        self,
        message: str,
        hidden: Collection[str] = (),
        make: Callable[[state.State, state.State], None] | None = None,
    ) -> None:
        """Commit the files as they are. `make` brings the checkout from one state to the other."""
        own, inner = self.tree.repository, self.workspace.relative_to(self.tree.top)
        self._hidden = {str(inner / path) for path in hidden}
        with self._explained():
            old = state.read(own)
            commit = self.tree.commit(message, self._hidden)
            present = state.read(own)
            is_ours = self._belongs_on_branch(commit, old)
            ref = self.ref if is_ours else state.branch(old)
            new = present | ({"HEAD": f"ref: {ref}"} if is_ours else {}) | {ref: commit}
            if make and new != old:
                make(old, new)
            else:
                state.write(own, present, new, "codeact")

    def land(self) -> None:
        """Move the user's branch. Raises PartialError if the work had to go to another one."""
        if not self._safe:
            return
        own = self.tree.repository
        with self._explained():
            tip, head = _id_of(own, self.ref), _id_of(own, "HEAD")
            try:
                if tip and tip != self._safe:
                    self._land_tip(tip)
                if head and not commits.contains(own, tip, head) and self._news(head):
                    raise self._land_apart(head, "the sandbox had left that branch")
            finally:
                self._keep_other_refs()
                self._keep_upstream()

    @property
    def exists(self) -> bool:
        return bool(self._expected)

    def require_all_committed(self) -> None:
        with self._explained():
            left = self.tree.uncommittable(self.tree.uncommitted(self._hidden))
        if left:
            names = listed([f"{path} ({reason})" for path, reason in left.items()])
            raise PartialError(f"These are not committed: {names}. They are in {self.tree.top}.")

    def follow_undo(self) -> None:
        """Where a commit had to stay, a new one takes its files back."""
        self.commit(_AFTER_UNDO)
        self.land()

    def close(self, *, removes: bool = False) -> None:
        """It stays while it has the only copy of some work."""
        with contextlib.suppress(GitError):
            if removes and not self._has_more_than_the_user():
                _remove(self._folder)
        os.close(self._lock)

    def _has_more_than_the_user(self) -> bool:
        if not self._safe:
            return False
        return bool(
            self._safe != _id_of(self.tree.repository, "HEAD")
            or self.tree.uncommitted(self._hidden)
            or list(self._folder.glob("left-*"))
        )

    def _belongs_on_branch(self, commit: str, refs: state.State) -> bool:
        """The model may have made a branch for the work, or may be looking at one of the user's."""
        own = self.tree.repository
        if self.ref not in refs or state.branch(refs) == self.ref:
            return True
        gained = {each.id for each in commits.leading_to(own, [commit], [refs[self.ref]])}
        is_all_new = gained <= {each.id for each in self._news(commit)}
        return is_all_new and commits.contains(own, commit, refs[self.ref])

    def _obstacle(self) -> str:
        refs = state.read_refs(self.user)
        if state.branch(refs) == self.ref or f"elsewhere/{self.ref}" in refs:
            return "it is checked out"
        for git_dir in (self.user.common, *self.user.common.glob("worktrees/*")):
            for name in ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START"):
                if files.text(files.read(git_dir, name)).strip() in (self.ref, self.name):
                    return "a rebase or a bisection has it checked out"
        nested = (x for x in refs if x.startswith(f"{self.ref}/") or self.ref.startswith(f"{x}/"))
        return f"git cannot have it beside {other}" if (other := next(nested, "")) else ""

    def _start_from(self, theirs: str) -> None:
        if not (start := theirs or self._on_a_remote() or _id_of(self.user, "HEAD")):
            raise UsageError("--branch starts from a commit, and there is none yet. Make one.")
        aside = self._folder / f"left-{time.time_ns()}"
        if self._safe and (left := self.tree.move_away(self.tree.uncommitted(), aside)):
            what = f"An earlier session on {self.name} left these uncommitted: {listed(left)}"
            self._emit(events.Notice(f"{what}. They are now in {aside}.", "warning"))
        self._note("", "")  # Until the reset is whole, nothing in the checkout is anybody's work.
        self.tree.reset(self.ref, start)
        self._note(theirs, start)

    def _on_a_remote(self) -> str:
        """As for `git switch`, a branch exists if just one remote has it."""
        match _on_remotes(self.user, self.name):
            case [only]:
                self._emit(events.Notice(f"The branch {self.name} starts from {only}."))
                return _id_of(self.user, f"refs/remotes/{only}")
        return ""

    def _land_tip(self, tip: str) -> None:
        theirs = _id_of(self.user, self.ref)
        if theirs == tip:
            reason = ""
        else:
            reason = self._obstacle() if theirs == self._expected else "it has been moved meanwhile"
        if reason:
            error = self._land_apart(tip, reason)
            self._note(self._expected, tip)
            raise error
        self._move(self.name, tip, theirs)
        self._note(tip, tip)

    def _keep_other_refs(self) -> None:
        """The model's other branches, its tags and its stashes stay out of the user's own lists."""
        theirs, kept = state.read_refs(self.user), []
        for ref, id_ in self.tree.own_refs().items():
            name = f"refs/codeact/{self.name.replace('/', '-')}/{ref.removeprefix('refs/')}"
            is_known = id_ in (theirs.get(ref), theirs.get(name))
            if not is_known and (ref.startswith("refs/tags/") or self._news(id_)):
                self.tree.give_objects(id_)
                self.user.git("update-ref", "--create-reflog", "-m", "codeact", name, id_)
                kept.append(name)
        if kept:
            files.give_to_owner(self.user.common)
            self._emit(events.Notice(f"The rest of the work in git is kept as {listed(kept)}."))

    def _keep_upstream(self) -> None:
        """`git push -u` names one. If the settings are locked, the next turn tries again."""
        keys = [f"config/branch.{self.name}.{name}" for name in ("remote", "merge")]
        own = state.read_settings(self.tree.repository)
        if self.exists and all(key in own for key in keys):
            with contextlib.suppress(GitError):
                if state.read_settings(self.user).keys().isdisjoint(keys):
                    for key in keys:
                        self.user.git("config", "--", key.removeprefix("config/"), own[key][:-1])
                    files.give_to_owner(self.user.common)

    def _land_apart(self, tip: str, reason: str) -> PartialError:
        spare = f"{self.name.replace('/', '-')}-{tip[:7]}"
        self._move(spare, tip, _id_of(self.user, f"refs/heads/{spare}"))
        problem = f"The work is on the branch {spare} and not on {self.name}, as {reason}."
        self._emit(events.Notice(problem, "warning"))
        return PartialError(f"Merge {spare} to have all of the work.")

    def _move(self, name: str, tip: str, old: str) -> None:
        # Those that the model has pushed are on the remote's branch already, and are news even so.
        pushed = [f"refs/remotes/{each}" for each in _on_remotes(self.user, self.name)]
        news = self._news(tip, despite=pushed)
        self.tree.give_objects(tip)
        self.user.git("update-ref", "-m", "codeact", f"refs/heads/{name}", tip, old)
        files.give_to_owner(self.user.common)
        for commit in news:
            self._emit(events.Committed(commit.id, name, commit.subject))
        subjects = f" ({listed([commit.subject for commit in news])})" if news else ""
        what = f"has {counted(len(news), 'new commit')}{subjects}" if news else f"is at {tip[:7]}"
        self._emit(events.Notice(f"The branch {name} {what}."))

    def _news(self, tip: str, despite: Collection[str] = ()) -> list[commits.Commit]:
        refs = {ref: to for ref, to in state.read_refs(self.user).items() if ref not in despite}
        return commits.leading_to(self.tree.repository, [tip], {*state.tips(refs), self._safe})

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


def _on_remotes(user: Repository, name: str) -> list[str]:
    return user.lines("for-each-ref", "--format=%(refname:lstrip=2)", f"refs/remotes/*/{name}")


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
