"""What the sandbox's git sees, and what of its work is held back."""

import shutil
import sys

import pytest

from codeact_cli.git.settings import for_new_repositories
from tests.git.conftest import PICTURE, sh

COMMIT = "echo 2 > app/a; git commit -qam Fix"
CONFLICT = """git switch -qc side; echo side > app/a; git commit -qam Side; git switch -q main
echo main > app/a; git commit -qam Main"""


def test_what_does_not_last_is_no_change(project, start):
    sh(project, f"{CONFLICT}; touch new; git add -N new")
    session = start(project)
    script = """touch app/a; git status; git rm -q --cached new
        echo 2 > app/a; git stash; git stash pop
        git restore .; git bisect start main main~; git bisect reset; git blame app/a; git gc -q"""
    assert (session.act(script), session.remarks()) == ([], "")


@pytest.mark.skipif(sys.platform != "linux", reason="it takes inotify")
def test_it_is_quiet_until_either_side_changes(project, start):
    session = start(project)
    for side in (session.copy, project):
        session.act("true")
        assert session.git.is_quiet
        sh(side, "git commit -qm Next --allow-empty")
        assert not session.git.is_quiet
        session.bring_in()
        assert not session.git.is_quiet or side == project
        session.act("true")


def test_an_edit_in_the_same_second_is_seen_on_both_sides(project, start):
    sh(project, "echo 2 > app/a; git config core.trustctime no")
    sh(project, "touch -d @1000000000 app/a; git add app; touch -d @1000000000 .git/index")
    sh(project, "echo 3 > app/a; touch -d @1000000000 app/a")
    session = start(project)
    assert session.run("git --no-optional-locks status -s") == "MM app/a"
    session.act("echo 2 > lib/b; git add lib")
    assert sh(project, "git status -s app") == "MM app/a"


def test_status_reads_no_file_again(project, start):
    sh(project, "touch -d @1000000000 app/* lib/*; git status")
    assert start(project).run("git diff-files --name-only") == ""


def test_the_users_work_comes_in_around_the_sandboxs(project, start):
    session = start(project)
    session.run("git switch -qc mine; git commit -qm Refused --allow-empty; git switch -q main")
    sh(project, f"git switch -qc theirs; {COMMIT}; echo 3 > lib/b; git add lib; git tag v1")
    sh(project, "git remote add origin https://example.com/a.git")
    session.bring_in()
    look = "git status -sb; git log -1 --format=%s v1; git remote"
    assert session.run(look) == sh(project, look)
    assert [change.describe() for change in session.take()] == ["1 commit on mine (Refused)"]


def test_when_both_commit_the_sandbox_keeps_its_own_and_can_catch_up(project, start):
    session = start(project)
    session.act("true")
    session.run(COMMIT)
    theirs = sh(project, "echo 2 | tee app/a > lib/b; git commit -qm Mine lib; git rev-parse HEAD")
    session.bring_in()
    assert session.run("git log --format=%s; git diff --cached") == "Fix\nStart"
    assert theirs in session.remarks()
    session.run(f"git restore lib; git rebase -q {theirs}")
    session.act("true")
    assert sh(project, "git log --format=%s; git status -s") == "Fix\nMine\nStart"


def test_an_operation_under_way_is_left_alone_and_taken_when_it_ends(project, start):
    sh(project, CONFLICT)
    session = start(project)
    assert session.act("git rebase side || true") == []
    assert "under way" in session.remarks()
    sh(project, "git branch later")
    assert (session.act("git rev-parse later"), session.remarks()) == ([], "")
    session.act("echo both > app/a; git add app; git rebase --continue")
    assert sh(project, "git log --format=%s; git status -s") == "Main\nSide\nStart"


@pytest.mark.parametrize("operation", ["merge", "rebase", "cherry-pick"])
@pytest.mark.parametrize("is_late", [False, True])
def test_the_model_finishes_the_users_operation(project, start, operation, is_late):
    sh(project, CONFLICT)
    session = start(project) if is_late else None
    before = sh(project, f"git {operation} side >/dev/null || true; {PICTURE}")
    session = session or start(project)
    changes = session.act("git status -s; echo both > app/a; git add app")
    assert (session.printed, sh(project, "git status -s")) == ("UU app/a", "M  app/a")
    changes += session.act(f"git {operation} --continue")
    assert sh(project, "git status") == "On branch main\nnothing to commit, working tree clean"
    session.undo(changes)
    assert sh(project, PICTURE) == before
    sh(project, f"git add app; git {operation} --continue")


