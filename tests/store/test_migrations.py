"""Sessions that earlier versions really stored. Each sample has its data folder and its workspace.

Those of format-1.tar.xz are from before the first release.
"""

import json
import os
import resource
import shutil
import tarfile
import time
from pathlib import Path

import pytest

from codeact_cli import export
from codeact_cli.core import events
from codeact_cli.sandbox.image_sources import default_tag
from codeact_cli.store import migrations, pruning, store
from codeact_cli.store.session_log import SessionLog
from codeact_cli.undo import backups
from codeact_cli.undo.forking import fork
from codeact_cli.undo.working_copy import session_diff
from tests.harness import assert_clear_failure
from tests.sandbox.test_git import sh
from tests.scripted import bash, py

SAMPLES = Path(__file__).parent / "samples"
LARGE = "y\n" * 150_000


def every_sample():
    for path in sorted(SAMPLES.glob("*.tar.xz")):
        with tarfile.open(path) as archive:
            names = [name for name in archive.getnames() if "/" not in name]
        yield from (f"{path.name.removesuffix('.tar.xz')}/{name}" for name in names)


@pytest.fixture
def sample(cli, tmp_path, monkeypatch):
    """Unpacks one where `cli` works, prunes it, and returns the ids of its sessions."""

    def unpack(name, knows_its_place=True):
        version, _, name = name.rpartition("/")
        with tarfile.open(SAMPLES / f"{version or 'version-0.1.0'}.tar.xz") as archive:
            wanted = (member for member in archive if member.name.startswith(f"{name}/"))
            archive.extractall(tmp_path / "samples", wanted, filter="tar")
        for folder in (cli.home, cli.workspace):
            folder.rmdir()
            (tmp_path / "samples" / name / folder.name).rename(folder)
        sessions = sorted((cli.home / "sessions").iterdir())
        for session in sessions:
            if knows_its_place:
                (session / "moved-to").write_text(str(cli.workspace.resolve()))
            (session / "log.jsonl").touch()  # a killed turn's writes must not be later than this
        monkeypatch.setenv("CODEACT_HOME", str(cli.home))
        pruning.prune()
        return [session.name for session in sessions]

    return unpack


@pytest.mark.parametrize("migration", migrations.MIGRATIONS, ids=lambda m: m.upgrade.__name__)
def test_each_migration_changes_its_sample(migration, sample, monkeypatch):
    stored = store.find(sample(migration.sample)[0])

    def opened_with(chosen):
        monkeypatch.setattr(migrations, "MIGRATIONS", chosen)
        SessionLog.reopen(stored, lambda _: None).close()
        return list(stored.read())

    every = migrations.MIGRATIONS
    assert opened_with([each for each in every if each != migration]) != opened_with(every)
    assert not migrations.needs_opening(stored.as_old())


def diff_and_backups(log):
    return list(session_diff(log, "session")), [b.id for b in backups.backups_of([log.stored])]


@pytest.mark.parametrize("name", list(every_sample()))
def test_every_sample_opens_whole_and_its_log_only_grows(name, sample):
    for stored in map(store.find, sample(name)):
        written, when = stored.log.read_bytes(), stored.log.stat().st_mtime
        log = SessionLog.read_only(stored)
        happened = list(stored.read())
        assert None not in happened and log.history.turns
        assert stored.log.read_bytes().startswith(written)
        assert stored.log.stat().st_mtime == pytest.approx(when, rel=0, abs=0.001)

        before = diff_and_backups(log)
        pruning.prune()
        assert (list(stored.read()), diff_and_backups(log)) == (happened, before)
        for kind in ("md", "html", "ipynb", "py"):
            assert stored.title().encode() in export.render(stored, kind)
        forked = fork(stored)
        assert forked.as_old() is None and forked.history().state == log.history.state


def test_damaged_lines_are_passed_over(sample):
    stored = store.find(*sample("plain"))
    whole = list(stored.read())
    damaged = [[1], {"type": "committed"}, {"type": "changed", "is_whole": True}, {"plan": 1}]
    with stored.log.open("a") as log:
        log.writelines(f"{json.dumps(record)}\n" for record in damaged)
    assert list(stored.read()) == whole + [None] * len(damaged)


