"""Under --copy the changes wait in the log, and each new sandbox gets the workspace with them."""

import os
import random
import shutil

import pytest

from codeact_cli.config.sections import WorkspaceConfig
from codeact_cli.core.errors import CodeactError, UsageError
from codeact_cli.store import pruning, store
from codeact_cli.terminal import sessions
from codeact_cli.undo import backups, forking, timeline, undoing, working_copy
from codeact_cli.undo.session_journal import waiting_files
from tests.private_copy.conftest import git, ignore, sit, work, write
from tests.sandbox.test_git import sh

__all__ = ["sit", "work"]
LINES = "".join(f"{n}\n" for n in range(30))
KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\n" + "bWFkZSB1cA" * 7 + "\n"


def texts(root):
    found = (path for path in root.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(root)): path.read_text().strip() for path in found}


@pytest.fixture
def turn(sit):
    """Runs a script as one turn of a session, and returns the files that the sandbox found."""

    def take(script="", name="one", holds_back=True):
        sitting = sit(name, holds_back=holds_back)
        found = texts(sitting.root)
        sh(sitting.root, script)
        sitting.exchange()
        sitting.copy.bring_out_git()
        sitting.close()
        return found

    return take


@pytest.fixture
def command(work):
    """Runs one on the latest session, or on a named one."""
    config = WorkspaceConfig(workspace=work)
    commands = {
        "undo": lambda name: timeline.undo(config, name, ignore),
        "redo": lambda name: timeline.redo(config, name, ignore),
        "apply": lambda name: sessions.settle_copy(config, name, keep=True),
        "discard": lambda name: sessions.settle_copy(config, name, keep=False),
    }
    return lambda verbs, name=None: [commands[verb](name) for verb in verbs.split()]


def waiting(name="one"):
    return working_copy.unapplied(store.find(name))


def prune_in_a_year(work):
    for path in (work.parent / "home").glob("*/*/*"):
        os.utime(path, (0, 0))
    pruning.prune()


def test_a_resumed_sandbox_has_what_waits_and_the_users_later_edits(work, turn):
    write(work, {"a": "0", "gone": "0", "mine": "0", "old/inner": "0"})
    turn("echo 1 > a; rm -r gone old; mkdir d; echo new > d/made")
    assert texts(work) == {"a": "0", "gone": "0", "mine": "0", "old/inner": "0"}
    write(work, {"mine": "1", "added": "1"})
    expected = {"a": "1", "d/made": "new", "mine": "1", "added": "1"}
    assert turn() == expected
    shutil.rmtree(work.parent / "home/copies")
    assert turn() == expected


def test_another_session_gets_the_same_folder_with_nothing_that_waits(work, turn):
    write(work, {"a": "0", "gone": "0"})
    turn("echo 1 > a; rm gone; mkdir d; echo new > d/made")
    assert turn(name="two", holds_back=False) == texts(work) == {"a": "0", "gone": "0"}
    assert turn() == {"a": "1", "d/made": "new"}


def test_undo_and_redo_change_only_what_waits_before_and_after_an_apply(work, turn, command):
    write(work, {"a": "0", "gone": "0"})
    before, after = texts(work), {"a": "1", "d/made": "new"}
    turn("echo 1 > a; rm gone; mkdir d; echo new > d/made")
    command("undo")
    assert (waiting(), texts(work)) == ("", before)
    command("redo apply")
    assert (waiting(), texts(work)) == ("", after)
    command("undo")
    assert (waiting(), texts(work)) == ("3 files: a, d/made (deleted), gone (new)", after)
    command("redo")
    assert waiting() == ""
    command("undo apply")
    assert (texts(work), sorted(os.listdir(work))) == (before, ["a", "gone"])
    command("redo apply")
    assert texts(work) == after


def test_an_undo_after_an_apply_keeps_the_users_lines(work, turn, command):
    write(work, {"f": LINES})
    turn("sed -i 1s/0/model/ f")
    write(work, {"f": f"{LINES}mine\n"})
    command("apply")
    assert (work / "f").read_text() == f"model{LINES[1:]}mine\n"
    command("undo apply")
    assert (work / "f").read_text() == f"{LINES}mine\n"


def test_what_is_discarded_leaves_the_sandbox_and_can_be_recovered(work, turn, command, tmp_path):
    write(work, {"a": "0", "gone": "0"})
    turn("echo 1 > a; rm gone; echo new > made")
    command("discard")
    assert (waiting(), turn()) == ("", {"a": "0", "gone": "0"})
    backups.backups_of([store.find("one")])[0].write_to(tmp_path / "out")
    assert texts(tmp_path / "out") == {"a": "1", "made": "new"}
    command("undo undo apply", "one")
    assert texts(work) == {"a": "0", "gone": "0"}


def test_an_open_sandbox_follows_an_undo_an_apply_and_a_discard(work, sit):
    def follow(move):
        move(sitting.log, sitting.log.record)
        sitting.copy.follow_undo_or_apply()
        sitting.exchange()
        return texts(sitting.root), texts(work)

    write(work, {"f": LINES})
    sh((sitting := sit(holds_back=True)).root, "sed -i 1s/0/model/ f; mkdir d; echo 1 > d/made")
    sitting.exchange()
    write(work, {"f": f"{LINES}mine\n"})
    users, merged = texts(work), {"f": f"model{LINES[1:]}mine", "d/made": "1"}
    assert follow(undoing.undo_turn) == (users, users)
    assert follow(undoing.redo) == (merged, users)
    assert follow(working_copy.apply) == (merged, merged)
    sh(sitting.root, "rm -r d f")
    sitting.exchange()
    assert follow(working_copy.discard) == (merged, merged)


