import re
import subprocess
import time

import pytest

from tests.harness import eventually
from tests.scripted import Fail, Say, bash, py, text_of
from tests.session.test_hooks import Hooks, on
from tests.toy_feature import add_tea
from tests.web import free_port, get

CTRL_C, CTRL_D, CTRL_G, CTRL_R = "\x03", "\x04", "\x07", "\x12"


@pytest.mark.whole
def test_a_conversation_typed_before_the_sandbox_is_up(terminal, model, codeact):
    model.script += [py("n = 6 * 7\nprint(n)"), "It is **forty-two**.", py("final_answer(n + 1)")]
    repl = terminal()
    repl.enter("rows[i] [/tmp] [bold]", then="2 steps · 200 tokens in, 20 out")
    assert "› rows[i] [/tmp] [bold]" in repl.text
    assert re.search(r"│ print\(n\)\n┆ 42\n╰ ok · [\d.]+ s\n\nIt is forty-two\.", repl.text)
    repl.enter("one more", then="\n43\n")
    repl.shows("openai/scripted · docker · context")
    repl.press(CTRL_D)
    assert repl.exit_status() == 0
    assert codeact.containers() == []


def test_each_streamed_line_is_in_the_scrollback_once(repl, model):
    model.script += [Say("\n".join(f"line {n}." for n in range(200)), chunk=40, delay=0.003)]
    screen = repl(rows=20)
    screen.enter("go", then="1 step")
    assert re.findall(r"line (\d+)\.", screen.text) == list(map(str, range(200)))


def test_ctrl_c_ends_an_action_or_a_stream_and_a_failure_ends_nothing(repl, model):
    model.script += [py("kept = 5\nprint('spin' + 'ning')\nwhile True: pass")]
    model.script += [Say("half a\nrepl", finish="stall"), Fail(401)]
    screen = repl()
    for seen, times in [("spinning", 2), ("half a", 3)]:
        screen.enter("go", then=seen)
        screen.press(CTRL_C)
        screen.shows("Interrupted.", times)
    screen.enter("go", then="Check the key")
    screen.enter("/py kept * 11", then="┆ 55")


def test_text_typed_during_a_step_reaches_the_next(repl, model, codeact):
    model.script += [bash("echo wait''ing; until [ -e go ]; do sleep .05; done"), "done"]
    screen = repl()
    screen.enter("start", then="waiting")
    screen.enter("use metres", then="queued: use metres")
    (codeact.workspace / "go").touch()
    screen.shows("2 steps")
    assert "The user adds: use metres" in model.last_told()


def test_editing(repl, model, codeact):
    (codeact.workspace / "my notes.txt").write_text("buy 牛奶")
    model.fallback = "noted"
    screen = repl(EDITOR="sed -i s/draft/final/")

    screen.enter("\x1b[200~one\rtwo\rthree\x1b[201~", then="1 step")
    assert model.last_told() == "one\ntwo\nthree"
    screen.enter("first\x1b\rsecond", then="1 step")
    assert model.last_told() == "first\nsecond"
    screen.press(f"{CTRL_R}thr\r")
    screen.enter("", then="1 step")
    assert model.last_told() == "one\ntwo\nthree"
    screen.press(f"a draft{CTRL_G}")
    screen.shows("a final")
    screen.enter("", then="1 step")
    screen.press("read @my\t")
    screen.shows(r"@my\ notes.txt")
    screen.enter("", then="1 step")
    assert "buy 牛奶" in model.last_told()
    screen.press("/hel\t")
    screen.shows("› /help")
    screen.enter("", then="Search what you typed")


def test_commands(repl, model):
    model.fallback = "fine"
    screen = repl()
    screen.enter("!seq 100", then="85 more lines (/last shows all)")
    screen.enter("/last", then="\n50\n")
    screen.enter("/py rows = [0] * 1000", then="╰ ok")
    screen.enter("/vars", then="list[1000]")
    screen.enter("what happened?", then="1 step")
    assert all(words in model.last_told() for words in ("seq 100", "\n99\n", "rows = [0]"))
    screen.enter("/history", then="observation")
    screen.enter("/cost", then="no known price")
    screen.enter("/model openai/other", then="The model is openai/other")
    screen.enter("/clear", then="is cleared")
    screen.enter("again", then="1 step")
    assert model.requests[-1]["model"] == "other"
    assert [text_of(message) for message in model.requests[-1]["messages"][1:]] == ["again"]
    screen.enter("/reset", then="sandbox is new")
    screen.enter("/vars", then="no variables")
    screen.enter("/nonsense", then="no command or skill /nonsense")
    screen.enter("/exit")
    assert screen.exit_status() == 0


def test_a_refused_import_can_be_allowed_on_the_spot(repl, model):
    model.script += [py("import ctypes\nprint(ctypes.sizeof(ctypes.c_int32))"), "done"]
    screen = repl()
    screen.enter("go", then="Allow importing ctypes?")
    screen.enter("y", then="2 steps")
    assert model.last_told().endswith("\n4")


