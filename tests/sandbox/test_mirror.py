"""A workspace that is not mounted, as on Kubernetes and in the cloud."""

import asyncio
import os
import random
import subprocess

import pytest

from codeact_cli.core.records import Action
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.wire.link import Channel
from codeact_cli.wire.messages import Done, TreeEntry, Upload
from tests.sandbox.conftest import open_box

LISTING = "find . -mindepth 1 -printf '%p %y %m %l.\\n' -type f -exec md5sum {} + | LC_ALL=C sort"
EDITS = [
    "echo $RANDOM > {a}",
    "echo more >> {a}/{b}",
    "mkdir -p {a}/{b}",
    "mv -T {a} {b}",
    "mv -T {a}/{b} {b}",
    "rm -rf {a}",
    "rm -rf {a}; ln -s nowhere {a}",
    "rm -rf {a}; mkdir {a}; echo $RANDOM > {a}/{b}",
    "rm -rf {a}; touch {a}",
    "chmod 750 {a}",
]


@pytest.fixture(scope="module")
async def box(engine, tmp_path_factory):
    workspace = tmp_path_factory.mktemp("work")
    (workspace / "config").mkdir()
    (workspace / "config/token").write_text("hunter2")
    (workspace / ".codeactignore").write_text("config/token\n*.pem\n")
    async with open_box(workspace, mirrored=True) as box:
        yield box


@pytest.fixture
async def here(box, request):
    """A folder of the test's own, in which both ends work."""
    name = request.node.originalname
    await box.prints(f"mkdir /workspace/{name}; cd /workspace/{name}", "bash")
    return box.workspace / name


@pytest.fixture
def moved(monkeypatch):
    """The names of the files that travel, in either direction."""
    names, send, receive = [], Channel.send, Channel.receive

    def note(item):
        names.extend([os.path.basename(item.path)] if isinstance(item, TreeEntry) else [])
        return item

    async def receiving(channel):
        return note(await receive(channel))

    monkeypatch.setattr(Channel, "send", lambda channel, item: send(channel, note(item)))
    monkeypatch.setattr(Channel, "receive", receiving)
    return names


def on_host(script, folder):
    return subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True, text=True).stdout


async def run(box, code, **options):
    return await Interpreter(box.sandbox, box.config.sandbox).run(Action("bash", code), **options)


async def test_only_what_has_changed_travels(box, here, moved):
    await box.prints("touch a b c", "bash")
    moved.clear()
    (here / "a").write_text("mine")
    await box.prints("cat a b c; echo theirs > b", "bash")
    await box.prints("true", "bash")
    assert moved == ["a", "b"]


async def test_the_two_ends_stay_alike_whatever_each_does(box, here):
    chance = random.Random(7)

    def edits():
        chosen = ["umask 22", *chance.choices(EDITS, k=chance.randrange(4))]
        return "; ".join(e.format(a=chance.choice("pqr"), b=chance.choice("pqr")) for e in chosen)

    for _ in range(60):
        on_host(mine := edits(), here)
        assert await box.prints(LISTING, "bash") == on_host(LISTING, here).strip(), mine
        theirs = edits()
        there = await box.prints(f"({theirs}) 2>/dev/null || true; {LISTING}", "bash")
        assert there == on_host(LISTING, here).strip(), theirs


@pytest.mark.parametrize("theirs", ["echo theirs > d/f", "rm -r d", "rm -r d; touch d"])
async def test_an_edit_made_meanwhile_stands_and_arrives(box, tmp_path, theirs):
    folder = box.workspace / tmp_path.name
    await box.prints(f"mkdir -p /workspace/{folder.name}/d; cd $_/..; echo old > d/f", "bash")
    seen = await run(
        box, f"{theirs}; echo now", on_output=lambda _: (folder / "d/f").write_text("mine")
    )
    assert "the user has changed it too" in seen.output
    assert ((folder / "d/f").read_text(), await box.prints("cat d/f", "bash")) == ("mine", "mine")