def test_commits_wait_with_the_files_and_outlast_a_fork_and_pruning(work, turn, command):
    sh(work, "git init -qb main; echo 0 > a; git add .; git commit -qm start")
    turn("echo 1 > a; git commit -qam one")
    turn("git switch -qc work; echo 2 > a; git commit -qam two")
    command("undo")
    fork = forking.fork(store.find("one")).id
    sessions.remove_sessions(["one"], force=True)
    prune_in_a_year(work)
    assert waiting(fork) == "1 file: a; and 1 commit on main (one)"
    assert git(work, "log", "--format=%s") == "start\n"
    command("apply")
    assert sh(work, "git log --format=%s; git branch; git status --short") == "one\nstart\n* main"


def test_an_apply_that_git_cut_short_is_finished_by_the_next(work, turn, command):
    sh(work, "git init -qb main; echo 0 > a; git add .; git commit -qm start")
    for number in "12":
        turn(f"echo {number} > a; git commit -qam {number}")
    turn("git tag last")
    (lock := work / ".git/refs/tags/last.lock").touch()
    with pytest.raises(CodeactError, match="apply again"):
        command("apply")
    lock.unlink()
    command("apply")
    assert sh(work, "git log --format=%s last; git status --short") == "2\n1\nstart"


def test_pruning_keeps_every_chunk_of_what_waits_and_drops_the_rest(work, turn, command):
    write(work, {"large": (text := random.Random(0).randbytes(10**6).hex())})
    turn("seq 500000 > passing")
    turn("rm passing; echo end >> large")
    command("apply undo undo")
    turn("seq 600000 900000 > made")
    prune_in_a_year(work)
    log = timeline.for_reading(store.find("one"), ignore)
    versions = [version for change in waiting_files(log) for version in change.versions]
    assert all(log.objects.has_intact(version.content) for version in versions)
    command("apply")
    assert texts(work) == {"large": text, "made": "\n".join(map(str, range(600000, 900001)))}
    prune_in_a_year(work)
    assert sum(path.stat().st_size for path in log.objects.folder.iterdir()) < 1000


def test_pruning_keeps_what_an_undo_of_a_commit_and_of_a_large_file_needs(work, turn, command):
    sh(work, "git init -qb main; seq 500000 > large; git add .; git commit -qm start")
    turn("git rm -q large; git commit -qm one", holds_back=False)
    pruning.prune()
    command("undo")
    assert sh(work, "git log --format=%s; git status --short; tail -1 large") == "start\n500000"
    sh(work, "git reflog expire --expire=now --all; git gc -q --prune=now")
    pruning.prune()
    command("redo")
    assert sh(work, "git log --format=%s; git status --short; ls") == "one\nstart"


def test_rm_names_what_waits_and_removes_a_killed_sessions_copy(work, sit, turn):
    turn("echo 1 > other", name="two", holds_back=False)
    sh((sitting := sit(holds_back=True)).root, "echo 1 > a")
    sitting.exchange()
    sitting.copy.folders.unsent["a"] = 0  # as when a change is stuck, the copy is left behind
    sitting.copy.close()
    sitting.log.close()
    sitting.copy = None
    with pytest.raises(UsageError, match=r"not applied: 1 file: a \(new\)"):
        sessions.remove_sessions(["one"], force=False)
    sessions.remove_sessions(["one"], force=True)
    assert not sitting.root.exists()


def test_apply_names_the_files_that_run_unasked(work, turn, command, capsys):
    turn("echo 1 | tee .envrc a")
    command("apply")
    assert "run them unasked: .envrc.\n" in capsys.readouterr().out


def test_what_a_build_made_keeps_its_time_in_later_sandboxes_and_in_an_apply(
    work, sit, turn, command
):
    def written(root):
        return (root / "build/out").stat().st_mtime

    write(work, {".gitignore": "build/"})
    turn("mkdir build; echo 1 > build/out; touch -d @1000 build/out")
    turn("echo 2 > build/out")
    command("undo")
    sitting = sit()
    assert written(sitting.root) == 1000
    sitting.close()
    command("apply")
    assert written(work) == 1000


def test_an_undo_does_not_show_the_sandbox_a_secret_that_the_user_has_added(work, turn, command):
    write(work, {"f": LINES})
    turn("sed -i 30s/29/model/ f")
    command("apply")
    write(work, {"f": KEY + (work / "f").read_text()})
    command("undo")
    assert "PRIVATE" not in str(turn())


def test_what_a_job_writes_after_a_redo_is_undone_with_the_turn(work, sit):
    def job(script):
        sh(sitting.root, script)
        sitting.exchange()

    write(work, {"log": "0\n"})
    sitting = sit()
    job("echo 1 >> log")
    job("echo 2 >> log; echo 2 > late")
    for move in (undoing.undo_turn, undoing.redo):
        move(sitting.log, sitting.log.record)
        sitting.copy.follow_undo_or_apply()
    job("echo 3 >> log; echo 3 > later")
    assert texts(work) == {"log": "0\n1\n2\n3", "late": "2", "later": "3"}
    sitting.undo()
    assert texts(work) == {"log": "0"}
