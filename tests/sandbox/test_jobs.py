"""Background jobs outlast their block, in bash and in Python."""

import pytest

from codeact_cli.actions.allowlist import Allowlist


@pytest.fixture(autouse=True)
async def no_earlier_jobs(box):
    await box.bash("rm -f /tmp/go; for pid in $(jobs -p); do kill -9 $pid; done; wait")


UNTIL_GO = "until [ -e /tmp/go ]; do sleep 0.02; done"


@pytest.mark.parametrize("named", ["$JOB", "%1", "%%"])
async def test_wait_gives_the_status_of_an_earlier_job(box, named):
    started = await box.prints(f"({UNTIL_GO}; echo late; exit 3) & JOB=$!", "bash")
    log = started.rpartition(" ")[2]
    waiting = f"set -eu; touch /tmp/go; wait {named} || echo $?; cat {log}"
    assert await box.prints(waiting, "bash") == "3\nlate"


async def test_a_job_that_ended_within_its_block_can_still_be_waited_for(box):
    await box.prints(
        "(exit 4) & A=$!; true | (exit 5) & true | (sleep 1; exit 6) & sleep 0.2", "bash"
    )
    assert await box.prints("for job in $A %2 %3; do wait $job; echo $?; done", "bash") == "4\n5\n6"


async def test_a_blocks_own_jobs_are_numbered_after_the_earlier_ones(box):
    await box.prints("sleep 601 &", "bash")
    listing = await box.prints("sleep 602 & jobs -r; kill %2; wait %2; echo $?", "bash")
    assert [line.split() for line in listing.splitlines() if "Terminated" not in line] == [
        ["[1]", "Running", "sleep", "601"],
        ["[2]", "Running", "sleep", "602"],
        ["143"],
    ]
    assert await box.prints("sleep 0.1 & wait; jobs -p | wc -l", "bash") == "1"


async def test_kill_ends_all_of_a_job_and_frees_its_number(box):
    await box.prints("(sleep 603; true) | cat &", "bash")
    assert await box.prints("kill %1; wait %1; pgrep -cf '^sleep 603' || true", "bash") == "0"
    assert (await box.prints("sleep 604 &", "bash")).startswith("[1] ")
    assert "%7: no such job" in (await box.bash("kill %7")).output


async def test_a_job_that_writes_to_a_file_has_that_for_its_log(box):
    started = await box.prints("sleep 605 >/tmp/own.log & sleep 0.2", "bash")
    assert started.endswith("/tmp/own.log")


async def test_waiting_for_a_job_may_outlast_the_usual_limit_but_not_the_longest(box):
    await box.prints("sleep 1.5 & sleep 606 &", "bash")
    assert await box.prints("wait %1; echo $?", "bash", timeout=1, max_timeout=60) == "0"
    seen = await box.bash("echo so far; wait %2", timeout=0.2, max_timeout=0.5)
    assert seen.status == "timeout" and seen.output.startswith("so far")
    assert "end its line with `&`" in seen.output
    assert "Running" in await box.prints("jobs %2", "bash")


@pytest.mark.slow
async def test_a_flood_costs_bounded_memory_and_disk(box):
    code = """
job = spawn("yes | head -c 200M; echo the end")
print(job.wait(), job.read().endswith("the end\\n"), open(job.log).read()[-8:], end="")
import os; print(os.path.getsize(job.log) <= 16 * 2**20)
print(int(open("/proc/1/status").read().split("VmRSS:")[1].split()[0]) < 100_000)
"""
    assert (await box.prints(code)).split() == ["0", "True", "the", "end", "True", "True"]


async def test_a_crash_is_debugged_in_pdb_over_several_blocks(box):
    (box.workspace / "crash.py").write_text("rows = []\nprint(1 / len(rows))\n")
    start = 'job = spawn("python3 -m pdb -c c crash.py", terminal=True); print(job.read("(Pdb)"))'
    assert "ZeroDivisionError" in await box.prints(start)
    step = r'job.send("p rows\n"); print(repr(job.read(until=r"\(Pdb\) $")))'
    assert await box.prints(step) == repr("p rows\n[]\n(Pdb) ")
    assert await box.prints("job.read(timeout=0.1), job.wait(0), job.stop()") == "('', None, 129)"


async def test_a_prompt_that_insists_on_a_terminal_is_answered(box):
    code = r"""
job = spawn(["python3", "-c", "import getpass; exit(len(getpass.getpass()))"], terminal=True)
job.read(until="Password"); job.send("sesame\n")
job.wait(), "sesame" in job.read()
"""
    assert await box.prints(code) == "(6, False)"
    assert "has ended, with status 6" in (await box.py("job.send('more')")).output


async def test_a_screen_is_drawn_and_output_is_plain_text(box):
    code = r"""
job = spawn(r"printf 'old\e[2J\e[2;3H\e[31mred\e[0m\e[?4m\a'; sleep 607", terminal=True)
print(repr(job.read(until="red")), repr(job.screen()))
"""
    assert await box.prints(code) == r"'oldred' '\n  red'"


async def test_bash_and_python_share_their_jobs(box):
    await box.prints("job = spawn('sleep 608', name='nap')")
    assert (await box.prints("jobs -r; kill %nap", "bash")).split() == ["[1]", "Running", "nap"]
    assert await box.prints("job.wait()") == "143"


async def test_a_program_that_is_not_there_is_an_error(box):
    assert "No such file" in (await box.py("spawn(['no-such-program'])")).output


async def test_strict_imports_offer_no_spawn(box):
    await box.sandbox.discard("main")
    assert "NameError" in (await box.py("spawn('true')", allowlist=Allowlist(True))).output
