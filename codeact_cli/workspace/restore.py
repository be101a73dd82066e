"""Carries out a plan. Doing so again after a failure, or a kill, finishes it."""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterable

from codeact_cli.core.spelling import folded, ignores_case, is_respelling
from codeact_cli.workspace import writing
from codeact_cli.workspace.change_plan import EDITED, FOLDER_IN_THE_WAY, HOLDS_OTHERS, Plan, inspect
from codeact_cli.workspace.changes import Change, Version
from codeact_cli.workspace.folder import Folder, is_within, open_regular
from codeact_cli.workspace.objects import Objects

_CHUNK = 1024**2
_REFUSALS = (errno.EACCES, errno.EPERM, errno.EINVAL, errno.EILSEQ, errno.ENAMETOOLONG, errno.EROFS)


class _EditedError(Exception):
    """Somebody saved the file while its replacement was being written."""


def carry_out(plan: Plan, folder: Folder, objects: Objects, *, skips_refused: bool = False) -> Plan:
    """Return what was done and what was left. Raises OSError if it could not finish.

    With `skips_refused`, a path that the file system will never take is only left.
    """
    return _PlanRunner(plan, folder, objects, skips_refused).run()


class _PlanRunner:
    def __init__(self, plan: Plan, folder: Folder, objects: Objects, skips_refused: bool) -> None:
        self._skips_refused = skips_refused
        self._steps = plan.steps
        self._left = dict(plan.left)
        self._skipped: set[str] = set()
        self._going = {s.old: s.path for s in plan.steps if s.old and s.old.is_file and not s.new}
        self._folder = folder
        self._objects = objects

    def run(self) -> Plan:
        """New files come before others go, except where one must make way for another."""
        replaced = {s.path for s in self._steps if s.old and s.new and _changes_kind(s)}
        going = [step for step in reversed(self._steps) if not step.new or step.path in replaced]
        coming = {folded(step.path) for step in self._steps if not step.old}
        respelt = {step.path for step in going if folded(step.path) in coming}
        needed = replaced | {path for path in respelt if ignores_case(self._folder.root / path)}
        in_the_way = {step.path for step in going if is_within(step.path, needed)}
        self._each(self._steps, self._open_up)
        self._each((step for step in going if step.path in in_the_way), self._remove)
        self._each((step for step in self._steps if step.new), self._put)
        self._each((step for step in going if step.path not in in_the_way), self._remove)
        self._each(reversed(self._steps), self._close_again)
        done = [step for step in self._steps if step.path not in self._skipped]
        return Plan(done, self._left)

    def _each(self, steps: Iterable[Change], work: Callable[[int, str, Change], None]) -> None:
        for step in steps:
            directory, name = os.path.split(step.path)
            try:
                with self._folder.directory(directory) as parent:
                    work(parent, name, step)
            except _EditedError:
                self._skip(step, EDITED)
            except OSError as error:
                if self._skips_refused and error.errno in _REFUSALS:
                    self._skip(step, f"it cannot be written ({error.strerror})")
                elif error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENOTEMPTY):
                    raise OSError(error.errno, error.strerror, step.path) from None
                elif error.errno == errno.ENOTEMPTY:
                    self._skip(step, FOLDER_IN_THE_WAY if step.new else HOLDS_OTHERS)
                elif work == self._put:  # for the others, it is not there yet or has gone already
                    self._skip(step, EDITED)

    def _skip(self, step: Change, reason: str) -> None:
        self._skipped.add(step.path)
        self._left.setdefault(step.path, reason)

    def _open_up(self, parent: int, name: str, step: Change) -> None:
        writing.remove_unfinished(parent, name)
        if step.old and step.old.is_folder:
            writing.set_folder_mode(parent, name, step.old.mode | stat.S_IRWXU)

    def _close_again(self, parent: int, name: str, step: Change) -> None:
        """A folder gets its own mode last, since that may forbid writing in it."""
        version = step.old if step.path in self._skipped else step.new
        if version and version.is_folder:
            writing.set_folder_mode(parent, name, version.mode)

    def _remove(self, parent: int, name: str, step: Change) -> None:
        before = writing.mark_of(parent, name)
        current, _ = inspect(self._folder, step.path)
        if _is_same(current, step.old) and writing.mark_of(parent, name) == before:
            writing.remove(parent, name)
        elif current and not _is_same(current, step.new):
            self._skip(step, EDITED)

    def _put(self, parent: int, name: str, step: Change) -> None:
        assert step.new
        before = writing.mark_of(parent, name)
        current, _ = inspect(self._folder, step.path)
        if step.path in self._skipped or _is_same(current, step.new):
            return
        edited = current and current != step.old and not self._is_torn(parent, name, step, current)
        if edited or is_respelling(parent, name):
            self._skip(step, EDITED)
        elif step.new.is_folder:
            writing.put_folder(parent, name, step.new.mode | stat.S_IRWXU)
        elif not step.new.is_file:
            writing.put_symlink(parent, name, step.new.content)
        elif current or not self._rename_to(parent, name, step.new):
            is_linked = current and step.is_linked and os.lstat(name, dir_fd=parent).st_nlink > 1
            if is_linked:
                write = writing.overwriting(parent, name, step.new.mode)
            else:
                write = writing.replacing(parent, name, step.new.mode, step.times[1])
            with self._objects.open(step.new.content) as copy, write as file:
                shutil.copyfileobj(copy, file, _CHUNK)
                if not is_linked and writing.mark_of(parent, name) != before:
                    raise _EditedError

    def _rename_to(self, parent: int, name: str, version: Version) -> bool:
        """A file that is about to go elsewhere comes as itself, with its times and other names."""
        source = self._going.pop(version, None)
        if not source or inspect(self._folder, source)[0] != version:
            return False
        with contextlib.suppress(OSError), self._folder.directory(os.path.dirname(source)) as there:
            os.rename(os.path.basename(source), name, src_dir_fd=there, dst_dir_fd=parent)
            return True
        return False

    def _is_torn(self, parent: int, name: str, step: Change, current: Version) -> bool:
        """Whether an earlier try, writing in place, got only as far as the start of the file."""
        if not (step.is_linked and step.new and current.is_file):
            return False
        with open_regular(parent, name) as file, self._objects.open(step.new.content) as whole:
            parts = iter(lambda: file.read(_CHUNK), b"")
            return all(part == whole.read(len(part)) for part in parts)


def _changes_kind(step: Change) -> bool:
    return len({version.is_folder for version in step.versions}) > 1


def _is_same(one: Version | None, other: Version | None) -> bool:
    """Folders' modes are left out, as they are changed for the length of the work."""
    return one == other or bool(one and other and one.is_folder and other.is_folder)
