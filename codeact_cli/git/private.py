"""Gives the sandbox a real repository of its own for each of the user's.

Each is a plain `.git` folder, also where the user's is a linked worktree or a submodule. It borrows
the user's objects, and has its own refs, index, stash, hooks and settings.
"""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Literal

from codeact_cli.core.text import one_line
from codeact_cli.git import files, repository_change, rules, state
from codeact_cli.git.private_repository import PrivateRepository, Watch
from codeact_cli.git.repository_change import RepositoryChange
from codeact_cli.git.shadow import Shadow
from codeact_cli.workspace.objects import Objects
from codeact_cli.workspace.repository import GitError, Repository, at, nearest

MOUNTED_AT = "/opt/codeact-git"
_NOT_UPDATED = "is not updated yet"
_MOST_WATCHED = 8  # repositories; the kernel allows each user only 128 watchers


class PrivateRepositories:
    def __init__(
        self,
        workspace: Path,
        tree: Path,
        own: Path,
        *,
        outer: Repository | None,
        git_write: bool,
        borrowing: Literal["mount", "direct", "copy"],
        is_absent: Callable[[str], bool],
    ) -> None:
        self._workspace = workspace
        self._tree = tree
        self._own = own
        self._outer = outer
        self._git_write = git_write
        self._borrowing = borrowing
        self._is_absent = is_absent
        self._root = outer.top if outer else workspace  # what `tree` is a copy of
        self._tops: set[str] = set()  # the user's, as a RepositoryChange names them
        self._by_top: dict[str, PrivateRepository] = {}
        self._mounted: dict[Path, str] = {}
        self._troubles: dict[tuple[str, str], str] = {}  # by top and step
        self._news: list[str] = []
        self._given: set[str] = set()
        self._is_in_order = False  # whether each of the user's repositories has had its turn

    def mounts(self, tops: Collection[str]) -> list[tuple[Path, str]]:
        """Return the folders to mount read-only, in order, each with its path in the sandbox."""
        self._note(tops)
        found = []
        for user in filter(None, map(self._user, sorted(self._tops))):
            for store in _stores(user.common) if self._borrowing == "mount" else ():
                place = f"{MOUNTED_AT}/{len(self._mounted)}"
                for name in ("objects", "lfs/objects"):  # git-lfs looks beside an alternate
                    if _is_real_folder(store / name) and _sandbox_can_read(store / name):
                        self._mounted.setdefault(store / name, f"{place}/{name}")
                is_mounted = store / "objects" in self._mounted
                if is_mounted and (store / "objects/info/alternates").exists():  # with host paths
                    (empty := self._own / "empty").mkdir(parents=True, exist_ok=True)
                    found.append((empty, f"{self._mounted[store / 'objects']}/info"))
        return [*self._mounted.items(), *dict.fromkeys(found)]

    def bring_in(self, tops: Collection[str], *, absent_changed: bool = False) -> None:
        """Bring in what the user has done, around what the sandbox has not handed over."""
        self._note(tops)
        for top, private in list(self._by_top.items()):
            if private.user and not os.path.lexists(private.user.top / ".git"):
                self._drop(top)
            elif not private.is_new and private.shadow.is_orphaned:
                self._news.append(
                    f"The sandbox cannot remove or replace the user's {private.name}, "
                    "so it has been put back as the user has it."
                )
                self._drop(top)
        for top in sorted(self._tops | self._by_top.keys()):
            with self._remarking(top, "could not be brought into the sandbox"):
                if top not in self._by_top:
                    self._start(top)
                elif not self._by_top[top].shadow.is_orphaned:
                    self._by_top[top].bring_in(absent_changed)
        self._is_in_order = True

    @property
    def is_quiet(self) -> bool:
        """Whether it is certain that no known repository has changed, on either side."""
        return self._is_in_order and all(private.is_quiet for private in self._by_top.values())

    @property
    def user_is_quiet(self) -> bool:
        """Whether it is certain that none of the user's repositories has changed."""
        return all(private.user_is_quiet for private in list(self._by_top.values()))

    @property
    def withheld_settings(self) -> list[str]:
        return [name for each in list(self._by_top.values()) for name in each.withheld_settings]

    @property
    def of_user(self) -> list[PrivateRepository]:
        """Those that stand for a repository that the user had."""
        return [private for private in list(self._by_top.values()) if not private.is_new]

    def set_git_write(self, git_write: bool) -> None:
        self._git_write = git_write
        for private in self._by_top.values():
            private.set_git_write(git_write)

    def take(self, tops_in_copy: Collection[str], objects: Objects) -> list[RepositoryChange]:
        """Return what the sandbox has done since its changes were last settled."""
        found: list[RepositoryChange] = []
        shown = (top or "." for top in tops_in_copy if not (top and self._is_absent(top)))
        for top in sorted({*shown, *self._by_top}):
            with self._remarking(top, _NOT_UPDATED):
                found += self._take(top, objects)
        return found

    def settle(self, change: RepositoryChange) -> None:
        """Note that the change has been made in the user's repository, or waits for an apply."""
        with self._remarking(change.top, "could not be read"):
            if change.removes:
                self._forget(change.top)
                self._is_in_order = False  # the sandbox may have made another in its place
            elif private := self._by_top.get(change.top):
                private.settle(change, self._user(change.top) if change.creates else None)

    def remarks(self) -> list[str]:
        """Return news for the model and the user. Each remark is given once while it holds."""
        holding = [*self._news, *self._troubles.values()]
        for private in self._by_top.values():
            holding += (remark for remarks in private.remarks.values() for remark in remarks)
        new = [remark for remark in dict.fromkeys(holding) if remark not in self._given]
        self._news, self._given = [], set(holding)
        return new

    @property
    def unfinished(self) -> list[str]:
        """Why some of the sandbox's work could not be taken, as of the last `take`."""
        return [text for (_, outcome), text in self._troubles.items() if outcome == _NOT_UPDATED]

    def reset(self, waiting: Sequence[RepositoryChange], objects: Objects) -> None:
        """Start again from the user's repositories, and make the waiting changes in them."""
        self._troubles.clear()
        self._note({*self._tops, *self._by_top, *(change.top for change in waiting)})
        for top in sorted(self._tops):
            with self._remarking(top, "could not be brought into the sandbox"):
                self._drop(top)
                self._start(top)
        self.replay(waiting, objects)

    def replay(
        self, made: Sequence[RepositoryChange], objects: Objects, *, is_taken: bool = True
    ) -> None:
        """Make again what an earlier sandbox of the session did, and the user's still lack."""
        for change in made:
            with self._remarking(change.top, "could not be given the waiting changes"):
                if change.removes:
                    self._drop(change.top)
                    continue
                if change.creates and change.top not in self._by_top:
                    self._add(change.top, self._in_tree(change.top))
                if private := self._by_top.get(change.top):
                    private.replay(change, objects, is_taken=is_taken)
        self.bring_in(self._tops)

    def close(self) -> None:
        for private in self._by_top.values():
            private.close()

    @contextlib.contextmanager
    def _remarking(self, top: str, outcome: str) -> Iterator[None]:
        self._troubles.pop((top, outcome), None)
        try:
            yield
        except (GitError, OSError, ValueError) as error:
            where = f" {one_line(top, 120)}" if top.strip("./") else ""
            reason = one_line(str(error), 400).rstrip(".")
            self._troubles[top, outcome] = f"The user's repository{where} {outcome}: {reason}."

    def _note(self, tops: Collection[str]) -> None:
        self._tops = {top or "." for top in tops}
        if self._outer:
            self._tops.add(os.path.relpath(self._outer.top, self._workspace))

    def _user(self, top: str) -> Repository | None:
        """Return the user's repository there, unless the sandbox may not see its history."""
        user = at(Path(os.path.normpath(self._workspace / top)))
        allowed = [self._workspace, *([self._outer.common] if self._outer else [])]
        return user if user and any(map(user.common.is_relative_to, allowed)) else None

    def _in_tree(self, top: str) -> str:
        return os.path.relpath(self._workspace / top / ".git", self._root)

    def _git_dir(self, top: str) -> str | None:
        """Return that repository's place in the tree. A submodule's `.git` only points to it."""
        path = self._in_tree(top)
        if pointer := files.text(files.read(self._tree, path)):
            named = pointer.partition("gitdir: ")[2].rstrip("\n")
            path = os.path.normpath(os.path.join(os.path.dirname(path), named))
            if "/modules/" not in path or path.startswith(("/", "../")):
                raise GitError("the sandbox's .git there only points to another repository")
        return path if files.read(self._tree, f"{path}/HEAD") else None

    def _start(self, top: str) -> None:
        if not (user := self._user(top)):
            return
        if not (stores := _stores(user.common)):
            raise GitError(".git/objects is a symlink, which could lead anywhere")
        borrowed, copied = [], []
        for store in stores:
            for name in ("objects", "lfs/objects"):
                is_direct = self._borrowing == "direct"
                place = str(store / name) if is_direct else self._mounted.get(store / name)
                if not place:
                    copied.append((store / name, name))
                elif name == "objects":
                    borrowed.append(place)
        files.remove_tree(self._tree, self._in_tree(top))
        try:
            self._add(top, self._in_tree(top)).start(user, borrowed, copied)
        except BaseException:
            self._drop(top)
            raise
        if len(self._by_top) > _MOST_WATCHED:
            for scanner in self._by_top[top].scanners:
                scanner.close()  # it then looks at all of its files each time

    def _add(self, top: str, git_dir: str) -> PrivateRepository:
        with files.made_folder(self._tree, git_dir):
            self._own.mkdir(parents=True, exist_ok=True)
        shadow = Shadow(self._tree, git_dir, Path(tempfile.mkdtemp(dir=self._own)))
        self._by_top[top] = PrivateRepository(top, shadow, self._guard(top), self._git_write)
        return self._by_top[top]

    def _guard(self, top: str) -> rules.Guard:
        if not top.startswith("../") and top != "..":
            prefix = "" if top == "." else f"{top}/"
            return rules.Guard(lambda _: False, lambda path: self._is_absent(prefix + path))
        inside = f"{self._workspace.relative_to(self._root)}/"
        return rules.Guard(
            lambda path: not path.startswith(inside),
            lambda path: not path.startswith(inside) or self._is_absent(path[len(inside) :]),
        )

    def _drop(self, top: str) -> None:
        self._forget(top)
        files.remove_tree(self._tree, self._in_tree(top))

    def _forget(self, top: str) -> None:
        if private := self._by_top.pop(top, None):
            private.close()
            shutil.rmtree(private.shadow.repository.git_dir)

    def _take(self, top: str, objects: Objects) -> list[RepositoryChange]:
        private = self._by_top.get(top)
        if private and not private.shadow.is_orphaned:
            return private.take(objects)
        if private and not private.is_new:
            self._is_in_order = False  # `bring_in` puts it back
            raise GitError("the sandbox has removed or replaced its own, which is never passed on")
        if private and (removal := private.removal(objects)):
            return [removal]
        self._forget(top)
        if not (git_dir := self._git_dir(top)):
            return []
        if os.path.lexists(self._workspace / top / ".git"):
            raise GitError("the sandbox has made another in its place")
        return self._add(top, git_dir).take(objects)


