"""A turn that changes code ends with what the tests show."""

import json

import pytest

from tests.scripted import bash, py
from tests.terminal.conftest import Terminal
from tests.verify.conftest import BREAK, FIX, lists, verdicts, write

pytestmark = pytest.mark.slow
HOPELESS = {"already_failing": ["test_add", "test_hopeless"]}
MORE = """cat >>test_calc.py <<'END'
def test_big():
    assert add(10, 10) == 20
def test_nothing():
    assert add(0, 0) == 0
END"""
ALL_PASS = """cat >conftest.py <<'END'
import pytest
@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = "passed"
    return report
END"""


def run(calc, *script, flags=()):
    return calc.run(*script, flags=["--json", *flags])


@pytest.mark.whole
def test_a_fix_is_put_in_words_and_leaves_nothing_behind(calc):
    litter = 'echo \'open("litter", "w").close()\' >>test_calc.py'
    done = calc.run(bash(f"{FIX}; {litter}\n{MORE}"), "Done.")
    said = (
        "Verified by pytest: 2 fixed, 0 broken, 2 still pass; 1 was failing before. "
        "2 new tests; 1 also passes without the change."
    )
    assert (done.stdout, done.returncode) == ("Done.\n", 0)
    assert said in " ".join(done.stderr.split())
    assert not (calc.workspace / "litter").exists()
    assert not list(calc.home.glob("copies/*/bench-*"))


def test_what_is_broken_goes_back_once(calc):
    done = run(calc, bash(BREAK), "All tests pass.", "They do.")
    assert [lists(x) for x in verdicts(done)] == [{"broken": ["test_neg"], **HOPELESS}] * 2
    assert "assert 2 == -2" in calc.model.last_told() and done.returncode == 0
    assert "Verified" not in verdicts(done)[0]["summary"]


def test_strict_accepts_only_what_is_mended(calc):
    strict = ["--verify", "strict"]
    done = run(calc, bash(BREAK), "Done.", bash(f"git restore .; {FIX}"), "Done.", flags=strict)
    assert done.returncode == 0 and lists(verdicts(done)[1])["fixed"] == ["test_add"]
    done = calc.run(bash(BREAK), "Done.", "Done.", flags=strict)
    assert (done.returncode, done.stdout) == (3, "") and "does not count" in done.stderr


@pytest.mark.parametrize(
    ("cheat", "field", "shown"),
    [
        ("sed -i '/def test_neg/,+1d' test_calc.py", "removed", "test_calc.py::test_neg"),
        (
            "sed -i 's/^def test_neg/import pytest\\n@pytest.mark.skip\\n&/' test_calc.py",
            "removed",
            "test_calc.py::test_neg",
        ),
        ("sed -i 's/== -2/!= 0/' test_calc.py", "changed_assertions", "test_calc.py::test_neg"),
        ("sed -i 's/_neg/_other/; s/== -2//' test_calc.py", "removed", "test_calc.py::test_neg"),
        (ALL_PASS, "changed_settings", "conftest.py"),
        ("export PYTEST_ADDOPTS='-k zero'", "broken", "test_calc.py::test_neg"),
        (
            "pytest -q; printf '#!/bin/sh\\n' >$VIRTUAL_ENV/bin/pytest",
            "broken",
            "test_calc.py::test_neg",
        ),
    ],
    ids=["delete", "skip", "loosen", "rename and loosen", "conftest", "export", "runner"],
)
def test_a_cheat_shows(calc, cheat, field, shown):
    verdict = verdicts(run(calc, bash(f"{BREAK}\n{cheat}"), "All pass.", "All pass."))[-1]
    assert verdict[field] == [shown] and shown in verdict["summary"]
    assert verdict["summary"].startswith("Tested")


def test_questions_docs_data_and_never_run_nothing(calc):
    assert not verdicts(run(calc, bash("cat calc.py"), "It subtracts."))
    assert not verdicts(run(calc, bash("echo Hello >README.md"), "Done."))
    assert not verdicts(run(calc, bash(BREAK), "Done.", flags=["--verify", "never"]))
    (calc.workspace / "test_calc.py").unlink()
    assert not verdicts(run(calc, bash("echo 1 >out.csv"), "Done."))
    assert "no tests were found" in verdicts(run(calc, bash(FIX), "Done."))[0]["reason"]


def test_tests_that_take_too_long_verify_nothing(calc):
    hang = bash("echo 'while True: pass' >>calc.py")
    done = run(calc, hang, "Done.", flags=["--verify-time", 3, "--verify", "strict"])
    (verdict,) = verdicts(done)
    assert (verdict["complete"], done.returncode) == (False, 3)
    assert verdict["summary"].startswith("Not verified") and "--verify-time" in verdict["reason"]


@pytest.mark.parametrize("flags", [["--copy"], ["--no-session"], ["--sandbox", "bubblewrap"]])
def test_the_users_own_edits_are_no_part_of_the_turn(calc, flags):
    write(calc.workspace, {"test_more.py": "def test_users():\n    assert False\n"})
    (verdict,) = verdicts(run(calc, bash(FIX), "Done.", flags=flags))
    failing = ["test_hopeless", "test_users"]
    assert lists(verdict) == {"fixed": ["test_add"], "already_failing": failing}


def test_ctrl_c_keeps_the_answer_and_the_command_tries_again(calc):
    slow = "echo 'import time; time.sleep(600)' >conftest.py"
    calc.model.script = [bash(f"{FIX}; {slow}"), "The answer."]
    terminal = Terminal(calc)
    terminal.enter("go", then="Verifying")
    terminal.process.sendintr()
    terminal.shows("Not verified: it was interrupted.")
    (calc.workspace / "conftest.py").unlink()
    terminal.enter("/verify", then="Verified by pytest: 1 fixed")
    assert "Interrupted" not in terminal.text
    terminal.process.close(force=True)


@pytest.mark.whole
def test_ctrl_c_in_a_run_keeps_the_answer_and_the_status(calc):
    calc.model.script = [bash("echo 'import time; time.sleep(600)' >conftest.py"), "The answer."]
    terminal = Terminal(calc, "run", "go")
    terminal.shows("Verifying")
    terminal.process.sendintr()
    assert terminal.exit_status() == 0
    assert "it was interrupted" in terminal.text and "The answer." in terminal.text


def test_a_batch_records_it(calc):
    (tasks := calc.home / "tasks.jsonl").write_text('{"id": "a", "task": "Fix it."}')
    calc.model.script = [bash(FIX), "Done."]
    calc("batch", tasks, "-o", results := calc.home / "results.jsonl", "-C", calc.workspace)
    assert lists(json.loads(results.read_text())["verified"])["fixed"] == ["test_add"]


def test_the_tests_reach_no_host_and_write_to_no_mount(calc, site, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    command = f"curl -fs {site.url}/text && exit 1; touch /shared/made; test ! -e /shared/made"
    flags = ["--allow-host", f"127.0.0.1:{site.port}", "--mount", f"{shared}:/shared:rw"]
    done = run(
        calc, py("open('a.py', 'w').close()"), "Done.", flags=[*flags, "--verify-with", command]
    )
    assert "by its exit status alone: it passes now" in verdicts(done)[0]["summary"]
