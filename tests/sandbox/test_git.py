"""git in the sandbox, through the real command. tests/git/ has the details, with no sandbox."""

import os
import shutil
import subprocess
from unittest import mock

import pytest

from codeact_cli.core.questions import Decision, User
from codeact_cli.core.records import Action
from codeact_cli.session.configuring import config_for
from codeact_cli.session.runtime import Runtime
from codeact_cli.workspace import repository as repositories
from tests.conftest import skip_unless_in_ci
from tests.harness import eventually, of_type
from tests.scripted import bash

# All that undo has to put back.
PICTURE = """git symbolic-ref HEAD; git for-each-ref; git ls-files -s; git status -s
git stash list --format='%H %gs'; cat app/a lib/b"""
# It changes each of those.
WORK = """echo 2 > app/a; git commit -qam Second; git tag v1; git switch -qc fix
echo 3 > app/a; git stash -q; echo 4 > lib/b; git add lib/b"""


def sh(folder, script):
    identity = 'git() { command git -c user.name=U -c user.email=u@example.com "$@"; }'
    command = ["bash", "-ec", f"{identity}\n{script}"]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def act(codeact, *scripts, flags=()):
    """Run each script as an action, which must succeed. Return the outputs and the notices."""
    steps = [bash(f"(set -e\n{each}\n)") if isinstance(each, str) else each for each in scripts]
    events = codeact.events(*steps, "ok", flags=flags)
    seen = of_type(events, "observation")
    assert [each["status"] for each in seen] == ["ok"] * len(scripts), seen or events
    notices = "\n".join(each["text"] for each in of_type(events, "notice"))
    return [each["output"].strip() for each in seen], notices


def succeeds(done):
    assert done.returncode == 0, done.stderr


@pytest.fixture(autouse=True)
def settings(cli, tmp_path, monkeypatch):
    """The user's own, for codeact and for the test's git alike."""
    (ignored := tmp_path / "ignored").write_text("*.mine\n")
    (file := tmp_path / "gitconfig").write_text(
        f"[user]\nname = Ann Lée\nemail = ann@example.com\n[core]\nexcludesFile = {ignored}\n"
    )
    for name, value in {"GIT_CONFIG_GLOBAL": str(file), "GIT_CONFIG_NOSYSTEM": "1"}.items():
        monkeypatch.setenv(name, value)
        cli.environment[name] = value
    return file


@pytest.fixture
def project(cli):
    sh(
        cli.workspace,
        """git init -qb main; mkdir app lib private; echo private/ > .codeactignore
        echo 1 | tee app/a lib/b; echo sample | tee .env.test app/.env private/key
        git add .; git commit -qm Start; echo hunter2 | tee .env .env.test""",
    )
    return cli.workspace


@pytest.fixture
def backend(request, cli):
    """`e2b` stands for those whose workspace is not mounted."""
    if request.param == "e2b":
        cli.environment.update(request.getfixturevalue("stand_ins")("e2b").environment)
    else:
        request.getfixturevalue("engine" if request.param == "docker" else "bubblewrap")
    cli.environment["CODEACT_SANDBOX"] = request.param


def on(*names):
    return pytest.mark.parametrize("backend", names, indirect=True)


@on("docker", "bubblewrap", "e2b")
def test_all_of_git_works(cli, backend, project):
    stash = "echo 2 > app/a; git stash -q; cat app/a; git stash pop -q; git status -s"
    branch = """git commit -qam A2; git switch -qc side main^
    for n in 2 3 4; do echo $n > lib/b; git commit -qam B$n; done
    git rebase -q main; git log --format=%s"""
    bisect = """git bisect start side main >/dev/null
    git bisect run grep -q '[12]' lib/b >/dev/null; git log -1 --format=%s bisect/bad
    git bisect reset 2>/dev/null"""
    pick = """git switch -q main; git cherry-pick -x side~2 >/dev/null
    git merge -q -X theirs side >/dev/null; git blame -p lib/b | grep -E '^(author|summary) '"""
    outputs, notices = act(cli, stash, branch, bisect, pick, flags=["--git-commit"])
    assert [output.split("\n") for output in outputs] == [
        ["1", " M app/a"],
        ["B4", "B3", "B2", "A2", "Start"],
        ["B3"],
        ["author Ann Lée", "summary B4"],
    ]
    assert "repository" not in notices
    assert sh(project, "git log --first-parent --format=%s").split("\n") == [
        "Merge branch 'side'",
        "B2",
        "A2",
        "Start",
    ]
    # The hidden files are as they were, in the commits and on the disk.
    assert sh(project, "git diff --name-only main~3 main").split() == ["app/a", "lib/b"]
    assert sh(project, "git fsck --no-dangling; git status -s") == "M .env.test\n?? .env"
    assert "hunter2" not in cli.model.everything_told()


