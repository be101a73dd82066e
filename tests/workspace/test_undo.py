import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codeact_cli.workspace import snapshots
from codeact_cli.workspace.applying import apply
from codeact_cli.workspace.changes import compare
from codeact_cli.workspace.diffs import unified
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.objects import Objects
from codeact_cli.workspace.snapshots import Scanner, Snapshot


class Bench:
    def __init__(self, folder):
        self.root, self.objects = folder / "work", Objects(folder / "objects")
        self.root.mkdir()
        self.objects.folder.mkdir()

    def shell(self, script):
        subprocess.run(["bash", "-c", script], cwd=self.root, stderr=subprocess.DEVNULL)

    def turn(self, script):
        self.start = Scanner(Folder(self.root), self.objects, Snapshot()).scan()
        self.shell(script)
        end = Scanner(Folder(self.root), self.objects, self.start, same_cover=True).scan()
        self.changes = compare(self.start, end)

    def undo(self):
        self.changes = [change.reversed() for change in self.changes]
        return apply(self.changes, Folder(self.root), self.objects).left

    def contents(self):
        def content(path):
            return os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()

        return {path: (path.lstat().st_mode, content(path)) for path in self.root.rglob("*")}


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


_PATHS = st.sampled_from(["a", "b", "a/x", "a/x/y", "b/x", "$'\\xff'", "'c d'"])
_STEPS = st.sampled_from(
    [
        "echo $RANDOM > {}",
        "mkdir -p {}",
        "rm -rf {}",
        "chmod 750 {}",
        "ln -sfn nowhere {}",
        "mv {} b",
        "printf '\\0\\r\\n' >> {}",
    ]
)
_SCRIPTS = st.lists(st.builds(str.format, _STEPS, _PATHS), max_size=10).map("\n".join)


@settings(max_examples=60)
@given(_SCRIPTS, _SCRIPTS)
def test_undo_and_redo_restore_any_tree_exactly(earlier, during):
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        bench.shell(earlier)
        before = bench.contents()
        bench.turn(during)
        after = bench.contents()
        assert (bench.undo(), bench.contents()) == ({}, before)
        assert (bench.undo(), bench.contents()) == ({}, after)


def test_the_users_later_work_is_left_and_named(bench):
    bench.shell("echo 1 > edited; echo 1 > plain")
    bench.turn("echo 2 | tee edited plain; mkdir made")
    bench.shell("echo 3 | tee edited made/mine")
    assert bench.undo() == {"edited": "it has been edited since", "made": "it holds other files"}
    assert [(bench.root / name).read_text() for name in ("edited", "plain")] == ["3\n", "1\n"]


def test_nothing_is_written_through_a_symlink(bench, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    bench.shell("mkdir d; echo 1 > d/f")
    bench.turn("rm d/f")
    bench.shell(f"rmdir d; ln -s {outside} d")
    assert list(bench.undo()) == ["d/f"]
    assert not list(outside.iterdir())


def test_what_is_not_covered_is_known_beforehand(bench, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_FILE", 100)
    bench.shell("mkdir -p build sub/.git; printf 'build/\\n*.log\\n' > .gitignore")
    bench.shell("seq 99 > big; echo 1 > a.log")
    bench.turn("rm big a.log .gitignore; touch build/x sub/.git/index sub/file")
    assert [name.split()[0] for name in bench.start.uncovered()] == ["build/", "big"]
    assert [change.path for change in bench.changes] == [".gitignore", "a.log", "big", "sub/file"]
    assert bench.undo() == {"big": "no copy of it was kept"}


def test_a_change_that_keeps_the_size_and_the_time_is_seen(bench):
    bench.shell("echo 1 > f; touch -t 202001010000 f; sleep 0.05")
    bench.turn("echo 2 > f; touch -t 202001010000 f")
    assert [change.path for change in bench.changes] == ["f"]


def test_git_can_apply_the_diff(bench):
    bench.shell("printf 'a\\r\\n\\xe9' > old; echo x > gone; echo y > mode")
    bench.turn("printf 'b\\r\\n\\xe9' > old; rm gone; chmod +x mode; mkdir d; echo z > 'd/n w'")
    after, patch = bench.contents(), "\n".join([*unified(bench.changes, bench.objects), ""])
    bench.undo()
    subprocess.run(["git", "apply"], input=os.fsencode(patch), cwd=bench.root, check=True)
    assert bench.contents() == after
