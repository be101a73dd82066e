import gzip
import mmap
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from codeact_cli.workspace.tracker import Snapshot, Tracker
from hypothesis import given, settings
from hypothesis import strategies as st

from codeact_cli.store.undoing import undoable
from codeact_cli.workspace import tracker
from codeact_cli.workspace.applying import carry_out
from codeact_cli.workspace.changes import as_files, describe, net
from codeact_cli.workspace.diffs import unified
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.objects import Objects
from codeact_cli.workspace.planning import plan

NUMBERS = "seq 30 > f"


class Bench:
    def __init__(self, folder, watch=True):
        self.root, self.objects = folder / "work", Objects(folder / "objects")
        self.root.mkdir()
        self.objects.folder.mkdir()
        self.tracker = Tracker(self.root, self.objects, Snapshot(), watch)
        self.tracker.rescan()
        self.changes = []

    def shell(self, script):
        subprocess.run(["bash", "-c", script], cwd=self.root, stderr=subprocess.DEVNULL)

    def action(self, script):
        self.tracker.refresh()
        self.uncovered = self.tracker.uncovered()
        self.shell(script)
        self.changes += self.tracker.refresh()

    def undo(self):
        """Called again, it redoes."""
        backwards = [change.reversed() for change in reversed(self.changes)]
        folder = Folder(self.root)
        done = carry_out(plan(backwards, folder, self.objects), folder, self.objects)
        self.changes = done.steps
        return done.left

    def read(self, name):
        return (self.root / name).read_text()

    def names(self):
        return {str(path.relative_to(self.root)) for path in self.root.rglob("*")}

    def contents(self):
        def content(path):
            return os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()

        return {path: (path.lstat().st_mode, content(path)) for path in self.root.rglob("*")}


@pytest.fixture(params=["watching", "scanning"])
def bench(request, tmp_path, monkeypatch):
    monkeypatch.setattr(tracker, "MAX_FILE", 1000)
    bench = Bench(tmp_path, request.param == "watching")
    yield bench
    bench.tracker.close()


_PATHS = st.sampled_from(["a", "b", "a/x", "a/x/y", "b/x", "$'\\xff'", "'c d'"])
_STEPS = st.sampled_from(
    [
        "echo $RANDOM > {}",
        "mkdir -p {}",
        "rm -rf {}",
        "chmod 750 {}",
        "ln -sfn nowhere {}",
        "mv {} b",
        "mv b {}",
        "chmod 555 {}; chmod u+w a b a/x",
        "printf '\\0\\r\\n' >> {}",
    ]
)
_SCRIPTS = st.lists(st.builds(str.format, _STEPS, _PATHS), max_size=10).map("\n".join)


@settings(max_examples=60)
@given(_SCRIPTS, st.lists(_SCRIPTS, min_size=1, max_size=3), st.booleans())
def test_undo_and_redo_restore_any_tree_exactly(earlier, actions, watch):
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), watch)
        bench.shell(earlier)
        before = bench.contents()
        for script in actions:
            bench.action(script)
        assert bench.tracker.rescan() == []  # the watcher missed nothing
        bench.tracker.close()
        after = bench.contents()
        assert (bench.undo(), bench.contents()) == ({}, before)
        assert (bench.undo(), bench.contents()) == ({}, after)


def test_the_users_later_work_is_left_and_named(bench):
    bench.shell("echo 1 > edited; echo 1 > plain")
    bench.action("echo 2 | tee edited plain; mkdir made")
    bench.shell("echo 3 | tee edited made/mine")
    assert bench.undo() == {"edited": "it has been edited since", "made": "it holds other files"}
    assert [(bench.root / name).read_text() for name in ("edited", "plain")] == ["3\n", "1\n"]


