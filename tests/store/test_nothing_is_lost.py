"""Turns, edits, undo, redo and apply in any order, with real kills and failed writes among them.

Each command runs in a forked process, which is killed, or fails, at its n-th call that writes.
SEQUENCES=1000 runs more than the default.
"""

import contextlib
import errno
import itertools
import os
import shutil
import sys
import tempfile
import traceback
from pathlib import Path
from unittest import mock

from codeact_cli.store.checkpoints import Checkpoints, recover
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from codeact_cli.config.sections import WorkspaceConfig
from codeact_cli.core import events
from codeact_cli.core.errors import CodeactError, UsageError
from codeact_cli.store import shelf, store, timeline
from codeact_cli.store.session_log import SessionLog
from codeact_cli.store.working_copy import WorkingCopy

DONE, FAILED, REFUSED, KILLED, CRASHED = range(5)
WRITING = {"write", "rename", "replace", "unlink", "rmdir", "mkdir", "symlink", "fsync", "fchmod"}

paths = st.sampled_from(["a", "b", "d", "d/x", "d/y", "data/x", "data/y"])
changes = st.tuples(st.sampled_from(["write", "head", "tail", "remove", "move"]), paths, paths)
faults = st.none() | st.tuples(st.sampled_from(["kill", "full"]), st.integers(0, 25))


@contextlib.contextmanager
def suffering(fault):
    kind, position = fault or (None, -1)
    calls = itertools.count()

    def watch(frame, event, function):
        is_ours = (
            event == "c_call"
            and function.__name__ in WRITING
            and not any(
                outer.f_code.co_name in ("make", "as_user")
                for outer, _ in traceback.walk_stack(frame)
            )
        )
        if is_ours and next(calls) == position:
            if kind == "kill":
                os._exit(KILLED)
            raise OSError(errno.ENOSPC, "No space left on device")

    sys.setprofile(watch if fault else None)
    try:
        yield
    finally:
        sys.setprofile(None)


def in_child(work):
    if not (pid := os.fork()):
        status = DONE
        try:
            work()
        except CodeactError as error:
            status = REFUSED if isinstance(error, UsageError) else FAILED
        except BaseException:
            traceback.print_exc()
            status = CRASHED
        os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status != CRASHED
    return status


def tree(root):
    return {str(p.relative_to(root)): p.is_file() and p.read_bytes() for p in root.rglob("*")}


def contents(root):
    return {data for path, data in tree(root).items() if data and ".codeact-" not in path}


def make(change, root, mark):
    kind, path, other = change[0], root / change[1], root / change[2]
    with contextlib.suppress(OSError):
        if kind == "write":
            path.parent.mkdir(exist_ok=True)
            path.write_text("".join(f"{mark} {n}\n" for n in range(5)))
        elif kind == "head":
            path.write_text(f"{mark}\n{path.read_text()}")
        elif kind == "tail":
            path.write_text(f"{path.read_text()}{mark}\n")
        elif kind == "move":
            path.replace(other)
        else:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def ignore(_):
    pass


class Workspace(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp()).resolve()
        self.home = mock.patch.dict(os.environ, CODEACT_HOME=str(self.folder / "home"))
        self.home.start()
        (self.root, self.forgiven) = self.folder / "work", self.folder / "forgiven"
        self.root.mkdir()
        self.forgiven.mkdir()
        self.config = WorkspaceConfig(workspace=self.root)
        self.copy = store.Stored("copy", self.root).copy
        self.marks = itertools.count(step=100)
        (self.root / ".gitignore").write_text("data/\n")
        for name in ("a", "d/x", "data/x"):
            make(("write", name, name), self.root, next(self.marks))
        self.owed = set()

    def teardown(self):
        self.home.stop()
        shutil.rmtree(self.folder)

    def present(self):
        return contents(self.root) | contents(self.copy)

    def as_user(self, change, mark):
        """What the user removes is owed no longer. A child says so through the folder."""
        before = contents(self.root)
        make(change, self.root, mark)
        for number, data in enumerate(before - contents(self.root)):
            (self.forgiven / f"{mark}-{number}").write_bytes(data)

    def take_turn(self, name, actions, fault, mark):
        stored = store.Stored(name, self.root)
        if stored.log.exists():
            recover(log := SessionLog.reopen(stored, ignore), ignore)
        else:
            log = SessionLog.create(name, self.root, ignore)
        if log.history.unfinished_move:
            return
        log.record(events.Asked("task"))
        if name == "copy" and not log.history.copied:
            WorkingCopy(log, log.record).create(self.config)
        checkpoints = Checkpoints(log, [], False, log.record)
        checkpoints.start_turn(())
        with suffering(fault):
            for number, (change, meanwhile) in enumerate(actions):
                with contextlib.suppress(OSError):
                    checkpoints.before_action()
                make(change, log.folder.root, mark + 2 * number)
                for record in (checkpoints.during_action, checkpoints.after_action):
                    with contextlib.suppress(OSError):
                        record()
                if meanwhile:
                    self.as_user(meanwhile, mark + 2 * number + 1)
            with contextlib.suppress(OSError):
                checkpoints.end_turn(has_acted=True)
        log.close()

    def command(self, kind, fault=None):
        def work():
            if kind in ("undo", "redo"):
                with suffering(fault):
                    getattr(timeline, kind)(self.config, None, ignore)
            else:
                with timeline.opened(store.find("copy"), ignore) as (log, emit), suffering(fault):
                    getattr(WorkingCopy(log, emit), kind)()

        return in_child(work)

    @rule(
        name=st.sampled_from(["one", "two", "copy"]),
        actions=st.lists(st.tuples(changes, st.none() | changes), max_size=3),
        fault=faults,
    )
    def turn(self, name, actions, fault):
        self.owed |= self.present()
        mark = next(self.marks)
        in_child(lambda: self.take_turn(name, actions, fault, mark))
        self.owed |= self.present()

    @rule(change=changes)
    def edit(self, change):
        self.as_user(change, next(self.marks))

    @rule(kind=st.sampled_from(["undo", "undo", "redo", "apply", "discard"]), fault=faults)
    def move(self, kind, fault):
        self.owed |= self.present()
        self.command(kind, fault)

    @rule(made=st.lists(changes, min_size=1, max_size=3), fault=faults)
    def an_undo_that_is_cut_short_is_finished_by_the_next(self, made, fault):
        if any(stored.history().unfinished_move for stored in store.newest_first()):
            return  # the next undo would finish that one instead
        before = tree(self.root)
        self.turn("one", [(change, None) for change in made], None)
        if tree(self.root) != before:
            standing = len(store.find("one").history().turns)
            status = self.command("undo", fault)
            if len(store.find("one").history().turns) == standing:
                assert status != DONE
                assert self.command("undo") == DONE
            assert tree(self.root) == before

    @invariant()
    def all_that_was_there_is_there_or_can_be_got_back(self):
        for path in self.forgiven.iterdir():
            self.owed.discard(path.read_bytes())
            path.unlink()
        if missing := self.owed - self.present():
            for shelved in shelf.shelved_by(store.newest_first(self.root)):
                kept = (shelved.objects.path(v.content) for v in shelved.files.values())
                missing -= {Path(path).read_bytes() for path in kept}
        assert missing == set()


TestWorkspace = Workspace.TestCase
TestWorkspace.settings = settings(
    max_examples=int(os.environ.get("SEQUENCES", 15)),
    stateful_step_count=12,
    phases=[Phase.generate],  # shrinking would take minutes
    suppress_health_check=list(HealthCheck),
)
