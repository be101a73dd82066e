"""What the sandbox does with git reaches the user's repository, and undo takes it back."""

import os

import pytest

from codeact_cli.git.private import InPlace
from codeact_cli.git.repository_change import carry_over, obstacle
from codeact_cli.workspace.objects import Objects
from codeact_cli.workspace.repository import GitError, Repository
from tests.git.conftest import PICTURE, START, sh

COMMIT = "echo 2 > app/a; git commit -qam 'Fix x'"
HISTORY = """git switch -qc side; echo side > lib/b; git commit -qam Side; git switch -q main
echo more > app/c; git add app; git commit -qm More; git tag -am One v1
git remote add origin ../nowhere; git update-ref refs/remotes/origin/main HEAD
git remote set-head origin main
for n in 1 2 3; do echo stash$n > app/a; git stash -qm $n; done"""
PRUNE = "git reflog expire --expire=now HEAD $(git for-each-ref --format='%(refname)' refs/heads)"
PRUNE += "; git gc -q --prune=now"
ACTIONS = {
    f"{COMMIT}; echo 3 > y; git add y; git commit -qm 'Add y'": "2 commits on main (Fix x, Add y)",
    "git switch -q side": "the switch to side",
    f"git switch -qc fix; {COMMIT}": "the switch to fix, 1 commit on fix (Fix x)",
    "echo 2 > app/a; git add app; git rm -q lib/b": "staged changes",
    "echo 2 > app/a; git stash -q": "the stash",
    "git stash pop -q": "the stash",
    "git stash drop -q stash@{1}": "the stash",
    "git stash drop -q stash@{2}": "the stash",
    "git stash clear": "the stash",
    "git merge -q side": "1 commit on main (Merge branch 'side')",
    "git rebase -q side": "1 commit on main (More)",
    "git cherry-pick side": "1 commit on main (Side)",
    "git commit -q --amend -m Other": "1 commit on main (Other)",
    "git reset -q --hard HEAD~": "the move of main",
    "git branch -qD side; git tag -d v1": "the removal of side, the removal of v1",
    "git branch -m side side/a": "the removal of side, the creation of side/a",
    "git tag -am Two v2": "the creation of v2",
    "git update-ref refs/remotes/origin/main side": "the move of origin/main",
    f"git switch -q --detach; {COMMIT}": "1 commit on HEAD (Fix x)",
    f"{COMMIT}; git gc -q": "1 commit on main (Fix x)",
}


@pytest.mark.parametrize("script", ACTIONS)
def test_a_change_is_made_undone_and_made_again(project, start, script):
    sh(project, HISTORY)
    before, session = sh(project, PICTURE), start(project)
    [change] = session.act(script)
    after = sh(project, PICTURE)
    assert after == session.run(PICTURE).replace("S 100644", "H 100644") != before
    assert sh(project, "git status -s") == session.run("git status -s")
    assert change.describe().endswith(ACTIONS[script])
    assert (session.take(), session.remarks()) == ([], "")
    for step, picture in ((change.reversed(), before), (change, after)):
        sh(project, PRUNE)
        session.carry_over(step)
        session.carry_over(step)
        assert sh(project, f"git fsck --no-dangling --no-reflogs; {PICTURE}") == picture


CLONE = f"git init -q ../o; (cd ../o; {START}; echo 0 > lib/b; git commit -qam Next"
CLONE += "; git config uploadpack.allowFilter true); git clone -q"
KINDS = {
    "reftable": f"git init -q --ref-format=reftable; {START}",
    "sha256": f"git init -q --object-format=sha256; {START}",
    "split index": f"git init -q; git config core.splitIndex true; {START}",
    "many files": f"git init -q; git config feature.manyFiles true; {START}; git status",
    "sparse index": f"git init -q; {START}; git sparse-checkout set --sparse-index app",
    "shallow": f"{CLONE} --depth 1 file://$PWD/../o .",
    "partial": f"{CLONE} --filter=blob:none --sparse file://$PWD/../o .\n"
    "git sparse-checkout set app",
    "alternates": f"{CLONE} --shared ../o .",
    "worktree": f"{CLONE} ../o ../main; git -C ../main worktree add -qb side ../w",
    "unborn": "git init -q; mkdir app; echo 1 > app/a; git add app",
}


