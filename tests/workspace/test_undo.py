import contextlib
import gzip
import mmap
import os
import random
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codeact_cli.config.sections import WorkspaceConfig
from codeact_cli.private_copy.copy import PrivateCopy
from codeact_cli.private_copy.journal import Journal
from codeact_cli.workspace.change_plan import plan
from codeact_cli.workspace.changes import as_files, describe, net
from codeact_cli.workspace.diffs import unified
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.objects import Objects
from codeact_cli.workspace.restore import carry_out

NUMBERS = "seq 30 > f"


class Bench:
    """`shell` is the user at work in the folder, and `action` the sandbox in its private copy."""

    def __init__(self, folder, watch=True):
        self.root, self.objects = folder.resolve() / "work", Objects(folder / "objects")
        self.root.mkdir()
        self.objects.folder.mkdir()
        self.journal = Journal()
        self.journal.session, self.journal.objects = "bench", self.objects
        self.copy = PrivateCopy(config := WorkspaceConfig(workspace=self.root), self.journal)
        self.copy.open("direct", config.max_copy)
        self.copy.fill()
        if not watch:
            for scanner in (self.copy.survey.scanner, self.copy.folders.scanner):
                scanner.watcher.close()
        self.changes = []

    def shell(self, script, folder=None):
        subprocess.run(["bash", "-c", script], cwd=folder or self.root, stderr=subprocess.DEVNULL)

    def action(self, script):
        self.exchange()
        self.shell(script, self.copy.root)
        self.changes += self.exchange()

    def exchange(self, **options):
        earlier = len(self.journal.changes)
        self.copy.exchange(**options)
        return self.journal.changes[earlier:]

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


@contextlib.contextmanager
def bench_in(folder, watch):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CODEACT_HOME", str(folder / "home"))
        with contextlib.closing((bench := Bench(folder, watch)).copy):
            yield bench


@pytest.fixture(params=["watching", "scanning"])
def bench(request, tmp_path):
    with bench_in(tmp_path, request.param == "watching") as bench:
        yield bench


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
@pytest.mark.slow
def test_undo_and_redo_restore_any_tree_exactly(earlier, actions, watch):
    with tempfile.TemporaryDirectory() as folder, bench_in(Path(folder), watch) as bench:
        bench.shell(earlier)
        before = bench.contents()
        for script in actions:
            bench.action(script)
        assert bench.exchange(everywhere=True) == []  # the watcher missed nothing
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
    (lost,) = (change.old for change in bench.changes if change.path == "big")
    os.remove(bench.objects.path(lost.content))
    left = bench.undo()
    assert left.pop("big") == "its copy is pruned or damaged"
    (made,) = left
    assert gzip.decompress((bench.root / made).read_bytes()).endswith(b"999\n")
    assert (bench.read("gone"), bench.read("f")[:2]) == ("1\n", "1\n")


def test_a_large_file_is_renamed_back_and_a_new_one_is_kept_for_redo(bench):
    bench.shell("seq 99999 > big")
    bench.action("mkdir d; mv big d/; seq 200000 > made")
    after = bench.contents()
    assert (bench.undo(), bench.names()) == ({}, {"big"})
    assert (bench.undo(), bench.contents()) == ({}, after)


def test_a_renamed_repository_is_not_torn_from_its_history(bench):
    bench.shell("git init -q old; echo 1 > old/f")
    bench.action("mv old new")
    assert bench.undo() == {}
    assert {"old/.git/HEAD", "old/f"} <= bench.names()
    assert "new" not in bench.names()


def test_ignored_data_and_build_output_are_named_apart_and_undone(bench):
    bench.shell("mkdir data dist target; printf 'data/\\ndist/\\ntarget/\\nout/\\n' > .gitignore")
    bench.shell("echo 1 | tee data/a.db data/b.db dist/app target/stale")
    building = "rm target/stale; touch target/{1..9}; mkdir out; touch out/{1..9}"
    before = bench.contents()
    bench.action(f"rm -r data/a.db dist; echo 2 > data/b.db; {building}")
    assert describe(as_files(bench.changes)) == (
        "ignored files: data/a.db (deleted), dist/app (deleted), target/stale (deleted), "
        "data/b.db, out/ (9 new), target/ (9 new)"
    )
    assert list(unified(bench.changes, bench.objects)) == []
    assert (bench.undo(), bench.contents()) == ({}, before)