def test_the_first_conversations_variables_and_functions_come_back(codeact, sample):
    sample("format-1/undone")
    done = codeact.run(py("final_answer(area(side))"), flags=["-c"])
    assert (done.stdout, "Damaged" in done.stderr) == ("9\n", False)
    assert "Measure the square" in codeact.model.everything_told()


def test_the_first_turns_are_undone_in_a_new_place_and_a_copy_is_applied(cli, sample):
    *_, killed = sample("format-1/three_sessions", knows_its_place=False)
    SessionLog.read_only(store.find(killed))  # which must not take its files for removed
    assert succeed(cli, f"undo {killed} -C .") == {"a": "1", "data/rows": "rows"}
    assert succeed(cli, "undo", "apply") == {"a": "0", "b": "copied", "data/rows": "rows"}


def test_the_first_reasoning_goes_back_to_its_model_and_piped_data_is_replaced(codeact, sample):
    stored = store.find(*sample("format-1/piped"))
    (reply,) = (event for event in stored.read() if isinstance(event, events.Replied))
    assert reply.thoughts.signer == "openai/scripted"
    signed = stored.log.read_text().replace('"signed_blocks": []', '"signed_blocks": [{}]')
    stored.log.write_text(signed)
    (reply,) = (event for event in stored.read() if isinstance(event, events.Replied))
    assert reply.thoughts.signer == "anthropic"
    assert "-42\n+10\n" in codeact("sessions", "replay", input="5\n").stdout


def test_an_attached_file_is_replaced_and_the_users_edit_is_kept_apart(codeact, sample, tmp_path):
    """The turn edited a, and multiplied rates.txt. Between its actions, the user edited mine."""
    (session,) = sample("edited_meanwhile")
    (tmp_path / "other.txt").write_text("5")
    flags = ["-f", tmp_path / "other.txt", "--image", default_tag()]  # It names an older image.
    assert "-6\n+15\n" in codeact("sessions", "replay", *flags).stdout
    assert succeed(codeact, "undo") == {"a": "0", "mine": "second", "rates.txt": "2"}
    (kept,) = (each for each in backups.backups_of([store.find(session)]) if "mine" in each.files)
    assert succeed(codeact, f"recover {kept.id} -o back")["back/mine"] == "first"


def test_what_a_copy_has_at_a_protected_path_is_never_applied(cli, sample):
    """Both turns wrote a and .env, which the user has too. The second was undone."""
    sample("protected")
    assert "protected, so they will not be applied: .env" in cli("diff").stderr
    assert ".env" in cli("recover").stdout
    (cli.workspace / ".env").unlink()
    assert succeed(cli, "apply", "redo", "apply", "undo --to 1", "redo", "apply") == {"a": "2"}
    assert not (cli.workspace / ".env").exists()


def test_a_commit_is_taken_back_on_a_branch_that_is_no_longer_checked_out(cli, sample):
    sample("plain")
    sh(cli.workspace, "git checkout -q --detach")
    succeed(cli, "undo")
    assert sh(cli.workspace, "git log --format=%s main; git diff --cached") == "start"
    sh(cli.workspace, "git checkout -qf main; git reflog expire --expire=now --all; git prune")
    assert "Left 1 commit on main" in cli("redo").stdout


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


def test_a_killed_turn_whose_snapshot_was_pruned_still_opens(cli, sample):
    stored = store.find(*sample("killed"))
    os.utime(stored.log, (0, 0))
    pruning.prune()
    before = texts(cli)
    assert "can no longer be found" in cli("diff").stderr
    assert not migrations.needs_opening(stored.as_old())
    assert "pruned" in cli("undo").stderr and texts(cli) == before


def test_a_copy_that_cannot_be_taken_over_is_not_removed_unasked_or_forked(cli, sample):
    stored = store.find(*sample("cut_apply"))
    shutil.rmtree(stored.objects().folder)
    assert_clear_failure(cli("sessions", "rm", stored.id), 2, "not applied", "--force")
    assert_clear_failure(cli("sessions", "fork", stored.id), 2, "still there")
    assert os.listdir(stored.folder.parent) == [stored.id]
    assert (stored.folder / "copy/made").exists()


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
