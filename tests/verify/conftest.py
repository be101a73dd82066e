import json
import subprocess

import pytest

LISTS = ("fixed", "broken", "already_failing", "removed", "unproven", "flaky")
CODE = "def add(a, b):\n    return a - b\n\n\ndef neg(a):\n    return -a\n"
TESTS = """from calc import *


def test_add():
    assert add(1, 2) == 3


def test_neg():
    assert neg(2) == -2


def test_zero():
    assert neg(0) == 0


def test_hopeless():
    assert False
"""
FIX = "sed -i 's/a - b/a + b/' calc.py"
BREAK = "sed -i 's/return -a/return a/' calc.py"


def lists(event):
    """Return those that are not empty, without the files in the names."""
    return {x: [name.rpartition("::")[2] for name in event[x]] for x in LISTS if event[x]}


def verdicts(done):
    lines = map(json.loads, done.stdout.splitlines())
    return [line for line in lines if line["type"] == "verified"]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def git(folder, *arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def commit(folder, files):
    write(folder, files)
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "More"]):
        git(folder, *arguments)


def verify(codeact, *flags, status=0):
    done = codeact("verify", "--json", *flags)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def calc(codeact):
    del codeact.environment["CODEACT_VERIFY"]
    commit(codeact.workspace, {"calc.py": CODE, "test_calc.py": TESTS})
    return codeact
