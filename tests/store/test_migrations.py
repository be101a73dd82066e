"""Sessions that version 0.1.0 really stored. Each sample has its data folder and its workspace."""

import os
import resource
import shutil
import tarfile
import time
from unittest import mock

import pytest

from codeact_cli.store import pruning
from tests.harness import assert_clear_failure
from tests.sandbox.test_git import sh
from tests.scripted import bash, py
from tests.store.test_format import SAMPLES

LARGE = "y\n" * 150_000


@pytest.fixture
def sample(cli, tmp_path):
    """Unpacks one where `cli` works, prunes it, and returns the ids of its sessions."""

    def unpack(name):
        with tarfile.open(SAMPLES / "version-0.1.0.tar.xz") as archive:
            wanted = (member for member in archive if member.name.startswith(f"{name}/"))
            archive.extractall(tmp_path / "samples", wanted, filter="tar")
        for folder in (cli.home, cli.workspace):
            folder.rmdir()
            (tmp_path / "samples" / name / folder.name).rename(folder)
        sessions = sorted((cli.home / "sessions").iterdir())
        for session in sessions:
            (session / "moved-to").write_text(str(cli.workspace.resolve()))
            (session / "log.jsonl").touch()  # a killed turn's writes must not be later than this
        with mock.patch.dict(os.environ, CODEACT_HOME=str(cli.home)):
            pruning.prune()
        return [session.name for session in sessions]

    return unpack


def texts(cli):
    found = (path for path in cli.workspace.rglob("[!.]*") if ".git" not in path.parts)
    return {str(p.relative_to(cli.workspace)): p.read_text().strip() for p in found if p.is_file()}


def succeed(cli, *commands):
    for command in commands:
        done = cli(*command.split())
        assert done.returncode == 0, done.stdout + done.stderr
    return texts(cli)


def test_edits_and_a_commit_are_undone_and_an_undone_turn_is_redone(cli, sample):
    """Turn 1 edited a, removed gone, built and committed. Turn 2, undone, edited a and made one."""
    sample("plain")
    built = {"build/old": "old", "build/out": "out"}
    assert succeed(cli, "redo") == {"a": "2", "made": "new", **built}
    assert "-0\n+2\n" in cli("diff", "--all").stdout
    assert succeed(cli, "undo --to 1") == {"a": "0", "gone": "0", **built}
    assert sh(cli.workspace, "git log --format=%s; git status --short") == "start"
    assert succeed(cli, "redo", "sessions show") == {"a": "2", "made": "new", **built}
    assert sh(cli.workspace, "git log --format=%s") == "one\nstart"


def test_a_session_goes_on_and_its_old_and_new_turns_are_undone_together(codeact, sample):
    sample("plain")
    script = bash("echo 3 > a; git commit -qam three"), py("final_answer(n)")
    assert codeact.run(*script, flags=["-c", "--git-commit"]).stdout == "1\n"
    assert "Edit, build and commit" in codeact.model.everything_told()
    assert succeed(codeact, "undo --to 1")["a"] == "0"
    assert sh(codeact.workspace, "git log --format=%s; git status --short") == "start"


def test_a_killed_turn_is_undone_behind_a_new_session_and_without_the_users_work(codeact, sample):
    """It edited a twice, removed gone and made d/made."""
    sample("killed")
    time.sleep(1.1)
    (codeact.workspace / "kept").write_text("mine")
    assert "was killed: kept" in codeact.run(bash("echo 3 > a"), "ok").stderr
    assert succeed(codeact, "undo") == {"a": "2", "d/made": "new", "kept": "mine"}
    assert succeed(codeact, "undo") == {"a": "0", "gone": "0", "kept": "mine"}
    assert (codeact.workspace / ".env").read_text() == "made-up\n"


def test_a_copy_whose_turn_was_killed_is_applied_and_undone(cli, sample):
    sample("killed_copy")
    before = texts(cli)
    assert succeed(cli, "apply") == {**before, "a": "1"}
    assert succeed(cli, "undo", "apply") == before


