import re

import pytest

from tests.scripted import py

ESC, DOWN, CTRL_U = "\x1b", "\x1b[B", "\x15"


def take_turns(screen, model):
    for n, fruit in enumerate(["apples", "pears", "plums"], 1):
        model.script += [py(f"n = {n}\nopen('{fruit}.txt', 'w').write('x')"), "done"]
        screen.enter(f"list the {fruit}", then="Changed 1 file")


def names(codeact):
    return sorted(path.stem for path in codeact.workspace.iterdir())


@pytest.mark.parametrize("columns", [80, 40])
def test_esc_twice_rewinds_and_gives_the_prompt_back(repl, model, codeact, columns):
    screen = repl(columns=columns)
    take_turns(screen, model)
    screen.press(ESC * 2)
    screen.shows("▸ 3. list the plums")
    assert re.search(r"2\. list the pears\n  \d\d:\d\d · pears.txt", screen.text)
    screen.enter(DOWN, then="▸ Everything")
    screen.enter("", then="Undid “list the pears”")
    screen.shows("› list the pears", 2)
    assert names(codeact) == ["apples"]

    model.script += [py("final_answer(n * 111)")]
    screen.enter(" again", then="\n111\n")
    assert model.last_told() == "list the pears again"
    assert "plums" not in model.everything_told()


def test_files_or_conversation_alone_and_redo(repl, model, codeact):
    screen = repl()
    take_turns(screen, model)
    screen.enter("/rewind", then="▸ 3.")
    screen.enter("PEARS", then="▸ Everything")
    screen.enter("files only", then="› list the pears")
    assert names(codeact) == ["apples"]
    screen.enter(f"{CTRL_U}/redo", then="Redid the files of “list the plums”")
    assert names(codeact) == ["apples", "pears", "plums"]

    screen.enter("/rewind 2", then="▸ Everything")
    screen.enter(DOWN * 2, then="› list the pears")
    model.script += [py("final_answer(n * 111)")]
    screen.enter(f"{CTRL_U}which?", then="\n111\n")
    assert names(codeact) == ["apples", "pears", "plums"]
    told = model.everything_told()
    assert ("files were not" in told, "do not count" in told, "pears" in told) == (1, 0, 0)

    screen.enter("/rewind 1", then="▸ Everything")
    screen.enter("", then="› list the apples")
    assert names(codeact) == []


def test_a_rewind_that_names_its_part_asks_nothing(repl, model, codeact):
    screen = repl()
    take_turns(screen, model)
    screen.enter("/rewind 2 half", then="Write it as /rewind 3")
    screen.enter("/rewind 2 files", then="› list the pears")
    assert names(codeact) == ["apples"]


def test_a_picker_can_be_left(repl, model, codeact):
    screen = repl()
    screen.enter("/rewind", then="There is no turn to rewind.")
    screen.enter("!touch kept", then="Changed 1 file")
    screen.enter("/rewind", then="▸ 1. !touch kept")
    screen.enter("nothing like it", then="None fits")
    screen.press(ESC)
    screen.shows("docker · context")
    screen.enter("/py 6 * 7", then="┆ 42")
    assert names(codeact) == ["kept"]


def test_fork_and_search_for_the_way_back(repl, model):
    screen = repl()
    take_turns(screen, model)
    screen.enter("/fork 1", then="This is the fork.")
    screen.enter("/py n * 111", then="┆ 111")
    screen.enter("/resume", then="▸ list the apples")
    screen.enter("apples", then="Resumed")
    screen.enter("/py n * 111", then="┆ 333")


def test_resuming_shows_the_last_steps_of_the_last_turns(repl, codeact):
    codeact.run("ancient", task="first")
    for task in ("second", "third"):
        codeact.run("noted", task=task, flags=["-c"])
    steps = [py(f"open('n', 'w').write('step {n}')") for n in range(5)]
    codeact.run(*steps, "All done.", task="fourth", flags=["-c"])
    shown = repl("-c").text
    assert all(words in shown for words in ("› second", "3 earlier steps", "+ step 4", "All done."))
    assert "ancient" not in shown


def test_a_plain_terminal_picks_by_letter(terminal, codeact):
    screen = terminal(TERM="dumb")
    screen.enter("!touch made", then="Changed 1 file")
    screen.enter("/rewind", then="a) 1. !touch made")
    screen.enter("a", then="a) Everything")
    screen.enter("a", then="You had typed:")
    assert names(codeact) == []
    assert ESC not in screen.raw


def test_the_picker_names_the_files_of_turns_that_have_left_the_conversation(repl, model, codeact):
    screen = repl()
    take_turns(screen, model)
    screen.enter("/rewind 3", then="▸ Everything")
    screen.enter(DOWN * 2, then="› list the plums")
    screen.enter(f"{CTRL_U}/rewind 2", then="Files only\n  pears.txt, plums.txt")
    screen.enter("", then="Undid “list the pears”")
    assert names(codeact) == ["apples"]


def test_a_session_that_is_open_elsewhere_is_refused_and_this_one_stays_open(repl, codeact):
    other = codeact.events("noted")[0]["id"]
    elsewhere, screen = repl("-r", other), repl()
    screen.enter("/py unsaved = (n for n in [42])", then="╰ ok")
    screen.enter(f"/resume {other}", then="is in use by another codeact")
    screen.enter("/py next(unsaved)", then="┆ 42")
    elsewhere.enter(f"/resume {other}", then="This is session")


def test_resuming_does_not_draw_undone_changes_as_if_they_stood(repl, codeact):
    codeact.run(py("open('a', 'w').write('kept')"), "done")
    codeact.run(py("open('b', 'w').write('gone')"), "done", flags=["-c"])
    codeact("undo", "--files-only")
    shown = repl("-c").text
    assert "+ kept" in shown and "+ gone" not in shown
    assert "b (new). That has been taken back." in shown


def test_leaving_a_copy_names_the_work_that_is_not_applied(repl, codeact):
    screen = repl("--copy", columns=120)
    screen.enter("!touch made", then="Changed 1 file")
    screen.enter("/exit")
    assert screen.exit_status() == 0
    session = re.search(r"made \(new\)\. To keep that: codeact apply (\S+)", screen.text)[1]
    codeact("apply", session)
    assert names(codeact) == ["made"]

    screen = repl("-c")
    screen.enter("/exit")
    assert (screen.exit_status(), "To keep that" in screen.text) == (0, False)
