"""A sandbox's private copy of the workspace and its repositories, from start to end."""

import contextlib
import errno
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

from codeact_cli.config.sections import WorkspaceConfig
from codeact_cli.core.text import byte_size, listed, one_line
from codeact_cli.git.private import InPlace, PrivateRepositories
from codeact_cli.git.private_repository import PrivateRepository
from codeact_cli.git.repository_change import RepositoryChange, carry_over, obstacle
from codeact_cli.portable.scanner import INODE, is_folder
from codeact_cli.private_copy import copy_folders
from codeact_cli.private_copy.copy_folders import CopyFolder
from codeact_cli.private_copy.host_changes import made_in_place, only_named
from codeact_cli.private_copy.inward import bring_in
from codeact_cli.private_copy.journal import Journal
from codeact_cli.private_copy.outward import bring_out
from codeact_cli.private_copy.synced_folders import Access, SyncedFolders, settled
from codeact_cli.workspace import repository
from codeact_cli.workspace.copying import remove_tree
from codeact_cli.workspace.folder import is_within
from codeact_cli.workspace.objects import Objects
from codeact_cli.workspace.repository import GitError
from codeact_cli.workspace.survey import Survey, is_apart

_BORROWING: dict[Access, Literal["mount", "direct", "copy"]] = {"mount": "mount", "stream": "copy"}
_USERS_PAUSE = 0.05  # seconds, in which an editor's temporary file has come and gone
_SANDBOXS_PAUSE = 0.3
_LOW_SPACE = 1024**3


