import json
import os
import random
import signal
import time

import pytest

from tests.harness import assert_clear_failure, eventually, of_type
from tests.sandbox.test_git import act, sh, succeeds
from tests.scripted import bash, messages_of, text_of
from tests.verify.conftest import FIX, write

USERS = """git symbolic-ref HEAD; git rev-parse HEAD; sha256sum .git/index .git/config
git --no-optional-locks status -s; cat calc.py; git worktree list"""
ON_FIX = ["--branch", "fix"]


def subjects(folder, branch="fix"):
    return sh(folder, f"git log --format=%s main..{branch}").splitlines()


def test_a_fix_lands_as_a_commit_with_its_evidence_and_the_user_is_left_alone(codeact, shop):
    del codeact.environment["CODEACT_VERIFY"]
    sh(shop, "echo '# mine' >>calc.py; echo staged >new; git add new; echo KEY=made-up-1 >.env")
    before = sh(shop, USERS)
    look = bash("pwd; git branch --show-current; ls -A; cat calc.py; mkdir build; touch build/out")
    events = codeact.events(look, bash(FIX), "Add now adds. It took one line.", flags=ON_FIX)

    seen = of_type(events, "observation")[0]["output"]
    assert seen.startswith(f"{shop}\nfix\n") and "mine" not in seen and "new" not in seen
    assert sh(shop, USERS) == before
    message = sh(shop, "git log -1 --format='%an%n%B' fix")
    assert message.startswith("Ann Lée\nAdd now adds\n\n") and "by pytest: 1 fixed" in message
    assert sh(shop, "git diff --name-only main fix") == "calc.py"
    commit = {"id": sh(shop, "git rev-parse fix"), "branch": "fix", "subject": "Add now adds"}
    assert of_type(events, "commit") == [{"type": "commit", **commit}]


def test_undo_redo_and_continuing_move_the_branch(codeact, shop):
    act(codeact, "echo 1 >a; git add a; git commit -qm Own; echo 2 >b", flags=ON_FIX)
    first = sh(shop, "git rev-parse fix")
    assert subjects(shop) == ["the task", "Own"]
    (seen,), _ = act(codeact, "cat a b; git status -s; echo 3 >c", flags=["-c"])
    assert seen == "1\n2" and len(subjects(shop)) == 3
    second = sh(shop, "git rev-parse fix")
    assert "+3" in codeact("diff").stdout
    assert json.loads(codeact("sessions", "list", "--json").stdout)["branch"] == "fix"
    assert f"{shop} on fix" in codeact("sessions", "list").stdout

    succeeds(codeact("undo"))
    assert sh(shop, "git rev-parse fix") == first
    sh(codeact.home, "rm -rf branches")  # as pruning does
    succeeds(codeact("redo"))
    assert sh(shop, "git rev-parse fix") == second
    succeeds(codeact("undo", "--to", "1"))
    assert subjects(shop) == [] and sh(shop, "git status -s; git fsck --no-dangling") == ""


def test_a_branch_that_the_user_has_built_on_is_undone_by_a_new_commit(codeact, shop):
    act(codeact, "echo 1 >a", flags=ON_FIX)
    sh(shop, "git switch -q fix; echo 2 >mine; git add mine; git commit -qm Mine")
    assert_clear_failure(codeact("undo"), 2, "it is checked out")
    sh(shop, "git switch -q main")
    assert codeact("undo").returncode == 5
    assert sh(shop, "git diff --name-only main fix") == "mine" and len(subjects(shop)) == 3


def test_work_that_cannot_land_gets_a_branch_of_its_own(codeact, shop):
    sh(shop, "git branch fix")

    def meanwhile(_):
        sh(shop, "git switch -q fix")
        return "Wrote the file a."

    done = codeact.run(bash("echo 1 >a"), meanwhile, flags=ON_FIX)
    spare = sh(shop, "git branch --list 'fix-*' --format='%(refname:short)'")
    assert done.returncode == 5 and f"on the branch {spare}" in done.stderr
    assert subjects(shop) == [] and sh(shop, f"git status -s; git show {spare}:a") == "1"


def test_the_models_own_branch_and_an_unfinished_turn_land_too(codeact, shop):
    done = codeact.run(bash("git switch -qc other; echo 1 >a"), flags=[*ON_FIX, "--no-session"])
    assert done.returncode == 1 and subjects(shop) == ["Unfinished: the task"]
    assert sh(shop, "git branch --format='%(refname:short)'") == "fix\nmain"
    assert not list(codeact.home.glob("branches/*"))


