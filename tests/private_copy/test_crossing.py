"""How changes cross between the user's folder and the copy."""

import collections
import contextlib
import os
import shutil
import sqlite3
import stat
import subprocess
import sys

import pytest

from codeact_cli.config.sections import WorkspaceConfig
from codeact_cli.core.errors import UsageError
from codeact_cli.private_copy import copy_folders
from codeact_cli.private_copy.copy import PrivateCopy
from codeact_cli.private_copy.inward import bring_in
from codeact_cli.private_copy.journal import Journal
from codeact_cli.store import store
from codeact_cli.undo import backups, timeline, working_copy
from codeact_cli.undo.undoing import undo_turn
from codeact_cli.workspace.changes import as_files, describe, run_unasked
from tests.private_copy.conftest import git, ignore, names, write

LINES = "".join(f"line {n}\n" for n in range(20))
MEGABYTE = 1024**2


def kept(work):
    """All that `codeact recover` can bring back."""
    found = backups.backups_of(store.newest_first(work))
    return {each.objects.open(v.content).read() for each in found for v in each.files.values()}


def with_free_space(monkeypatch, size):
    usage = collections.namedtuple("usage", "total used free")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage(0, 0, size))


def test_files_cross_both_ways_with_their_modes_times_and_links(work, sit):
    write(work, {"in.sh": "1"})
    os.utime(work / "in.sh", (1000, 1000))
    (work / "in.sh").chmod(0o750)
    sitting = sit()
    write(sitting.root, {"out/made.o": "2"})
    os.utime(sitting.root / "out/made.o", (2000, 2000))
    (sitting.root / "out/made.o").chmod(0o4755)
    (sitting.root / "link").symlink_to("/etc/passwd")
    assert sitting.exchange() == ""
    for path, mode, time in [
        (sitting.root / "in.sh", 0o750, 1000),
        (work / "out/made.o", 0o755, 2000),
    ]:
        assert (stat.S_IMODE(path.stat().st_mode), path.stat().st_mtime) == (mode, time)
    assert names(sitting.root) == names(work)
    assert os.readlink(work / "link") == "/etc/passwd"


def test_a_touch_by_the_user_reaches_the_copy(work, sit):
    write(work, {"a": "1"})
    sitting = sit()
    os.utime(work / "a", (4e9, 4e9))
    sitting.exchange()
    assert (sitting.root / "a").stat().st_mtime == 4e9


def test_undo_takes_back_only_what_this_sandbox_wrote(work, sit):
    write(work, dict.fromkeys(["one", "two", "user"], "old"))
    first, second = sit("one"), sit("two")
    assert first.root != second.root
    for root, name in [(first.root, "one"), (second.root, "two"), (work, "user")]:
        write(root, {name: "new"})
    for sitting in (first, second, first):
        sitting.exchange()
    assert (first.root / "two").read_text() == (first.root / "user").read_text() == "new"
    first.undo()
    assert [(work / name).read_text() for name in ("one", "two", "user")] == ["old", "new", "new"]


def test_edits_of_both_sides_to_one_file_are_merged(work, sit):
    sitting = sit()
    write(sitting.root, {"a": LINES})
    sitting.exchange()
    write(sitting.root, {"a": LINES.replace("line 2\n", "model\n")})
    write(work, {"a": (users := LINES.replace("line 15\n", "user\n"))})
    assert sitting.exchange() == ""
    both = users.replace("line 2\n", "model\n")
    assert (work / "a").read_text() == (sitting.root / "a").read_text() == both
    assert users.encode() in kept(work)


def test_where_both_changed_a_line_the_users_stands_and_the_other_is_kept(work, sit):
    write(work, {"a": "old\n"})
    sitting = sit()
    write(sitting.root, {"a": "model\n"})
    write(work, {"a": "user\n"})
    assert "codeact recover" in sitting.exchange()
    assert (work / "a").read_text() == (sitting.root / "a").read_text() == "user\n"
    assert b"model\n" in kept(work)