# Turn 1 edited b, and was applied. Turn 2 edited a, removed gone, built, and made a link. Turn 3
# edited a and made one; the session was forked, and then that turn was undone. The fork edited b.
WAITING = {"a": "1", "link": "1", "b": "applied", "build/out": "out"}


def test_a_copy_is_shown_applied_redone_and_undone(cli, sample):
    session, _ = sample("copy")
    before, patch = texts(cli), cli("diff", session).stdout
    assert "-0\n+1\n" in patch
    assert_clear_failure(cli("sessions", "rm", session), 2, "not applied", "gone (deleted)")
    assert succeed(cli, f"redo {session}", f"undo {session}") == before
    assert cli("diff", session).stdout == patch
    assert not (cli.home / "sessions" / session / "copy").exists()
    assert succeed(cli, f"apply {session}") == WAITING
    assert os.access(cli.workspace / "a", os.X_OK) and (cli.workspace / ".env").exists()
    redone = {**WAITING, "a": "2", "link": "2", "made": "new"}
    assert succeed(cli, f"redo {session}", f"apply {session}") == redone
    undone = {"a": "0", "b": "0", "gone": "0", "build/out": "out"}
    assert succeed(cli, f"undo {session} --to 1", f"apply {session}") == undone


def test_a_copy_goes_on_with_its_variables_and_the_users_later_edits(codeact, sample):
    session, _ = sample("copy")
    (codeact.workspace / "b").write_text("mine")
    script = bash("cat a b > seen; echo * >> seen"), py("final_answer(n)")
    assert codeact.run(*script, flags=["-r", session]).stdout == "1\n"
    assert "seen" not in texts(codeact)
    seen = "1\nminea b build link seen"
    assert succeed(codeact, "apply") == {**WAITING, "b": "mine", "seen": seen}


def test_the_fork_of_a_copy_keeps_its_own_work_and_can_be_forked(cli, sample):
    session, fork = sample("copy")
    second = cli("sessions", "fork", fork).stdout.strip()
    before = succeed(cli, f"sessions rm --force {session}", f"undo {fork}")
    assert "forked" not in cli("diff", fork).stdout
    assert succeed(cli, f"apply --discard {fork}", f"apply {fork}") == before
    forked = {**WAITING, "a": "2", "link": "2", "made": "new", "b": "forked"}
    assert succeed(cli, f"apply {second}") == forked


def test_a_copy_whose_folder_is_gone_removes_nothing(cli, sample):
    session, _ = sample("copy")
    before = texts(cli)
    shutil.rmtree(cli.home / "sessions" / session / "copy")
    assert succeed(cli, f"apply {session}") == before


def test_a_copy_stays_whole_until_the_disk_can_take_its_changes(cli, sample):
    def cap_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    session, _ = sample("copy")
    (cli.home / "sessions" / session / "copy/late").write_text(LARGE)
    assert_clear_failure(cli("apply", session, preexec_fn=cap_files), 2, "still there")
    assert succeed(cli, f"apply {session}") == {**WAITING, "late": LARGE.strip()}


@pytest.mark.parametrize(("name", "then"), [("cut_undo", []), ("cut_undo_in_copy", ["apply"])])
def test_an_undo_that_was_cut_short_is_finished(cli, sample, name, then):
    """The turn edited a, removed large and made one. The undo could not write large."""
    sample(name)
    assert succeed(cli, "undo", *then) == {"a": "0", "large": LARGE.strip()}
    assert succeed(cli, "redo", *then) == {"a": "1", "made": "new"}


def test_an_apply_that_was_cut_short_is_finished(cli, sample):
    sample("cut_apply")
    assert succeed(cli, "apply") == {"a": "1", "large": f"{LARGE}more", "made": "new"}
    assert succeed(cli, "undo", "apply") == {"a": "0", "large": LARGE.strip()}


def test_a_turn_that_made_a_file_too_large_for_that_version_is_undone_in_a_copy(cli, sample):
    sample("with_large_file")
    assert succeed(cli, "undo", "apply") == {}
    assert list(succeed(cli, "redo", "apply")) == ["large"]
    assert (cli.workspace / "large").stat().st_size == 65 * 1024**2
