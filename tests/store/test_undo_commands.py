import asyncio
import mmap
import os
import resource
import shutil
import time
from unittest import mock

import pytest

from codeact_cli import Agent
from codeact_cli.config.sections import WorkspaceConfig
from codeact_cli.core.errors import UsageError
from codeact_cli.store.store import StoredSession
from codeact_cli.terminal import sessions
from codeact_cli.undo import timeline
from tests.harness import assert_clear_failure, eventually, of_type
from tests.scripted import Say, bash, py

LINES = "".join(f"{n}\n" for n in range(30))


def write(codeact, **files):
    for name, text in files.items():
        (codeact.workspace / name).write_text(text)


def files(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


def test_diff_undo_and_redo_walk_through_turns_in_order_of_time(codeact):
    write(codeact, notes="zero\n")
    first = codeact.events(bash("echo one > notes"), "ok")[0]["id"]
    done = codeact.run(py("open('notes', 'w').write('two\\n')"), "ok")
    assert "Changed 1 file: notes." in done.stderr
    codeact.run(bash("echo three > notes"), "ok", flags=["-r", first])
    assert "-two\n+three\n" in codeact("diff").stdout
    codeact.run("Just an answer.", flags=["-r", first])
    codeact.run("And another.")
    for command, texts in [("undo", "two one zero"), ("redo", "one two three")]:
        for text in texts.split():
            assert codeact(command).returncode == 0
            assert files(codeact.workspace) == {"notes": f"{text}\n"}
    assert_clear_failure(codeact("redo"), 2, "no turn")
    assert "Just an answer." in codeact("sessions", "show", first).stdout


def test_what_others_do_between_actions_is_not_the_turns(codeact):
    def meanwhile(_):
        write(codeact, mine="mine", shared=f"{LINES}mine\n".replace("0", "model", 1))
        return bash("rm old")

    write(codeact, old="old", shared=LINES)
    seen = codeact.events(bash("sed -i 1s/0/model/ shared"), meanwhile, "ok")
    assert seen[-2] == {
        "type": "files_changed",
        "files": [
            {"path": "old", "change": "deleted", "ignored": False},
            {"path": "shared", "change": "modified", "ignored": False},
        ],
    }
    codeact("undo")
    assert files(codeact.workspace) == {"old": "old", "mine": "mine", "shared": f"{LINES}mine\n"}


def test_what_undo_removed_can_be_got_back_after_redo_no_longer_can(codeact, tmp_path):
    codeact.run(bash("echo work > made"), "ok")
    *_, kept = codeact("undo").stdout.split()
    codeact.run("ok", flags=["-c"])
    assert f"{kept}  " in (listing := codeact("recover").stdout)
    assert "before undo: made" in listing
    assert codeact("recover", kept, "-o", tmp_path / "out").returncode == 0
    assert files(tmp_path / "out") == {"made": "work\n"}
    assert_clear_failure(codeact("recover", kept, "-o", tmp_path / "out"), 2, "new folder")


def test_a_file_from_a_mount_is_named_and_stays(codeact, tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    (inbox / "scan").write_text("only")
    done = codeact.run(bash("mv /in/scan ."), "ok", flags=["--mount", f"{inbox}:/in:rw"])
    assert f"cannot bring back 1 file: {inbox}/scan (deleted)" in done.stderr
    assert codeact("undo").returncode == 5
    assert files(codeact.workspace) == {"scan": "only"}


def test_an_undo_that_cannot_write_fails_and_the_next_finishes_it(codeact):
    def cap_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    write(codeact, large=(text := "x" * 200_000))
    codeact.run(bash("rm large; touch made"), "ok")
    assert_clear_failure(codeact("undo", preexec_fn=cap_files), 1, "large", "undo again")
    assert files(codeact.workspace) == {"made": ""}
    assert_clear_failure(codeact.run(flags=["-c"]), 2, "cut short")
    assert codeact("undo").returncode == 0
    assert files(codeact.workspace) == {"large": text}


@pytest.mark.whole
def test_a_killed_action_is_undone_behind_a_later_run_and_without_the_users_work(codeact):
    write(codeact, edited="0", removed="0", obsolete="0", **{".env": "secret"})
    codeact.model.script += [bash("echo 1 > edited; rm removed; sleep 100")]
    with codeact.start("run", "work") as process:
        eventually(lambda: not (codeact.workspace / "removed").exists())
        process.kill()
    (codeact.workspace / "obsolete").unlink()
    write(codeact, mine="mine")
    codeact.run(bash("echo 2 > edited"), "ok")
    assert [codeact("undo").returncode for _ in range(2)] == [0, 0]
    expected = {"edited": "0", "removed": "0", "mine": "mine", ".env": "secret"}
    assert files(codeact.workspace) == expected


def test_a_projects_sessions_follow_it_once_one_is_told_of_the_move(codeact, tmp_path):
    write(codeact, a="0")
    codeact.run(bash("printf 1 > a"), "ok")
    session = codeact.events(bash("printf 2 > a"), "ok")[0]["id"]
    codeact.workspace = codeact.workspace.rename(tmp_path / "moved")
    assert_clear_failure(codeact("undo", session), 2, "is gone", "-C")
    codeact.run(bash("printf 3 > a"), "ok", flags=["-r", session, "-C", "."])
    for text in "210":
        codeact("undo")
        assert files(codeact.workspace) == {"a": text}


def test_an_undo_that_met_a_conflict_can_be_repeated_once_that_is_settled(codeact):
    write(codeact, a="old", b="old")
    codeact.run(bash("printf new | tee a b"), "ok")
    write(codeact, a="mine")
    assert "edited since: a" in codeact("undo").stdout
    write(codeact, a="new")
    assert [codeact(command).returncode for command in ("redo", "undo")] == [0, 0]
    assert files(codeact.workspace) == {"a": "old", "b": "old"}


def test_a_memory_map_is_the_turns_only_if_the_sandbox_wrote_through_it(codeact):
    def meanwhile(_):
        time.sleep(0.1)  # past a tick of the file system's clock
        mine[0:3] = b"new"
        time.sleep(0.1)  # and before the action that closes the model's files
        return "ok"

    write(codeact, model="old", user="old")
    code = "import mmap\nf = open('model', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0:3] = b'new'"
    with open(codeact.workspace / "user", "r+b") as file, mmap.mmap(file.fileno(), 0) as mine:
        codeact.run(py(code), meanwhile)
    codeact("undo")
    assert files(codeact.workspace) == {"model": "old", "user": "new"}


@pytest.mark.whole
def test_diff_works_while_the_session_is_open(codeact):
    codeact.model.script += [bash("echo new > a"), Say("a", finish="stall")]
    with codeact.start("run", "work") as process:
        eventually(lambda: len(codeact.model.requests) == 2)
        assert "+new" in codeact("diff").stdout
        process.terminate()


def test_a_copy_merges_carries_large_files_and_is_not_removed_unapplied(codeact):
    write(codeact, shared=LINES)
    with open(codeact.workspace / "large", "wb") as large:
        large.truncate(65 * 1024**2)
    script = bash("sed -i 1s/0/model/ shared; mv large moved; echo x >> moved")
    session = of_type(codeact.events(script, "ok", flags=["--copy"]), "session")[0]["id"]
    assert_clear_failure(codeact("sessions", "rm", session), 2, "not applied", "--force")
    assert_clear_failure(codeact("sessions", "rm", ""), 2, "empty")
    write(codeact, shared=f"{LINES}mine\n")
    assert codeact("apply").returncode == 0
    assert sorted(os.listdir(codeact.workspace)) == ["moved", "shared"]
    assert (codeact.workspace / "shared").read_text() == f"model{LINES[1:]}mine\n"
    assert codeact("sessions", "rm", session).returncode == 0


def test_undo_redo_diff_and_apply_do_not_decode_older_sessions(codeact, monkeypatch, capfd):
    codeact.run(bash("echo 1 > a"), "ok")
    (first,) = (codeact.home / "sessions").iterdir()
    for number in range(20):
        os.utime(shutil.copytree(first, first.with_name(f"old-{number}")) / "log.jsonl", (9, 9))
    shutil.rmtree(first)
    latest = codeact.events(bash("echo 2 > a"), "ok", flags=["--copy"])[0]["id"]

    opened = set()
    monkeypatch.setenv("CODEACT_HOME", str(codeact.home))
    monkeypatch.setattr(
        StoredSession, "read", lambda s, read=StoredSession.read: opened.add(s.id) or read(s)
    )
    config = WorkspaceConfig(workspace=codeact.workspace)
    sessions.show_diff(config, None, whole=False)
    assert "+2" in capfd.readouterr().out
    sessions.settle_copy(config, None, keep=True)
    timeline.undo(config, None, sessions.say)
    timeline.redo(config, None, sessions.say)
    with pytest.raises(UsageError, match="no turn that was undone"):
        timeline.redo(config, None, sessions.say)
    assert (opened, files(codeact.workspace)) == ({latest}, {"a": "2\n"})


async def test_a_background_jobs_writes_between_turns_are_undone_with_the_turn(codeact):
    job = "(until [ -e go ]; do sleep 0.05; done; echo job | tee a made) >/dev/null 2>&1 &"
    write(codeact, a="0")
    codeact.model.script += [bash(job), "started"]
    with mock.patch.dict(os.environ, codeact.environment):
        async with Agent(workspace=codeact.workspace) as agent:
            await agent.run("start it")
            write(codeact, go="mine")
            await asyncio.to_thread(eventually, (codeact.workspace / "made").exists)
    assert codeact("undo").returncode == 0
    assert files(codeact.workspace) == {"a": "0", "go": "mine"}