def test_the_users_changes_arrive_though_the_sandbox_was_in_their_way(work, sit):
    write(work, {"a": "old", "d/x": "old"})
    sitting = sit()
    write(sitting.root, {"a": "passing"})
    shutil.rmtree(sitting.root / "d")
    write(work, {"a": "user", "d/new": "user"})
    os.utime(work / "d/new", (1, 1))
    sitting.copy.folders.look()
    bring_in(sitting.copy.folders, set(sitting.copy.folders.unseen), sitting.log.objects)
    write(sitting.root, {"a": "old"})
    sitting.exchange()
    assert names(sitting.root) == names(work) == {"a", "d/new"}
    assert (sitting.root / "a").read_text() == "user"


def test_one_sides_journal_never_meets_the_others_database(work, sit):
    write(work, {"app.db": "old"})
    sitting = sit()
    write(sitting.root, {"app.db": "model"})
    write(work, {"app.db-wal": "user"})
    assert "app.db" in sitting.exchange()
    assert (work / "app.db").read_text() == "old"
    assert b"model" in kept(work)


def test_a_folder_that_the_sandbox_swaps_for_a_symlink_leads_nowhere(work, sit, tmp_path):
    write(work, {"d/a": "1"})
    write(outside := tmp_path / "outside", {"a": "private"})
    sitting = sit()
    shutil.rmtree(sitting.root / "d")
    (sitting.root / "d").symlink_to(outside)
    write(work, {"d/a": "2", "d/b": "3"})
    sitting.exchange()
    assert names(outside) == {"a"} and (outside / "a").read_text() == "private"
    assert (work / "d/a").read_text() == "2"
    assert b"private" not in kept(work)


def test_protected_files_are_put_back_and_repositories_bring_no_settings(work, sit):
    write(work, {".codeactignore": "x\n", "own/tools.py": "1"})
    sitting = sit(guarded=(work / "own/tools.py",))
    write(sitting.root, {".codeactignore": "", "new/.GIT/config": "[core]"})
    shutil.rmtree(sitting.root / "own")
    git(sitting.root, "init", "-q", "--bare", "remote")
    told = sitting.exchange()
    assert ".codeactignore, own/tools.py" in told and "remote/config" in told
    assert {".codeactignore", "own/tools.py"} <= names(sitting.root) & names(work)
    assert not [name for name in names(work) if "config" in name or "hooks/" in name]


def test_the_next_session_gets_the_same_copy_and_nothing_that_the_last_kept_to_itself(work, sit):
    write(work, {"same": "1", "edited": "1", "removed": "1", ".env": "A=made-up\n"})
    first = sit()
    inode = (first.root / "same").stat().st_ino
    write(first.root, {".venv/bin/python": "x", "node_modules/a/b": "x", ".env": "A=own\n"})
    first.close()
    write(work, {"edited": "2"})
    (work / "removed").unlink()
    (first.root / "same").with_name("dropped-by-a-cleaner").touch()
    second = sit("two")
    assert (second.root / "same").stat().st_ino == inode
    assert names(second.root) == {"same", "edited", "node_modules/a/b"}  # which is slow to make
    assert (second.root / "edited").read_text() == "2"


def test_a_file_that_goes_from_an_idle_copy_is_not_removed_from_the_workspace(work, sit):
    write(work, {"d/a": "1"})
    (first := sit()).close()
    shutil.rmtree(first.root / "d")
    (second := sit("two")).exchange()
    assert names(work) == names(second.root) == {"d/a"}


def test_the_removal_of_a_copy_that_is_in_use_removes_nothing_of_the_users(work):
    write(work, {"d/a": "1"})
    with contextlib.closing(PrivateCopy(WorkspaceConfig(workspace=work), Journal())) as copy:
        copy.open("direct", MEGABYTE)
        copy.fill()
        shutil.rmtree(copy.tree.parent)
        with pytest.raises(FileNotFoundError):
            copy.exchange()
    assert names(work) == {"d/a"}


def test_what_a_kill_strands_in_the_copy_can_be_recovered(work, sit):
    killed = sit()
    write(killed.root, {"late": "never handed over"})
    killed.copy._copy_folder.release()
    killed.log.close()
    killed.copy = None
    assert names(sit("two").root) == names(work) == set()
    assert kept(work) == {b"never handed over"}
    assert not killed.root.exists()