@pytest.mark.parametrize("borrowing", ["direct", "copy"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_repository_takes_commits(tmp_path, start, kind, borrowing):
    (workspace := tmp_path / "w").mkdir()
    if kind == "reftable" and "ref-format" not in sh(tmp_path, "git init -h 2>&1 || true"):
        pytest.skip("this git has no reftable")
    sh(workspace, KINDS[kind])
    before, session = sh(workspace, PICTURE), start(workspace, borrowing=borrowing)
    assert session.run("git status -s 2>&1") == sh(workspace, "git status -s")
    changes = session.act(f"{COMMIT}; echo 3 > app/a; git stash -q")
    assert sh(workspace, "git show --format=%s --name-only; git status -s") == "Fix x\n\napp/a"
    sh(workspace, "git stash pop -q; git commit -qam Mine; git fsck")
    session.bring_in()
    assert session.run("git show -s --format=%s; git status -s; git stash list") == "Mine"
    sh(workspace, "git reset -q --hard HEAD~")
    session.undo(changes)
    assert (sh(workspace, PICTURE), session.remarks()) == (before, "")


def test_what_the_user_did_to_other_things_stays(project, start):
    session = start(project)
    session.run(f"{COMMIT}; echo 3 > app/a; git stash -qm model")
    [change] = session.take()
    sh(project, "echo 5 > app/a; git stash -qm user; echo mine > lib/b; git add lib; git tag mine")
    session.carry_over(change)
    look = "git diff --cached --name-only; git tag; git stash list --format=%gs"
    assert sh(project, look) == "lib/b\nmine\nOn main: user\nOn main: model"
    session.undo([change])
    assert sh(project, look) == "lib/b\nmine\nOn main: user"


@pytest.mark.parametrize(
    ("meanwhile", "reason"),
    [
        ("git commit -qm Mine --allow-empty", "main has moved on"),
        ("git switch -qc other", "HEAD has moved on"),
        ("echo mine > app/a; git add app", "the staged app/a has changed"),
        ("git bisect start", "under way"),
        ("touch .git/index.lock", "index.lock"),
        ("touch .git/refs/heads/main.lock", "main.lock"),
        ("ln -s ../../../outside .git/logs/other", "is a symlink"),
    ],
)
def test_a_clash_changes_nothing(project, start, meanwhile, reason):
    session = start(project)
    session.run(f"{COMMIT}; git tag v1")
    [change] = session.take()
    before = sh(project, f"{meanwhile} >/dev/null; {PICTURE}")
    with pytest.raises(GitError, match=reason):
        session.carry_over(change)
    assert sh(project, PICTURE) == before


@pytest.mark.parametrize("holder", ["refs/heads/x", "refs/tags/x", "refs/remotes/origin/x"])
def test_undo_leaves_commits_that_were_built_on(project, start, holder):
    session = start(project)
    changes = session.act(COMMIT) + session.act("git tag v1; git commit -qm Next --allow-empty")
    backwards = [change.reversed() for change in reversed(changes)]
    assert obstacle(backwards, project, session.objects) is None
    sh(project, f"git update-ref {holder} HEAD~")
    assert "x has been built on" in obstacle(backwards, project, session.objects)
    with pytest.raises(GitError, match="built on"):
        session.undo(changes)
    assert sh(project, "git log -1 --format=%s") == "Fix x"


class Killed(BaseException):
    pass


@pytest.mark.parametrize("then", ["finish", "undo"])
def test_a_kill_at_any_point_is_made_good(project, start, monkeypatch, then):
    sh(project, HISTORY)
    before, session = sh(project, PICTURE), start(project)
    script = f"git switch -qc fix; {COMMIT}; git branch -qD side; git stash drop -q stash@{{1}}"
    [change] = session.act(f"{script}; echo 4 > app/a; git stash -q")
    after, real, left = sh(project, PICTURE), Repository.git, [0]

    def dying(self, command, *arguments, **options):
        left[0] -= command in ("update-index", "update-ref", "symbolic-ref", "reflog")
        if left[0] == 0:
            left[0] = -1
            raise Killed
        return real(self, command, *arguments, **options)

    monkeypatch.setattr(Repository, "git", dying)
    for step, start_, end in ((change.reversed(), after, before), (change, before, after)):
        for calls in range(1, 8):
            left[0] = calls
            with pytest.raises(Killed):
                session.carry_over(step)
            session.carry_over(step if then == "finish" else step.reversed())
            assert sh(project, PICTURE) == (end if then == "finish" else start_)
            session.carry_over(step.reversed())
        session.carry_over(step)


@pytest.mark.parametrize(
    "making",
    [
        "git init -q new; cd new; echo 1 > a; git add a; git commit -qm First",
        "git init --object-format=sha256 new; cd new; echo 1 > a; git add a; git commit -m First",
        "git clone -q --depth 1 file://$ORIGIN new; cd new",
        "git -c protocol.file.allow=always submodule -q add $ORIGIN new; cd new",
    ],
)
def test_a_new_repository_comes_as_data_and_goes_with_undo(project, start, tmp_path, making):
    sh(tmp_path, "git init -q o; cd o; touch a; git add a; git commit -qm 0; echo 1 > a")
    sh(tmp_path / "o", "git commit -qam First")
    session = start(project, git_write=True)
    who = "export GIT_{AUTHOR,COMMITTER}_{NAME,EMAIL}=m"
    plant = "git config core.fsmonitor true; touch $(git rev-parse --git-dir)/hooks/pre-commit"
    changes = session.act(f"{who}; ORIGIN={tmp_path}/o; {making}; {plant}")
    assert changes[-1].describe() == "the new repository in new"
    assert "stay in the sandbox" in session.remarks()
    changes += session.act(f"{who}; cd new; echo 2 > a; git commit -qam Second")
    new = project / "new"
    assert sh(new, "git fsck; git log -2 --format=%s; git status -s") == "Second\nFirst"
    assert "fsmonitor" not in (new / ".git/config").read_text()
    assert not (new / ".git/hooks").exists()
    assert obstacle([c.reversed() for c in changes[::-1]], project, session.objects) is None
    session.undo(changes)
    assert not (new / ".git").exists()
    for change in changes:
        session.carry_over(change)
    assert sh(new, "git log -1 --format=%s; git status -s") == "Second"


NEW = "git init -qb main; git add .; git -c user.name=m -c user.email=m commit -qm First"


@pytest.mark.parametrize(
    "addition",
    [
        "git commit -qm Mine --allow-empty",
        "git commit -qm Mine --allow-empty; git reset -q HEAD~",
        "git remote add origin ../elsewhere",
        "echo 2 > a; git stash -q",
        "echo 2 > a; git add a",
        "mkdir .git/hooks; touch .git/hooks/pre-commit",
    ],
)
def test_a_new_repository_stays_once_the_user_has_added_to_it(tmp_path, start, addition):
    sh(tmp_path, "mkdir w; echo 1 > w/a")
    session = start(tmp_path / "w")
    changes = session.act(NEW)
    before = sh(session.workspace, f"{addition}; {PICTURE}")
    session.bring_in()
    assert session.run(PICTURE) == before
    with pytest.raises(GitError, match="work of yours"):
        session.undo(changes)
    assert sh(session.workspace, PICTURE) == before


def test_a_repository_that_the_sandbox_made_and_removed_is_gone(project, start):
    session = start(project)
    session.act(f"mkdir new; cd new; echo 1 > a; {NEW}")
    session.act(f"rm -rf new; mkdir new; cd new; echo 2 > a; {NEW}")
    session.act("true")
    assert sh(project / "new", "git show HEAD:a") == "2"
    changes = session.act("rm -rf new")
    assert not (project / "new/.git").exists()
    session.undo(changes)
    assert sh(project / "new", "git log --format=%s") == "First"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can write for another user")
def test_what_root_writes_belongs_to_the_folders_owner(project, start):
    sh(project, "chown -R 1234:1234 .")
    session = start(project)
    session.run(f"{COMMIT}; git switch -qc a/b; mkdir new; cd new; touch a; {NEW}")
    changes = session.take()
    for change in changes:
        session.carry_over(change)
    assert (len(changes), sh(project, "find . ! -user 1234 -o ! -group 1234")) == (2, "")
    session.undo(changes)
    assert sh(project, "find . ! -user 1234") == ""


def test_work_on_the_real_repository_is_noticed(project, tmp_path):
    (tmp_path / "objects").mkdir()
    objects, before = Objects(tmp_path / "objects"), sh(project, PICTURE)
    watched = InPlace(project / "app")
    assert watched.take(objects) == []
    sh(project, f"git switch -qc fix; {COMMIT}")
    assert not watched.is_quiet
    [change] = watched.take(objects)
    assert watched.take(objects) == []
    watched.close()
    carry_over(change.reversed(), project / "app", objects)
    assert sh(project, PICTURE) == before
