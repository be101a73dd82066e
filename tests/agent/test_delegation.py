import signal
import threading

import pytest

from tests.harness import eventually, of_type
from tests.scripted import Say, py, text_of

POOL = "from concurrent.futures import ThreadPoolExecutor as Pool\n"


def test_llm_and_agent_run_in_parallel_and_count_towards_the_turn(codeact):
    meeting = threading.Barrier(4)

    def reply(request):
        last = text_of(request["messages"][-1])
        if last == "the task":
            jobs = "[(llm, 'a'), (llm, 'b'), (agent, 'c'), (agent, 'd')]"
            return py(
                f"{POOL}mine = 1\nfinal_answer(list(Pool(4).map(lambda j: j[0](j[1]), {jobs})))"
            )
        meeting.wait(30)
        is_plain = len(request["messages"]) == 1
        return last.upper() if is_plain else py(f"final_answer(['{last}', 'mine' in dir()])")

    codeact.model.fallback = reply
    result = codeact.events()[-1]
    assert result["answer"] == ["A", "B", ["c", False], ["d", False]]
    assert (result["steps"], result["input_tokens"]) == (1, 500)


def test_depth_and_number_are_limited(codeact):
    nest = (
        "try: final_answer(agent('deeper') + '!')\nexcept RuntimeError as e: final_answer(str(e))"
    )
    codeact.model.fallback = py(nest)
    assert codeact.run().stdout.endswith("nested 2 deep. Do this one yourself!!\n")
    assert "--max-agents" in codeact.run(flags=["--max-agents", 1]).stdout


def test_they_stop_at_the_cost_limit(codeact):
    codeact.model.script = [py("while True: llm('more')")]
    codeact.model.fallback = Say("x", tokens=(10_000, 0))
    seen = codeact.events(flags=["-m", "openai/gpt-6.2-sol", "--max-cost", 0.05])
    assert (seen[-1]["status"], len(codeact.model.requests)) == ("limit", 4)
    assert "--max-cost" in of_type(seen, "observation")[0]["output"]


@pytest.mark.whole
def test_they_stop_on_an_interrupt(codeact):
    codeact.model.script = [py(f"{POOL}list(Pool(2).map(agent, 'abcdefgh'))")]
    codeact.model.fallback = Say("thinking", finish="stall")
    with codeact.start("run", "task", "-q") as process:
        eventually(lambda: len(codeact.model.requests) == 3)
        process.send_signal(signal.SIGINT)
        assert (process.communicate(), process.returncode) == (("", ""), 130)
    assert len(codeact.model.requests) == 3
