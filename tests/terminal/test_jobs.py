"""What the user and the model see of jobs, and of an action that takes long."""

import signal

import pytest

from tests.harness import eventually
from tests.scripted import bash

UNTIL_GO = "until [ -e go ]; do sleep 0.02; done"


def test_the_model_is_told_of_an_ending_and_the_user_of_what_is_left(codeact):
    start = bash(f"({UNTIL_GO}; echo last-$((6*7)); exit 3) & sleep 600 &")
    serve = "setsid -f python3 -m http.server -b 127.0.0.1 8123 &>/dev/null"
    look = bash(f"{serve}; touch go; wait %1; until ss -ltn | grep -q 8123; do sleep .02; done")
    done = codeact.run(start, look, "Done.")
    told = codeact.model.last_told()
    assert "Job %1 ended with status 3" in told and told.endswith("last-42")
    assert (
        "end with the session: job %2 (sleep 600), the server on port 8123 (python3" in done.stderr
    )


def test_looking_at_a_job_that_runs_is_no_loop(codeact):
    done = codeact.run(bash("sleep 600 &"), *[bash("test -e built")] * 6, "Done.")
    assert done.returncode == 0 and "`wait %N` in bash" in codeact.model.everything_told()


def test_an_action_shows_its_clock_and_goes_to_the_background(repl, codeact):
    codeact.model.script += [
        bash(f"seq 101 130; {UNTIL_GO}; echo built") + "\n" + bash("touch early"),
        "OK.",
    ]
    terminal = repl()
    terminal.enter("build", then="Running 0:01 · Ctrl-B")
    assert all(f"┆ {number}" in terminal.text for number in range(126, 131))
    terminal.press("\x02")
    terminal.shows("OK.")
    assert "runs on as job %1" in codeact.model.last_told()
    assert not (codeact.workspace / "early").exists()
    terminal.enter("/jobs", then="running")
    terminal.enter("/jobs follow 1", then="Following job %1")
    (codeact.workspace / "go").touch()
    terminal.shows("\nbuilt")
    terminal.shows("Job %1 ended with status 0")
    codeact.model.script += ["Good."]
    terminal.enter("and?", then="Good.")
    assert "Job %1 ended" in codeact.model.everything_told()


def test_the_user_leaves_a_job_that_they_follow_and_stops_it(repl):
    terminal = repl()
    terminal.enter("!sleep 600 &", then="runs on")
    terminal.enter("/jobs follow 1", then="Following job %1")
    terminal.press("\x03")
    terminal.enter("/jobs stop 1", then="ended with status 143")
    terminal.enter("/jobs stop 9", then="there is no job 9")


@pytest.mark.whole
@pytest.mark.parametrize("way", ["hang up", "signal"])
def test_a_closed_terminal_loses_no_output(repl, codeact, way):
    codeact.model.script += [bash("echo first-$((6*7)); sleep 600")]
    terminal = repl()
    terminal.enter("build", then="first-42")
    if way == "signal":
        terminal.process.kill(signal.SIGHUP)
        terminal.exit_status()
    else:
        terminal.process.ptyproc.fileobj.close()
        eventually(lambda: not terminal.process.isalive())
    codeact.run("Done.", flags=["-c"])
    assert "first-42" in codeact.model.everything_told()