def test_idle_copies_are_bounded(work, sit):
    sittings = [sit(f"s{number}") for number in range(copy_folders.KEPT_FOR_WORKSPACE + 2)]
    for sitting in sittings:
        sitting.close()
    assert sum(sitting.root.exists() for sitting in sittings) == copy_folders.KEPT_FOR_WORKSPACE


def test_what_does_not_fit_is_mounted_or_left_out_and_never_changed(work, sit):
    write(work, {"big.bin": bytes(3 * MEGABYTE), "a.py": "1", "keys/.env": "A=made-up\n"})
    write(work, {f"{folder}/{n}": "x" for folder in ("data", "keys", "target") for n in range(80)})
    write(work, {"target/CACHEDIR.TAG": ""})
    sitting = sit(access="mount", max_copy=MEGABYTE)
    assert sorted(sitting.too_large) == ["big.bin", "data"]
    told = sitting.exchange()
    assert "read-only in the sandbox: big.bin, data" in told and "--max-copy" in told
    assert "absent from the sandbox: keys, target" in told
    write(sitting.root, {"keys/1": "model"})
    assert "too large to keep" in sitting.exchange()
    assert (work / "keys/1").read_text() == "x"
    write(work, {"data/.env": "A=made-up-too\n"})
    assert "starts anew" in sitting.exchange()
    assert sitting.copy.outdated_mounts and sitting.copy.reserve_too_large() == ["big.bin"]
    sitting.close()
    assert len(names(sit(access="mount").root)) == 243


def test_too_many_loose_files_are_refused_with_the_remedy(work, sit):
    write(work, {str(n): "" for n in range(600)})
    with pytest.raises(UsageError, match="--max-copy"):
        sit(max_copy=MEGABYTE)


def test_a_removal_that_the_disk_cannot_keep_does_not_happen(work, sit, monkeypatch):
    write(work, {"data": os.urandom(2 * MEGABYTE), "a": "old"})
    sitting = sit()
    with_free_space(monkeypatch, MEGABYTE)
    (sitting.root / "data").unlink()
    write(sitting.root, {"a": "new"})
    assert "no room to keep it for an undo: data" in sitting.exchange()
    assert (work / "data").read_bytes() == (sitting.root / "data").read_bytes()
    assert (work / "a").read_text() == "new"


def test_a_file_that_has_no_room_waits_with_its_source_and_holds_up_no_edit(work, sit, monkeypatch):
    write(work, {"source": "1", "a": "old"})
    sitting = sit()
    write(sitting.root, {"made": os.urandom(MEGABYTE), "a": "new"})
    (sitting.root / "source").unlink()
    with monkeypatch.context() as patch:
        with_free_space(patch, MEGABYTE)
        assert "have not reached the user's folder" in sitting.exchange()
    assert names(work) == {"source", "a"} and (work / "a").read_text() == "new"
    sitting.exchange()
    assert names(work) == {"made", "a"} and not sitting.copy.failure


def test_a_huge_sparse_file_is_not_even_read(work, sit):
    sitting = sit()
    with (sitting.root / "huge").open("wb") as file:
        file.truncate(4 * 1024**4)
    assert "huge" in sitting.exchange()
    (sitting.root / "huge").unlink()
    assert sitting.exchange() == "" and names(work) == set()


def test_a_filling_disk_is_noticed(work, sit, monkeypatch):
    sitting = sit()
    assert sitting.copy.disk_warning() == ""
    with_free_space(monkeypatch, 100 * MEGABYTE)
    assert "100 MB is left" in sitting.copy.disk_warning()


def test_an_edit_keeps_the_files_owner_and_attributes(work, sit):
    write(work, {"a": "old"})
    owner = (1234, 1234) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    for path in (work, work / "a"):
        os.chown(path, *owner)
    os.setxattr(work / "a", "user.note", b"mine")
    sitting = sit()
    write(sitting.root, {"a": "new", "d/b": "new"})
    sitting.exchange()
    assert {(path.stat().st_uid, path.stat().st_gid) for path in work.rglob("*")} == {owner}
    assert os.getxattr(work / "a", "user.note") == b"mine"