async def test_what_a_job_wrote_is_not_overwritten_in_silence(box, here):
    await box.prints("echo old > f", "bash")
    while not box.sandbox.exchange.copy.is_quiet:
        await asyncio.sleep(0.2)
    with await box.sandbox.link.open(Upload(f"/workspace/{here.name}/f", None)) as channel:
        await channel.write(b"as a job writes, with no action around it")
        await channel.send(Done())
        await channel.expect(Done)
    (here / "f").write_text("mine")
    assert "the user has changed it too" in await box.prints("cat f", "bash")
    assert (here / "f").read_text() == "mine"


async def test_an_edit_made_while_the_file_is_arriving_stands(box, here, monkeypatch):
    async def receiving(channel, receive=Channel.receive):
        if isinstance(item := await receive(channel), bytes):
            (here / "f").write_text("mine")
        return item

    with monkeypatch.context() as patch:
        patch.setattr(Channel, "receive", receiving)
        await box.bash("echo theirs > f")
    assert (os.listdir(here), await box.prints("cat f", "bash")) == (["f"], "mine")


async def test_secrets_stay_here_even_if_they_are_new_or_have_moved(box, here, moved):
    (here / "deep").mkdir()
    for name in (".env", "deep/.env.local", "deep/key.pem"):
        (here / name).write_text("hunter2")
    (box.workspace / "config").rename(here / "renamed")
    await box.prints("! grep -r hunter2 /workspace", "bash")
    assert sorted(moved) == ["config", "deep", "renamed"]
    await box.prints("echo theirs | tee .env renamed/token", "bash")
    assert {(here / name).read_text() for name in (".env", "renamed/token")} == {"hunter2"}


async def test_a_folder_that_cannot_be_read_loses_nothing(box, here):
    await box.prints("mkdir d; echo kept > d/f", "bash")
    await box.prints("chmod 0 d", "bash")
    assert (here / "d/f").read_text() == "kept\n"


async def test_writes_of_which_the_kernel_says_little_come_back(box, here):
    await box.prints("echo 1 > one; ln one other; echo 1 > mapped", "bash")
    await box.prints("import mmap; f = open('mapped', 'r+b'); m = mmap.mmap(f.fileno(), 0)")
    await box.prints("m[0] = ord('2')")
    assert (here / "mapped").read_text() == "2\n"
    await box.prints("echo 2 > one", "bash")
    assert (here / "other").read_text() == "2\n"
    await box.prints("m.close(); f.close()")


async def test_more_changes_than_the_kernel_can_queue(box, here):
    await box.prints("for n in range(9000): open('ab'[n % 2], 'w').write('x')\nopen('last', 'w');")
    assert sorted(os.listdir(here)) == ["a", "b", "last"]


async def test_nothing_is_removed_while_a_file_cannot_arrive(box, here, monkeypatch):
    (here / "source").write_text("content")
    with monkeypatch.context() as patch:
        patch.setattr("codeact_cli.sandbox.mirror.MAX_PULLED", 3)
        assert "too large" in await box.prints("mv source target", "bash")
    assert os.listdir(here) == ["source"]
    await box.prints("true", "bash")
    assert os.listdir(here) == ["target"]


async def test_what_was_on_its_way_at_an_interrupt_comes_with_the_next_action(
    box, here, monkeypatch
):
    async def receiving(channel, receive=Channel.receive):
        if isinstance(item := await receive(channel), TreeEntry):
            raise asyncio.CancelledError
        return item

    with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
        patch.setattr(Channel, "receive", receiving)
        await box.bash("touch a b")
    await box.prints("true", "bash")
    assert sorted(os.listdir(here)) == ["a", "b"]


async def test_what_an_abandoned_action_wrote_comes_back_at_the_end(engine, tmp_path):
    async with open_box(tmp_path, mirrored=True) as box:
        code = "touch written; echo now; sleep 60"
        action = asyncio.create_task(run(box, code, on_output=lambda _: action.cancel()))
        await asyncio.wait([action])
    assert os.listdir(tmp_path) == ["written"]
