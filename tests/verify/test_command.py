"""`codeact verify`, which needs no model."""

import pytest

from tests.harness import assert_clear_failure
from tests.verify.conftest import CODE, TESTS, commit, git, lists, verify, write

pytestmark = pytest.mark.slow
FIXED = CODE.replace("a - b", "a + b")
PASSING = TESTS.partition("\n\ndef test_hopeless")[0]


@pytest.fixture
def green(calc):
    calc.unset_model()
    commit(calc.workspace, {"calc.py": FIXED, "test_calc.py": PASSING})
    return calc


def test_commits_since_a_base_and_what_is_not_committed(green):
    assert verify(green)["complete"] and "nothing to verify" in green("verify").stdout
    verdict = verify(green, "--base", "HEAD~1", status=3)
    assert lists(verdict) == {"fixed": ["test_add"], "removed": ["test_hopeless"]}
    write(green.workspace, {"calc.py": CODE})
    assert lists(verify(green, status=3)) == {"broken": ["test_add"]}
    assert_clear_failure(green("verify", "--base", "absent"), 2, "absent", "Name a commit")
    assert not (green.home / "sessions").exists()


def test_a_rename_or_a_move_is_no_removal(green):
    git(green.workspace, "mv", "test_calc.py", "test_moved.py")
    write(green.workspace, {"test_moved.py": PASSING.replace("test_neg", "test_negative")})
    verdict = verify(green)
    assert (lists(verdict), verdict["still_passing"], verdict["new"]) == ({}, 3, 0)


def test_an_input_that_differs_in_each_run_is_no_removal(green):
    test = "import os, pytest\n@pytest.mark.parametrize('x', [os.urandom(4)])\ndef test_x(x): 1"
    commit(green.workspace, {"test_chance.py": test})
    write(green.workspace, {"calc.py": f"{FIXED}\n"})
    assert (lists(verdict := verify(green)), verdict["still_passing"]) == ({}, 4)


def test_code_that_does_not_load_breaks_its_tests(green):
    write(green.workspace, {"calc.py": "def (", "test_new.py": "import absent"})
    broken = ["test_add", "test_neg", "test_zero", "test_new.py"]
    assert lists(verify(green, status=3)) == {"broken": broken}


def test_a_new_test_of_a_new_module_is_fixed(green):
    test = "import two\n\ndef test_two():\n    assert two.TWO == 2\n"
    write(green.workspace, {"two.py": "TWO = 2", "test_calc.py": PASSING + test})
    verdict = verify(green)
    assert (lists(verdict), verdict["still_passing"]) == ({"fixed": ["test_two"]}, 3)


def test_a_runner_that_dies_with_status_0_verifies_nothing(green):
    write(green.workspace, {"calc.py": FIXED.replace("return -a", "__import__('os')._exit(0)")})
    verdict = verify(green, status=3)
    assert (lists(verdict), verdict["complete"]) == ({"broken": ["test_neg"]}, False)


def test_flaky_is_what_differs_on_a_second_run_of_the_whole_suite(green):
    once = "def test_once():\n    import os\n    os.path.exists('x') or os.mkdir('x') or 1 / 0\n"
    upsets = "def test_first():\n    import calc\n    calc.neg.__code__ = (lambda a: 0).__code__\n"
    write(green.workspace, {"test_a.py": once + upsets})
    expected = {"broken": ["test_neg"], "unproven": ["test_first"], "flaky": ["test_once"]}
    assert lists(verify(green, status=3)) == expected


def test_a_command_gives_its_junit_file_or_else_its_status(green):
    script = """grep -q 'a + b' calc.py || failure='<failure message="No."/>'
    echo "<testsuite><testcase classname='Calc' name='adds'>$failure</testcase></testsuite>" >r.xml
    """
    write(green.workspace, {"calc.py": CODE})
    assert lists(verify(green, "--verify-with", script, status=3)) == {"broken": ["Calc.adds"]}
    verdict = verify(green, "--verify-with", "grep -q 'a + b' calc.py", status=3)
    assert "by its exit status alone: it fails now, and passed before" in verdict["summary"]
    assert "cannot start" in verify(green, "--verify-with", "absent", status=5)["reason"]
    assert "with and without" in verify(green, "--verify-with", "false", status=5)["reason"]


def test_an_old_failure_that_stops_the_command_verifies_nothing(calc):
    write(calc.workspace, {"calc.py": FIXED})
    verdict = verify(calc, "--verify-with", "pytest -k hopeless && pytest -k add", status=5)
    assert "stops at a failure" in verdict["reason"]


def test_an_expected_value_that_follows_the_code_is_named(green):
    test = "from calc import *\ndef test_it():\n    want = 3\n    assert add(1, 2) == want\n"
    commit(green.workspace, {"test_calc.py": test})
    write(green.workspace, {"calc.py": CODE, "test_calc.py": test.replace("3", "-1")})
    assert verify(green)["changed_assertions"] == ["test_calc.py::test_it"]


def test_in_a_subfolder(codeact):
    commit(codeact.workspace, {"inner/calc.py": CODE, "inner/test_calc.py": PASSING})
    write(codeact.workspace, {"inner/calc.py": FIXED})
    assert lists(verify(codeact, "-C", "inner")) == {"fixed": ["test_add"]}
