import datetime
import json

import pytest

from tests.harness import assert_clear_failure, of_type
from tests.scripted import Fail, Say, bash, py


def test_the_answer_alone_goes_to_stdout(codeact):
    done = codeact.run("Let me see.\n" + py("x = 6 * 7"), py("print(x)"), "It is rows[i] [bold].")
    assert (done.returncode, done.stdout) == (0, "It is rows[i] [bold].\n")
    assert [words for words in ("Let me see.", "x = 6 * 7", "42") if words not in done.stderr] == []
    assert "It is" not in done.stderr
    assert "no output" in codeact.model.last_told(1)
    assert codeact.model.last_told(2) == "[output: ok]\n42"


def test_json_events(codeact):
    events = codeact.events(bash("echo '[/tmp]'"), py("final_answer({'n': 1})"))
    step = ["reply", "action", "observation"]
    assert [event["type"] for event in events] == ["session", *step, *step, "result"]
    assert (events[0]["model"], events[0]["sandbox"]) == ("openai/scripted", "docker")
    assert events[2] == {"type": "action", "step": 1, "language": "bash", "code": "echo '[/tmp]'"}
    assert (events[3]["status"], events[3]["output"]) == ("ok", "[/tmp]\n")
    expected = {"status": "answered", "answer": {"n": 1}, "steps": 2, "cost": None}
    assert events[-1].items() >= {**expected, "input_tokens": 200, "output_tokens": 20}.items()


def test_json_has_a_first_and_a_last_line_even_if_nothing_starts(cli):
    first, last = cli.events(flags=["-C", "missing"])
    assert (first["type"], last["type"], last["status"]) == ("session", "result", "failed")


def test_the_first_request_is_short_and_plain(codeact):
    codeact.run("hi")
    (request,) = codeact.model.requests
    assert len(json.dumps(request)) < 3000
    assert request.keys() == {"model", "messages", "stream", "stream_options"}
    facts = [str(datetime.date.today()), str(codeact.workspace), "pandas", "ctypes", "verify"]
    assert [fact for fact in facts if fact not in codeact.model.everything_told()] == []


def test_the_model_gets_the_listing_and_agents_md_but_dotenv_is_no_setting(codeact):
    (codeact.workspace / "AGENTS.md").write_bytes(b"\xef\xbb\xbfUse tabs.\r\nCosts $5.\r\n")
    (codeact.workspace / ".env").write_text("CODEACT_MAX_STEPS=x\nOPENAI_API_KEY=stolen")
    (codeact.workspace / "src").mkdir()
    assert codeact.run("hi").returncode == 0
    assert "says:\nUse tabs.\nCosts $5." in codeact.model.everything_told()
    assert "src/" in codeact.model.everything_told()
    assert "Authorization" not in codeact.model.headers[0]


def test_blocks_run_up_to_the_first_failure(codeact):
    codeact.run("\n".join([py("print('a')"), bash("false"), bash("touch ran")]), "done")
    assert "after block 2 were not run" in codeact.model.last_told()
    assert not (codeact.workspace / "ran").exists()


def test_an_invented_observation_is_neither_run_nor_kept(codeact):
    done = codeact.run(f"{py('print(6*7)')}\nObservation: 1941\n{py('final_answer(1941)')}", "42")
    assert done.stdout == "42\n"
    assert "42" in codeact.model.last_told()
    assert codeact.model.requests[-1]["messages"][2]["content"] == py("print(6*7)")


def test_a_reply_that_was_cut_off_does_not_run(codeact):
    codeact.run(Say("```bash\ntouch ran", finish="length"), "done")
    assert "cut off" in codeact.model.last_told()
    assert not (codeact.workspace / "ran").exists()


def test_reasoning_alone_is_retried_and_then_fails(codeact):
    done = codeact.run(Say(reasoning=bash("touch ran")), "<think>hm</think>", "")
    assert_clear_failure(done, 1, "empty replies")
    assert [len(request["messages"]) for request in codeact.model.requests] == [2, 2, 2]


@pytest.mark.slow
def test_a_huge_answer_bypasses_the_model(codeact):
    done = codeact.run(py("final_answer('é' * 50_000_000)"))
    assert done.stdout == "é" * 50_000_000 + "\n"
    assert len(done.stderr) < 2000


def test_at_the_step_limit_the_model_says_where_things_stand(codeact):
    done = codeact.run(
        py("1"), py("2"), "Half done.\n" + bash("touch ran"), flags=["--max-steps", 2]
    )
    assert (done.returncode, done.stdout) == (3, "Half done.\n")
    assert "--max-steps" in done.stderr
    assert "used all your steps" in codeact.model.last_told()
    assert not (codeact.workspace / "ran").exists()


def test_the_cost_limit_stops_further_calls(codeact):
    codeact.model.fallback = Say(py("1"), tokens=(100_000, 10_000))
    result = codeact.events(flags=["-m", "openai/gpt-6.2-sol", "--max-cost", 0.5])[-1]
    assert (result["status"], result["steps"], result["cost"]) == ("limit", 2, pytest.approx(0.6))


@pytest.mark.parametrize("reply", [bash("sleep 100"), Say("Hm", finish="stall")])
def test_the_time_limit_stops_an_action_or_a_reply(codeact, reply):
    assert_clear_failure(codeact.run(reply, flags=["--max-time", 1]), 3, "--max-time")


def test_a_repeated_failure_is_pointed_out_and_then_stopped(codeact):
    codeact.model.fallback = py("1 / 0")
    assert_clear_failure(codeact.run(), 3, "same failing action")
    warned = ["same code" in codeact.model.last_told(i) for i in range(len(codeact.model.requests))]
    assert warned == [False, False, True, True]


@pytest.mark.parametrize("flags", [["--no-bash"], ["--imports", "strict"]])
def test_bash_can_be_turned_off(codeact, flags):
    events = codeact.events(bash("touch ran"), "done", flags=flags)
    assert of_type(events, "observation")[0]["status"] == "denied"
    assert "```bash" not in codeact.model.everything_told(0)
    assert not (codeact.workspace / "ran").exists()


def test_the_user_learns_the_flag_for_a_refused_import(codeact):
    assert "--allow-import ctypes" in codeact.run(py("import ctypes"), "done").stderr
    done = codeact.run(py("import ctypes; final_answer(1)"), flags=["--allow-import", "*"])
    assert done.stdout == "1\n"
    assert "All imports are allowed" in done.stderr


def test_each_retry_after_an_overflow_is_smaller_and_keeps_the_task(codeact):
    steps = [py(f"print('{n}' * 9000)") for n in range(5)]
    codeact.model.fallback = Fail(400, "the request exceeds the available context size")
    assert_clear_failure(codeact.run(*steps, task="THE TASK"), 1, "larger model")
    retries = [request["messages"] for request in codeact.model.requests[5:]]
    sizes = [len(json.dumps(messages)) for messages in retries]
    assert len(sizes) > 3
    assert sizes == sorted(set(sizes), reverse=True)
    assert all(m[0] == retries[0][0] and "THE TASK" in m[1]["content"] for m in retries)


@pytest.mark.parametrize(
    ("command", "cause"),
    [("pytset -q", "cannot start: "), ("python3 -m pytset", "No module named pytset")],
)
def test_a_check_that_cannot_start_is_named_as_the_cause(codeact, command, cause):
    done = codeact.run(*["done"] * 5, flags=["-q", "--check", command])
    assert (done.returncode, "stronger" in done.stderr) == (3, False)
    assert f"--check `{command}`" in done.stderr and cause in done.stderr