def test_hidden_files_are_no_change_and_stay_in_commits(project, start):
    sh(project, "echo mine > .env.test")
    session = start(project)
    session.act("git status -s; echo own > .env.test; echo 2 > app/a; git add -A; git commit -qm a")
    assert session.printed == ""
    assert sh(project, "git show --format= --name-only; git status -s") == "app/a\n M .env.test"


@pytest.mark.parametrize(
    "staging",
    [
        "echo own > .env; git add -f .env",
        "git update-index --force-remove .env.test",
        "git update-index --no-skip-worktree .env.test; git add -A",
    ],
)
def test_the_sandbox_cannot_stage_or_commit_a_hidden_file(project, start, staging):
    before, session = sh(project, PICTURE), start(project)
    assert session.act(staging) == []
    assert "stays in the sandbox" in session.remarks()
    assert session.act("git commit -qm Secret") == []
    assert "a new commit changes .env" in session.remarks()
    assert sh(project, PICTURE) == before
    session.act("git reset -q HEAD~")
    assert len(session.act(COMMIT)) == 1


def test_the_users_own_commits_to_a_hidden_file_can_be_rebased(project, start):
    sh(project, "git branch side; echo 2 > .env.test; git commit -qam Env; git switch -q side")
    sh(project, f"{COMMIT}; git switch -q main")
    start(project).act("git rebase -q side")
    assert sh(project, "git log --format=%s; git status -s") == "Env\nFix\nStart"


def test_a_file_that_is_hidden_late_or_shown_again(project, start):
    session = start(project)
    was_absent, session.is_absent = session.is_absent, lambda p: p in ("lib/b", ".env.test")
    (session.copy / "lib/b").unlink()
    session.bring_in(absent_changed=True)
    session.act(COMMIT)
    assert sh(project, "git show --format= --name-only; git ls-files -t lib") == "app/a\nH lib/b"
    session.is_absent = was_absent
    session.bring_in(absent_changed=True)
    assert session.run("echo 2 > lib/b; git status -s") == "M lib/b"


def test_a_subfolder_commits_only_its_own_files(project, start):
    sh(project, "git switch -qc far; echo 2 > lib/b; git commit -qam Far; git switch -q main")
    session = start(project / "app")
    changes = session.act("git status -s; echo 2 > a; git add -A; git commit -qm Fix; git blame a")
    assert sh(project, "git show --format= --name-only; git status -s") == "app/a"
    before = sh(project, PICTURE)
    assert session.act("git switch -q far") == []
    assert "lib/b, outside the workspace" in session.remarks()
    assert session.act("git switch -q main") == []
    assert session.act("touch ../new; git add ../new; git commit -qm Outside") == []
    assert sh(project, f"{PICTURE}; git status -s") == before
    session.undo(changes)
    assert sh(project, "git log --format=%s") == "Start"


def test_a_subfolder_can_stash_and_rebase_and_has_the_rules_above_it(project, start):
    sh(project, "echo '*.log' > .gitignore; git add .; git commit -qm Rules; git switch -qc side")
    sh(project, "touch app/side; git add .; git commit -qm Side; git switch -q main")
    sh(project, "echo mine > lib/b")
    script = """touch x.log; echo 2 > a; git stash -qu; git stash pop -q; git add -A
        git commit -qm Fix; git rebase -q side"""
    start(project / "app").act(script)
    look = "git log --format=%s; git show --format= --name-only; git status -s"
    assert sh(project, look) == "Fix\nSide\nRules\nStart\napp/a\n M lib/b"


