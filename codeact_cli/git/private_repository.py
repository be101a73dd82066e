"""One private repository, and the user's repository that it stands for."""

import hashlib
import os
import re
from pathlib import Path

from codeact_cli.core.text import listed, one_line
from codeact_cli.git import files, repository_change, rules, settings, state
from codeact_cli.git.repository_change import RepositoryChange
from codeact_cli.git.shadow import Shadow
from codeact_cli.git.state import State
from codeact_cli.portable.scanner import FolderScanner
from codeact_cli.workspace.objects import Objects
from codeact_cli.workspace.repository import GitError, Repository

_WATCHED = re.compile(
    rf"refs(?:/.+)?|logs(?:/refs)?|reftable|worktrees(?:/[^/]+)?|{state.FOLDERS.pattern}"
)
_NO_NEWS = re.compile(r".*\.lock|sharedindex\..*|FETCH_HEAD|COMMIT_EDITMSG")


class Watch:
    """Tells whether one of the user's repositories may have changed."""

    def __init__(self, repository: Repository) -> None:
        self.scanners = [
            FolderScanner(str(folder), lambda path: bool(_WATCHED.fullmatch(path)))
            for folder in {repository.git_dir, repository.common}
        ]

    def has_news(self) -> bool:
        changed = [path for scanner in self.scanners for path in scanner.look()]
        return not all(map(_NO_NEWS.fullmatch, changed))


