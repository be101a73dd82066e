from tests.harness import eventually
from tests.scripted import Say, bash

CTRL_C = "\x03"
WAITING = bash("echo wait''ing; until [ -e go ]; do sleep .05; done")


def test_ctrl_c_returns_queued_lines_to_the_input(repl, model):
    model.script += [WAITING, "done"]
    screen = repl()
    screen.enter("start", then="waiting")
    screen.enter("first", then="queued: first")
    screen.enter("second", then="queued: second")
    screen.press(f"third{CTRL_C}")
    screen.shows("Interrupted.")
    screen.enter(" and last", then="done\n\n1 step")
    assert model.last_told().endswith("\n\nfirst\nsecond\nthird and last")
    assert len(model.requests) == 2


def test_ctrl_c_stops_a_side_question_and_the_turn_goes_on(repl, model, codeact):
    model.script += [WAITING, Say("Well", finish="stall"), "done"]
    screen = repl()
    screen.enter("start", then="waiting")
    screen.enter("/btw why?", then="answering")
    eventually(lambda: screen.text and model.requests[1:])
    screen.press(CTRL_C)
    screen.shows("Stopped.")
    (codeact.workspace / "go").touch()
    screen.shows("2 steps")
    assert "Interrupted" not in screen.text


def test_what_is_typed_at_a_question_and_does_not_answer_it_is_queued(repl, model):
    model.script += [bash("true"), "done"]
    screen = repl("--approve", "always")
    screen.enter("start", then="Run it?")
    for line, remark in [("yse", "not one of"), ("use metres", "queued"), ("/vars", "queued")]:
        screen.enter(line, then=remark)
        eventually(lambda: screen.text.rpartition(remark)[2].count("Run it?"))  # noqa: B023
    screen.enter("y", then="There are no variables.")
    assert model.last_told().endswith("The user adds: use metres")
    assert "yse" not in model.everything_told()


def test_ctrl_c_at_a_question_returns_them_too(repl, model):
    model.script += [bash("true")]
    screen = repl("--approve", "always")
    screen.enter("start", then="Run it?")
    screen.enter("use metres", then="queued.\nRun it?")
    screen.press(CTRL_C)
    screen.shows("Interrupted.")
    screen.shows("› use metres\nopenai/scripted")
    assert len(model.requests) == 1


def test_in_a_narrow_window_a_question_and_the_way_to_stop_are_whole(repl, model):
    model.script += [bash("true"), "done"]
    screen = repl("--max-steps", 1, columns=32)
    screen.enter("start", then="The turn has taken 1 step. Go\non? [y]es, [n]o:")
    screen.shows("Ctrl-C stops")


def test_a_spinner_follows_an_answer(repl, model, codeact, site):
    screen = repl()
    screen.enter(f"!curl -so page {site.url}/text; sleep 60", then="Let the sandbox reach")
    screen.enter("o", then="Allowed 127.0.0.1")
    screen.shows(" Running")


def test_a_long_paste_is_echoed_folded_and_sent_whole(repl, model):
    model.script += ["noted"]
    lines = [f"line {n}." for n in range(300)]
    screen = repl()
    screen.enter("\x1b[200~" + "\r".join(lines) + "\x1b[201~", then="1 step")
    assert "line 9.\n  … 285 more lines\n  line 295." in screen.text
    assert model.last_told() == "\n".join(lines)