@pytest.mark.parametrize("workspace", ["top", "top/project"])
def test_a_submodule_takes_commits(project, start, tmp_path, workspace):
    sh(tmp_path, "git init -q top; cd top; git submodule -q add ../project; git commit -qm Top")
    session = start(tmp_path / workspace)
    session.act(f"git status -s; cd project || true; {COMMIT}")
    assert session.printed == ""
    assert sh(tmp_path / "top/project", "git log -1 --format=%s; git status -s") == "Fix"
    if workspace == "top":
        session.act("git commit -qam Bump; git submodule update")
        assert sh(tmp_path / "top", "git log -1 --format=%s; git status -s") == "Bump"


def test_a_branch_that_another_worktree_has_is_refused(project, start):
    sh(project, "git worktree add -qb busy ../other")
    session = start(project)
    assert "busy" in session.run("! git switch busy 2>&1")
    sh(project, "git worktree remove ../other")
    session.act("git switch -q busy")
    assert sh(project, "git branch --show-current") == "busy"


def test_no_login_reaches_the_sandbox(project, start):
    sh(
        project,
        """git remote add origin https://me:made-up@example.com/a.git
        git remote add other 'https://example.com/a.git?token=made-up'
        git config submodule.s.url https://made-up@example.com/s.git
        git config branch.main.remote https://me:made-up@example.com/a.git
        git config --global http.extraHeader 'Authorization: made-up'
        git config --global url.https://made-up@example.com/.insteadOf https://example.com/
        git config alias.up '!curl -H "Token: made-up"'; git config credential.helper made-up
        git config --global alias.st 'status -s "app"'; echo made-up > .git/FETCH_HEAD
        git update-ref -m 'pull https://made-up@example.com' refs/heads/x HEAD""",
    )
    session = start(project)
    assert session.run("git st; git remote get-url origin") == "https://example.com/a.git"
    assert session.run("grep -r made-up .git || true") == ""
    assert "Ann Lée" in for_new_repositories()[0]
    assert "made-up" not in for_new_repositories()[0]


def test_commits_are_those_that_the_users_git_would_make(project, start, tmp_path):
    sh(
        project,
        f"""git config --global core.autocrlf true; git config commit.gpgSign true
        git config --global core.excludesFile {tmp_path}/ignored; echo '*.mine' > ../ignored
        mkdir -p ../settings/git; echo '*.raw -text' > ../settings/git/attributes
        printf '#!/bin/sh\\necho hooked >> $1' > .git/hooks/commit-msg; chmod +x .git/hooks/*""",
    )
    start(project).act(
        "cd app; printf 'a\\r\\n' | tee a x.mine x.raw; git add .; git commit -m Fix"
    )
    assert sh(project, "git log -1 --format='%an %s'") == "Ann Lée Fix hooked"
    assert sh(project, "git ls-tree --format='%(objectsize) %(path)' HEAD:app").split("\n") == [
        *("2 a", "0 empty", "3 x.raw")
    ]


def test_a_required_filter_is_never_passed_over(project, start):
    sh(project, "git config filter.crypt.required true; echo '*.key filter=crypt' > .gitattributes")
    assert "crypt" in start(project).run("echo 1 > a.key; ! git add a.key 2>&1")


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="it takes git-lfs")
@pytest.mark.parametrize("borrowing", ["direct", "copy"])
def test_lfs_files_stay_pointers_and_their_contents_arrive(project, start, borrowing):
    sh(
        project,
        "git lfs install; git lfs track '*.bin'; echo old > a.bin; git add .; git commit -m a",
    )
    session = start(project, borrowing=borrowing)
    session.act("rm a.bin; git restore .; cat a.bin; echo new > b.bin; git add .; git commit -qm b")
    assert session.printed == "old"
    assert sh(project, "git show HEAD:b.bin").startswith("version ")
    assert sh(project, "rm b.bin; git restore .; cat b.bin; git status -s") == "new"
    assert session.remarks() == ""


PLANT = "git config core.pager less; git config user.name Bo; echo true > .git/hooks/pre-push"
SETTINGS = "git config --local -l | sort; ls .git/hooks"


def test_hooks_and_settings_need_git_write(project, start):
    before, session = sh(project, SETTINGS), start(project)
    session.act(f"{PLANT}; {COMMIT}")
    assert "--git-write" in session.remarks()
    session.act("git tag v1")
    assert (sh(project, SETTINGS), session.remarks()) == (before, "")