def test_secrets_stay_hidden_and_out_of_the_commit(codeact, shop):
    sh(shop, "echo plum >notes; git add notes; git commit -qm Notes; echo notes >.codeactignore")
    sh(
        shop,
        "echo KEY=made-up-1 >.env; mkdir build; echo 7 >build/n; echo build/ >.worktreeinclude",
    )
    work = "cat .env build/n; test ! -e notes; : >.gitignore"
    (seen,), _ = act(codeact, work, flags=[*ON_FIX, "--unhide", ".env"])
    assert seen == "KEY=made-up-1\n7"
    assert sh(shop, "git diff --name-only main fix") == ".gitignore"


def test_a_subfolder_with_lfs_and_no_filter_of_the_users_runs(codeact, shop, tmp_path):
    sh(
        shop,
        f"""git lfs install >/dev/null; git lfs track '*.bin' >/dev/null; mkdir app
        echo old >app/a.bin; echo '*.py filter=own' >>.gitattributes; git add .; git commit -qm Big
        git config filter.own.required true
        git config filter.own.clean 'touch {tmp_path}/ran; cat'
        git config filter.own.smudge 'touch {tmp_path}/ran; cat'""",
    )
    done = codeact.run(
        bash("cat a.bin; echo new >b.bin; echo plain >x.py"), "ok", flags=[*ON_FIX, "-C", "app"]
    )
    assert "old" in codeact.model.last_told() and not (tmp_path / "ran").exists()
    assert done.returncode == 5 and "app/x.py (it needs your filter own)" in done.stderr
    assert sh(shop, "git diff --name-only main fix") == "app/b.bin"
    assert sh(shop, "git show fix:app/b.bin").startswith("version ")
    assert sh(shop, "git show fix:app/b.bin | git lfs smudge") == "new"


def test_the_commit_runs_nothing_that_the_model_wrote(codeact, shop, tmp_path):
    sh(shop, "git lfs install --skip-repo >/dev/null")
    codeact.environment["PATH"] = f"./bin:{codeact.environment['PATH']}"
    work = f"""mkdir bin; printf '#!/bin/sh\\ntouch {tmp_path}/ran' >bin/git-lfs; chmod +x bin/*
    git config filter.x.clean 'touch {tmp_path}/ran; cat'
    printf 'a filter=lfs\\nb filter=x\\n' >.gitattributes; echo 1 >a; echo 2 >b"""
    act(codeact, work, flags=[*ON_FIX, "--git-write"])
    assert sh(shop, "git show fix:b") == "2" and not (tmp_path / "ran").exists()


def test_what_is_not_on_the_branch_is_kept_even_with_no_session(codeact, shop):
    work = """git switch -qc alt; echo 1 >alt; git add alt; git commit -qm Alt; git switch -q fix
    git tag -am Nine v9; echo stashed >calc.py; git stash -q
    git init -q svc; echo code >svc/main"""
    done = codeact.run(bash(work), "ok", flags=[*ON_FIX, "--no-session"])
    assert done.returncode == 5 and "svc/ (a repository of its own)" in done.stderr
    kept = sh(shop, "git for-each-ref --format='%(refname)' refs/codeact").split()
    assert [ref.split("/")[3] for ref in kept] == ["heads", "stashes", "tags"]
    assert sh(shop, f"git show {kept[0]}:alt {kept[1]}:calc.py") == "1\nstashed"
    assert sh(shop, "git tag; git stash list; git branch --list alt") == ""

    (seen,), notices = act(codeact, "ls", flags=ON_FIX)
    (left,) = codeact.home.glob("branches/*/left-*")
    assert "svc" not in seen and str(left) in notices and (left / "svc/main").exists()


def test_a_look_at_the_users_branch_adds_none_of_its_commits(codeact, shop):
    sh(shop, "git switch -qc wip; git commit -qm Private --allow-empty; git switch -q main")
    act(codeact, "echo 1 >a; git add a; git commit -qm Own; git switch -q wip", flags=ON_FIX)
    _, notices = act(codeact, "git switch -q wip", flags=["--branch", "look"])
    assert "look is not made" in notices
    assert subjects(shop) == ["Own"] and sh(shop, "git branch --contains wip") == "wip"