def test_files_that_run_unasked_are_told_from_the_rest(work, sit):
    risky = [".claude/settings.json", ".envrc", ".husky/pre-commit", "web/.vscode/tasks.json"]
    sitting = sit()
    write(sitting.root, dict.fromkeys([*risky, "vscode.md", "src/husky.py"], "x"))
    sitting.exchange()
    assert run_unasked(sitting.copy.journal.changes) == risky


def test_undo_removes_a_new_repository_with_its_folder_and_redo_brings_it_back(work, sit):
    sitting = sit()
    write(sitting.root, {"lib/a": "1"})
    for words in ("init -q", "add -A", "commit -qm start"):
        git(sitting.root / "lib", *words.split())
    sitting.exchange()
    sitting.copy.bring_out_git()
    sitting.undo()
    assert os.listdir(work) == []
    timeline.redo(sitting.config, None, ignore)
    assert git(work / "lib", "log", "--format=%s") == "start\n" and names(work) == {"lib/a"}


def test_with_no_sandbox_and_no_session_nothing_is_copied_and_changes_are_named(work):
    write(work, {"a": "old"})
    with contextlib.closing(PrivateCopy(WorkspaceConfig(workspace=work), Journal())) as copy:
        copy.open("in place", MEGABYTE)
        copy.fill()
        copy.own_change_filters.append(lambda _: True)
        write(work, {"a": "newer", "b": ""})
        copy.exchange()
        assert describe(as_files(copy.journal.changes)) == "2 files: a, b (new)"
        assert names(copy.root) == set()


def rows_in(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return [who for (who,) in database.execute("select who from t")]


@contextlib.contextmanager
def database_writer(path):
    """In a process of its own, since closing any descriptor of a file drops a process's locks."""
    program = (
        "import sqlite3, sys\nd = sqlite3.connect(sys.argv[1], isolation_level=None)\n"
        "d.executescript('pragma journal_mode=wal; create table if not exists t(who)')\n"
        "for line in sys.stdin: d.execute('insert into t values (?)', line.split()); print()\n"
        "d.close()"
    )
    command = [sys.executable, "-uc", program, path]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1) as process:
        yield lambda who: (process.stdin.write(f"{who}\n"), process.stdout.readline())


def test_a_database_that_the_user_has_open_is_not_replaced(work, sit):
    with database_writer(work / "app.db") as insert:
        insert("first")
        sitting = sit()
        assert rows_in(sitting.root / "app.db") == ["first"]  # which also folds the journal in
        assert "open for writing" in sitting.exchange()
        insert("second")
    sitting.exchange()
    assert rows_in(work / "app.db") == rows_in(sitting.root / "app.db") == ["first", "second"]


def test_with_a_writer_on_each_side_the_users_database_stands(work, sit):
    sitting = sit()
    with database_writer(sitting.root / "app.db") as as_model:
        as_model("model")
        sitting.exchange()
        with database_writer(work / "app.db") as as_user:
            as_user("user")
        sitting.exchange()
        as_model("late")
        assert "the user has changed it too" in sitting.exchange()
    for _ in range(2):
        sitting.exchange()
    assert rows_in(work / "app.db") == rows_in(sitting.root / "app.db") == ["model", "user"]


def test_an_undo_reaches_a_database_that_the_sandbox_has_open(work, sit):
    sitting = sit()
    with database_writer(sitting.root / "app.db") as as_model:
        as_model("model")
        sitting.exchange()
        undo_turn(sitting.log, sitting.log.record)
        sitting.copy.follow_undo_or_apply()
        assert names(sitting.root) == names(work) == set()


def test_a_discard_keeps_a_version_that_it_cannot_take_back(work, sit):
    write(work, {"a": "old\n"})
    sitting = sit(holds_back=True)
    write(sitting.root, {"a": "model\n"})
    write(work, {"a": "user\n"})
    sitting.exchange()
    working_copy.discard(sitting.log, sitting.log.record)
    assert b"model\n" in kept(work)
