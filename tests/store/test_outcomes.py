"""Work is whole, partial or failed, and only whole work has the status 0."""

import resource

import pytest

from tests.harness import assert_clear_failure
from tests.scripted import bash, py
from tests.store.test_undo_commands import files, write

# The copy of the variable is over the limit of `cap_files`, and all else is under it.
LARGE_VARIABLE = py("import random; x = random.randbytes(200_000); final_answer(7)")


def cap_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))


def test_an_undo_or_redo_that_leaves_a_file_out_does_the_rest_and_is_partial(codeact):
    write(codeact, a="0", b="0")
    codeact.run(bash("printf 1 > a"), "ok")
    codeact.run(bash("printf 2 > b"), "ok", flags=["-c"])
    write(codeact, b="mine")
    done = codeact("undo", "--to", 1)
    assert (done.returncode, done.stderr) == (5, "The undo is only partly done. It left out b.\n")
    assert files(codeact.workspace) == {"a": "0", "b": "mine"}
    write(codeact, a="mine")
    done = codeact("redo")
    assert (done.returncode, "It left out a" in done.stderr) == (5, True)


def test_a_folder_that_stays_for_other_files_is_no_shortfall_unless_it_is_in_the_way(codeact):
    write(codeact, was_file="0")
    codeact.run(bash("rm was_file; mkdir was_file"), "ok")
    codeact.run(bash("mkdir made; touch made/a"), "ok")
    write(codeact, **{"was_file/mine": "", "made/mine": ""})
    assert [codeact("undo").returncode for _ in range(2)] == [0, 5]
    assert files(codeact.workspace / "made") == {"mine": ""}


@pytest.mark.parametrize("remedy", ["the copy's", "as before", "in the session"])
def test_a_clash_stops_apply_before_it_writes_and_can_be_settled(codeact, tmp_path, remedy):
    write(codeact, lib="old", use="old", gone="old")
    codeact.run(bash("printf new | tee lib use made; rm gone"), "ok", flags=["--copy"])
    write(codeact, lib="mine")
    assert_clear_failure(done := codeact("apply"), 1, "Nothing was applied", "since: lib")
    assert files(codeact.workspace) == {"lib": "mine", "use": "old", "gone": "old"}
    if remedy == "in the session":
        codeact.run(bash("printf mine > lib"), "ok", flags=["-c"])
    elif remedy == "as before":
        write(codeact, lib="old")
    else:
        codeact(*done.stderr.split("`")[1].split()[1:], "-o", tmp_path / "out")
        write(codeact, **files(tmp_path / "out"))
    assert codeact("apply").returncode == 0
    lib = "mine" if remedy == "in the session" else "new"
    assert files(codeact.workspace) == {"lib": lib, "use": "new", "made": "new"}


@pytest.mark.parametrize("flag", ["--quiet", "--json"])
def test_a_run_that_cannot_be_saved_answers_and_is_partial(codeact, flag):
    codeact.run(py("1"), "ok")  # so that no cache is written under the cap
    done = codeact.run(LARGE_VARIABLE, flags=[flag], preexec_fn=cap_files)
    assert (done.returncode, "Could not save the variables" in done.stderr) == (5, True)
    expected = '"status": "partial", "answer": 7' if flag == "--json" else "7"
    assert expected in done.stdout.splitlines()[-1]


def test_rm_keeps_the_only_copy_of_what_undo_replaced(codeact, tmp_path):
    session = codeact.events(bash("echo work > made"), "ok")[0]["id"]
    *_, kept = codeact("undo").stdout.split()
    assert_clear_failure(codeact("sessions", "rm", session), 2, "only copy", "made", "--force")
    assert codeact("recover", kept, "-o", tmp_path / "out").returncode == 0
    assert files(tmp_path / "out") == {"made": "work\n"}
    codeact("redo")
    write(codeact, made="edited since")
    assert codeact("sessions", "rm", session).returncode == 0


def test_an_export_overwrites_a_file_only_when_told_to(codeact):
    codeact.run("Hello.")
    write(codeact, **{"notes.md": "mine"})
    assert_clear_failure(codeact("sessions", "export", "-o", "notes.md"), 2, "exists", "--force")
    assert files(codeact.workspace) == {"notes.md": "mine"}
    assert codeact("sessions", "export", "-o", "notes.md", "--force").returncode == 0
    assert "Hello." in files(codeact.workspace)["notes.md"]
