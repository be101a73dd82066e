"""The user widens the sandbox in mid-session, and narrows it again."""

import os
import socket
import stat
import subprocess

import pytest

from tests.scripted import bash, py
from tests.web import free_port, get

SECRET = "TOKEN=made-up-secret\n"


@pytest.fixture
def started(repl, codeact):
    """Opens a REPL that has a variable and a job."""

    def start(*flags):
        terminal = repl(*flags, columns=200)
        codeact.model.script += [py("kept = 42") + "\n" + bash("sleep 600 &"), "Begun."]
        terminal.enter("begin", then="Begun.")
        return terminal

    return start


def turn(terminal, model, *replies, answers=()):
    """Return what the model was told of its last action."""
    seen, asked = terminal.text.count("Over."), terminal.text.count("[n]o:")
    model.script += [*replies, "Over."]
    terminal.enter("go on")
    for number, answer in enumerate(answers, 1):
        terminal.shows("[n]o:", asked + number)
        terminal.enter(answer)
    terminal.shows("Over.", seen + 1)
    return model.last_told()


def test_a_hidden_file_is_asked_about_at_the_wall_and_withdrawn(started, codeact):
    (codeact.workspace / ".env").write_text(SECRET)
    terminal, model, read = started(), codeact.model, bash("cat .env")
    assert "made-up" in turn(terminal, model, read, read, answers=["o"])
    terminal.shows("You no longer let the model read and change the hidden .env")
    assert "made-up" in turn(terminal, model, read, read, answers=["s"])
    told = turn(terminal, model, py("print(kept)") + "\n" + bash("jobs; cat .env"))
    assert "42" in told and "Running" in told and "made-up" in told
    turn(terminal, model, bash("echo DEBUG=1 >>.env"))
    terminal.enter(
        "/permissions", then="1  Let the model read and change the hidden .env  for this session"
    )
    terminal.enter("/permissions withdraw 1", then="no longer let")
    assert "No such file" in turn(terminal, model, read)
    assert (codeact.workspace / ".env").read_text() == f"{SECRET}DEBUG=1\n"


def test_the_model_can_only_ask_and_is_refused_without_a_second_question(started, codeact):
    (codeact.workspace / ".env").write_text(SECRET)
    terminal, asking = started(), py("print(request_access('file', '.env'))")
    assert "does not allow" in turn(terminal, codeact.model, asking, asking, answers=["n"])
    assert "No such file" in turn(terminal, codeact.model, bash("cat .env"))
    assert "can be allowed: " in turn(terminal, codeact.model, py("request_access('root')"))


def test_always_holds_for_later_sessions_of_that_workspace_alone(started, codeact, tmp_path):
    for folder in (codeact.workspace, tmp_path / "other"):
        folder.mkdir(exist_ok=True)
        (folder / ".env").write_text(SECRET)
    started().enter("/allow file .env always", then="always.")
    assert "made-up" in codeact.run(bash("cat .env"), "Done.").stderr
    assert "made-up" not in codeact.run(bash("cat .env"), "Done.", flags=["-C", folder]).stderr


def test_a_mount_keeps_the_variables_of_the_turn_under_way(started, codeact, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "rows").write_text("plum")
    terminal, model = started(), codeact.model
    asking = py(f"fresh = 7; request_access('mount', '{data}')")
    using = py(f"print(kept, fresh, open('{data}/rows').read()); open('{data}/new', 'w')")
    told = turn(terminal, model, asking, using, answers=["s"])
    assert "42 7 plum" in told and "Read-only" in told
    terminal.enter("/permissions withdraw 1", then="no longer let")
    assert "42 False" in turn(
        terminal, model, py(f"import os; kept, os.path.exists('{data}')")
    ).replace(",", "")
    terminal.enter(f"/allow mount {tmp_path}:/all", then="overlaps the workspace")
    os.mknod(data / "engine.sock", stat.S_IFSOCK)
    terminal.enter(f"/allow mount {data}", then="holds a socket")


def test_a_remembered_mount_that_has_become_a_link_is_not_made(started, codeact, tmp_path):
    (data := tmp_path / "data").mkdir()
    (private := tmp_path / "private").mkdir()
    (private / "rows").write_text("made-up")
    started().enter(f"/allow mount {data}:rw always", then="always.")
    codeact.run(bash(f"touch {data}/new"), "Done.")
    (data / "new").unlink()
    data.rmdir()
    data.symlink_to(private)
    assert "made-up" not in codeact.run(bash(f"cat {data}/rows"), "Done.").stderr


@pytest.mark.parametrize("large", ["big", "many"])
def test_a_large_path_becomes_writable_and_can_be_undone(started, codeact, large):
    path = "big" if large == "big" else "many/0"
    (codeact.workspace / "many").mkdir()
    for name in [path] if large == "big" else (f"many/{number}" for number in range(100)):
        with (codeact.workspace / name).open("wb") as file:
            file.truncate(100 * 1024**2 if large == "big" else 1000_000)
    size = (codeact.workspace / path).stat().st_size
    terminal, write = started("--max-copy", "64m"), bash(f"echo x >>{path}")
    assert "42" in turn(terminal, codeact.model, write, write + "\n" + py("kept"), answers=["s"])
    assert (codeact.workspace / path).stat().st_size == size + 2
    terminal.enter("/undo", then="Undid")
    terminal.enter("/permissions withdraw 1", then="no longer let")
    assert "Read-only" in turn(terminal, codeact.model, write)
    assert (codeact.workspace / path).stat().st_size == size


def test_gits_settings_cross_after_a_yes(started, codeact):
    def git(*words):
        return subprocess.run(["git", *words], cwd=codeact.workspace, capture_output=True).stdout

    git("init", "-q")
    terminal = started()
    turn(terminal, codeact.model, bash("git config pull.rebase true"), answers=["s"])
    assert git("config", "--local", "pull.rebase") == b"true\n"
    terminal.enter("/permissions withdraw git-write", then="no longer let")
    turn(terminal, codeact.model, bash("git config pull.rebase false"))
    assert git("config", "--local", "pull.rebase") == b"true\n"


def test_a_refused_driver_leads_to_a_question_and_a_server_is_published(started, codeact):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = bash(f"exec 3</dev/tcp/127.0.0.1/{server.getsockname()[1]} || exit; cat <&3 &")
        terminal = started()
        turn(terminal, codeact.model, connect, connect, answers=["s"])
        with server.accept()[0] as connection:
            terminal.enter("/permissions withdraw 1", then="no longer let")
            assert connection.recv(1) == b""
    assert "refused" in turn(terminal, codeact.model, connect)

    (codeact.workspace / "page").write_text("served")
    serve = bash("python3 -m http.server 8000 & until ss -ltn | grep -q :8000; do sleep .05; done")
    asking = py(f"request_access('publish', '{(port := free_port())}:8000')")
    turn(terminal, codeact.model, serve, asking, answers=["s"])
    assert get(port, "/page") == b"served"
    terminal.enter("/permissions withdraw 1", then="no longer let")
    with pytest.raises(OSError, match="refused"):
        get(port, "/page")
