from tests.harness import assert_clear_failure
from tests.scripted import py

ADD_INPUTS = py("""import glob
final_answer([int(open(p).read()) for p in sorted(glob.glob('/var/tmp/codeact/inputs/*.txt'))])""")


def test_an_attached_file_that_has_gone_must_be_given_again(codeact, tmp_path):
    for name, text in {"january": "30", "rates": "2", "february": "99"}.items():
        (tmp_path / f"{name}.txt").write_text(text)
    january, february = tmp_path / "january.txt", tmp_path / "february.txt"
    done = codeact.run(ADD_INPUTS, flags=["-f", january, "-f", tmp_path / "rates.txt"])
    assert done.stdout == "[30, 2]\n"
    assert_clear_failure(codeact("sessions", "replay", "-f", february), 2, "not clear", "rates.txt")

    january.unlink()
    assert_clear_failure(refused := codeact("sessions", "replay"), 2, "january.txt has gone", "-f")
    new = codeact("sessions", "replay", "-f", february)
    assert (new.returncode, "-30\n+99\n 2\n" in new.stdout) == (1, True)
    own_copy = refused.stderr.split()[-1].removesuffix(".")
    assert codeact("sessions", "replay", "-f", own_copy).returncode == 0


def test_a_file_that_was_attached_from_the_workspace_is_replaced_in_the_copy(codeact, tmp_path):
    (codeact.workspace / "in").mkdir()
    (january := codeact.workspace / "in/jan (1).txt").write_text("30")
    (tmp_path / "february.txt").write_text("99")
    codeact.run(py("final_answer(open('in/jan (1).txt').read())"), flags=["-f", january])
    new = codeact("sessions", "replay", "-f", tmp_path / "february.txt")
    assert (new.returncode, "-30\n+99\n" in new.stdout, january.read_text()) == (1, True, "30")


def test_a_replay_runs_the_users_own_tools_and_not_those_of_its_copy(codeact, tmp_path):
    source = "from codeact_cli import tool\n@tool\ndef where(): return __file__"
    (tools := codeact.workspace / "tools.py").write_text(source)
    codeact.run(py("final_answer(where())"), flags=["--tools", tools])
    done = codeact("sessions", "replay", "--tools", tools, "--call-tools")
    assert done.returncode == 0, done.stdout