def test_git_write_carries_them_over_and_keeps_logins(project, start):
    url = "https://me:made-up@example.com/a.git"
    before = sh(project, f"git remote add origin {url}; {SETTINGS}")
    session = start(project, git_write=True)
    changes = session.act(f"{PLANT}; git remote set-url origin https://example.com/b.git")
    changes += session.act("git config core.pager more")
    look = "git config core.pager; git config user.name; git remote get-url origin"
    assert sh(project, f"{look}; cat .git/hooks/pre-push").split() == ["more", "Bo", url, "true"]
    session.undo(changes)
    assert sh(project, SETTINGS) == before


@pytest.mark.parametrize(
    "damage",
    [
        "echo nonsense > .git/refs/heads/main",
        f"echo {'1' * 40} > .git/refs/heads/main",
        "echo nonsense > .git/index",
        "echo nonsense > .git/HEAD",
        "echo nonsense > .git/packed-refs",
        "echo '[' > .git/config",
        "touch .git/index.lock",
        "ln -sf $USERS/index .git/index",
        "rm -rf .git",
        "rm -rf .git; git init -q",
        "rm -rf .git; ln -s $USERS .git",
        "rm -rf .git/refs; ln -s $USERS/refs .git/refs",
        "rm .git/packed-refs; mkfifo .git/packed-refs",
        "echo no | git hash-object -wt commit --stdin --literally > .git/refs/heads/main",
    ],
)
def test_a_damaged_private_repository_harms_nothing(project, start, damage):
    before, session = sh(project, PICTURE), start(project)
    session.run(f"USERS={project}/.git; {damage}")
    assert session.take() == session.take() == []
    assert session.remarks()
    session.bring_in()
    session.git.reset([], session.objects)
    assert sh(project, PICTURE) == before
    assert len(session.act(COMMIT)) == 1


def test_the_host_runs_nothing_that_a_repository_names(project, start, tmp_path):
    (program := tmp_path / "program").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    program.chmod(0o755)
    hooks = "reference-transaction post-index-change"
    plant = f"git config core.fsmonitor {program}"
    plant += f"; for name in {hooks}; do cp {program} .git/hooks/$name; done"
    session = start(project, git_write=True)
    session.undo(session.act(f"{COMMIT}; {plant}"))
    assert not (tmp_path / "ran").exists()


def test_waiting_changes_build_on_one_another_and_outlast_the_copy(project, start):
    before, session, waiting = sh(project, PICTURE), start(project), []
    new = "git init -q new; git -C new -c user.name=m -c user.email=m commit -qm New --allow-empty"
    for script in (COMMIT, "git switch -qc fix; echo 3 > app/a; git stash -q", new):
        session.run(script)
        session.git.bring_in({""})
        waiting += session.take()
        session.git.settle(waiting[-1])
    picture = session.run(f"{PICTURE}; git -C new log")
    session.run("git tag dropped")
    session.git.reset(waiting, session.objects)
    assert (session.run(f"{PICTURE}; git -C new log"), session.take()) == (picture, [])
    assert (len(waiting), sh(project, PICTURE)) == (3, before)
    session.git.reset([*waiting, *(change.reversed() for change in waiting[::-1])], session.objects)
    assert session.run(f"{PICTURE}; ls -A new").replace("S 100644", "H 100644") == before
    for change in waiting:
        session.carry_over(change)
    assert sh(project, f"{PICTURE}; git -C new log") == picture.replace("S 100644", "H 100644")


def test_only_objects_are_mounted(project, start, tmp_path):
    sh(tmp_path, "git clone -q --shared project w; mkdir -p w/.git/lfs/objects private")
    sh(tmp_path, "echo $PWD/private >> w/.git/objects/info/alternates")
    session = start(tmp_path / "w", borrowing="mount")
    mounted = {str(folder.relative_to(tmp_path)): place for folder, place in session.mounts}
    borrowed = session.run("cat .git/objects/info/alternates").split()
    assert borrowed == [mounted.pop("w/.git/objects"), mounted.pop("project/.git/objects")]
    assert mounted == {
        "w/.git/lfs/objects": borrowed[0].replace("objects", "lfs/objects"),
        "session0/own/empty": f"{borrowed[0]}/info",
    }
