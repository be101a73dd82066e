"""A repository of codeact's own whose files the host's git checks out and commits.

The model writes its `.gitattributes`. So git runs here with none of the user's filters but LFS,
since a filter may be a script of the project's. All of this does blocking I/O.
"""

import contextlib
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from codeact_cli.git import commits, files, settings, state
from codeact_cli.workspace.copying import remove_tree
from codeact_cli.workspace.folder import Folder, is_within
from codeact_cli.workspace.repository import GitError, Repository

_ONLY_OWN_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_LFS_SKIP_SMUDGE": "1",
}
_NOBODY = {"config/user.name": "codeact\0", "config/user.email": "codeact@localhost\0"}
_COPIED = "copied-files"  # lists what came from the user's folder, and is never committed
_REQUIRED = re.compile(r"config/filter\.(?!lfs\.)(.+)\.required")
_LFS_OBJECTS = "lfs/objects/??/??/*"


class WorkingTree:
    def __init__(self, top: Path, user: Repository) -> None:
        self.top = top
        self.repository = Repository(top, top / ".git", top / ".git")
        self._user = user
        self._required: list[str] = []  # the filters without which git would take no file

    def follow_user(self, own_ref: str) -> None:
        """Take the user's settings, hooks and other refs as they are now."""
        user, git_dir = self._user, self.repository.git_dir
        for name in ("refs/remotes", "hooks"):
            remove_tree(git_dir / name)
        (git_dir / "refs").mkdir(parents=True, exist_ok=True)
        for lock in [*git_dir.glob("*.lock"), *git_dir.glob("refs/**/*.lock")]:  # left by a kill
            lock.unlink(missing_ok=True)
        theirs = _NOBODY | state.read_refs(user) | settings.for_sandbox(user)
        theirs |= {k: v for k, v in state.read_files(user).items() if not state.OPERATION.match(k)}
        theirs["config/core.repositoryformatversion"] = "1\0"
        if theirs["format"] != "sha1":
            theirs["config/extensions.objectformat"] = f"{theirs['format']}\0"
        # Those of the sandbox's copy would hide an edit that keeps a file's size and second.
        theirs |= {"config/core.checkstat": "default\0", "config/core.trustctime": "true\0"}
        self._required = [
            found[1]
            for key, value in theirs.items()
            if (found := _REQUIRED.fullmatch(key)) and value != "false\0"
        ]

        refs = {k: v for k, v in theirs.items() if k.startswith("refs/") and k != own_ref}
        texts = {ref: f"{to}\n" for ref, to in refs.items() if to.startswith("ref: ")}
        texts["packed-refs"] = "".join(f"{refs[ref]} {ref}\n" for ref in refs if ref not in texts)
        texts["objects/info/alternates"] = f"{user.common / 'objects'}\n"
        texts["config"] = settings.as_text(theirs)
        if not (git_dir / "HEAD").exists():
            texts["HEAD"] = f"ref: {own_ref}\n"
        for path, text in texts.items():
            files.write(git_dir, path, files.plain(text))
        for path in state.paths(theirs, "file/"):
            files.write(git_dir, path, theirs[f"file/{path}"])

    def reset(self, ref: str, commit: str) -> None:
        """Make this a fresh checkout of the commit, on that branch."""
        git_dir = self.repository.git_dir
        for name in ("refs/heads", "refs/tags", "logs"):
            remove_tree(git_dir / name)
        for name in ("refs/stash", _COPIED):
            files.write(git_dir, name, None)
        files.write(git_dir, ref, files.plain(f"{commit}\n"))
        files.write(git_dir, "HEAD", files.plain(f"ref: {ref}\n"))
        self._git("read-tree", "-u", "--reset", commit)
        self._git("clean", "-qffdx")
        if (self._user.common / "lfs/objects").is_dir():
            with contextlib.suppress(GitError):  # What the user has not fetched stays a pointer.
                self._git("-c", f"lfs.storage={self._user.common / 'lfs'}", "lfs", "checkout")

    def copy_untracked(self, named: Collection[Path]) -> None:
        """Copy the user's untracked files that are `named`, or that `.worktreeinclude` lists."""
        user, found = self._user, []
        listing = ("-C", str(user.top), f"--work-tree={user.top}", "ls-files", "-z", "--others")
        if named:
            found += user.lines(*listing, "--", *(f":(literal){x}" for x in named), end="\0")
        if (user.top / ".worktreeinclude").is_file():
            found += user.lines(*listing, "-i", "--exclude-from=.worktreeinclude", end="\0")
        if not (new := [path for path in found if not os.path.lexists(self.top / path)]):
            return
        files.write(self.repository.git_dir, _COPIED, files.plain("\0".join([*self._copied, *new])))
        for path in new:
            # That passes over a symlink, which could lead anywhere.
            with contextlib.suppress(OSError), Folder(user.top).open_exactly(path) as file:
                files.put(self.top, path, file, os.fstat(file.fileno()).st_mode & 0o777)

    def uncommitted(self, left_out: Collection[str] = ()) -> list[str]:
        """Return the paths that differ from the index. A new repository's ends in a slash."""
        listing = self._git("ls-files", "-z", "--modified", "--others", "--exclude-standard")
        paths, left_out = dict.fromkeys(listing.split("\0")[:-1]), {*left_out, *self._copied}
        return [x for x in paths if not is_within(x.rstrip("/"), left_out)]

    def uncommittable(self, paths: Collection[str]) -> dict[str, str]:
        """Return those that no commit here can hold, each with the reason."""
        found = {path: "a repository of its own" for path in paths if path.endswith("/")}
        present = "".join(f"{path}\0" for path in paths if os.path.lexists(self.top / path))
        rows = self._git("check-attr", "-z", "--stdin", "filter", given=present).split("\0")
        for path, name in zip(rows[::3], rows[2::3], strict=False):
            if name in self._required:  # It may be one that encrypts.
                found[path] = f"it needs your filter {name}"
        return found

    def move_away(self, paths: Iterable[str], target: Path) -> list[str]:
        """Return those that were there to move. One behind a symlink is not the checkout's."""
        places = {path: self.top / path for path in paths}
        moved = [
            path
            for path, place in places.items()
            if place.parent.resolve() == place.parent and os.path.lexists(place)
        ]
        for path in moved:
            with contextlib.suppress(FileNotFoundError):  # It went with its folder.
                os.renames(places[path], target / path)
        return moved

    def own_refs(self) -> state.State:
        """Return the branches, tags and stashes made here. Those of the user's are packed."""
        refs, git_dir = state.read_refs(self.repository), self.repository.git_dir
        loose = [*git_dir.glob("refs/heads/**/*"), *git_dir.glob("refs/tags/**/*")]
        named = {ref: refs.get(ref, "") for ref in _relative(loose, git_dir)}
        for entry in refs.get("stash", "").splitlines():
            named[f"refs/stashes/{entry[:7]}"] = entry.split()[0]
        return {ref: id_ for ref, id_ in named.items() if re.fullmatch(state.ID, id_)}

    def commit(self, message: str, left_out: Collection[str]) -> str:
        """Stage the files, and return a commit of them, which is HEAD if nothing has changed."""
        changed = self.uncommitted(left_out)
        # What is gone goes first, as a folder may have taken a file's place.
        paths = sorted(
            set(changed).difference(self.uncommittable(changed)),
            key=lambda path: ((self.top / path).is_file(), path),
        )
        staging = ("update-index", "-z", "--add", "--remove", "--replace", "--stdin")
        self._git(*staging, given="".join(f"{path}\0" for path in paths))
        tree = self._git("write-tree").strip()
        head, its_tree = self._git("rev-parse", "HEAD", "HEAD^{tree}").split()
        if tree == its_tree:
            return head
        return self._git("commit-tree", "-p", head, tree, given=f"{message}\n").strip()

    def give_objects(self, commit: str) -> None:
        """Give the user's repository all that the commit needs, with its LFS files."""
        own, users = self.repository.common, self._user.common
        for path in _relative(own.glob(_LFS_OBJECTS), own):
            if not (users / path).exists():
                with Folder(own).open_exactly(path) as file:
                    files.put(users, path, file)
        commits.copy(self.repository, self._user, [commit])

    @property
    def _copied(self) -> list[str]:
        return list(
            filter(None, files.text(files.read(self.repository.git_dir, _COPIED)).split("\0"))
        )

    def _git(self, *arguments: str, given: str = "") -> str:
        waived = (word for name in self._required for word in ("-c", f"filter.{name}.required=0"))
        within = ("-C", str(self.top), f"--work-tree={self.top}", *waived)
        variables = _ONLY_OWN_SETTINGS
        printed = self.repository.git(
            *within, *arguments, given=os.fsencode(given), variables=variables
        )
        return os.fsdecode(printed)


def _relative(paths: Iterable[Path], start: Path) -> list[str]:
    return [str(path.relative_to(start)) for path in paths]
