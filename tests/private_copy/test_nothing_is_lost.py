"""Turns, edits, undo, redo and apply in any order, with real kills and failed writes among them.

During a turn the user saves files and secrets, a job writes between actions, and git runs on both
sides. Each command runs in a forked process, which is killed, or fails, at its n-th call that
writes. SEQUENCES=1000 runs more than the default.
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

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from codeact_cli.config.sections import WorkspaceConfig
from codeact_cli.core.errors import CodeactError, UsageError
from codeact_cli.store import store
from codeact_cli.store.session_log import SessionLog
from codeact_cli.undo import backups, timeline, working_copy
from codeact_cli.undo.session_journal import waiting_files
from tests.private_copy.conftest import Sitting, git, ignore

SEQUENCES = int(os.environ.get("SEQUENCES", 10))
pytestmark = pytest.mark.timeout(60 * SEQUENCES)

DONE, FAILED, REFUSED, KILLED, CRASHED = range(5)
WRITING = {"write", "rename", "replace", "unlink", "rmdir", "mkdir", "symlink", "fsync", "fchmod"}
SECRET = b"made-up-secret"
GIT = ["add -A", "commit -qam work", "stash -q", "stash pop -q", "switch -q other", "switch -q -"]

paths = st.sampled_from(["a", "b", "d", "d/x", "d/y", "data/x", "data/y"])
kinds = st.sampled_from(["write", "large", "head", "tail", "remove", "move"])
changes = st.tuples(kinds, paths, paths)
secrets = st.tuples(st.just("secret"), st.sampled_from([".env", "d/.env", "d/key"]), paths)
in_git = st.tuples(st.just("git"), st.sampled_from(GIT), paths)
by_model = changes | changes | in_git | st.tuples(st.just("write"), st.just(".env"), paths)
by_user = changes | changes | secrets
faults = st.none() | st.tuples(st.sampled_from(["kill", "full"]), st.integers(0, 40))


@contextlib.contextmanager
def suffering(fault):
    kind, position = fault or (None, -1)
    calls = itertools.count()

    def watch(frame, event, function):
        is_ours = (
            event == "c_call"
            and function.__name__ in WRITING
            and not any(
                outer.f_code.co_name in ("make", "as_user", "note")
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
    found = (path for path in root.rglob("*") if ".git" not in path.parts)
    return {str(path.relative_to(root)): path.is_file() and path.read_bytes() for path in found}


def contents(root):
    return {data for path, data in tree(root).items() if data and ".codeact-" not in path}


def git_state(root):
    asked = ["symbolic-ref HEAD", "for-each-ref", "ls-files --stage", "stash list --format=%H"]
    return [git(root, *words.split()) for words in asked]


def make(change, root, mark):
    kind, path, other = change[0], root / change[1], root / change[2]
    with contextlib.suppress(OSError):
        if kind == "git":
            git(root, *change[1].split(), check=False)
        elif kind == "secret":
            key = b"-----BEGIN PRIVATE KEY-----\n" * (path.name == "key")
            (root / "saving").write_bytes(key + SECRET + b"%d\n" % mark)
            try:
                (root / "saving").replace(path)
            finally:
                (root / "saving").unlink(missing_ok=True)
        elif kind in ("write", "large"):
            path.parent.mkdir(exist_ok=True)
            lines = 50_000 if kind == "large" else 5
            path.write_text("".join(f"{mark} {n}\n" for n in range(lines)))
        elif kind == "head":
            path.write_text(f"{mark}\n{path.read_text()}")
        elif kind == "tail":
            path.write_text(f"{path.read_text()}{mark}\n")
        elif kind == "move":
            path.replace(other)
        else:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


class Workspace(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp()).resolve()
        variables = {"CODEACT_HOME": str(self.folder / "home"), "GIT_CONFIG_GLOBAL": os.devnull}
        self.home = mock.patch.dict(os.environ, variables)
        self.home.start()
        self.root, self.notes = self.folder / "work", self.folder / "notes"
        self.root.mkdir()
        self.notes.mkdir()
        self.config = WorkspaceConfig(workspace=self.root)
        self.marks = itertools.count(step=100)
        (self.root / ".gitignore").write_text("data/\n")
        for name in ("a", "d/x", "data/x"):
            make(("write", name, name), self.root, next(self.marks))
        for words in ("init -q", "add -A", "commit -qm start", "branch other"):
            git(self.root, *words.split())
        self.owed = set()

    def teardown(self):
        self.home.stop()
        shutil.rmtree(self.folder)

    def waiting(self):
        if not (stored := store.with_id("copy")):
            return set()
        log = SessionLog.read_only(stored)
        versions = (change.new for change in waiting_files(log))
        return {log.objects.open(v.content).read() for v in versions if v and v.is_file}

    def present(self):
        return contents(self.root) | self.waiting()

    def note(self, verdict, versions):
        """A child tells through a folder what is owed from now on, and what no longer."""
        for data in versions:
            (self.notes / f"{len(os.listdir(self.notes)):04}-{verdict}").write_bytes(data)

    def as_user(self, change, mark):
        before = contents(self.root)
        make(change, self.root, mark)
        after = contents(self.root)
        self.note("forgiven", before - after)
        self.note("owed", after - before)

    def take_turn(self, name, actions, fault, mark):
        sitting = Sitting(self.root, name, holds_back=name == "copy")
        marks = itertools.count(mark)

        def exchange():
            with contextlib.suppress(OSError):
                sitting.exchange()
                sitting.copy.bring_out_git()
            assert not any(SECRET in data for data in contents(sitting.root))

        with suffering(fault):
            for change, during, by_job in () if sitting.log.history.unfinished_plan else actions:
                exchange()
                make(change, sitting.root, next(marks))
                if during:
                    self.as_user(during, next(marks))
                exchange()
                if by_job:
                    make(by_job, sitting.root, next(marks))
        if not fault and name != "copy":
            exchange()
            exchange()
            own, users = tree(sitting.root), tree(self.root)
            hidden = sitting.copy.survey.hidden
            assert {path for path in {*own, *users} if own.get(path) != users.get(path)} <= hidden
        sitting.close()

    def command(self, kind, fault=None):
        def work():
            if kind in ("undo", "redo"):
                with suffering(fault):
                    getattr(timeline, kind)(self.config, None, ignore)
            else:
                with timeline.opened(store.find("copy"), ignore) as (log, emit), suffering(fault):
                    getattr(working_copy, kind)(log, emit)

        return in_child(work)

    @rule(
        name=st.sampled_from(["one", "two", "copy"]),
        actions=st.lists(st.tuples(by_model, st.none() | by_user, st.none() | changes), max_size=3),
        fault=faults,
    )
    def turn(self, name, actions, fault):
        self.read_notes()
        self.owed |= self.present()
        mark = next(self.marks)
        in_child(lambda: self.take_turn(name, actions, fault, mark))
        self.read_notes()
        self.owed |= self.present()

    @rule(change=by_user)
    def edit(self, change):
        self.as_user(change, next(self.marks))

    @rule(kind=st.sampled_from(["undo", "undo", "redo", "apply", "discard"]), fault=faults)
    def move(self, kind, fault):
        self.owed |= self.present()
        self.command(kind, fault)

    @rule(made=st.lists(changes | in_git, min_size=1, max_size=3), fault=faults)
    def an_undo_that_is_cut_short_is_finished_by_the_next(self, made, fault):
        if any(stored.history().unfinished_plan for stored in store.newest_first()):
            return  # the next undo would finish that one instead
        self.turn("one", [], None)  # which clears away what a kill has left
        before = tree(self.root), git_state(self.root)
        self.turn("one", [(change, None, None) for change in made], None)
        if (tree(self.root), git_state(self.root)) != before:
            standing = len(store.find("one").history().turns)
            status = self.command("undo", fault)
            if len(store.find("one").history().turns) == standing:
                assert status != DONE
                assert self.command("undo") == DONE
            assert (tree(self.root), git_state(self.root)) == before

    def read_notes(self):
        for path in sorted(self.notes.iterdir()):
            (self.owed.add if "owed" in path.name else self.owed.discard)(path.read_bytes())
            path.unlink()

    @invariant()
    def all_that_was_there_is_there_or_can_be_got_back(self):
        self.read_notes()
        if missing := self.owed - self.present():
            for backup in backups.backups_of(store.newest_first(self.root)):
                missing -= {backup.objects.open(v.content).read() for v in backup.files.values()}
        assert {data[:40] for data in missing} == set()


TestWorkspace = Workspace.TestCase
TestWorkspace.settings = settings(
    max_examples=SEQUENCES,
    stateful_step_count=12,
    phases=[Phase.generate],  # shrinking would take minutes
    suppress_health_check=list(HealthCheck),
)
