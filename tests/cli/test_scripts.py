import hashlib
import json
import random
import signal
import subprocess

import pytest

from codeact_cli import __version__
from tests.harness import assert_clear_failure, eventually, of_type
from tests.scripted import Say, bash, py

DIGEST = py(
    "import hashlib, os\n"
    "final_answer(hashlib.sha256(open(os.environ['CODEACT_STDIN'], 'rb').read()).hexdigest())"
)


@pytest.mark.parametrize("arguments", [(), ("run",), ("run", "-")])
def test_without_a_task_stdin_is_the_task(codeact, model, arguments):
    model.script += ["hello"]
    assert codeact(*arguments, input="\ufeffgreet\r\nme\r\n").stdout == "hello\n"
    assert model.last_told() == "greet\nme"


def test_with_a_task_stdin_is_data_that_the_model_only_previews(codeact, model):
    data = random.Random(1).randbytes(5_000_000)
    done = codeact.run(DIGEST, input=data)
    assert done.stdout.decode().strip() == hashlib.sha256(data).hexdigest()
    assert "5,000,000 bytes" in model.last_told()
    assert len(model.last_told()) < 1500
    assert list(codeact.workspace.iterdir()) == []


def test_a_named_file_is_previewed_as_it_was_saved(codeact, model, tmp_path):
    (table := tmp_path / "prix.csv").write_bytes("café;prix\r\nthé;1,5\r\n".encode("cp1252"))
    events = codeact.events(bash("wc -c /var/tmp/codeact/inputs/*"), "ok", flags=["-f", table])
    assert "not UTF-8, CRLF line ends" in model.last_told(0)
    assert r"caf\xe9;prix\r" in model.last_told(0)
    assert of_type(events, "observation")[0]["output"].startswith("20 ")


def test_input_past_the_limit_is_refused_before_anything_starts(cli, tmp_path):
    with open(tmp_path / "huge", "wb") as huge:
        huge.truncate(5 * 1024**3)
    assert_clear_failure(cli.run(flags=["-f", huge.name]), 2, "limit of 4 GB")
    assert_clear_failure(cli.run(flags=["-f", "missing.csv"]), 2, "missing.csv")


def test_slow_input_is_waited_for_with_a_notice(codeact, model):
    model.script += [DIGEST]
    with codeact.start("run", "hash it", stdin=subprocess.PIPE) as process:
        assert "--no-stdin" in process.stderr.readline()
        stdout, _ = process.communicate("late")
    assert stdout.strip() == hashlib.sha256(b"late").hexdigest()


def test_an_answer_must_match_the_schema(codeact, model, tmp_path):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    (path := tmp_path / "schema.json").write_text(json.dumps(schema), encoding="utf-8-sig")
    script = ["three", py("final_answer({'n': '3'})"), '```json\n{"n": 3}\n```']
    assert json.loads(codeact.run(*script, flags=["--schema", path]).stdout) == {"n": 3}
    assert "not JSON" in model.last_told(1)
    assert "$.n: '3' is not of type 'integer'" in model.last_told(2)


@pytest.mark.parametrize("text", ["{", "[]", '{"type": "nonsense"}'])
def test_a_bad_schema_is_a_usage_error(cli, tmp_path, text):
    (path := tmp_path / "schema.json").write_text(text)
    assert_clear_failure(cli.run(flags=["--schema", path]), 2, str(path))


def test_a_failed_check_goes_back_to_the_model(codeact, model):
    script = ["done", bash("touch made; cd /tmp"), "now it is"]
    done = codeact.run(*script, flags=["--check", "ls made"])
    assert (done.returncode, done.stdout) == (0, "now it is\n")
    assert "No such file" in model.last_told(1)


def test_a_check_that_never_passes_is_a_limit(codeact, model):
    model.fallback = "done"
    assert codeact.run(flags=["--check", "false"]).returncode == 3


def test_approval_without_a_terminal_is_a_usage_error(cli):
    assert_clear_failure(cli.run(flags=["--approve", "always"]), 2, "needs a terminal")


def test_quiet_under_cron(codeact):
    codeact.environment.update(PATH="/usr/bin:/bin", LC_ALL="C")
    done = codeact.run(py("print(1)"), "süß", flags=["-q"], start_new_session=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "süß\n", "")


@pytest.mark.whole
def test_a_reader_that_leaves_early_is_no_error(codeact, model):
    model.script += [py(r"final_answer('line\n' * 1_000_000)")]
    with codeact.start("run", "go", "-q") as process:
        assert process.stdout.readline() == "line\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)


@pytest.mark.whole
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_ends_the_run_cleanly(codeact, model, number, status):
    model.script += [Say("never ends", finish="stall")]
    with codeact.start("run", "go", "--json") as process:
        eventually(lambda: model.requests)
        process.send_signal(number)
        stdout, stderr = process.communicate()
    session = json.loads(stdout.splitlines()[0])["id"]
    assert (process.returncode, stderr) == (status, f"Session {session}\n")
    assert json.loads(stdout.splitlines()[-1])["status"] == "interrupted"
    assert codeact.containers() == []


def test_a_run_names_its_session_and_a_script_can_list_it(codeact):
    done = codeact.run("ok", task="a [bold]title")
    (listed,) = map(json.loads, codeact("sessions", "list", "--json").stdout.splitlines())
    assert f"Session {listed['id']}\n" in done.stderr
    assert (listed["title"], listed["workspace"]) == ("a [bold]title", str(codeact.workspace))
    assert "Session" not in codeact.run("ok", flags=["--no-session"]).stderr


def test_version_and_completion(cli):
    assert cli("--version").stdout == f"codeact {__version__}\n"
    words = {"COMP_WORDS": "codeact run --max-s", "COMP_CWORD": "2"}
    cli.environment.update(words, _CODEACT_COMPLETE="complete_bash")
    assert cli().stdout.split() == ["--max-steps"]
