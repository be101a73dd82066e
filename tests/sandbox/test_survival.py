"""Variables outlive timeouts, crashes and a lack of memory."""

import asyncio

import pytest

from codeact_cli.actions.allowlist import Allowlist
from codeact_cli.core.records import Action
from codeact_cli.sandbox.interpreter import Interpreter
from tests.sandbox.conftest import open_box

HOG = "hog = []\nwhile True: hog.append(b'x' * 20_000_000)"


async def test_a_timeout_keeps_output_and_variables(box):
    seen = await box.py("n = 1; print('go')\nwhile True: pass", timeout=0.5)
    assert seen.status == "timeout"
    assert seen.output.startswith("go\nTimed out")
    assert await box.prints("n") == "1"


@pytest.mark.parametrize(
    ("code", "status", "cause"),
    [
        ("sum(range(10**13))", "timeout", "Timed out"),
        ("while 1:\n    try: time.sleep(9)\n    except BaseException: pass", "timeout", "Timed"),
        ("import ctypes; ctypes.string_at(0)", "killed", "SIGSEGV"),
        ("os._exit(0)", "killed", "exited with status 0"),
        (HOG, "killed", "out of memory"),
    ],
)
async def test_variables_go_back_to_how_they_were(box, code, status, cause):
    await box.prints("import os, time; state = 'before'; numbers = iter(range(5)); next(numbers)")
    limit = 0.5 if status == "timeout" else 60
    seen = await box.py(
        f"state = 'during'\n{code}", timeout=limit, allowlist=Allowlist(extra=["*"])
    )
    assert seen.status == status
    assert cause in seen.output
    assert "Threads, connections" in seen.output
    assert await box.prints("state, next(numbers)") == "('before', 1)"


async def test_a_timeout_ends_the_actions_processes_but_not_older_jobs(box):
    await box.prints("import subprocess; job = subprocess.Popen(['sleep', '301'])")
    await box.py("import os; os.system('sleep 302 | cat')", timeout=0.5)
    assert await box.prints("pgrep -a sleep | cut -d' ' -f2-", "bash") == "sleep 301"


async def test_pkill_python_spares_the_variables(box):
    await box.prints("kept = 1")
    await box.bash("pkill -9 python; kill -9 1; kill -INT 1")
    assert await box.prints("kept") == "1"


async def test_a_worker_killed_between_actions_is_revived(box):
    await box.bash(f"kill -9 {await box.prints('import os; kept = 7; os.getpid()')}; sleep 0.2")
    assert (await box.prints("kept")).endswith("make them again.\n7")


async def test_bash_waits_for_a_spare_that_is_slow_to_fork(box):
    slow_fork = "import os, time; os.register_at_fork(before=lambda: time.sleep(0.3))"
    worker = await box.prints(f"{slow_fork}; kept = 7; os.getpid()")
    await box.bash(f"kill -9 {worker}; sleep 0.2")
    assert (await box.prints("kept")).endswith("make them again.\n7")


async def test_if_its_spare_is_killed_too_the_loss_is_told(box):
    await box.prints("1")
    await box.bash("pkill -9 codeact-worker; sleep 0.2")
    seen = await box.py("print('ran')")
    assert "variables and imports are gone" in seen.output
    assert await box.prints("1 + 1") == "2"


@pytest.fixture
async def mostly_full(engine, tmp_path):
    async with open_box(tmp_path, has_data=True, sandbox="docker", memory=512 * 1024**2) as box:
        await box.prints("import numpy as np; big = np.ones(300 * 2**20, 'u1')")
        yield box


async def test_a_job_that_fits_succeeds_although_a_copy_would_not(mostly_full):
    assert await mostly_full.prints("big += 1; int(big[-1])") == "2"
    assert await mostly_full.prints("del big; new = np.ones(300 * 2**20, 'u1'); new.size > 0")


async def test_a_large_array_survives_running_out_of_memory(mostly_full):
    assert (await mostly_full.py(HOG)).status == "killed"
    assert (await mostly_full.bash("tail /dev/zero")).status != "ok"
    assert await mostly_full.prints("int(big.sum()) // 2**20") == "300"


@pytest.mark.parametrize(
    ("language", "code", "words"),
    [
        ("bash", "echo '\ud83d'", "half of a character"),
        ("bash", "export BIG=$(head -c 200000 /dev/zero | tr '\\0' x)", "environment, as no"),
        ("python", "import os; os.environ['DOC'] = 'x' * 20_000_000", "could start: DOC"),
        (
            "python",
            "class AExceptionGroup(Exception): pass\nraise AExceptionGroup('a')",
            "Group: a",
        ),
        ("python", "class E(Exception):\n    __cause__ = property(exit)\nraise E", "E"),
        ("python", "#" * 17_000_000, "over the limit of 16 MB"),
    ],
    ids=["surrogate", "large export", "large variable", "false group", "odd error", "large code"],
)
async def test_a_mishap_costs_at_most_its_own_action(box, language, code, words):
    await box.prints("kept = 700")
    seen = await box.run(language, code)
    assert (seen.status != "killed", words in seen.output) == (True, True), seen.output
    assert await box.prints("kept") == "700"
    assert await box.prints("/bin/echo fine", "bash") == "fine"


POLL = """
import threading, time
def poll():
    while not done: slow()
done = False
threading.Thread(target=poll).start()
"""


async def test_only_an_actions_own_waiting_stops_its_clock(box):
    async def slow(_):
        await asyncio.sleep(1.5)

    interpreter = Interpreter(box.sandbox, box.config.with_values(timeout=1).sandbox, "clock")
    interpreter.offer(["slow"], {"tool": slow})
    pool = (
        "import concurrent.futures as f; pool = f.ThreadPoolExecutor(1); pool.submit(int).result()"
    )
    for code, status in [
        (pool, "ok"),
        ("pool.submit(slow).result()", "ok"),
        (POLL, "ok"),
        ("time.sleep(60)", "timeout"),
        (f"{POLL}while True: pass", "timeout"),
    ]:
        assert (await interpreter.run(Action("python", code))).status == status, code
    await interpreter.discard()