class InPlace:
    """Notices what happens to the workspace's repository, where code works on the real one."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._repository = nearest(workspace)
        self._watch = Watch(self._repository) if self._repository else None
        self._state: state.State = {}
        with contextlib.suppress(GitError, OSError):
            self._state = self._read()

    @property
    def is_quiet(self) -> bool:
        return not self._watch or all(scanner.is_quiet for scanner in self._watch.scanners)

    def take(self, objects: Objects) -> list[RepositoryChange]:
        """Return what has changed since the last call."""
        with contextlib.suppress(GitError, OSError):
            old, self._state = self._state, self._read()
            if old and self._repository:
                top = os.path.relpath(self._repository.top, self._workspace)
                change = repository_change.between(
                    self._repository, top, old, self._state, objects, {}
                )
                return [change] if change else []
        return []

    def close(self) -> None:
        for scanner in self._watch.scanners if self._watch else ():
            scanner.close()

    def _read(self) -> state.State:
        if not (self._repository and self._watch and self._watch.has_news()):
            return self._state
        found = state.read(self._repository)
        return {key: value for key, value in found.items() if not key.startswith("elsewhere/")}


def _stores(common: Path) -> list[Path]:
    """Return the git folders that hold a repository's objects: its own, and its alternates'."""
    found = [common] if _is_real_folder(common / "objects") else []
    for store in found:
        for line in files.text(files.read(store, "objects/info/alternates")).splitlines():
            other = (store / "objects" / line).resolve()
            # The line could name any folder of the user's.
            is_store = other.name == "objects" and (other.parent / "HEAD").is_file()
            if is_store and other.is_dir() and other.parent not in found:
                found.append(other.parent)
    return found


def _sandbox_can_read(folder: Path) -> bool:
    """Root has no privileges in the sandbox, so another user's private objects are copied."""
    status = folder.stat()
    return status.st_uid == os.getuid() or bool(status.st_mode & stat.S_IROTH)


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink() and not path.parent.is_symlink()
