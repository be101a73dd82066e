import json

import pytest

from codeact_cli.terminal.review_findings import findings_in
from tests.harness import assert_clear_failure
from tests.scripted import Fail, bash
from tests.verify.conftest import commit, git, write


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("No findings.", []),
        ("**None**", []),
        ("Looks good to me! No issues found.", []),
        ('```json\n{"findings": []}\n```', []),
        ("Two:\n1. `a b.py:3`: lost\n   data\n- **s/__init__.py:10-12** - slow",
         [("a b.py", 3, "lost\n   data"), ("s/__init__.py", 10, "slow")]),
        ("Makefile:7:2: tab\n.github/ci.yml:1 old\n12:30 was the time",
         [("Makefile", 7, "tab"), (".github/ci.yml", 1, "old\n12:30 was the time")]),
        ('[{"path": "a.py", "line": "2", "message": "m"}, "b.py:1 n", 5]',
         [("a.py", 2, "m"), ("b.py", 1, "n"), (None, None, "5")]),
        ("No findings. But it leaks.", [(None, None, "No findings. But it leaks.")]),
        ("None of it works", [(None, None, "None of it works")]),
        ("", [(None, None, "")]),
    ],
)  # fmt: skip
def test_an_answer_is_read_as_findings(answer, expected):
    assert findings_in(answer) == expected


def test_a_review_sets_its_status_and_stores_nothing(codeact, model):
    commit(codeact.workspace, {"a.py": "old = 1\n"})
    done = codeact("review", "--json")
    assert (done.returncode, json.loads(done.stdout)["findings"], model.requests) == (0, [], [])

    write(codeact.workspace, {"a.py": "new = 2\n"})
    model.script += [
        bash("echo spoilt > a.py"),
        "a.py:1 drops old",
        "No findings.",
        Fail(400, "no"),
    ]
    done = codeact("review", "--json", "the names")
    assert done.returncode == 3
    assert json.loads(done.stdout)["findings"] == [{"file": "a.py", "line": 1, "text": "drops old"}]
    assert "the names" in model.last_told(0)
    assert (codeact.workspace / "a.py").read_text() == "new = 2\n"
    done = codeact("review")
    assert (done.returncode, done.stdout) == (0, "No findings.\n")
    assert_clear_failure(codeact("review"), 1, "400")
    assert codeact("sessions", "list").stdout == ""


def test_a_base_gives_all_since_the_merge_base(codeact, model):
    folder = codeact.workspace
    assert_clear_failure(codeact("review"), 2, "not a git repository")
    commit(folder, {"a.py": "a = 1\n"})
    git(folder, "checkout", "-qb", "trunk")
    commit(folder, {"theirs.py": "theirs = 1\n"})
    git(folder, "checkout", "-qb", "work", "HEAD~")
    commit(folder, {"committed.py": "committed = 1\n"})
    write(folder, {"loose.py": "loose = 1\n"})
    model.script += ["none"]
    assert codeact("review", "--base", "trunk").returncode == 0
    assert "+committed" in model.last_told() and "+loose" in model.last_told()
    assert "theirs" not in model.last_told()
    assert_clear_failure(codeact("review", "--base", "no such"), 2, "with no such:", "shallow")
    assert_clear_failure(codeact("review", "--base", ""), 2, "needs a commit")
