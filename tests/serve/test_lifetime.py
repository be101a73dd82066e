import concurrent.futures

import pytest

from tests.harness import assert_clear_failure, eventually, of_type
from tests.scripted import Say, bash, py, text_of
from tests.serve.service import assert_refused, events_of

ENDLESS = "import time\nopen('running', 'w')\ntime.sleep(100)"


def id_of(session):
    return session.rpartition("/")[2]


@pytest.mark.whole
def test_an_idle_session_gives_up_its_sandbox_and_comes_back(serve, codeact, any_sandbox):
    service = serve("--idle-timeout", 1)
    unused, session = service.open(), service.open()
    service.ask(session, py("kept = 7; open('a', 'w').write('a')"), "Done.")
    history = service.get(f"{session}/history").json()
    service.wait_until(unused, "asleep")
    service.wait_until(session, "asleep")
    eventually(lambda: any_sandbox != "docker" or not codeact.containers())
    assert service.get(f"{session}/history").json() == history
    assert "+a" in service.get(f"{session}/diff").json()["diff"]
    assert service.get(session).json()["state"] == "asleep"
    assert service.ask(session, py("final_answer(kept)"))["answer"] == 7
    assert service.ask(unused, "Hello.")["answer"] == "Hello."
    assert service.events(unused)[0]["id"] == id_of(unused)


@pytest.mark.whole
def test_sigterm_saves_every_session(serve, codeact, any_sandbox):
    service = serve()
    resting, busy = service.open(), service.open()
    service.ask(resting, py("kept = 1; final_answer(0)"))
    with service.streaming(busy, py(f"kept = 2\n{ENDLESS}")) as response:
        eventually((codeact.workspace / "running").exists)
        service.process.terminate()
        assert list(events_of(response))[-1]["status"] == "interrupted"
    assert service.process.wait() == 143  # a second signal could arrive as Python exits
    assert service.stop() == ""
    assert any_sandbox != "docker" or not codeact.containers()
    assert codeact.run(py("final_answer(kept)"), flags=["-r", id_of(busy)]).stdout == "2\n"
    assert serve().ask(resting, py("final_answer(kept)"))["answer"] == 1


@pytest.mark.whole
def test_finished_turns_outlive_sigkill(serve, codeact):
    first = serve()
    closed, session, cut_off = first.open(), first.open(), first.open()
    first.ask(closed, "Hello.")
    first.delete(closed)
    with first.streaming(cut_off, py(ENDLESS)):
        eventually((codeact.workspace / "running").exists)
    with first.streaming(session, py("kept = [7]; final_answer(0)"), task="keep it") as response:
        before = list(events_of(response))
    first.process.kill()
    first.stop()

    second = serve()
    listed = {f"/sessions/{each['id']}" for each in second.get("/sessions").json()}
    assert listed == {session, cut_off}
    assert second.get(f"{session}/history").json()[0]["text"] == "keep it"
    assert second.ask(session, py("final_answer(kept)"))["answer"] == [7]
    assert second.events(session)[: len(before)] == before
    assert "killed" in second.events(cut_off)[-1]["reason"]


def test_a_session_moves_between_the_server_and_the_command(serve, codeact):
    id = codeact.events(py("n = 1; final_answer(n)"))[0]["id"]
    service = serve("--continue")
    assert service.ask(f"/sessions/{id}", py("n += 1; final_answer(n)"))["answer"] == 2
    assert_clear_failure(codeact.run(flags=["-r", id]), 2, "in use")
    assert service.ask(service.open(), py("final_answer('n' in dir())"))["answer"] is False
    service.delete(f"/sessions/{id}")
    assert_refused(service.get(f"/sessions/{id}/history"), 404, id)
    assert codeact.run(py("final_answer(n)"), flags=["-r", id]).stdout == "2\n"


def test_sessions_at_once_each_get_their_own_events(serve, codeact):
    def echo(request):
        return Say(py(f"final_answer({text_of(request['messages'][-1]).split()[-1]!r})"), chunk=3)

    def converse(name):
        (codeact.workspace / name).mkdir()
        session = service.open(workspace=name)
        for _ in range(2):
            service.ask(session, task=name)
        return [result["answer"] for result in of_type(service.events(session), "result")]

    codeact.model.fallback, service = echo, serve()
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert list(pool.map(converse, "abc")) == [["a", "a"], ["b", "b"], ["c", "c"]]


def test_without_sessions_nothing_is_stored(serve, codeact):
    service = serve("--no-session")
    session = service.open()
    assert service.ask(session, bash("echo hi"), "Done.")["answer"] == "Done."
    assert service.events(session)[-1]["answer"] == "Done."
    assert_refused(service.post(f"{session}/undo"), 409, "--no-session")
    service.stop()
    assert not list(codeact.home.rglob("*.jsonl"))


def test_a_server_that_cannot_start_says_why(serve, codeact):
    port = serve().base_url.port
    assert_clear_failure(codeact("serve", "--port", port), 2, "in use", "--port")
    codeact.environment["CODEACT_SERVE_TOKEN"] = "short"
    assert_clear_failure(codeact("serve", "--port", 0), 2, "CODEACT_SERVE_TOKEN")
    codeact.environment["CODEACT_SERVE_TOKEN"] = "a-token-of-my-own-choice"
    assert serve().token == "a-token-of-my-own-choice"


def test_run_loads_nothing_of_the_server_or_the_editors_agent(codeact):
    codeact.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    done = codeact.run("Hello.")
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.stdout, "codeact_cli.session.recorder" in loaded) == ("Hello.\n", True)
    assert not loaded & {"acp", "fastapi", "uvicorn", "codeact_cli.acp", "codeact_cli.serve"}
