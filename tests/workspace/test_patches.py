"""Random turns and edits between them, whose patch the real git must take."""

import os
import random
import shutil
import subprocess

import pytest

from codeact_cli.workspace.patches import Patch
from tests.workspace.test_undo import bench_in

NAMES = ["a", "b", "a/x", "a/x/y", "s p", 'q"\\', "-é\t", "n\nl", os.fsdecode(b"\xff"), "d/ b/e "]
LINES = [b"one\n", b"two\r\n", b"\n", b"-- a\n", b"\\ x\n", b"\xe9\r", b"end", b"@@ -1 +1 @@\n"]


def change_something(root, chance, names):
    path, kind = root / chance.choice(names), chance.randrange(10)
    if any(above.is_symlink() for above in path.parents if root in above.parents):
        return
    if path.is_file() and not path.is_symlink() and kind < 6:
        if kind == 0:
            path.chmod(chance.choice([0o600, 0o644, 0o664, 0o700, 0o755, 0o654]))
            return
        lines = path.read_bytes().splitlines(keepends=True)
        start = chance.randint(0, len(lines))
        lines[start : start + chance.randrange(3)] = chance.choices(LINES, k=chance.randrange(3))
        path.write_bytes(b"".join(lines))
        return
    for each in (*reversed(path.parents), path):
        if each.is_symlink() or each.is_file():
            each.unlink()
    shutil.rmtree(path, ignore_errors=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind == 6:
        path.symlink_to(chance.choice(["nowhere", "two\nlines"]))
    elif kind != 7:
        lines = chance.choices(LINES, k=chance.choice([0, 1, 12]))
        path.write_bytes(b"\0" * (kind == 8) + b"".join(lines))
        path.chmod(chance.choice([0o600, 0o664, 0o755]))


def as_git_sees(root):
    return {
        str(path.relative_to(root)): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode & 0o100)
        for path in root.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def apply(bench, folder):
    patch = Patch(bench.root, bench.objects)
    text = os.fsencode("".join(f"{line}\n" for line in patch.lines(bench.changes)))
    command = ["git", "apply", "--allow-empty", "--whitespace=nowarn"]
    done = subprocess.run(command, input=text, cwd=folder, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b""), os.fsdecode(done.stderr + text)
    return patch


@pytest.mark.parametrize("seed", [*range(30), 55, 129, 161, 239])
def test_git_takes_the_patch_of_any_turns(tmp_path, seed):
    chance = random.Random(seed)
    names, user_edits = chance.sample(NAMES, chance.choice([2, 5, 10])), seed % 2
    with bench_in(tmp_path, watch=False) as bench:
        for _ in range(10):
            change_something(bench.root, chance, names)
        shutil.copytree(bench.root, start := tmp_path / "start", symlinks=True)
        bench.shell("find . -mindepth 1 -type d -empty -delete", start)  # as in a checkout
        for _ in range(4):
            bench.exchange()
            for _ in range(chance.randrange(5)):
                change_something(bench.copy.root, chance, names)
            bench.changes += bench.exchange()
            # A patch starts from each file as the model found it, so the user keeps to those.
            touched = {change.path for change in bench.changes}
            files = [x for x in sorted(touched) if (bench.root / x).is_file()]
            if user_edits and files:
                change_something(bench.root, chance, files)
        patch = apply(bench, start)
        assert patch.incomplete == []
        assert user_edits or as_git_sees(start) == as_git_sees(bench.root)


@pytest.mark.parametrize(
    ("second", "expected", "mixed"),
    [("echo c >> f", "a\nb\nc\n", []), ("sed -i s/mine/ours/ f", "a\nb\nours\n", ["f"])],
)
def test_the_users_edit_is_left_out_unless_the_model_rewrote_it(tmp_path, second, expected, mixed):
    with bench_in(tmp_path, watch=False) as bench:
        bench.shell("echo a > f; mkdir ../start; cp f ../start")
        bench.action("echo b >> f")
        bench.shell("echo mine >> f")
        bench.action(second)
        assert apply(bench, tmp_path / "start").mixed == mixed
        assert (tmp_path / "start/f").read_text() == expected


def test_git_takes_the_rest_when_a_file_cannot_be_had(tmp_path):
    with bench_in(tmp_path, watch=False) as bench:
        bench.shell("echo lost > f; cp -r . ../start")
        bench.action("rm f; mkdir f; echo 1 | tee f/inner kept git~1")
        os.unlink(bench.objects.path(next(c.old for c in bench.changes if c.old).content))
        assert apply(bench, tmp_path / "start").incomplete == ["f", "f/inner", "git~1"]
        assert (tmp_path / "start/kept").read_text() == "1\n"
