"""`make eval` with the other agents. It installs them, so it runs only when it is named."""

import pytest

from evals.settings import LIMITS
from tests.evals.conftest import FIX, rows_of


def smolagents(code):
    return f"<code>\n{code}\n</code>"


def mini(command):
    return f"```mswea_bash_command\n{command}\n```"


SUBMIT = mini("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
PEERS = {
    "smolagents": [
        smolagents("while True: pass"),
        smolagents(f"import os; os.system({FIX!r})"),
        *[smolagents("print(1)")] * (LIMITS["steps"] - 2),
        smolagents("final_answer(1200)"),
    ],
    "mini-swe-agent": [
        mini("sleep 1000"),
        mini(FIX),
        *["No command.", mini("true"), mini("true")],
        mini("echo 1200 > answer.txt"),
        SUBMIT,
    ],
}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("peer", PEERS)
def test_a_peer_is_held_to_the_limits_and_graded(engine, evaluate, model, peer):
    done = evaluate(*PEERS[peer], flags=f"--only {peer}")
    assert done.returncode == 0, done.stderr
    bug, word_problem = rows_of(done, peer)
    assert bug[0] == word_problem[0] == "1/1 (100%)"
    assert float(bug[2]) == LIMITS["steps"]
    assert int(bug[3]) + int(word_problem[3]) == 100 * len(PEERS[peer])
    assert model.requests[-1]["temperature"] == LIMITS["temperature"]
    assert LIMITS["reply_tokens"] in model.requests[-1].values()
