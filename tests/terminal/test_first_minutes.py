"""Esc, dropped images, the status line and leaving."""

import base64
import io
import os
import re
import shlex
import subprocess

import pytest
from PIL import Image

from codeact_cli.terminal.repl.completer import mentioned_files
from codeact_cli.terminal.repl.pasted_images import PastedImages
from tests.harness import eventually
from tests.scripted import bash

ESC, CTRL_D, CTRL_U, CTRL_V, LEFT = "\x1b", "\x04", "\x15", "\x16", "\x1b[D"
WAITING = bash("echo wait''ing; until [ -e go ]; do sleep .05; done")


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


def picture(path, width=8):
    Image.new("RGB", (width, 8), "grey").save(path, "PNG")
    return path


def widths_sent(model):
    found = re.findall(r"base64,([\w+/=]+)", str(model.requests[-1]))
    return [Image.open(io.BytesIO(base64.b64decode(data))).width for data in found]


def status(screen):
    return screen.text.rstrip().rpartition("\n")[2]


def test_esc_stops_a_turn_and_keys_that_begin_with_it_do_not(repl, model):
    model.script += [WAITING, bash("true"), "done"]
    screen = repl()
    screen.enter("start", then="waiting")
    screen.press("/he")
    screen.shows("Show this list.")
    screen.press(ESC)
    eventually(lambda: "Show this list." not in screen.text)
    screen.enter(f"{CTRL_U}one\x1b\rto{LEFT}w", then="queued: one two")
    assert "Interrupted" not in screen.text and "Esc or Ctrl-C stops" in status(screen)
    screen.press(ESC)
    screen.shows("Interrupted.")
    screen.enter("", then="2 steps")
    assert model.last_told(1).endswith("one\ntwo")


def test_esc_at_a_question_runs_nothing(repl, model, codeact):
    model.script += [bash("touch ran")]
    screen = repl("--approve", "always")
    screen.enter("start", then="Run it?")
    screen.press("y\x1b[27u")  # as kitty's protocol sends Esc
    screen.shows("Interrupted.")
    assert not (codeact.workspace / "ran").exists()


def test_the_forms_in_which_terminals_paste_paths(tmp_path):
    first = picture(tmp_path / "Bob's shot (1) at 9.41\u202fAM.png")
    second = picture(tmp_path / 'the "other".png')
    (text := tmp_path / "text.png").write_text("no image")
    workspace = tmp_path / "work"

    def attached(paste):
        return mentioned_files(PastedImages(lambda: workspace).dropped(paste) or "", workspace)

    for paste in (re.sub(r"([ '()])", r"\\\1", str(first)) + " ", f'"{first}"', str(first)):
        assert attached(paste) == [first]
    assert attached(shlex.join(map(str, [first, text, second]))) == [first, second]
    assert attached(f"{first.as_uri()}\n{second.as_uri()}\n") == [first, second]
    for paste in (
        f"Cannot open {first}",
        str(text),
        f"{first}.gone",
        "it's",
        "",
        "/\0",
        "/" * 9000,
    ):
        assert attached(paste) == []


def test_a_dropped_image_reaches_the_model_even_from_a_turn_under_way(
    repl, model, codeact, tmp_path
):
    model.script += [WAITING, "done", "seen"]
    screen = repl("--vision", "on")
    screen.press(str(picture(tmp_path / "un marked.png", 11)).replace(" ", "\\ "))
    screen.shows('› @"')
    screen.enter("start", then="waiting")
    screen.enter("and" + pasted(f"'{picture(tmp_path / 'a b.png', 12)}'"), then="queued: and @")
    (codeact.workspace / "go").touch()
    screen.shows("seen")
    assert widths_sent(model) == [11, 12]


def test_a_drop_shows_no_hidden_file_and_follows_no_link_out(repl, model, codeact, tmp_path):
    picture(codeact.workspace / "private.png")
    (codeact.workspace / ".codeactignore").write_text("private.png\n")
    (codeact.workspace / "link.png").symlink_to(picture(tmp_path / "outside.png"))
    (alias := tmp_path / "alias").symlink_to(codeact.workspace)
    screen = repl("--vision", "on", columns=250)
    screen.enter(pasted(alias / "private.png"), then="it is hidden")
    screen.enter(pasted(alias / "link.png"), then="it leads out")
    assert not model.requests


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="Elsewhere it is the real clipboard.")
def test_ctrl_v_attaches_the_image_on_the_clipboard(repl, model, tmp_path):
    """A script stands in for xclip, which would need a display."""
    model.script += ["seen"]
    (tools := tmp_path / "tools").mkdir()
    (clipboard := tmp_path / "clipboard").write_text("mere text")
    (tools / "xclip").write_text(f"#!/bin/sh\ncat {clipboard}")
    (tools / "xclip").chmod(0o755)
    screen = repl("--vision", "on", PATH=f"{tools}:{os.environ['PATH']}", DISPLAY="none")
    screen.press(f"look{CTRL_V}")
    screen.shows("The clipboard holds no image.")
    picture(clipboard, 13)
    screen.press(CTRL_V)
    screen.shows("clipboard-1.png")
    screen.enter("", then="seen")
    assert widths_sent(model) == [13]
    saved = re.search(r'look @"(.+)"', screen.text)[1]
    screen.press(CTRL_D)
    assert screen.exit_status() == 0 and not os.path.exists(saved)


def test_the_status_follows_the_branch_and_the_network(repl, codeact):
    git = "git -c user.name=a -c user.email=a@b"
    start = f"git init -qb trunk && {git} commit -qm start --allow-empty"
    subprocess.run(start, shell=True, cwd=codeact.workspace, check=True)
    screen = repl("--git-commit")
    eventually(lambda: status(screen).endswith("% · trunk"))
    screen.enter("!git switch -qc mend/it")
    eventually(lambda: status(screen).endswith("% · mend/it"))
    screen.enter("/allow host 127.0.0.1:9")
    eventually(lambda: status(screen).endswith("% · mend/it · network: 127.0.0.1:9"))
    subprocess.run(["git", "switch", "-q", "--detach"], cwd=codeact.workspace, check=True)
    eventually(lambda: "detached at " in status(screen))


def test_a_narrow_status_keeps_the_open_network(terminal):
    screen = terminal("--network", "full", columns=20)
    eventually(lambda: status(screen) == "network: full")


def test_leaving_says_how_to_resume_if_anything_is_stored(repl, model):
    def leave(screen):
        screen.press(CTRL_D)
        assert screen.exit_status() == 0
        return re.findall(r"To resume: codeact (.+)", screen.text)

    model.fallback = "noted"
    assert not leave(repl())
    screen = repl("--no-session")
    screen.enter("forget the pears", then="1 step")
    assert not leave(screen)
    screen = repl()
    screen.enter("mind the quinces", then="1 step")
    (arguments,) = leave(screen)
    repl(*arguments.split()).shows("mind the quinces")
