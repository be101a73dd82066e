"""Piped data and attached files."""

import io
import os
import zipfile
from unittest import mock

import pytest

from codeact_cli.agent.attachments import SentFile
from codeact_cli.core.questions import User
from codeact_cli.core.records import Action
from codeact_cli.sandbox import inputs
from codeact_cli.session.configuring import config_for
from codeact_cli.session.runtime import Runtime
from tests.sandbox.conftest import open_box
from tests.scripted import bash


def test_they_are_described_and_are_still_there_in_a_later_run(codeact, tmp_path):
    with zipfile.ZipFile(book := io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    for month, content in {"may": book.getvalue(), "june": b"6\n"}.items():
        (tmp_path / month).mkdir()
        (tmp_path / month / "a.xlsx").write_bytes(content)
    flags = ["-f", tmp_path / "may/a.xlsx", "-f", tmp_path / "june/a.xlsx"]
    codeact.run("ok", flags=flags, input="City\tØ\r\n".encode("utf-16"))
    told = codeact.model.last_told()
    assert "may/a.xlsx, is an Excel workbook" in told and "PK" not in told
    assert "june/a.xlsx" in told and "City\\tØ" in told

    (tmp_path / "june/a.xlsx").unlink()
    codeact.run(bash("cd ${CODEACT_STDIN%/*}; wc -c <stdin; cat */a.xlsx"), "ok", flags=["-c"])
    assert codeact.model.last_told().split()[-2:] == ["18", "6"]


async def test_what_is_too_large_to_keep_still_reaches_the_sandbox(
    any_sandbox, tmp_path, monkeypatch
):
    async def chunks():
        for _ in range(3):
            yield b"1234"

    monkeypatch.setenv("CODEACT_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(inputs, "MAX_KEPT", 6)
    (tmp_path / "work").mkdir()
    async with open_box(tmp_path / "work") as box:
        keeper = inputs.Inputs(box.sandbox, tmp_path / "home/inputs")
        sent = await keeper.send_and_keep("stdin", chunks())
        assert await box.prints("wc -c <$CODEACT_STDIN", "bash") == "12"
        assert not await keeper.send_again(sent) and not list(tmp_path.glob("home/inputs/*"))
        box.sandbox.keep_set_up(keeper.supply)
        await box.sandbox.restart()
        assert (await box.prints("cat $CODEACT_STDIN", "bash")).startswith("123412341234\n")
        keeper.close()


@pytest.fixture
def open_session(codeact):
    def opened(**options):
        config = config_for({"workspace": codeact.workspace, **options})
        return Runtime().open(config, User(), lambda _: None)

    with mock.patch.dict(os.environ, codeact.environment):
        yield opened


async def piped(data):
    yield data


@pytest.mark.parametrize("no_session", [False, True])
async def test_they_outlast_a_loss_and_a_reset(open_session, model, no_session):
    show = "cat $CODEACT_STDIN ${CODEACT_STDIN%/*}/note.txt"
    async with open_session(no_session=no_session) as session:
        model.script += ["ok"]
        await session.ask("go", [SentFile("note.txt", b"pear")], piped=piped(b"plum"))
        await session.sandbox._disconnect()
        await session.execute(Action("bash", show))
        after_loss = session.conversation.entries[-1].message.text
        assert "plumpear" in after_loss and "are back" in after_loss
        await session.reset()
        assert (await session.check(show)).observation.output == "plumpear"


async def test_they_follow_undo_redo_and_a_fork(open_session, model):
    async def stdin_of(session):
        return (await session.check("cat $CODEACT_STDIN")).observation.output

    async with open_session() as session:
        model.script += ["ok", "ok"]
        await session.ask("first", piped=piped(b"may"))
        await session.ask("second", piped=piped(b"june"))
        await session.undo()
        assert await stdin_of(session) == "may"
        await session.redo()
        assert await stdin_of(session) == "june"
        await session.clear()
        fork = await session.fork()
    async with open_session(resume=fork) as session:
        assert await stdin_of(session) == "june"


def test_a_link_out_of_the_workspace_is_explained_to_the_user(codeact, tmp_path):
    (tmp_path / "sales.csv").write_text("4182")
    (codeact.workspace / "sales.csv").symlink_to(tmp_path / "sales.csv")
    assert f"--mount {tmp_path}/sales.csv" in codeact.run(bash("cat sales.csv"), "ok").stderr
    codeact.run(bash("cat sales.csv"), "ok", flags=["--mount", tmp_path / "sales.csv"])
    assert codeact.model.last_told().endswith("4182")
