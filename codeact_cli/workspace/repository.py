"""Finds the git repository that a workspace belongs to, and runs the host's git on it.

The model may have written any `.git` in the workspace. So one that points elsewhere is believed
only if that place points back, and the host's git runs nothing that a repository names.
"""

import contextlib
import io
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from codeact_cli.workspace.writing import NO_ROOM

_TIME_FOR_GIT = 300
_RUNS_NOTHING = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0")
_CHOOSES_REPOSITORY = ("GIT_DIR", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
_ONLY_WHAT_IS_THERE = {
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
}


class GitError(Exception):
    """git is missing, or it failed. The message is its own."""


@dataclass(frozen=True)
class Repository:
    top: Path  # of its working tree
    git_dir: Path  # with that tree's HEAD and index
    common: Path  # with the objects and branches, which linked worktrees share

    @property
    def command(self) -> list[str]:
        """The start of a command line for git, with which no hook runs."""
        settings = [word for setting in _RUNS_NOTHING for word in ("-c", setting)]
        return ["git", f"--git-dir={self.git_dir}", *settings]

    def git(
        self,
        *arguments: str,
        given: bytes | BinaryIO = b"",
        into: BinaryIO | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> bytes:
        """Run a plumbing command. The working tree is empty, so no file passes through a filter."""
        environment = {**users_environment(), **_ONLY_WHAT_IS_THERE, **(variables or {})}
        # With -C, a folder such as ./bin would be one that the model has written.
        environment["PATH"] = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
        try:
            with (
                tempfile.TemporaryDirectory(prefix="codeact-") as empty,
                # From a pipe, git would act on half of its input if codeact were killed.
                tempfile.TemporaryFile() as whole,
            ):
                shutil.copyfileobj(io.BytesIO(given) if isinstance(given, bytes) else given, whole)
                whole.seek(0)
                done = subprocess.run(
                    [*self.command, *arguments],
                    cwd=empty,
                    env={**environment, "GIT_WORK_TREE": empty},
                    stdin=whole,
                    stdout=into or subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    timeout=_TIME_FOR_GIT,
                    start_new_session=True,  # A kill of codeact's group must not strand a lock.
                )
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            if getattr(error, "errno", None) in NO_ROOM:
                raise
            raise GitError(f"git could not be run: {error}") from None
        if done.returncode:
            raise GitError(done.stderr.decode(errors="replace").strip())
        return done.stdout or b""

    def lines(self, *arguments: str, given: Iterable[str] = (), end: str = "\n") -> list[str]:
        """`end` ends each line, both of those that git is given and of those that it prints."""
        data = os.fsencode("".join(line + end for line in given))
        return os.fsdecode(self.git(*arguments, given=data)).split(end)[:-1]

    def text(self, *arguments: str) -> str:
        """Return what git prints, or nothing if it fails, as for a setting that is not there."""
        with contextlib.suppress(GitError):
            return os.fsdecode(self.git(*arguments)).removesuffix("\n")
        return ""

    def tracks_files_in(self, folder: Path) -> bool:
        return bool(self.text("ls-files", "--", f":(literal){folder.relative_to(self.top)}"))


def users_environment() -> dict[str, str]:
    """Return this process's variables, but for those that would choose another repository."""
    return {name: value for name, value in os.environ.items() if name not in _CHOOSES_REPOSITORY}


def find(workspace: Path) -> Repository | None:
    """Return the workspace's own repository, or else the one above if that tracks files in it."""
    repository = nearest(workspace)
    if repository and (repository.top == workspace or repository.tracks_files_in(workspace)):
        return repository
    return None


def nearest(workspace: Path) -> Repository | None:
    """Return the repository at or above the workspace.

    One above does not count if it is another user's, or is rooted at the home folder or higher.
    """
    if os.path.lexists(workspace / ".git"):
        return at(workspace)
    home = Path(os.path.expanduser("~")).resolve()
    with contextlib.suppress(OSError):
        for top in workspace.parents:
            if home.is_relative_to(top):
                break
            if os.path.lexists(top / ".git"):
                owners = (os.getuid(), workspace.stat().st_uid)
                return at(top) if (top / ".git").lstat().st_uid in owners else None
    return None


def at(top: Path) -> Repository | None:
    """Return the repository whose working tree starts at `top`."""
    marker = top / ".git"
    with contextlib.suppress(OSError, ValueError):
        if marker.is_symlink():
            return None
        git_dir = marker if marker.is_dir() else _named_in(marker)
        if not (git_dir / "HEAD").is_file():
            return None
        if os.path.lexists(git_dir / "commondir"):
            is_worktree = git_dir.parent.name == "worktrees" and not git_dir.is_relative_to(top)
            common = _named_in(git_dir / "commondir")
            points_back = common == git_dir.parents[1] and _named_in(git_dir / "gitdir") == marker
            return Repository(top, git_dir, common) if is_worktree and points_back else None
        repository = Repository(top, git_dir, git_dir)
        if git_dir.is_relative_to(top) or _is_submodule_at(repository):
            return repository
    return None


def _is_submodule_at(repository: Repository) -> bool:
    tree = repository.text("config", "--local", "core.worktree")
    return bool(tree) and (repository.git_dir / tree).resolve() == repository.top


def _named_in(file: Path) -> Path:
    if not file.is_file():  # reading a FIFO would hang
        raise ValueError
    with file.open("rb") as opened:
        path = os.fsdecode(opened.readline(4096)).rstrip("\r\n").removeprefix("gitdir: ")
    return Path(os.path.realpath(file.parent / path))
