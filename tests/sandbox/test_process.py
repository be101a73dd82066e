import asyncio
import signal

import pytest

from codeact_cli.core.questions import Decision, User
from codeact_cli.sandbox.process import Process, TerminalSize
from codeact_cli.wire.link import ChannelClosedError
from tests.sandbox.conftest import open_box

TERMINAL = TerminalSize(columns=100, rows=30)
LARGE = bytes(range(32, 127)) * 50_000  # several times a channel's window


def start(box, script, **options):
    return Process.start(box.sandbox.link, ["bash", "-c", script], **options)


async def run(box, script, stdin=b"", **options):
    with await start(box, script, **options) as process:
        return await process.communicate(stdin)


async def read_until(process, end):
    seen = b""
    async for piece in process.output():
        seen += piece.data
        if seen.endswith(end):
            return seen
    raise AssertionError(seen)


async def until_gone(box, pid):
    await box.prints(f"while kill -0 {int(pid)} 2>/dev/null; do sleep .02; done", "bash")


async def test_the_streams_are_kept_apart_or_merged_in_order(box):
    script = r"cat; echo b >&2; printf 'c\377'; exit 7"
    assert await run(box, script, b"a") == (7, "ac\ufffd", "b\n")
    assert await run(box, script, b"a", merges_stderr=True) == (7, "ab\nc\ufffd", "")


async def test_it_has_the_sandboxs_environment_and_nothing_of_the_models(box):
    workspace = box.sandbox.backend.folders.workspace
    proxy = await box.prints("export MODELS=1; mkdir -p sub; echo $https_proxy", "bash")
    script = "echo ${MODELS-unset} $OWN $https_proxy $(type -t apply_patch) $(pwd)"
    seen = await run(box, script, env={"OWN": "own"})
    assert seen.stdout == f"unset own {proxy} file {workspace}\n"
    assert (await run(box, "pwd", directory="sub")).stdout == f"{workspace}/sub\n"
    assert (await run(box, "pwd", directory="/usr")).stdout == "/usr\n"


@pytest.mark.parametrize(
    ("argv", "options", "status", "line"),
    [
        (["no-such"], {}, 127, "no-such: command not found"),
        (["/etc/passwd"], {}, 126, "/etc/passwd: Permission denied"),
        (["true"], {"directory": "/no-such"}, 126, "/no-such: No such file or directory"),
        (["true", "\0"], {}, 126, "true: embedded null byte"),
        (["true", "x" * 200_000], {}, 126, "true: Argument list too long"),
    ],
)
async def test_what_cannot_start_ends_as_in_a_shell(box, argv, options, status, line):
    with await Process.start(box.sandbox.link, argv, **options) as process:
        assert await process.communicate(LARGE) == (status, "", f"{line}\n")


async def test_large_input_and_output_flow_together_and_only_the_limit_is_kept(box):
    pieces = []
    with await start(box, "cat; echo end >&2") as process:
        result = await process.communicate(LARGE, limit=10, on_output=pieces.append)
    assert result == (0, LARGE[:10].decode(), "end\n")
    assert b"".join(piece.data for piece in pieces if not piece.is_stderr) == LARGE


@pytest.mark.parametrize("script", ["echo ok", "exec <&-; sleep .2; echo ok"])
async def test_input_that_is_not_read_holds_nothing_up(box, script):
    assert await run(box, script, LARGE) == (0, "ok\n", "")


async def test_the_timeout_kills_the_group_and_keeps_the_output(box):
    with await start(box, "sleep 99 & echo $! >&2; echo up; wait") as process:
        await box.prints("until pgrep -fx 'sleep 99'; do sleep .02; done", "bash")
        result = await process.communicate(LARGE, timeout=0.2)
    assert (result.status, result.stdout) == (None, "up\n")
    await until_gone(box, result.stderr)


async def test_the_timeout_stands_still_while_the_user_is_asked(box, site, monkeypatch):
    asked, answered = asyncio.Event(), asyncio.Event()

    async def ask(*_):
        asked.set()
        await answered.wait()
        return Decision("no")

    monkeypatch.setattr(User, "ask", ask)
    with await start(box, f"curl -s {site.url}; sleep 99") as process:
        await asked.wait()
        ending = asyncio.create_task(process.communicate(timeout=0.05))
        await box.prints("sleep .3", "bash")
        assert not ending.done()
        answered.set()
        assert (await ending).status is None


async def test_a_signal_passes_input_that_is_not_read(box):
    with await start(box, "echo up; sleep 99; true") as process:
        writing = asyncio.create_task(process.write(LARGE))
        await read_until(process, b"up\n")
        await process.signal(signal.SIGTERM)
        assert await asyncio.gather(process.wait(), process.wait()) == [143, 143]
        await writing
        await process.signal(signal.SIGTERM)
        await process.write(b"late")


@pytest.mark.parametrize("rest", ["wait", "yes"])
async def test_closing_kills_the_group(box, rest):
    with await start(box, f"sleep 99 & echo $!; read; {rest}") as process:
        child = await read_until(process, b"\n")
        await process.write(b"\n")
    await until_gone(box, child)
    assert await process.wait() == 137


async def test_a_child_that_holds_the_pipes_lives_on(box):
    job = "until [ -e /tmp/go ]; do sleep .02; done; seq 100000 && mv /tmp/go /tmp/went"
    assert await run(box, f"({job}) & echo left") == (0, "left\n", "")
    await box.prints("touch /tmp/go; until rm /tmp/went; do sleep .02; done", "bash")


async def test_it_is_expendable_but_outlasts_a_timeout_and_a_discard(box):
    with await start(box, "read; cat /proc/self/oom_score_adj") as process:
        assert (await box.bash("sleep 99", timeout=0.1)).status == "timeout"
        assert (await box.py("import time; time.sleep(99)", timeout=0.1)).status == "timeout"
        await box.sandbox.discard(None)
        assert await process.communicate(b"\n") == (0, "1000\n", "")


async def test_a_terminal_is_the_controlling_one(box):
    script = "test -t 0 -a -t 1 -a -t 2 && stty size </dev/tty; read x; echo got $x >&2; exec cat"
    with await start(box, script, terminal=TERMINAL) as process:
        assert await read_until(process, b"\n") == b"30 100\r\n"
        await process.write(b"it\r")
        await read_until(process, b"got it\r\n")
        await process.write(b"\x03")
        assert await process.wait() == 130


async def test_a_terminals_input_ends_and_none_of_its_output_is_lost(box):
    seen = await run(box, "wc -c; seq 30000", b"abc", terminal=TERMINAL)
    assert seen == (0, "abc3\r\n" + "".join(f"{n}\r\n" for n in range(1, 30001)), "")


async def test_no_terminal_is_left_open(box):
    """A terminal gets the lowest free number, so one that was left open would show."""
    first = await run(box, "tty", terminal=TERMINAL)
    with await Process.start(box.sandbox.link, ["no-such"], terminal=TERMINAL) as process:
        assert await process.communicate() == (127, "no-such: command not found\n", "")
    assert await run(box, "tty", terminal=TERMINAL) == first


async def test_a_lost_sandbox_raises(any_sandbox, tmp_path):
    async with open_box(tmp_path) as box:
        process = await start(box, "sleep 99")
        waiting = asyncio.create_task(process.communicate())
    for call in (waiting, process.wait(), process.write(b"x"), process.signal(2), start(box, "")):
        with pytest.raises(ChannelClosedError):
            await call
