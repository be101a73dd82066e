import re

import pytest

from tests.sandbox.test_git import sh
from tests.scripted import bash

COMMIT = bash("echo 2 > a; git commit -qam one; echo 3 > a; git commit -qam two")


def commits_on_main(verb, done):
    """Commits that cross while the action still runs are reported in more than one line."""
    return sum(map(int, re.findall(rf"{verb} (\d+) commits? on main", done.stdout)))


@pytest.fixture
def git(codeact):
    sh(codeact.workspace, "git init -qb main; echo 1 | tee a b; git add .; git commit -qm start")
    return lambda script: sh(codeact.workspace, script)


@pytest.mark.parametrize("flag", ["--git-commit", "--git-write"])
def test_undo_takes_back_the_turns_commits_and_redo_returns_them(codeact, git, flag):
    codeact.run(COMMIT, "ok", flags=[flag])
    git("echo staged > b; git add b")
    assert commits_on_main("Took back", codeact("undo")) == 2
    assert git("git log --format=%s; git status --short") == "start\nM  b"
    codeact("redo")
    assert git("git log --format=%s; git status --short") == "two\none\nstart\nM  b"


@pytest.mark.parametrize("building", ["git commit -qm mine --allow-empty", "git branch other"])
def test_commits_that_something_was_built_on_are_named_and_left(codeact, git, building):
    codeact.run(COMMIT, "ok", flags=["--git-commit"])
    before = git(f"{building}; git rev-parse HEAD")
    done = codeact("undo")
    assert (done.returncode, commits_on_main("Left", done)) == (5, 2)
    assert git("git rev-parse HEAD; cat a") == f"{before}\n1"


def test_a_new_branch_goes_back_to_its_fork_and_the_users_commit_stays(codeact, git):
    def meanwhile(_):
        git("git commit -qm mine --allow-empty")
        return bash("git switch -qc work; git commit -qm model --allow-empty")

    codeact.run(bash("true"), meanwhile, "ok", flags=["--git-commit"])
    codeact("undo")
    assert git("git log --format=%s") == "mine\nstart"
