"""Each front end, through each SDK."""

import json
import os
import signal
import sys

import pytest

from codeact_cli.core.errors import SandboxError
from codeact_cli.sandbox import backends
from tests.cloud.conftest import only
from tests.cloud.stand_ins import SERVICES
from tests.harness import assert_clear_failure, eventually, of_type
from tests.scripted import Say, bash, py
from tests.serve.service import Service
from tests.terminal.conftest import Terminal

TOOL = """
from pathlib import Path
from codeact_cli import tool

@tool
def shout(source: str, target: str):
    Path(target).write_text(Path(source).read_text().upper())
"""


def test_a_run_with_a_tool_and_a_sub_agent_is_resumed_and_undone(codeact, tmp_path):
    (tools := tmp_path / "tools.py").write_text(TOOL)
    code = "open('a', 'w').write('hi'); shout('a', 'b'); kept = open('b').read() + agent('Go.')"
    done = codeact.run(py(code), "!", "Done.", flags=["--tools", tools])
    assert (done.stdout, sorted(os.listdir(codeact.workspace))) == ("Done.\n", ["a", "b"])
    assert codeact.run(
        py("import os; os.remove('a'); final_answer(kept)"), flags=["-c"]
    ).stdout == ("HI!\n")
    assert codeact("undo").returncode == 0
    assert (codeact.workspace / "a").read_text() == "hi"


@only("e2b")
def test_the_repl_goes_on_after_an_expiry_and_an_undo(codeact, service):
    codeact.model.script += [py("n = 1"), "First.", py("n = 2; open('f', 'w')"), "Second."]
    codeact.model.script += [py("import os; final_answer(f'got {n} {os.listdir()}')")]
    repl = Terminal(codeact)
    try:
        repl.shows("context")
        repl.enter("one", then="First.")
        repl.enter("two", then="Second.")
        repl.enter("/vars", then="int")
        service.expire()
        repl.enter("/undo", then="sandbox was lost")
        repl.enter("three", then="got 1 []")
        repl.enter("/exit")
        assert repl.exit_status() == 0
    finally:
        repl.process.close(force=True)


@only("modal")
def test_serve(codeact, service):
    server = Service(codeact)
    try:
        one, other = server.open(), server.open()
        server.ask(one, py("n = 1; final_answer(n)"))
        server.ask(other, py("n = 2; final_answer(n)"))
        assert server.ask(one, py("final_answer(n)"))["answer"] == 1
        assert len(service.machines) == 2
    finally:
        assert "Traceback" not in server.stop()


def test_a_batch_waits_for_room_in_the_quota(codeact, service):
    service.quota = 2
    tasks = [{"id": str(n), "task": "Read.", "files": {"n": str(n)}, "expect": n} for n in range(4)]
    (codeact.workspace / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    codeact.model.script += [py("final_answer(int(open('n').read()))")] * 4
    done = codeact("batch", "tasks.jsonl", "-o", "out.jsonl", "--jobs", 4)
    lines = (codeact.workspace / "out.jsonl").read_text().splitlines()
    assert [json.loads(line)["passed"] for line in lines] == [True] * 4, done.stderr
    assert len(service.builds) <= 1


@pytest.mark.whole
def test_ctrl_c_brings_the_files_back_and_removes_the_sandbox(codeact, service):
    codeact.model.script = [bash("touch begun; echo $((6 * 7)); sleep 60")]
    with codeact.start("run", "task") as process:
        next(line for line in process.stderr if "42" in line.split())
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert (process.returncode, os.listdir(codeact.workspace)) == (130, ["begun"])


@pytest.mark.whole
def test_no_sandbox_outlives_a_sigkill_by_more_than_five_minutes(codeact, service):
    codeact.model.script = [bash("true"), Say("a", finish="stall")]
    with codeact.start("run", "task") as process:
        eventually(lambda: len(codeact.model.requests) == 2)
        process.kill()
    (machine,) = service.machines.values()
    if service.name == "modal":  # after a minute of silence, as test_relay.py shows
        service.end_command(machine)
    service.skew += 300
    eventually(lambda: not service.machines)


def test_a_missing_key_is_refused_before_any_request(codeact, service):
    for name in service.keys:
        del codeact.environment[name]
    assert_clear_failure(codeact.run(), 4, "needs a key", *service.keys)
    assert (service.requests, codeact.model.requests) == ([], [])


def test_a_wrong_key(codeact, service):
    codeact.environment.update(dict.fromkeys(service.keys, "wrong"))
    assert_clear_failure(codeact.run(), 4, "Check your key")


@pytest.mark.parametrize("name", SERVICES)
def test_a_missing_extra_is_named(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(SandboxError, match=rf"install 'codeact-cli\[{name}\]'"):
        backends.load(name)


def test_no_sdk_reads_settings_from_the_workspace(codeact, service):
    for name in (".env", "blaxel.toml", ".modal.toml", "e2b.toml", ".dockerignore"):
        os.mkfifo(codeact.workspace / name)  # whoever opened one would wait for ever
    done = codeact.run(py("final_answer(1)"), flags=["-q", "--image", "unbuilt:1"])
    assert (done.stdout, done.stderr, len(service.builds)) == ("1\n", "", 1)


@only("blaxel")
def test_a_network_that_cannot_be_turned_off_needs_consent(codeact, service):
    seen = codeact.events(bash("true"), "Done.")
    assert "cannot turn a sandbox's network off" in of_type(seen, "notice")[0]["text"]
    del codeact.environment["CODEACT_ACCEPT_OPEN_NETWORK"]
    service.reset()
    assert_clear_failure(codeact.run(), 4, "--accept-open-network")
    assert service.requests == []


@only("e2b")
def test_doctor_spends_nothing(codeact, service):
    codeact.model.script = ["OK"]
    assert "E2B, with a key" in codeact("doctor").stdout
    assert service.requests == []