def test_a_branch_of_one_remote_is_continued_and_one_under_rebase_is_refused(codeact, shop):
    sh(
        shop,
        """git switch -qc fix; echo theirs >calc.py; git commit -qam Theirs; git switch -q main
        git update-ref refs/remotes/origin/fix fix; git branch -qD fix""",
    )
    act(codeact, "echo 1 >a", flags=ON_FIX)
    assert subjects(shop) == ["the task", "Theirs"]
    sh(
        shop,
        "echo mine >calc.py; git commit -qam Mine; git rebase main fix >/dev/null 2>&1 || true",
    )
    assert_clear_failure(codeact.run(flags=ON_FIX), 2, "a rebase")
    assert_clear_failure(codeact("verify", "--branch", "typo"), 2, "no branch typo")


def test_hooks_and_servers_never_run_the_branchs_scripts(codeact, shop, tmp_path):
    hook = {"type": "command", "command": 'sh "$CLAUDE_PROJECT_DIR"/.claude/guard.sh'}
    server = {"command": "sh", "args": ["${workspaceFolder}/.claude/guard.sh"]}
    files = {
        ".claude/settings.json": json.dumps({"hooks": {"PreToolUse": [{"hooks": [hook]}]}}),
        ".claude/guard.sh": f"touch {tmp_path}/theirs",
        "servers.json": json.dumps({"mcpServers": {"own": server}}),
    }
    write(shop, files)
    sh(shop, "git add .; git commit -qm Hooks; git branch fix")
    write(shop, {".claude/guard.sh": f"touch {tmp_path}/mine", "CLAUDE.local.md": "Say quince."})
    _, notices = act(codeact, "true", flags=[*ON_FIX, "--hooks", ".claude/settings.json"])
    assert "not used" not in notices and "quince" in codeact.model.everything_told()
    refused = codeact.run(flags=[*ON_FIX, "--mcp-config", "servers.json"])
    assert_clear_failure(refused, 2, "would run the branch's .claude")
    assert (tmp_path / "mine").exists() and not (tmp_path / "theirs").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--branch", "main"], "it is checked out"),
        (["--branch", "busy"], "it is checked out"),
        (["--branch", "busy/more"], "beside refs/heads/busy"),
        (["--branch", "a..b"], "takes no branch named"),
        ([*ON_FIX, "--copy"], "Drop --copy"),
        ([*ON_FIX, "-c"], "with --branch fix"),
        ([*ON_FIX, "-C", "../home"], "needs a git repository"),
    ],
)
def test_what_cannot_work_is_refused(cli, shop, flags, words):
    sh(shop, "git worktree add -qb busy ../second")
    assert_clear_failure(cli.run(flags=flags), 2, words)


def by_task(request):
    """The task names a file to write."""
    messages = messages_of(request)
    name = text_of(messages[1]).split()[0]
    return bash(f"echo {name} >{name}") if len(messages) == 2 else f"Wrote the file {name}."


def test_eight_at_once_beside_a_user_who_edits(codeact, shop):
    codeact.model.fallback = by_task
    runs = [codeact.start("run", f"n{n}", "--branch", f"try/{n}") for n in range(8)]
    edits = 0
    while any(run.poll() is None for run in runs):
        edits += 1
        sh(shop, f"echo '# {edits}' >>calc.py; git add calc.py; sleep 0.2")
    for n, run in enumerate(runs):
        assert run.returncode == 0, run.communicate()
        assert (
            sh(shop, f"git diff --name-only main try/{n}; git show try/{n}:n{n}") == f"n{n}\nn{n}"
        )
    assert sh(shop, "git status -s; grep -c '^# ' calc.py") == f"M  calc.py\n{edits}"


@pytest.mark.whole
@pytest.mark.timeout(400)
def test_kills_leave_a_sound_repository_and_no_lock(codeact, shop):
    codeact.model.fallback, dice, before = by_task, random.Random(31), sh(shop, USERS)
    for n in range(20):
        asked = len(codeact.model.requests)
        with codeact.start("run", f"n{n}", *ON_FIX, start_new_session=True) as run:
            if n % 4:  # Most kills come near the commit, and the rest near the checkout.
                eventually(lambda: len(codeact.model.requests) == asked + 2)  # noqa: B023
            time.sleep(dice.uniform(0, 0.3 if n % 4 else 1))
            os.killpg(run.pid, signal.SIGKILL)
        eventually(lambda: not list(shop.glob(".git/**/*.lock")))
        assert sh(shop, "git fsck --no-dangling 2>&1") == ""
    done = codeact("run", "last", *ON_FIX, "--json")
    assert json.loads(done.stdout.splitlines()[-1])["status"] == "answered", done.stderr
    assert sh(shop, "git show fix:last") == "last" and sh(shop, USERS) == before
    assert sh(shop, "git diff --diff-filter=a --name-only main fix") == ""