def test_a_folder_that_the_turn_has_ignored_stays_covered(bench):
    bench.shell("mkdir build; echo mine > build/script")
    bench.action("echo build/ > .gitignore; echo x > build/script")
    assert (bench.undo(), bench.read("build/script")) == ({}, "mine\n")


def test_a_package_named_build_that_git_tracks_is_no_build_output(bench):
    bench.shell("mkdir -p src/build; echo 1 > src/build/steps.py; git init -q; git add .")
    bench.shell("echo build/ > .gitignore")
    bench.action("echo 2 > src/build/steps.py")
    assert (bench.undo(), bench.read("src/build/steps.py")) == ({}, "1\n")


def test_a_large_file_is_known_through_several_renames(bench):
    bench.shell("seq 99999 > one; echo dist/ > .gitignore; mkdir dist")
    bench.action("mv one two")
    first, bench.changes = bench.changes, []
    bench.action("mv two dist/three")
    for changes in (bench.changes, first):
        bench.changes = changes
        assert bench.undo() == {}
    assert bench.names() == {"one", ".gitignore", "dist"}


def test_a_hidden_file_is_not_read_when_its_folder_is_renamed(bench):
    bench.shell("mkdir web; echo secret > web/.env")
    bench.action("mv web front")
    assert "secret" not in "".join(unified(bench.changes, bench.objects))
    assert bench.read("web/.env") == "secret\n"


def test_other_names_of_a_file_follow_an_edit_and_its_undo(bench):
    bench.shell("echo 1 > a; ln a ../outside; ln a twin")
    bench.action("echo more >> a")
    assert [change.path for change in net(bench.changes)] == ["a"]
    assert {bench.read(name) for name in ("a", "twin", "../outside")} == {"1\nmore\n"}
    assert bench.undo() == {}
    assert {bench.read(name) for name in ("a", "twin", "../outside")} == {"1\n"}


@pytest.mark.slow
def test_more_events_than_the_kernel_will_queue_are_all_seen(bench):
    bench.action("touch {1..9000}")
    assert len(bench.changes) == 9000


def test_a_write_through_an_open_memory_map_is_found_at_the_end(bench):
    bench.action("echo 1 > f")
    with open(bench.copy.root / "f", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        bench.action("sleep 0.05")
        mapped[0:1] = b"2"
        assert [change.path for change in bench.exchange(everywhere=True)] == ["f"]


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


def test_an_insertion_at_the_start_of_a_large_file_stores_little(bench):
    def stored():
        return sum(path.stat().st_size for path in bench.objects.folder.iterdir())

    (bench.root / "large").write_bytes(data := random.Random(0).randbytes(16 * 1024**2))
    bench.action("echo end >> large")
    assert (before := stored()) < len(data) + 1024**2
    bench.action("{ echo start; cat large; } > new; mv new large")
    assert stored() - before < 1024**2
    assert (bench.undo(), (bench.root / "large").read_bytes() == data) == ({}, True)


@pytest.mark.parametrize(
    ("output", "ignored", "start"),
    [("build/out", "build/", ""), ("z.o", "*.o", ""), ("z", "", r"\177ELF")],
)
@pytest.mark.parametrize("editor", ["user", "model"])
def test_make_is_right_after_a_build_is_undone_and_redone(bench, output, ignored, start, editor):
    def built():
        bench.shell("make")
        return bench.read(output)[-2]

    rule = f"{output}: source\n\tmkdir -p build; printf '{start}' | cat - source > {output}\n"
    (bench.root / "Makefile").write_text(rule)
    bench.shell(f"echo '{ignored}' > .gitignore; echo 1 > source; make")
    bench.shell(f"touch -d -2hours source; touch -d -1hour {output}")
    written = (bench.root / output).stat().st_mtime_ns
    (bench.shell if editor == "user" else bench.action)("echo 2 > source")
    bench.action("make")
    assert (bench.undo(), bench.read(output)[-2]) == ({}, "1")
    assert (bench.root / output).stat().st_mtime_ns == written
    assert built() == ("2" if editor == "user" else "1")
    bench.undo()
    assert built() == "2"


def test_a_source_that_is_put_back_is_newer_than_what_the_user_built_since(bench):
    bench.shell("echo 1 > source; touch -d -2hours source")
    bench.action("echo 2 > source")
    bench.shell("cp source out; touch -d -1hour out")
    bench.undo()
    assert (bench.root / "source").stat().st_mtime > (bench.root / "out").stat().st_mtime