LAYOUTS = {
    "subfolder": ("", "work/app", "a"),
    "worktree": ("git worktree add -qb side ../tree", "tree", "app/a"),
    "subfolder of a worktree": ("git worktree add -qb side ../tree", "tree/app", "a"),
    "submodule": (
        "git init -q ../top; cd ../top; git -c protocol.file.allow=always submodule -q add ../work",
        "top/work",
        "app/a",
    ),
}


@on("docker", "bubblewrap")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_in_any_layout_commits_are_kept_and_undone(cli, backend, project, layout):
    making, folder, file = LAYOUTS[layout]
    sh(project, making)
    cli.workspace = workspace = project.parent / folder
    picture = "git symbolic-ref HEAD; git for-each-ref; git status -s"
    before, dirty = sh(workspace, picture), sh(workspace, "git status -s")
    script = f"""echo 2 >> {file}; git stash -q; git stash pop -q; git status -s
    git blame -s $PWD/{file} | cut -d' ' -f3; touch new x.mine
    git switch -qc fix; git add -A; git commit -qm Fix; git tag v1; git status -s"""
    assert act(cli, script, flags=["--git-commit"])[0] == [f"M {file}\n1\n2"]
    assert sh(workspace, "git log -1 --format='%s %an %D'") == "Fix Ann Lée HEAD -> fix, tag: v1"
    assert len(sh(workspace, "git show --format= --name-only").split()) == 2
    assert sh(workspace, "git fsck --no-dangling; git status -s") == dirty
    succeeds(cli("undo"))
    assert sh(workspace, picture) == before


@on("docker", "e2b")
def test_a_submodule_in_the_workspace_takes_commits(cli, backend, project):
    sh(project, LAYOUTS["submodule"][0] + "; git commit -qm Top")
    cli.workspace = top = project.parent / "top"
    script = "echo 2 > work/app/a; git -C work commit -qam Inner; git commit -qam Outer"
    act(cli, script, flags=["--git-commit"])
    assert sh(top, "git -C work log -1 --format=%s; git log -1 --format=%s") == "Inner\nOuter"
    assert sh(top, "git status -s") == ""


def test_a_subfolder_shows_the_history_around_it_unless_told_not_to(codeact, project):
    codeact.workspace = project / "app"
    outputs, notices = act(codeact, "git log --format=%s; ls ..")
    assert (outputs, "--no-outer-git" in notices) == (["Start\napp"], True)
    codeact.run(bash("git log"), "ok", flags=["--no-outer-git"])
    assert "not a git repository" in codeact.model.last_told()


def test_a_repository_outside_is_shown_only_if_it_is_the_workspaces_own(project, monkeypatch):
    (untracked := project / "notes").mkdir()
    (other := project.parent / "other").mkdir()
    sh(project, "git worktree add -q ../tree")
    for target in (".git", ".git/worktrees/tree"):
        (other / ".git").write_text(f"gitdir: {project / target}\n")
        assert repositories.find(other) is None
    assert repositories.find(untracked) is None
    assert repositories.find(project / "app").top == project
    monkeypatch.setenv("HOME", str(project))
    assert repositories.find(project / "app") is None


def test_without_permission_both_are_told_of_what_lasts(codeact, project):
    passing = "echo 2 > app/a; git stash -q; git stash pop -q; git status -s"
    outputs, notices = act(codeact, passing, "git commit -qam Second", "git log -1 --format=%s")
    assert (outputs[0], outputs[2]) == ("M app/a", "Second")
    assert ("--git-commit" in outputs[1], notices.count("--git-commit")) == (True, 1)
    assert sh(project, "git log --all --format=%s; git diff --name-only -- app") == "Start\napp/a"


