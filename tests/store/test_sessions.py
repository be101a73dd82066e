import json
import os
import random
import signal
import time

import pytest

from codeact_cli.store.log import Log, read_records
from tests.harness import assert_clear_failure, eventually, of_type
from tests.scripted import Say, bash, py


def log_of(codeact):
    return max(codeact.home.glob("sessions/*/log.jsonl"), key=lambda log: log.stat().st_mtime)


def test_continuing_brings_back_the_conversation_the_variables_and_the_shell(codeact):
    first = """
import functools, xml.dom.minidom, dataclasses, threading
import numpy as np
rate = 2
def scaled(x): return x * rate
@functools.cache
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
@dataclasses.dataclass
class Point:
    x: int
    def doubled(self): return scaled(self.x)
point, rows, array = Point(4), [1], np.arange(6).reshape(2, 3).T
table = {"rows": rows}
lock, numbers = threading.Lock(), (n for n in range(3))
class Bomb:
    def __reduce__(self): return int, ("not a number",)
bomb = [Bomb(), rows]
"""
    shell = "mkdir sub; cd sub; v=1; export E=2; f() { echo hi; }"
    codeact.run(py(first), bash(shell), "one", task="the first task")
    second = """
rate = 10; rows.append(2)
print(point.doubled(), isinstance(point, Point), fib(30), array.sum(), xml.dom.minidom.__name__)
"""
    script = py(second), bash("echo $PWD $v $E $(f)"), "two"
    seen = codeact.events(*script, flags=["-c"])
    assert [event["output"].strip() for event in of_type(seen, "observation")] == [
        "40 True 832040 15 xml.dom.minidom",
        f"{codeact.workspace}/sub 1 2 hi",
    ]
    notices = " ".join(event["text"] for event in of_type(seen, "notice"))
    for told in (notices, codeact.model.everything_told()):
        assert all(f"{name} (" in told for name in ("lock", "numbers", "bomb"))
    assert "the first task" in codeact.model.everything_told()


def test_shared_objects_stay_shared_and_large_or_slow_ones_cost_only_themselves(codeact):
    slow = "class Slow:\n    def __reduce__(self):\n        while True: pass\nslow = Slow()"
    codeact.run(py(f"a = [1]; b = {{'a': a}}; big = bytes(100_000_000)\n{slow}"), "ok")
    done = codeact.run(py("final_answer(b['a'] is a)"), flags=["-c"])
    assert done.stdout == "true\n"
    assert "big (it is over the size limit)" in done.stderr
    assert "slow (it took too long)" in done.stderr


def test_a_session_is_resumed_by_id_in_its_own_workspace(codeact, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    session = codeact.events(bash("echo 7 > n"), "ok", flags=["-C", elsewhere])[0]["id"]
    assert_clear_failure(codeact.run(flags=["-c"]), 2, "No session")
    done = codeact.run(py("final_answer(open('n').read())"), flags=["-r", session[-6:]])
    assert done.stdout == "7\n"
    assert session in codeact("sessions", "list").stdout
    assert "echo 7 > n" in codeact("sessions", "show", session).stdout
    assert codeact("sessions", "rm", session).returncode == 0
    assert [path.name for path in codeact.home.rglob("*") if path.is_file()] == ["pruned"]


def test_what_is_stored_is_private_and_no_session_stores_nothing(codeact):
    codeact.run(bash("echo 1 > a"), "ok", flags=["--no-session"])
    assert not list(codeact.home.iterdir())
    codeact.run(py("x = 1"), "ok")
    in_copies = set(codeact.home.glob("copies/*/**/*"))  # which have the workspace's own modes
    assert all(path.stat().st_mode & 0o077 == 0 for path in {*codeact.home.rglob("*")} - in_copies)


@pytest.mark.whole
def test_two_processes_cannot_write_one_session(codeact):
    codeact.model.script += [Say("a", finish="stall")]
    with codeact.start("run", "wait") as first:
        eventually(lambda: codeact.model.requests)
        assert_clear_failure(codeact.run(flags=["-c"]), 2, "in use")
        first.terminate()


def test_a_torn_line_is_dropped_and_a_newer_format_is_refused(codeact):
    codeact.run("one")
    log = log_of(codeact)
    log.write_bytes(log.read_bytes() + b'{"type": "asked", "ta')
    assert codeact.run("two", flags=["-c"]).stdout == "two\n"
    assert all(map(json.loads, log.read_text().splitlines()))
    log.write_text(log.read_text().replace('"format": 2', '"format": 99'))
    assert_clear_failure(codeact.run(flags=["-c"]), 2, "newer codeact", "Upgrade")


def test_records_that_did_not_fit_on_the_disk_are_written_once_they_do(tmp_path):
    import resource

    log, limits = Log(tmp_path / "log"), resource.getrlimit(resource.RLIMIT_FSIZE)
    log.append({"n": 1})
    resource.setrlimit(resource.RLIMIT_FSIZE, (12, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            log.append({"n": 2})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(read_records(tmp_path / "log")) == [{"n": 1}]
    log.append({"n": 3})
    assert list(read_records(tmp_path / "log")) == [{"n": 1}, {"n": 2}, {"n": 3}]


@pytest.mark.whole
def test_every_session_resumes_after_sigkill_at_a_random_point(codeact):
    codeact.run(py("kept = 41"), "ok")
    for seed in range(8):
        chance, asked = random.Random(seed), len(codeact.model.requests)
        codeact.model.script[:] = [
            *(py(f"open('f{n}', 'w').write('{seed}')") for n in range(5)),
            "ok",
        ]
        with codeact.start("run", "-c", f"task {seed}") as process:
            steps = asked + chance.randint(1, 6)
            eventually(lambda steps=steps: len(codeact.model.requests) >= steps)
            time.sleep(chance.random() / 10)
            process.send_signal(signal.SIGKILL)
    codeact.model.script.clear()
    assert codeact.run(py("final_answer(kept + 1)"), flags=["-c"]).stdout == "42\n"
    assert all(f"task {seed}" in codeact.model.everything_told() for seed in range(8))


def test_pruning_keeps_the_latest_variables_for_good(codeact, tmp_path):
    codeact.run(py("x = 5; open('a', 'w').write('text')"), "ok")
    for path in codeact.home.rglob("*"):
        os.utime(path, (0, 0))
    codeact.run("ok", flags=["-C", tmp_path])
    assert_clear_failure(codeact("undo"), 2, "pruned")
    assert codeact.run(py("final_answer(x)"), flags=["-c"]).stdout == "5\n"