class PrivateCopy:
    """Its methods do blocking I/O, and one thread at a time may call them."""

    folders: SyncedFolders

    def __init__(
        self, config: WorkspaceConfig, journal: Journal, guarded: Iterable[Path] = ()
    ) -> None:
        self._config = config
        self.journal = journal
        self._copy_folder = CopyFolder.take(config.workspace, journal.session)
        self._closing = contextlib.ExitStack()
        self._manifest = self._copy_folder.read_manifest()
        self.objects = journal.objects or Objects(self._emptied("objects"))
        try:
            self.survey = Survey(config, self._manifest.findings, guarded=guarded)
        except BaseException:
            self._copy_folder.remove()
            raise
        self._closing.callback(self.survey.close)
        own = None if config.no_outer_git else repository.find(config.workspace)
        self.outer = own if own and not own.common.is_relative_to(config.workspace) else None
        top = self.outer.top if self.outer else config.workspace
        self.tree = self._copy_folder.tree
        self.root = self.tree / config.workspace.relative_to(top)
        self.failure: OSError | None = None  # why changes are stuck in the copy
        # While a hook or code with no sandbox runs, these tell which paths it may have changed.
        self.own_change_filters: list[Callable[[str], bool]] = []
        self._mounted: dict[str, int] = {}  # what is too large to copy, each with its inode
        self._repositories: PrivateRepositories | None = None
        self._in_place: InPlace | None = None
        self.outdated_mounts = 0  # a sandbox that started before this rose must end
        self.git_may_differ = False  # it stays true until `git_changes` has looked
        self._git_refusal = ""
        self._is_filled = False
        self._absent: object = None  # what git last knew to be missing from the copy

    def open(self, access: Access, limit: int) -> None:
        """Clear away what the last sandbox left. The next may start before `fill` has ended."""
        self._clear_around_root()
        self._keeps_files = access != "in place" or bool(self.journal.session)
        self.folders = SyncedFolders(self.survey, self.root, self._manifest, limit, access)
        if self._keeps_files:
            self.folders.choose_what_fits(self._config.copied_whole)
        self._closing.callback(self.folders.scanner.close)
        self._free = shutil.disk_usage(self.root).free
        if access == "in place":
            if self._keeps_files:
                self._in_place = InPlace(self.survey.root)
                self._closing.callback(self._in_place.close)
            return
        if access == "stream" and self.root != self.tree:
            self.outer = None
        self._repositories = PrivateRepositories(
            self.survey.root,
            self.tree if self.outer else self.root,
            self._emptied("git"),
            outer=self.outer,
            git_write=self._config.git_write,
            borrowing=_BORROWING.get(access, "direct"),
            is_absent=self._is_absent,
        )
        self._closing.callback(self._repositories.close)

    def borrowed(self) -> list[tuple[Path, str]]:
        """Return the folders of git's objects, each with the place at which to mount it."""
        return self._repositories.mounts(self.survey.repositories) if self._repositories else []

    def reserve_too_large(self) -> list[str]:
        """Make places to mount what is too large to copy, and return its paths."""
        stats = self.survey.stats
        self._mounted = {path: stats[path][INODE] for path in self.folders.mountable()}
        for path in self._mounted:
            self.folders.reserve(path, for_folder=is_folder(stats[path]))
        return list(self._mounted)

    def copy_whole(self, path: str, is_copied: bool) -> None:
        self._mounted.pop(path, None)
        self.folders.copy_whole(path, is_copied)
        self.exchange()

    def allow_git_settings(self, is_allowed: bool) -> None:
        if self._repositories:
            self._repositories.set_git_write(is_allowed)
            self.git_may_differ = True

    @property
    def users_repositories(self) -> list[PrivateRepository]:
        return self._repositories.of_user if self._repositories else []

    @property
    def mounted(self) -> list[str]:
        """The paths that are too large to copy, and that the sandbox gets as mounts."""
        return list(self._mounted)

    @property
    def withheld_git_settings(self) -> list[str]:
        return self._repositories.withheld_settings if self._repositories else []

    def fill(self) -> None:
        folders, (waiting, waiting_in_git) = self.folders, self.journal.waiting()
        if not self._keeps_files:
            only_named(folders)
            return
        is_first = not folders.agreed
        folders.hold(waiting)
        bring_in(folders, set(folders.unseen), self.objects)
        if folders.is_given_up:
            return
        folders.scanner.look()  # no sandbox has acted yet, so all of that is an echo
        self._is_filled, folders.is_filling = True, False
        if is_first and self.journal.session:
            with contextlib.suppress(OSError):  # it is needed only after a kill
                self._copy_folder.write_manifest(folders.manifest)
        self._bring_in_git()
        if waiting_in_git:
            self._reset_git()
        self._replay_withheld()

    @property
    def is_quiet(self) -> bool:
        """Whether it is certain that `exchange` has nothing to do. This never blocks."""
        git = self._repositories or self._in_place
        return self.folders.is_quiet and (not git or git.is_quiet)

    @property
    def user_is_quiet(self) -> bool:
        """Whether it is certain that the user's side has not changed. This never blocks."""
        git = self._repositories
        are_files_quiet = not self.folders.unseen and self.survey.scanner.is_quiet
        return are_files_quiet and (not git or git.user_is_quiet)

    def exchange(self, *, is_patient: bool = False, everywhere: bool = False) -> None:
        """Bring each side's changes to the other. `is_patient` leaves what is being written."""
        folders = self.folders
        folders.look(everywhere=everywhere)
        if not self._keeps_files:
            changes = only_named(folders)
            folders.unsent.clear()
            self.journal.record(changes if self.own_change_filters else [])
            return
        if not is_patient and folders.just_made(_USERS_PAUSE):
            time.sleep(_USERS_PAUSE)
            folders.look()
        if self._mounted and folders.unseen:
            self._check_mounted()
        if self._in_place:
            folders.unsent.clear()
        elif not (is_patient and self.failure):
            self._bring_out(folders.ready_to_send(_SANDBOXS_PAUSE if is_patient else 0))
        self._bring_in(settled(folders.unseen, _USERS_PAUSE if is_patient else 0))
        self._bring_in_git()

    def git_changes(self) -> list[RepositoryChange]:
        """Return what the sandbox has done in its repositories, and the user's still lack."""
        if not self._repositories:
            return []
        self.journal.open()
        changes = self._repositories.take(self.folders.own_repositories, self.objects)
        self.git_may_differ = False
        return changes

    @property
    def unfinished_in_git(self) -> list[str]:
        return self._repositories.unfinished if self._repositories else []

    def git_remarks(self) -> list[str]:
        """Return the news of the repositories.

        This never blocks. Ask only between actions, since a repository in which git is at work
        looks damaged.
        """
        return self._repositories.remarks() if self._repositories else []

    def bring_out_git(self) -> None:
        for change in self.git_changes():
            try:
                self._hand_over(change)
            except (GitError, OSError) as error:
                cause = one_line(str(error), 300).rstrip(".")
                refusal = f"The user's repository did not take {change.describe()}: {cause}."
                if refusal != self._git_refusal:
                    self.folders.remarks.append(refusal)
                self._git_refusal = refusal

    def follow_undo_or_apply(self) -> None:
        """Bring the copy up to date after an undo, a redo, an apply or a discard."""
        self.folders.hold(self.journal.waiting()[0])
        self.folders.look()
        bring_in(
            self.folders, {*self.folders.unseen, *self.folders.put_off}, self.objects, is_undo=True
        )
        self._reset_git()
        self._replay_withheld()

    def disk_warning(self) -> str:
        """Warn if the disk is filling, as the sandbox may write where no change is recorded."""
        free = shutil.disk_usage(self.root).free
        used = self._free - free
        if used <= self.folders.limit and (free >= _LOW_SPACE or used <= free):
            return ""
        self._free = free
        return (
            f"The disk is filling: {byte_size(used)} more is in use, and {byte_size(free)} is left."
        )

    def close(self) -> None:
        """Keep the copy for the next session, or remove it. No sandbox may be at work on it."""
        if self._is_filled and self.folders.unsent and self.journal.session:
            self._copy_folder.release()  # a later command keeps what is stuck in it
        elif self._is_filled:
            self._copy_folder.put_away(self.folders.manifest)
        else:
            self._copy_folder.remove()
        copy_folders.prune()
        threading.Thread(target=self._closing.close, daemon=True).start()  # watches are slow to end

    def _bring_out(self, paths: set[str]) -> None:
        if not paths:
            return
        self.git_may_differ |= any(os.path.basename(path) == ".git" for path in paths)
        if self._copy_folder.session is None or not self.root.is_dir():
            # Its files went with it, and that must not pass for the sandbox's work.
            raise FileNotFoundError(errno.ENOENT, "it has been removed", str(self.tree))
        try:
            bring_out(self.folders, paths, self.journal, self.objects)
            self.failure = None
        except OSError as error:
            if not self.failure:
                self.folders.remarks.append(
                    f"These changes have not reached the user's folder ({error.strerror}), and are "
                    f"tried again after each action: {listed(sorted(self.folders.unsent))}."
                )
            self.failure = error

    def _bring_in(self, paths: set[str]) -> None:
        paths -= self.folders.just_made(_USERS_PAUSE)
        if own := {path for is_own in self.own_change_filters for path in filter(is_own, paths)}:
            self.journal.open()
            self.journal.record(list(made_in_place(self.folders, own, self.objects)))
        bring_in(self.folders, paths, self.objects)
        if self._in_place and not self._in_place.is_quiet:
            for change in self._in_place.take(self.objects):
                if self.own_change_filters:
                    self.journal.record_git(change)

    def _hand_over(self, change: RepositoryChange) -> None:
        assert self._repositories
        goes_now = not self.journal.holds_back
        if goes_now and (reason := obstacle([change], self.survey.root, self.objects)):
            raise GitError(reason)
        self.journal.record_git(change)
        if goes_now:
            carry_over(change, self.survey.root, self.objects)
        self._repositories.settle(change)

    def _check_mounted(self) -> None:
        """A mount shows a secret that is put in it, and does not follow a file that is replaced."""
        mountable, stats = self.folders.mountable(), self.survey.stats
        for path, inode in list(self._mounted.items()):
            if path not in mountable or stats[path][INODE] != inode:
                del self._mounted[path]
                self.outdated_mounts += 1
                self.folders.remarks.append(
                    f"{path} was replaced or has got a hidden file, so the sandbox starts anew."
                )

    def _bring_in_git(self) -> None:
        if not (repositories := self._repositories):
            return
        absent = (
            self.survey.hidden,
            len(self.folders.too_large),
            len(self._mounted),
            self.survey.repositories,
        )
        if absent != self._absent or not repositories.is_quiet:
            repositories.bring_in(self.survey.repositories, absent_changed=absent != self._absent)
            self._absent, self.git_may_differ = absent, True

    def _reset_git(self) -> None:
        if self._repositories:
            self._repositories.reset(self.journal.waiting()[1], self.objects)

    def _replay_withheld(self) -> None:
        if self._repositories and (withheld := self.journal.withheld()):
            self._repositories.replay(withheld, self.objects, is_taken=False)
            self.git_may_differ = True

    def _is_absent(self, path: str) -> bool:
        folders = self.folders
        if is_within(path, self.survey.hidden) or is_apart(path):
            return True
        return is_within(path, folders.too_large) and not is_within(path, self._mounted)

    def _clear_around_root(self) -> None:
        """In a subfolder, the sandbox could write beside it, and could leave a symlink above it."""
        self._copy_folder.note_subfolder(inner := self.root.relative_to(self.tree))
        for depth, name in enumerate(inner.parts):
            folder = self.tree.joinpath(*inner.parts[:depth])
            for entry in folder.iterdir():
                if entry.is_symlink() or not entry.is_dir():
                    entry.unlink()
                elif entry.name != name:
                    remove_tree(entry)
            (folder / name).mkdir(exist_ok=True)

    def _emptied(self, name: str) -> Path:
        remove_tree(folder := self._copy_folder.folder / name)
        folder.mkdir()
        return folder