@pytest.mark.parametrize(("answer", "questions"), [("no", 2), ("yes", 2), ("always", 1)])
async def test_the_user_is_asked_once(codeact, project, answer, questions):
    class Asked(User):
        async def ask(self, question):
            asked.append(sh(project, "git rev-list --count HEAD"))
            return Decision(answer)

    asked = []
    for _ in range(2):
        with mock.patch.dict(os.environ, codeact.environment):
            config = config_for({"workspace": project})
            async with Runtime().open(config, Asked(), lambda _: None) as session:
                before = len(asked)
                looking = "git status; git log; git branch a; git branch -d a"
                await session.execute(Action("bash", looking))
                assert len(asked) == before
                for _ in range(2):
                    await session.execute(Action("bash", "git commit -qm More --allow-empty"))
    assert (len(asked), asked[0]) == (questions, "1")
    assert sh(project, "git rev-list --count HEAD") == ("1" if answer == "no" else "5")


def test_an_operation_is_remarked_on_only_if_the_action_leaves_it_unfinished(codeact, project):
    passing = "git bisect start; touch .git/index.lock; sleep 1; rm .git/index.lock; sleep 1"
    scripts = f"({passing}; git bisect reset) &>/dev/null", "git bisect start >/dev/null"
    outputs, _ = act(codeact, *scripts, flags=["--git-commit"])
    assert (outputs[0], "bisect is under way" in outputs[1]) == ("", True)


def test_hooks_and_settings_need_git_write(codeact, project):
    script = "git config core.pager less; echo true > .git/hooks/pre-push"
    look = "cat .git/config; ls .git/hooks"
    before = sh(project, look)
    outputs, notices = act(codeact, script, flags=["--git-commit"])
    assert ("--git-write" in outputs[0], "--git-write" in notices) == (True, True)
    assert sh(project, look) == before
    act(codeact, f"{script}; git commit -qm Second --allow-empty", flags=["--git-write"])
    kept = "git config core.pager; cat .git/hooks/pre-push; git log -1 --format=%s"
    assert sh(project, kept) == "less\ntrue\nSecond"
    succeeds(codeact("undo"))
    assert sh(project, look) == before


def test_a_commit_ends_the_users_merge_and_hooks_run_only_inside(codeact, project):
    sh(
        project,
        f"""git switch -qc side; echo side > app/a; git commit -qm side app; git switch -q main
        echo main > app/a; git commit -qm main app; git merge side || true
        printf '#!/bin/sh\\ntouch {project.parent}/ran inside.mine || true\\n' > hook; chmod +x hook
        for name in reference-transaction post-index-change; do cp hook .git/hooks/$name; done""",
    )
    act(codeact, "echo both > app/a; git add app/a; git commit --no-edit", flags=["--git-commit"])
    assert ((project / "inside.mine").exists(), (project.parent / "ran").exists()) == (True, False)
    assert len(sh(project, "git log -1 --format=%p").split()) == 2
    assert not (project / ".git/MERGE_HEAD").exists()


def test_the_host_writes_through_no_symlink(codeact, project):
    (outside := project.parent / "outside").write_text("")
    sh(project, f"ln -sf {outside} .git/logs/refs/heads/main")
    act(codeact, "git commit -qm Second --allow-empty", flags=["--git-commit"])
    assert outside.read_text() == ""


@on("docker", "e2b")
def test_undo_and_redo_cover_head_the_index_refs_and_the_stash(cli, backend, project):
    sh(project, "echo 0 > lib/b; git stash -q -- lib; git branch old")
    before = sh(project, PICTURE)
    act(cli, WORK, "git branch -D old; git stash drop stash@{1}", flags=["--git-commit"])
    after = sh(project, PICTURE)
    state = "git branch --format='%(refname:short)'; git tag; git stash list --format=%gs"
    assert sh(project, f"{state} | cut -d: -f1") == "fix\nmain\nv1\nWIP on fix"
    assert sh(project, "git diff --cached --name-only") == "lib/b"
    for move, expected in (("undo", before), ("redo", after)):
        succeeds(cli(move))
        assert sh(project, f"git fsck --no-dangling; {PICTURE}") == expected


@pytest.mark.whole
def test_undo_puts_the_repository_back_after_a_kill(codeact, project):
    before = sh(project, PICTURE)
    codeact.model.script = [bash(f"{WORK}; sleep 100")]
    with codeact.start("run", "task", "--git-commit") as process:
        try:
            staged = "git diff --cached --name-only; cat lib/b"
            eventually(lambda: sh(project, staged) == "lib/b\n4")
        finally:
            process.kill()
    succeeds(codeact("undo"))
    assert sh(project, f"git fsck --no-dangling; {PICTURE}") == before


