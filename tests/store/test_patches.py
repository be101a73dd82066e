"""What `codeact diff` prints is a patch for `git apply`."""

import os
import shutil
import subprocess

import pytest

from tests.sandbox.test_git import sh
from tests.scripted import bash

BEFORE = r"""
printf '\0one' | tee changed.bin gone.bin to_text; echo text | tee to_binary to_link to_folder mode
ln -s mode to_file; ln -s mode relinked; touch empty; echo 1 > 'a name '; chmod 600 'a name '
"""
CHANGE = r"""
seq 2000 | gzip -n > changed.bin; printf '\0' | tee 'né w.bin' to_binary >/dev/null
echo text > to_text; rm gone.bin empty to_link to_file to_folder; touch new_empty; chmod +x mode
ln -s mode to_link; ln -sf to_text relinked; echo text > to_file; echo 2 > 'a name '
mkdir to_folder; printf 'a\r\n\351' > 'to_folder/"q"'
"""


def contents(root):
    def content(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.is_file() and (path.read_bytes(), path.stat().st_mode & 0o100)

    return {str(path.relative_to(root)): content(path) for path in root.rglob("*")}


def git_apply(codeact, patch, *flags):
    subprocess.run(["git", "apply", *flags], input=patch, cwd=codeact.workspace, check=True)


@pytest.mark.parametrize("repository", ["", "git init -q", "git init -q --object-format=sha256"])
def test_git_applies_and_reverses_every_kind_of_change(codeact, repository, tmp_path):
    sh(codeact.workspace, f"{repository}\nmkdir inner")
    codeact.workspace /= "inner"
    sh(codeact.workspace, BEFORE)
    before = contents(codeact.workspace)
    codeact.run(bash(CHANGE), "ok", flags=["--copy"])
    shutil.copytree(codeact.workspace, expected := tmp_path / "expected", symlinks=True)
    sh(expected, CHANGE)
    done = codeact("diff", text=False)
    assert done.returncode == 0
    git_apply(codeact, done.stdout)
    assert contents(codeact.workspace) == contents(expected) != before
    git_apply(codeact, done.stdout, "--reverse", "--include=*.bin")
    assert (codeact.workspace / "changed.bin").read_bytes() == b"\0one"


def test_a_patch_has_a_large_file_and_is_partial_if_its_copy_is_gone(codeact):
    codeact.run(bash("truncate -s 65M large"), "ok", flags=["--copy"])
    git_apply(codeact, codeact("diff", text=False).stdout)
    assert (codeact.workspace / "large").stat().st_size == 65 * 1024**2
    codeact.run(bash("rm large"), "ok")
    assert codeact("diff").returncode == 0
    (chunks,) = codeact.home.glob("workspaces/*/objects/*.chunks")
    chunks.unlink()
    done = codeact("diff")
    assert (done.returncode, "lacks these files" in done.stderr) == (5, True)


def test_a_copys_patch_fits_the_workspace_as_the_user_has_edited_it(codeact):
    sh(codeact.workspace, "seq 5 > f")
    codeact.run("Nothing to do.", flags=["--copy"])
    done = codeact("diff")
    assert (done.returncode, done.stdout) == (0, "")
    codeact.run(bash("sed -i s/1/one/ f"), "ok", flags=["-c"])
    sh(codeact.workspace, "sed -i s/3/mine/ f")
    codeact.run(bash("sed -i s/5/five/ f"), "ok", flags=["-c"])
    git_apply(codeact, codeact("diff", text=False).stdout)
    assert (codeact.workspace / "f").read_text().split() == ["one", "2", "mine", "4", "five"]