class PrivateRepository:
    def __init__(self, top: str, shadow: Shadow, guard: rules.Guard, git_write: bool) -> None:
        self.top = top
        self.shadow = shadow
        self.user: Repository | None = None  # None until the user has one that the sandbox made
        self.is_new = True  # whether the sandbox made it
        self.remarks: dict[str, list[str]] = {}  # what holds now, by the step that found it
        self._guard = guard
        self._git_write = git_write
        self.withheld_settings: list[str] = []  # and hooks, for lack of `git_write`
        self._watch: Watch | None = None
        self._copied: list[tuple[Path, str]] = []  # folders of objects that it cannot borrow
        self._theirs: State = {}  # the user's, as the sandbox is to see it
        self._seen: State = {}  # the user's, as far as it has been brought in
        self._base: State = {}  # the private one, as far as the user has it or it is waiting
        self._mine: State | None = None  # the private one, unless it has to be read again
        self._settled: set[str] = set()  # the keys that the sandbox has set
        self._taken: list[RepositoryChange] | GitError | None = None  # until something changes
        self._is_brought_in = False
        self._lacks_index = False

    @property
    def name(self) -> str:
        return "repository" + ("" if not self.top.strip("./") else f" {one_line(self.top, 120)}")

    @property
    def scanners(self) -> list[FolderScanner]:
        return [self.shadow.scanner, *(self._watch.scanners if self._watch else ())]

    @property
    def is_quiet(self) -> bool:
        is_done = self._is_brought_in and self._taken is not None
        return is_done and all(scanner.is_quiet for scanner in self.scanners)

    @property
    def user_is_quiet(self) -> bool:
        return not self._watch or all(scanner.is_quiet for scanner in self._watch.scanners)

    def start(self, user: Repository, borrowed: list[str], copied: list[tuple[Path, str]]) -> None:
        """Make the private repository from the user's."""
        self.is_new, self._copied = False, copied
        self._follow(user)
        theirs = state.read_refs(user) | state.read_files(user) | settings.for_sandbox(user)
        has = self.shadow.fill(user, theirs)
        state.mark(self.shadow.repository, self._guard.is_unseen)
        self._lacks_index = True
        self._theirs = self._seen = self._as_shown(theirs)
        self._mine = self._base = has | self._theirs
        if borrowed:
            self.shadow.put("objects/info/alternates", files.plain("\n".join([*borrowed, ""])))
        self.copy_objects()
        self.shadow.write(has, self._mine)
        self._taken, self._is_brought_in = [], True
        self._pull()

    def bring_in(self, absent_changed: bool) -> None:
        self._look_at_user(absent_changed)
        self._pull()
        if self.user and not self._is_brought_in and not self.shadow.lock:
            if self._seen != self._theirs or self._lost_marks():
                with self.shadow.locked():
                    self._pull()
                    self._merge()
                self._pull()
            self._is_brought_in = True
        if not self.user:
            self._is_brought_in = True

    def take(self, objects: Objects) -> list[RepositoryChange]:
        self._pull()
        if self._taken is None:
            try:
                self._taken = self._take(objects)
            except GitError as refusal:
                self._taken = refusal
        if isinstance(self._taken, GitError):
            raise GitError(str(self._taken))
        return self._taken

    def set_git_write(self, git_write: bool) -> None:
        self._git_write, self._taken, self.withheld_settings = git_write, None, []

    def removal(self, objects: Objects) -> RepositoryChange | None:
        """Return the removal of a repository that the sandbox made and had handed over."""
        data = {k: v for k, v in self._base.items() if k in self._settled}
        return repository_change.between(self.shadow.repository, self.top, data, {}, objects, {})

    def settle(self, change: RepositoryChange, user: Repository | None) -> None:
        self._base, self._taken = change.made_in(self._base), None
        self._settled.update(change.after.values)
        if user and change.creates:
            self._copied = [(user.common / name, name) for name in ("objects", "lfs/objects")]
            self.shadow.set_up_as_found(user.common / "objects")
            self._follow(user)
        self._look_at_user(change.creates)
        # What has reached the user is no news when it comes back. What is waiting has not.
        agreed = (k for k in change.after.values if self._theirs.get(k) == self._base.get(k))
        self._seen = state.edited(self._seen, self._seen, {k: self._base.get(k) for k in agreed})

    def replay(self, change: RepositoryChange, objects: Objects, *, is_taken: bool = True) -> None:
        """Make a change in a private repository that has just been started.

        Unless it `is_taken`, as one that waits for an apply is, the next `take` gives it again.
        """
        source = self.shadow.repository
        present = self._read() if self._base else self.shadow.fill(None, change.made_in({}))
        change.after.add_objects_to(source, objects)
        for name in ("objects", "lfs/objects"):
            self.shadow.copy_objects(source.common / name, name)
        self._mine = change.made_in(present)
        self.shadow.write(present, self._mine)
        self._is_brought_in, self._taken = False, None
        if is_taken:
            self._base = change.made_in(self._base)
            self._settled.update(change.after.values)

    def current(self) -> State:
        """Return the private repository as it is now. The shadow then has its objects."""
        self._pull()
        return self._read()

    def copy_objects(self) -> None:
        """Bring in those of the user's objects that it cannot borrow."""
        for folder, name in self._copied:
            self.shadow.copy_objects(folder, name)

    def close(self) -> None:
        for scanner in self.scanners:
            scanner.close()

    def _follow(self, user: Repository) -> None:
        self.user, self._watch = user, Watch(user)
        self._watch.has_news()

    def _add_index(self) -> None:
        """A large index is slow to read, so the states lack it until either side changes."""
        if self._lacks_index:
            index = state.read_index(self.shadow.repository, self._base["format"])
            self._theirs, self._seen = self._theirs | index, self._seen | index
            self._base, self._mine, self._lacks_index = self._base | index, None, False

    def _look_at_user(self, in_any_case: bool) -> None:
        if self.user and self._watch and (self._watch.has_news() or in_any_case):
            self._add_index()
            self._is_brought_in = False
            self._theirs = self._as_shown(state.read(self.user) | settings.for_sandbox(self.user))

    def _as_shown(self, theirs: State) -> State:
        theirs |= {f"skip/{p}": "yes" for p in state.paths(theirs) if self._guard.is_unseen(p)}
        # These stand for the other worktrees, so that git refuses the branches checked out there.
        for ref in state.paths(theirs, "elsewhere/"):
            folder = f"file/worktrees/users-{hashlib.sha256(os.fsencode(ref)).hexdigest()[:8]}"
            texts = {"HEAD": f"ref: {ref}", "commondir": "../..", "gitdir": "/elsewhere/.git"}
            for name, text in (texts | {"locked": "It is the user's."}).items():
                theirs[f"{folder}/{name}"] = files.plain(f"{text}\n")
        return theirs

    def _pull(self) -> None:
        try:
            has_news = self.shadow.pull(self._add_index)
        except (GitError, OSError):
            self._mine = self._taken = None
            raise
        if has_news:
            self._mine, self._taken, self._is_brought_in = None, None, False

    def _read(self) -> State:
        self._add_index()
        if self._mine is None:
            if not self._base:
                self.shadow.set_up_as_found(None)
            self._mine = self.shadow.read()
        return self._mine

    def _lost_marks(self) -> State:
        mine = self._read()
        lost = (path for path in state.paths(self._theirs, "skip/") if f"skip/{path}" not in mine)
        unseen = (path for path in lost if f"index/{path}" in mine and self._guard.is_unseen(path))
        return {f"skip/{path}": "yes" for path in unseen}

    def _merge(self) -> None:
        mine, seen, theirs = self._read(), self._seen, self._theirs
        written, held = rules.incoming(self.shadow.repository, seen, theirs, mine)
        known = {key: theirs.get(key) for key in state.differing(seen, theirs) if key not in held}
        wanted = state.edited(mine, seen, {key: known[key] for key in written}) | self._lost_marks()
        self._mine = self._taken = None
        self.copy_objects()
        self.shadow.write(mine, wanted)
        self._base = state.edited(self._base, seen, known)
        self._seen = state.edited(seen, seen, known)
        self.remarks["merge"] = [
            f"The user's {ref.removeprefix('refs/heads/')} is now at {theirs.get(ref, 'nothing')}. "
            f"The sandbox's {self.name} does not follow, since it has work of its own there."
            for ref in sorted(filter(state.is_ref, held))
        ]

    def _take(self, objects: Objects) -> list[RepositoryChange]:
        if lock := self.shadow.lock:
            raise GitError(f"git holds .git/{lock}. If no git is running, remove that file")
        source, mine = self.shadow.repository, self._read()
        new, self.remarks["take"] = rules.outgoing(source, self._base, mine, self._guard)
        old, new = self._with_settings(new)
        lfs = self.shadow.store_lfs(self.user, objects) if old != new else {}
        change = repository_change.between(source, self.top, old, new, objects, lfs)
        return [change] if change else []

    def _with_settings(self, new: State) -> tuple[State, State]:
        """Return the states before and after, with such hooks and settings as may be taken."""
        mine, old, remarks = self._read(), self._base, self.remarks["take"]
        keys = rules.hooks_and_settings(state.differing(old, mine))
        self.withheld_settings = []
        if self.is_new:
            remarks.append(f"The hooks and settings of the new {self.name} stay in the sandbox.")
            return old, new
        if not self._git_write:
            others = [key for key in keys if not rules.is_upstream(key, old, mine)]
            keys = [key for key in keys if key not in others]
            meant = (key for key in others if not rules.is_lfs_hook(mine.get(key, "")))
            self.withheld_settings = [key.partition("/")[2] for key in meant]
            if names := listed(self.withheld_settings, 4):
                remarks.append(
                    f"Changes to the {self.name}'s hooks and settings ({names}) stay in the "
                    "sandbox. To let them through, the user can pass --git-write."
                )
        if keys and self.user:
            # The sandbox saw the global settings too, and no logins.
            own = state.read_settings(self.user)
            if kept := [key for key in keys if settings.has_login(own.get(key, ""))]:
                keys = [key for key in keys if key not in kept]
                names = listed(state.paths(kept, "config/"))
                remarks.append(f"The user's {names} has a login in it, so it stays as it is.")
            first = (key for key in keys if key.startswith("config/") and key not in self._settled)
            old = state.edited(old, old, {key: own.get(key) for key in first})
            new = state.edited(new, new, {key: mine.get(key) for key in keys})
        return old, new
