"""The Python API, from programs of its users' kind."""

import json
import sys

from tests.scripted import py

IN_A_NOTEBOOK = """
import asyncio, json
from codeact_cli import Agent

async def cell():  # Jupyter runs every cell on a loop
    agent = Agent(tools=[abs_of])
    first, second = agent.run_sync("draw", files="a.txt"), agent.run_sync("again")
    is_png = [figure.read_bytes()[1:4] == b"PNG" for figure in first.figures]
    print(json.dumps([first.files, is_png, second.answer, second.files, second.figures]))

def abs_of(n): return abs(n)
asyncio.run(cell())
"""


def program(codeact, source):
    done = codeact("-c", source, command=sys.executable)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def test_run_sync_works_within_a_running_loop_and_lists_what_was_made(codeact):
    (codeact.workspace / "a.txt").write_text("1")
    draw = "import matplotlib.pyplot as plt\nx = -7; plt.plot([1]); plt.savefig('p.png')"
    codeact.model.script = [py(draw), "drawn", py("final_answer(abs_of(x))")]
    files = [{"path": "p.png", "change": "added", "ignored": False}]
    assert program(codeact, IN_A_NOTEBOOK) == [files, [True], 7, [], []]


INTERRUPTED = """
import os, signal
from codeact_cli import Agent

def stop(): os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
with Agent(tools=[stop]) as agent:
    try: agent.run_sync("wait")
    except KeyboardInterrupt: print(agent.run_sync("go on").answer)
"""


def test_an_interrupt_ends_the_turn_and_keeps_the_session(codeact):
    codeact.model.script = [
        py("import time; x = 5; stop(); time.sleep(100)"),
        py("final_answer(x)"),
    ]
    assert program(codeact, INTERRUPTED) == 5


ON_A_FULL_DISK = """
import json, resource
from codeact_cli import Agent

agent = Agent()
agent.run_sync("start")
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
result = agent.run_sync("remember")
print(json.dumps([result.status, result.answer, result.reason]))
"""


def test_a_turn_that_cannot_be_saved_is_partial(codeact):
    codeact.model.script += ["ready", py("import os\nnoise = os.urandom(200_000)"), "done"]
    status, answer, reason = program(codeact, ON_A_FULL_DISK)
    assert (status, answer) == ("partial", "done")
    assert "Could not save the variables" in reason