@on("docker", "e2b")
def test_under_copy_commits_wait_for_an_apply(cli, backend, project):
    before = sh(project, PICTURE)
    act(cli, WORK, flags=["--copy", "--git-commit"])
    more = "git status -s; git commit -qm Third; git stash list --format=%gd; git log --format=%s"
    outputs, _ = act(cli, more, flags=["-c", "--git-commit"])
    assert outputs == ["M  lib/b\nstash@{0}\nThird\nSecond\nStart"]
    assert sh(project, PICTURE) == before
    succeeds(cli("apply"))
    history = "git log --format=%s%d; git stash list --format=%gd; git status -s -- app lib"
    assert sh(project, history) == "Third (HEAD -> fix)\nSecond (tag: v1, main)\nStart\nstash@{0}"
    succeeds(cli("undo", "--to", 1))
    succeeds(cli("apply"))
    assert sh(project, PICTURE) == before


@on("docker", "e2b")
def test_the_users_commit_in_mid_session_is_there_at_the_next_action(cli, backend, project):
    def commit(_):
        sh(project, "echo mine > app/a; git commit -qm Mine app/a")
        return bash("git status -s; git commit -qm Theirs --allow-empty")

    assert act(cli, "git status -s", commit, flags=["--git-commit"])[0] == ["", ""]
    assert sh(project, "git log --format=%s").split() == ["Theirs", "Mine", "Start"]
    succeeds(cli("undo"))
    assert sh(project, "git log --format=%s; cat app/a").split() == ["Mine", "Start", "mine"]


@on("docker", "bubblewrap")
def test_commits_are_those_that_the_users_git_would_make(cli, backend, project):
    if not shutil.which("git-lfs"):
        skip_unless_in_ci("git-lfs is not installed")
    sh(
        project,
        r"""git lfs install; git lfs track '*.bin'; git config --global core.autocrlf true
        seq 1000 | tee old.bin > kept.bin; echo 0 >> kept.bin; printf 'a\r\nb\r\n' > list
        git add .gitattributes *.bin list 2>&1; git commit -qm Data; touch -d 2001-01-01 kept.bin
        git config --global commit.gpgsign true; git config --global tag.gpgsign true""",
    )
    script = r"""rm old.bin; git restore old.bin; wc -l < old.bin
    seq 2000 > new.bin; printf 'a\r\nc\r\n' > list; git add -A 2>/dev/null
    git commit -qm More; git tag -am One v1"""
    assert act(cli, script, flags=["--git-commit"])[0] == ["1000"]
    assert sh(project, "git diff --name-only v1^ v1").split() == ["list", "new.bin"]
    assert sh(project, "git cat-file blob v1:list | tr '\\r' R") == "a\nc"
    assert "oid sha256:" in sh(project, "git cat-file blob v1:new.bin")
    assert sh(project, "rm new.bin; git restore new.bin; cat old.bin new.bin | wc -l") == "3000"


@on("docker", "e2b")
def test_a_new_repository_comes_without_its_hooks_and_settings(cli, backend):
    script = """git init -qb main made; cd made; touch f; git add f; git commit -qm First
    git config core.fsmonitor 'touch ran'; echo 'touch ran' > .git/hooks/pre-commit"""
    outputs, notices = act(cli, script, flags=["--git-write"])
    assert ("hooks and settings" in outputs[0], "hooks and settings" in notices) == (True, True)
    made = cli.workspace / "made"
    assert sh(made, "! grep -r 'touch ran' .git; git status -s; git log --format='%s %an'") == (
        "First Ann Lée"
    )
    succeeds(cli("undo"))
    assert os.listdir(cli.workspace) == []


@pytest.mark.parametrize(
    ("backend", "modes"),
    [("docker", "go+r"), ("docker", "go="), ("bubblewrap", "go+r")],
    indirect=["backend"],
)
def test_what_root_makes_belongs_to_the_folders_owner(cli, backend, project, modes):
    if os.getuid():
        pytest.skip("only root can work in another user's folder")
    sh(project, f"chown -R 4321:4321 .; chmod -R {modes} .; chmod 750 .")
    script = f"mkdir -p d/e; touch d/e/f; ln -s f d/e/link; git add d; {WORK}"
    act(cli, script, flags=["--git-commit"])
    strays = "find . ! -uid 4321 -o ! -gid 4321"
    assert sh(project, f"cat .git/HEAD app/a; ls d/e; {strays}").split("\n") == [
        "ref: refs/heads/fix",
        "2",
        "f",
        "link",
    ]
    succeeds(cli("undo"))
    assert sh(project, f"cat .git/HEAD app/a; {strays}") == "ref: refs/heads/main\n1"