def test_approval_runs_edits_or_refuses_and_typed_ahead_text_never_answers(repl, model, codeact):
    model.script += [Say(bash("touch one"), delay=0.1), bash("touch two"), bash("touch 3"), "ok"]
    screen = repl("--approve", "always", EDITOR="sed -i s/two/edited/")
    screen.press("go\r")
    eventually(lambda: screen.text and model.requests)
    screen.enter("y", then="Run it?")
    assert not (codeact.workspace / "one").exists()
    for answer, times in [("y", 2), ("e", 3)]:
        screen.enter(answer)
        screen.shows("╰ ok", times - 1)
        screen.shows("Run it?", times)
    screen.enter("n too risky", then="4 steps")
    assert sorted(path.name for path in codeact.workspace.iterdir()) == ["edited", "one"]
    assert "too risky" in model.last_told()


def test_a_plan_changes_nothing_and_can_be_amended(repl, model, codeact):
    model.script += [bash("touch rushed"), "1. Rush", "1. Take care", "done"]
    screen = repl()
    screen.enter("/plan tidy up", then="Follow this plan?")
    screen.enter("a slower", then="Take care")
    screen.shows("Follow this plan?", 2)
    screen.enter("y", then="2 steps")
    assert "slower" in model.last_told(2)
    assert not (codeact.workspace / "rushed").exists()


def test_a_figure_is_saved_drawn_and_sent(repl, model):
    model.script += [py("import matplotlib.pyplot as plt\nplt.plot([1, 2]); plt.show()"), "ok"]
    screen = repl("--vision", "on", columns=200, TERM_PROGRAM="iTerm.app")
    screen.enter("plot", then="2 steps")
    with open(re.search(r"┆ (/\S+\.png)", screen.text)[1], "rb") as saved:
        assert saved.read(4) == b"\x89PNG"
    assert "\x1b]1337;File=inline=1" in screen.raw
    image, _ = model.requests[-1]["messages"][-1]["content"]
    assert image["image_url"]["url"].startswith("data:image/png;base64,")


def test_no_colour_in_a_narrow_window_that_is_resized(repl, model):
    model.script += [py(r"print('\x1b]0;title\a' + '漢字' * 20)"), "好的"]
    screen = repl(NO_COLOR="1")
    screen.resize(24, 30)
    screen.enter("go", then="2 steps")
    output = [line for line in screen.text.splitlines() if line.startswith("┆ ")]
    assert "".join(line[2:] for line in output) == "漢字" * 20
    assert not re.search(r"\x1b\]0|\x1b\[[\d;]*\b(3[0-8]|9[0-7])[;m]", screen.raw)


def test_a_dumb_terminal_gets_no_escapes(terminal, model):
    model.script += [py("print(6 * 7)"), "done"]
    screen = terminal(TERM="dumb")
    screen.enter("go", then="2 steps")
    screen.press(CTRL_D)
    assert screen.exit_status() == 0
    assert "┆ 42" in screen.text
    assert "\x1b" not in screen.raw


def test_run_asks_on_the_terminal(terminal, model, codeact):
    model.script += [bash("touch made"), "done"]
    screen = terminal("run", "go", "--approve", "always")
    screen.shows("Run it?")
    screen.enter("yes")
    assert screen.exit_status() == 0
    assert (codeact.workspace / "made").exists()


def test_undo_takes_back_files_variables_and_messages_and_redo_returns_them(repl, codeact):
    first = "rows = [1]; numbers = iter(x for x in rows)"
    second = "rows.append(2); fresh = (n for n in 'ab'); open('made', 'w').close()"
    codeact.model.script += [py(first), "one", py(second), "two", "three"]
    terminal = repl()
    terminal.enter("first task", then="No files changed")
    terminal.enter("second task", then="made (new)")
    terminal.enter("/diff", then="diff --git a/made")
    terminal.enter("/undo", then="are left: numbers")
    assert not (codeact.workspace / "made").exists()
    terminal.enter("/history", then="reply")
    assert terminal.text.count("second task") == 2  # as typed, and as undone
    terminal.enter("/redo", then="are left: numbers")
    assert (codeact.workspace / "made").exists()
    terminal.enter("/py print(rows, next(fresh))", then="[1, 2] a")
    terminal.enter("/undo", then="Undid")
    terminal.enter("/undo", then="Undid")
    terminal.enter("/py print(rows, 'fresh' in dir())", then="[1] False")
    terminal.enter("third task", then="three")
    assert "second task" not in codeact.model.everything_told()
    assert "first task" in codeact.model.everything_told()


def test_compact_export_and_resume(repl, codeact):
    earlier = codeact.events(py("old = 'from before'"), "ok")[0]["id"]
    codeact.model.script += [py("a = 1"), py("b = 2"), "done", "THE SUMMARY"]
    terminal = repl()
    terminal.enter("work", then="No files changed")
    terminal.enter("/compact", then="The context went")
    terminal.enter("/history", then="THE SUMMARY")
    terminal.enter("/export notes.md", then="Wrote")
    assert "b = 2" in (codeact.workspace / "notes.md").read_text()
    terminal.enter("/resume", then=earlier)
    terminal.press("\x03")
    terminal.shows("docker · context")
    terminal.enter(f"/resume {earlier}", then="Resumed")
    terminal.enter("/py print(old.upper())", then="FROM BEFORE")