def test_nothing_is_written_through_a_symlink(bench, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    bench.shell("mkdir d; echo 1 > d/f")
    bench.action("rm d/f")
    bench.shell(f"rmdir d; ln -s {outside} d")
    assert list(bench.undo()) == ["d/f"]
    assert not list(outside.iterdir())


def test_edits_to_other_parts_of_a_file_are_merged_wherever_they_came(bench):
    bench.shell(NUMBERS)
    bench.action("sed -i s/^2$/model/ f")
    bench.shell("sed -i s/^9$/between/ f")
    bench.action("sed -i s/^16$/model/ f")
    bench.shell("sed -i s/^25$/after/ f; chmod 600 f")
    assert bench.undo() == {}
    assert [line for line in bench.read("f").split() if line.isalpha()] == ["between", "after"]
    assert (bench.undo(), bench.read("f").count("model")) == ({}, 2)
    assert (bench.root / "f").stat().st_mode & 0o777 == 0o600


def test_what_is_not_covered_is_known_beforehand(bench):
    bench.shell("mkdir data build; printf 'data/\\nbuild/\\n' > .gitignore")
    bench.shell("seq 999 | tee big data/big build/big; echo 1 > data/small")
    bench.action("true")
    assert sorted(name.split(" (")[0] for name in bench.uncovered) == ["all of data/", "big"]


@pytest.mark.parametrize(
    "script",
    [
        "gzip -k big; sed -i s/1/2/ big",
        "gzip big",
        "gzip -c big > old; rm big",
        "gzip -k big; : > big",
    ],
)
def test_what_was_made_stays_if_what_it_was_made_from_cannot_return(bench, script):
    bench.shell(f"seq 999 > big; echo 1 | tee old gone; {NUMBERS}")
    bench.action(f"{script}; rm gone; sed -i 1d f")
    left = bench.undo()
    assert left.pop("big") == "no copy of it was kept"
    (made,) = left
    assert gzip.decompress((bench.root / made).read_bytes()).endswith(b"999\n")
    assert (bench.read("gone"), bench.read("f")[:2]) == ("1\n", "1\n")


def test_a_large_file_is_renamed_back_and_a_new_one_is_kept_for_redo(bench):
    bench.shell("seq 999 > big")
    bench.action("mkdir d; mv big d/; seq 2000 > made")
    after = bench.contents()
    assert (bench.undo(), bench.names()) == ({}, {"big"})
    assert (bench.undo(), bench.contents()) == ({}, after)


def test_a_renamed_repository_is_not_torn_from_its_history(bench):
    bench.shell("mkdir -p old/.git; echo 1 > old/f")
    bench.action("mv old new")
    bench.undo()
    assert {"new/.git", "new/f"} <= bench.names()


def test_ignored_data_is_covered_and_build_output_is_not_counted(bench):
    bench.shell("mkdir data dist target; printf 'data/\\ndist/\\ntarget/\\nout/\\n' > .gitignore")
    bench.shell("echo 1 | tee data/a.db data/b.db dist/app target/stale")
    building = "rm target/stale; touch target/{1..9}; mkdir out; touch out/{1..9}"
    bench.action(f"rm -r data/a.db dist; echo 2 > data/b.db; {building}")
    assert describe(as_files(bench.changes)) == (
        "ignored files: data/a.db (deleted), dist/app (deleted), target/stale (deleted), "
        "data/b.db, out/ (9 new)"
    )
    assert list(unified(bench.changes, bench.objects)) == []
    bench.changes = undoable(bench.changes)
    assert bench.undo() == {}
    assert [bench.read(name) for name in ("data/a.db", "data/b.db", "dist/app")] == ["1\n"] * 3
    assert "target/9" in bench.names()


def test_a_folder_that_the_turn_has_ignored_stays_covered(bench):
    bench.shell("mkdir build; echo mine > build/script")
    bench.action("echo build/ > .gitignore; echo x > build/script")
    bench.changes = undoable(bench.changes)
    assert (bench.undo(), bench.read("build/script")) == ({}, "mine\n")


def test_a_package_named_build_that_git_tracks_is_no_build_output(bench):
    bench.shell("mkdir -p src/build; echo 1 > src/build/steps.py; git init -q; git add .")
    bench.shell("echo build/ > .gitignore")
    bench.tracker.rescan()
    bench.action("echo 2 > src/build/steps.py")
    assert [change.path for change in undoable(bench.changes)] == ["src/build/steps.py"]


def test_a_large_file_is_known_through_several_renames(bench):
    bench.shell("seq 999 > one; echo dist/ > .gitignore; mkdir dist")
    bench.action("mv one two")
    first, bench.changes = bench.changes, []
    bench.action("mv two dist/three")
    for changes in (undoable(bench.changes), first):
        bench.changes = changes
        assert bench.undo() == {}
    assert bench.names() == {"one", ".gitignore", "dist"}


def test_a_hidden_file_is_not_read_when_its_folder_is_renamed(bench):
    bench.shell("mkdir web; echo secret > web/.env")
    bench.tracker.rescan({"web/.env"})
    bench.action("mv web front")
    assert "secret" not in "".join(unified(bench.changes, bench.objects))


def test_other_names_of_a_file_follow_only_if_they_changed_with_it(bench):
    bench.shell("echo 1 > a; ln a ../outside; ln a twin; echo 2 > b; echo 3 > ../other")
    bench.action("echo more >> a; ln -f ../other b")
    assert [change.path for change in net(bench.changes)] == ["a", "b", "twin"]
    assert bench.undo() == {}
    contents = [bench.read(name) for name in ("a", "twin", "../outside", "b", "../other")]
    assert contents == ["1\n", "1\n", "1\n", "2\n", "3\n"]


def test_more_events_than_the_kernel_will_queue_are_all_seen(bench):
    bench.action("touch {1..9000}")
    assert len(bench.changes) == 9000


def test_a_write_through_an_open_memory_map_is_found_at_the_end(tmp_path):
    (bench := Bench(tmp_path)).shell("echo 1 > f")
    with open(bench.root / "f", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        bench.action("true")
        mapped[0:1] = b"2"
        assert [change.path for change in bench.tracker.unheard()] == ["f"]


def test_a_change_that_keeps_the_size_and_the_time_is_seen(bench):
    bench.shell("echo 1 > f; touch -t 202001010000 f; sleep 0.05")
    bench.action("echo 2 > f; touch -t 202001010000 f")
    assert [change.path for change in bench.changes] == ["f"]


def test_git_can_apply_the_diff(bench):
    bench.shell("printf 'a\\r\\n\\xe9' > old; echo x > gone; echo y > mode")
    bench.action("printf 'b\\r\\n\\xe9' > old; rm gone; chmod +x mode; mkdir d; echo z > 'd/n w'")
    after, patch = bench.contents(), "\n".join([*unified(bench.changes, bench.objects), ""])
    bench.undo()
    subprocess.run(["git", "apply"], input=os.fsencode(patch), cwd=bench.root, check=True)
    assert bench.contents() == after
