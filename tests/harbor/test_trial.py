"""The part of the Harbor agent that runs in the task's container. It needs no Harbor."""

import contextlib
import gzip
import json
import os
import signal
import sys
import time
import urllib.request

import pytest

from codeact_cli.harbor_trial import EVENTS, RUNNING
from tests.scripted import Fail, bash, py


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


@pytest.fixture
def start(cli, logs, tmp_path):
    """Starts a trial, and afterwards ends the process that it leaves on purpose."""
    holders = []
    cli.environment["TMPDIR"] = str(tmp_path)

    def start(first, *script, task="the task"):
        def note_holder(_):
            holders.append(int((logs / RUNNING).read_text()))
            return first

        cli.model.script += [note_holder, *script]
        (tmp_path / "task").write_text(task)
        arguments = ["-Im", "codeact_cli.harbor_trial", tmp_path / "task", logs, "GROQ_API_KEY"]
        return cli.start(*arguments, command=sys.executable)

    yield start
    for pid in holders:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)


def ending(process, logs):
    _, stderr = process.communicate()
    result = json.loads((logs / EVENTS).read_text().splitlines()[-1])
    return process.returncode, stderr.strip(), result["status"], result["input_tokens"]


def test_the_task_arrives_as_text_and_a_server_outlives_the_command(start, cli, logs):
    task = "--help 'a' \"b\" $HOME `id`\n- naïve"
    serve = """import http.server as h, threading
server = h.HTTPServer(("127.0.0.1", 0), h.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever).start()
open("port", "w").write(str(server.server_port))"""
    assert ending(start(py(serve), "Done.", task=task), logs) == (0, "", "answered", 200)
    assert task in cli.model.everything_told(0)
    port = (cli.workspace / "port").read_text()
    assert urllib.request.urlopen(f"http://127.0.0.1:{port}/port").read().decode() == port


def test_code_gets_the_home_and_the_variables_of_the_task_but_no_key(start, cli, logs):
    cli.environment.update(DB_PASSWORD="the task's", OPENAI_API_KEY="one", GROQ_API_KEY="two")
    ending(start(bash('echo "$HOME,$DB_PASSWORD,$OPENAI_API_KEY,$GROQ_API_KEY."'), "Done."), logs)
    assert f"{os.environ['HOME']},the task's,,." in cli.model.last_told()
    assert "Use bash to run the task's programs" in cli.model.everything_told()


def test_an_archive_that_was_left_open_is_whole(start, cli, logs):
    ending(start(py("import gzip; file = gzip.open('a.gz', 'w'); file.write(b'a')"), "Done."), logs)
    assert gzip.decompress((cli.workspace / "a.gz").read_bytes()) == b"a"


def test_a_limit_is_no_error(start, cli, logs):
    cli.environment["CODEACT_MAX_STEPS"] = "1"
    assert ending(start(bash("true"), "Not done."), logs) == (0, "", "limit", 200)


def test_a_failure_gives_its_reason_and_is_counted(start, logs):
    code, stderr, *result = ending(start(bash("true"), Fail(400, "no such model")), logs)
    assert (code, *result) == (1, "failed", 100)
    assert "no such model" in stderr


def test_a_wrong_option_is_named(start, cli, logs):
    cli.environment["CODEACT_MAX_STEPS"] = "many"
    code, stderr, *result = ending(start("Never asked for."), logs)
    assert (code, *result) == (1, "failed", 0)
    assert "CODEACT_MAX_STEPS must be" in stderr


def test_a_turn_that_is_stopped_is_counted(start, cli, logs):
    process = start(bash("touch begun; sleep 100"))
    while not (cli.workspace / "begun").exists():
        time.sleep(0.05)
    os.kill(int((logs / RUNNING).read_text()), signal.SIGUSR1)
    assert ending(process, logs) == (0, "", "interrupted", 100)
    assert not (logs / RUNNING).exists()


def test_being_killed_is_an_error(start, logs):
    process = start(bash(f"kill -KILL $(cat {logs / RUNNING})"))
    assert "codeact was killed" in process.communicate()[1]
    assert process.returncode == 1
