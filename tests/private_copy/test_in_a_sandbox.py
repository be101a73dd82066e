"""The private copy through the real command, with a real sandbox at work on it."""

import os
import threading

from tests.harness import eventually, of_type
from tests.private_copy.conftest import git, write
from tests.scripted import bash


def after(sign, change):
    """The user makes a change once the running action has given a sign."""

    def wait():
        eventually(sign.exists)
        change()

    threading.Thread(target=wait, daemon=True).start()


def test_a_running_action_sees_the_users_save_and_undo_leaves_it(codeact):
    work = codeact.workspace
    write(work, {"app": "old\n", "notes": "old\n", ".env": "KEY=made-up-1\n"})

    def save():
        write(work, {"saving": "KEY=made-up-2\n"})
        (work / "saving").replace(work / ".env")
        write(work, {"notes": "mine\n"})

    after(work / "started", save)
    waits = "echo new > app; touch started; until grep -q mine notes; do sleep 0.05; done"
    codeact.run(bash(f"{waits}; cat .env saving; grep -r made-up ."), "done")
    assert "made-up" not in codeact.model.last_told()
    assert codeact("undo").returncode == 0
    left = {path.name: path.read_text() for path in work.iterdir()}
    assert left == {"app": "old\n", "notes": "mine\n", ".env": "KEY=made-up-2\n"}


def test_what_does_not_fit_can_be_read_and_not_removed_and_both_are_told(codeact):
    write(codeact.workspace, {"data/small": "1"})
    with (codeact.workspace / "data/big").open("wb") as file:
        file.truncate(100 * 1024**2)
    action = "rm -rf data; mv data moved; wc -c < /workspace/data/big"
    done = codeact.run(bash(action), "done", flags=["--max-copy", "64m"])
    assert str(100 * 1024**2) in codeact.model.last_told()
    assert "--max-copy" in done.stderr and "--max-copy" in codeact.model.everything_told()
    codeact("undo")
    assert sorted(os.listdir(codeact.workspace / "data")) == ["big", "small"]
    assert os.listdir(codeact.workspace) == ["data"]


def test_a_secret_in_a_mounted_folder_ends_the_sandbox_before_the_next_action(codeact):
    write(codeact.workspace, {f"data/{number}": "" for number in range(4200)})

    def add_secret(_):
        write(codeact.workspace, {"data/.env": "KEY=made-up\n"})
        return bash("cat data/.env")

    script = [bash("ls data | wc -l"), add_secret, bash("cat data/.env; echo back"), "done"]
    codeact.run(*script, flags=["--max-copy", "64m"])
    assert "4200" in codeact.model.last_told(1) and "back" in codeact.model.last_told()
    assert "made-up" not in codeact.model.everything_told()


def test_files_that_run_unasked_get_a_line_of_their_own(codeact):
    action = "touch $(seq 30) .envrc; mkdir .vscode; echo {} > .vscode/tasks.json"
    notices = [each["text"] for each in of_type(codeact.events(bash(action), "done"), "notice")]
    assert "Read these before your tools run them unasked: .envrc, .vscode/tasks.json." in notices


def test_a_jobs_last_writes_are_named_and_undone(codeact):
    job = "(while :; do echo line >> job.log; sleep 0.01; done) >/dev/null 2>&1 &"
    done = codeact.run(bash(f"{job}\nuntil [ -s job.log ]; do sleep 0.01; done"), "done")
    assert "job.log" in done.stderr.partition("ok ·")[2]
    assert (codeact("undo").returncode, os.listdir(codeact.workspace)) == (0, [])


def test_commits_without_leave_are_kept_until_a_later_run_has_it(codeact):
    work = codeact.workspace
    write(work, {"app": "old\n"})
    for words in ("init -q -b main", "add -A", "commit -qm start"):
        git(work, *words.split())
    action = "git switch -qc idea; echo new > app; git commit -qam Idea; git switch -q main"
    action += "; git init -q lib; git -C lib commit -qm Own --allow-empty"
    assert "codeact -c --git-commit" in codeact.run(bash(action), "done").stderr
    codeact.run(bash("git log --format=%s idea"), "done", flags=["-c"])
    assert "Idea" in codeact.model.last_told() and git(work, "branch") == "* main\n"
    codeact.run(bash("true"), "done", flags=["-c", "--git-commit"])
    assert git(work, "show", "idea:app") == "new\n"
    assert git(work / "lib", "log", "--format=%s") == "Own\n"


def test_a_rebase_that_is_left_under_way_is_named_at_the_end(codeact):
    work = codeact.workspace
    write(work, {"app": "old\n"})
    for words in ("init -q -b main", "add -A", "commit -qm start", "commit -qm b --allow-empty"):
        git(work, *words.split())
    done = codeact.run(bash("git rebase -q --exec false HEAD~"), "done", flags=["--git-commit"])
    assert "ends with the sandbox" in " ".join(done.stderr.split())