def test_a_new_host_is_asked_about_with_the_clock_stopped(repl, codeact, site):
    fetch = f"!curl -s {site.url}/text | tr a-z A-Z"
    terminal = repl("--timeout", "1", columns=160)
    terminal.enter(fetch, then="Let the sandbox reach")
    terminal.shows("allow for this [s]ession")
    time.sleep(1.2)
    terminal.enter("o", then="HELLO")
    terminal.enter(fetch, then="Let the sandbox reach")
    terminal.enter("a", then="HELLO")
    codeact.run(bash(fetch[1:]), "ok")
    assert codeact.model.last_told().endswith("HELLO")


def test_named_models_effort_thinking_and_the_cache(repl, codeact, model):
    table = f'[models.careful]\nmodel = "anthropic/claude-opus-5-5"\napi-base = "{model.url}"'
    (codeact.home / "config.toml").write_text(table)
    model.script += [Say("one", "A first thought.", cached=(300, 0)), Say("two", "Another.")]
    screen = repl()
    screen.press("/model car\t")
    screen.shows("/model careful")
    screen.enter("", then="The model is anthropic/claude-opus-5-5")
    screen.enter("/effort hard", then="takes one of")
    screen.enter("/effort xhigh", then="The effort is xhigh")
    screen.enter("go", then="1 step")
    screen.enter("/cost", then="75% of input from the cache")
    screen.enter("/thinking", then="now hidden")
    screen.enter("again", then="1 step")
    assert ("A first thought." in screen.text, "Another." in screen.text) == (True, False)
    assert (model.requests[-1]["output_config"], model.refused) == ({"effort": "xhigh"}, [])


def test_the_first_commit_is_asked_about(repl, codeact):
    subprocess.run(["git", "init", "-q"], cwd=codeact.workspace, check=True)
    commit = "!git commit -qm a --allow-empty && echo commits: $(git rev-list --count HEAD)"
    terminal = repl()
    terminal.enter(commit, then="Let the model stage and commit")
    terminal.enter("y", then="In git: 1 commit")
    terminal.enter(commit, then="commits: 2")


def test_a_server_is_mentioned_and_can_be_published(repl, codeact):
    (codeact.workspace / "page").write_text("served")
    terminal, port = repl(), free_port()
    terminal.enter("!python -m http.server 8123 &>/dev/null &", then="/publish 8123")
    terminal.enter("/publish nonsense", then="/publish takes a port")
    terminal.enter(f"/publish {port}:8123", then=f"http://127.0.0.1:{port}")
    assert get(port, "/page") == b"served"


def test_a_skill_is_listed_completed_and_invoked(repl, codeact, model):
    del codeact.environment["CODEACT_NO_SKILLS"]
    (skill := codeact.workspace / ".agents/skills/ship-it").mkdir(parents=True)
    (skill / "SKILL.md").write_text(
        "---\nname: ship-it\ndescription: Make a release\n---\nTag first."
    )
    model.script += ["tagged"]
    screen = repl()
    screen.enter("/skills", then="Make a release")
    screen.enter("/shipped", then="no command or skill /shipped")
    screen.enter("/ship-\t v2", then="tagged")
    assert "Tag first." in model.everything_told()


def test_a_plan_is_for_one_task_even_if_a_hook_drops_that(repl, model, tmp_path):
    blocking = on("UserPromptSubmit", "! grep -q password || { echo No secrets. >&2; exit 2; }")
    model.script += ["No plan.", "1. Look."]
    screen = repl(*Hooks(tmp_path)(blocking))
    screen.enter("/plan find my password", then="No secrets.")
    screen.enter("hello", then="1 step")
    assert "Follow this plan?" not in screen.text
    screen.enter("/plan", then="starts with a plan")
    screen.enter("tidy up", then="Follow this plan? [y]es, [a]mend HOW, [n]o:")


def test_a_new_features_command_and_question_need_no_code_here(repl, codeact):
    add_tea(codeact)
    screen = repl()
    screen.enter("/help", then="Order some tea.")
    screen.enter("/tea", then="Write it as: /tea KIND")
    screen.enter("/tea green", then="Which size? a [small] one, [strong], [o]ther WHAT, [n]o:")
    screen.enter("o a pot", then="green  other  a pot")


def test_a_start_that_fails_is_told_and_another_model_mends_it(terminal, model):
    model.script += ["Hello."]
    screen = terminal("--model", "local/no.gguf", columns=200)
    screen.enter("too early", then="not started")
    screen.enter("/help", then="more commands once the session has started")
    assert screen.text.count("no file no.gguf") in (1, 2)  # The line may have tried again.
    screen.enter("/model openai/scripted", then="The model is openai/scripted")
    screen.enter("go", then="Hello.")
