"""Workspaces that ignore case, in which `.ENV` is `.env`."""

import contextlib
import os

import pytest

from codeact_cli.core.spelling import real_path
from codeact_cli.workspace.folder import Folder
from tests import caseless
from tests.conftest import skip_unless_in_ci
from tests.sandbox.conftest import open_box
from tests.sandbox.test_git import sh
from tests.scripted import bash

TREE = """
mkdir Private docs; for f in .env Private/key token; do echo hunter2$f > $f; done
echo private/ > .codeactignore; echo text > readme; echo page > docs/page
"""


@contextlib.contextmanager
def ignoring_case(folder):
    (store := folder.with_name(f"{folder.name}-store")).mkdir()
    with caseless.mounted(store, folder) as is_mounted:
        if not is_mounted:
            skip_unless_in_ci("FUSE cannot be used here")
        yield


@pytest.fixture
def work(cli, monkeypatch):
    monkeypatch.setenv("CODEACT_HOME", str(cli.home))
    with ignoring_case(cli.workspace):
        sh(cli.workspace, TREE)
        yield cli.workspace


@pytest.fixture(params=["as in WSL", "as on a Mac"])
def either_copy(request, cli):
    """The private copy is in codeact's own folder, which on a Mac ignores case too."""
    with ignoring_case(cli.home) if "Mac" in request.param else contextlib.nullcontext():
        yield


def names(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


@pytest.mark.whole  # the shared container does not see what is mounted after its start
@pytest.mark.parametrize("name", ["docker", "bubblewrap"])
def test_no_spelling_leads_to_what_is_guarded(request, cli, work, either_copy, name):
    request.getfixturevalue("engine" if name == "docker" else name)
    if name == "docker" and os.getuid():
        pytest.skip("the engine cannot enter a user's FUSE mount")
    sh(work, "git init -q --template=")
    before = names(work)
    reading = bash("cat .ENV token Private/key PRIVATE/key readme")
    writing = """mkdir -p .GIT/hooks PRIVATE; touch .GIT/hooks/x PRIVATE/x made
        echo | tee .ENV Token PRIVATE/key .CodeactIgnore"""
    flags = ["--sandbox", name, "--api-key-file", work / "TOKEN"]
    cli.run(reading, bash(writing), "ok", flags=flags)
    assert ("hunter2" in cli.model.everything_told(), "text" in cli.model.last_told(1)) == (
        False,
        True,
    )
    assert names(work) == before | {"made"}
    kept = sh(work, "cat .env token Private/key .codeactignore")
    assert kept.split() == ["hunter2.env", "hunter2token", "hunter2Private/key", "private/"]


def test_a_change_of_case_comes_back_and_can_be_undone(cli, bubblewrap, work, either_copy):
    before = names(work)
    script = "mv readme a; mv a README; echo more >> README; mv docs a; mv a Docs"
    cli.run(bash(script), "ok", flags=["--sandbox", "bubblewrap"])
    assert names(work) ^ before == {"readme", "README", "docs", "Docs", "docs/page", "Docs/page"}
    assert (work / "README").read_text() == "text\nmore\n"
    assert cli("undo").returncode == 0
    assert (names(work), (work / "readme").read_text()) == (before, "text\n")


@pytest.mark.parametrize("mirrored", [False, True])
async def test_the_users_change_of_case_goes_in(any_sandbox, work, either_copy, mirrored):
    async with open_box(work, mirrored=mirrored) as box:
        sh(work, "mv readme a; mv a README; mv docs a; mv a Docs")
        assert await box.prints("ls; cat README Docs/page", "bash") == (
            "Docs\nREADME\ntoken\ntext\npage"
        )
    assert {"README", "Docs/page"} < names(work)


async def test_a_mirror_follows_a_change_of_case_and_refuses_a_namesake(engine, work, either_copy):
    async with open_box(work, mirrored=True) as box:
        await box.prints("mv readme ReadMe", "bash")
        assert "only in case" in await box.prints("mv docs/page README", "bash")
    assert {"ReadMe", "docs/page"} < names(work)
    assert sh(work, "cat ReadMe docs/page") == "text\npage"


def test_a_file_is_not_replaced_by_its_namesake(cli, bubblewrap, work):
    cli.run(bash("mv docs/page README"), "ok", flags=["--sandbox", "bubblewrap"])
    assert "only in case" in cli.model.last_told()
    assert [(work / name).read_text() for name in ("readme", "docs/page")] == ["text\n", "page\n"]


def test_undo_leaves_a_renamed_folder_that_holds_other_files(cli, bubblewrap, work):
    cli.run(bash("mv docs Docs"), "ok", flags=["--sandbox", "bubblewrap"])
    (work / "Docs/mine").touch()
    assert "only in case" in cli("undo").stdout
    assert {"Docs", "Docs/page", "Docs/mine"} < names(work)


def test_the_host_reads_nothing_hidden_by_another_spelling(work):
    (work / "link").symlink_to(".ENV")
    for path in (".ENV", "link", "PRIVATE/key"):
        with pytest.raises(OSError):
            Folder(work, {".env", "Private"}).open(path)
    assert real_path(work / "DOCS/Page") == work / "docs/page"
