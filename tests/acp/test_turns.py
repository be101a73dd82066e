import asyncio
import base64
import io
import json

import acp
import pytest
from acp import schema
from PIL import Image

from tests.harness import eventually
from tests.scripted import Fail, Say, bash, py

ENDLESS = "import time\nprint('run' + 'ning', flush=True)\ntime.sleep(100)"
FIGURE = "import matplotlib.pyplot as plt\nplt.plot([1, 2]); plt.show()"


async def test_a_turn_shows_its_words_actions_edits_figures_and_usage(editor, codeact):
    for name, text in {"old.txt": "one\n", "gone.txt": "bye\n"}.items():
        (codeact.workspace / name).write_text(text)
    editing = "echo two >> old.txt; echo new > new.txt; rm gone.txt; printf '\\0' > b.bin"
    editing += "; echo 1 > $'caf\\xe9'; echo ok"
    script = [Say(f"I will edit.\n{bash(editing)}", "Hmm."), py("1 / 0"), py(FIGURE), "All done."]
    async with editor.running():
        session = await editor.open()
        assert await editor.prompt(session, *script) == "end_turn"
    assert editor.text() == "I will edit.All done."
    assert editor.text("agent_thought_chunk") == "Hmm."
    edited, failed, drawn = editor.calls("execute")
    assert (edited["status"], edited["rawInput"]["code"]) == ("completed", editing)
    assert edited["content"][1]["content"]["text"] == "```text\nok\n```"
    assert failed["status"] == "failed"
    assert "ZeroDivisionError" in failed["rawOutput"]["output"]
    assert base64.b64decode(drawn["content"][-1]["content"]["data"]).startswith(b"\x89PNG")
    *diffs, rest = [call["content"][0] for call in editor.calls("edit")]
    assert [(diff["path"], diff["oldText"], diff["newText"]) for diff in diffs] == [
        (str(codeact.workspace / "gone.txt"), "bye\n", ""),
        (str(codeact.workspace / "new.txt"), None, "new\n"),
        (str(codeact.workspace / "old.txt"), "one\n", "one\ntwo\n"),
    ]
    assert "b.bin (new), caf\ufffd (new)" in rest["content"]["text"]
    assert editor.updates("session_info_update")[0]["title"] == "the task"
    usage = editor.updates("usage_update")[-1]
    assert 0 < usage["used"] < usage["size"]


async def test_cancel_keeps_the_variables(editor):
    async with editor.running():
        session = await editor.open()
        early = asyncio.create_task(editor.prompt(session, text="/py import time; time.sleep(100)"))
        await asyncio.sleep(0)
        await editor.agent.cancel(session_id=session)
        assert await early == "cancelled"

        turn = asyncio.create_task(editor.prompt(session, py(f"kept = 7\n{ENDLESS}")))
        await editor.until_printed("running")
        with pytest.raises(acp.RequestError, match="busy"):
            await editor.agent.prompt(
                session_id=session, prompt=[schema.TextContentBlock(text="a")]
            )
        await editor.agent.cancel(session_id=session)
        assert await turn == "cancelled"
        assert editor.calls("execute")[-1]["status"] == "failed"
        assert await editor.prompt(session, py("final_answer(kept)")) == "end_turn"
        assert editor.text() == "```json\n7\n```"


async def test_limits_and_failures_end_a_turn_in_the_protocols_words(editor):
    async with editor.running("--max-steps", 1):
        session = await editor.open()
        editor.choices += ["yes", "no"]
        assert await editor.prompt(session, py("1"), py("2"), "Half way.") == "max_turn_requests"
        assert "Half way.\n\n> Stopped after 2 steps" in editor.text()
        with pytest.raises(acp.RequestError, match="no such model") as raised:
            await editor.prompt(session, Fail(400, "no such model"))
        assert raised.value.data == {"details": str(raised.value)}
        assert await editor.prompt(session, "Fine.") == "end_turn"


async def test_mentions_selections_and_images_reach_the_model(editor, codeact, tmp_path):
    (codeact.workspace / "a b.txt").write_text("on the disk")
    (codeact.workspace / ".env").write_text("KEY=secret")
    (link := tmp_path / "link").symlink_to(codeact.workspace)
    Image.new("RGB", (4, 4)).save(picture := io.BytesIO(), "png")
    selection = schema.TextResourceContents(uri=f"{link.as_uri()}/c.py#L2:3", text="unsaved")
    blocks = [
        schema.ResourceContentBlock(name="a", uri=(link / "a b.txt").as_uri()),
        schema.TextContentBlock(text=", and"),
        schema.EmbeddedResourceContentBlock(resource=selection),
        schema.ImageContentBlock(data=base64.b64encode(picture.getvalue()), mime_type="image/png"),
    ]
    async with editor.running("--vision", "on"):
        session = await editor.open(link)
        await editor.prompt(session, "Seen.", text="Read", blocks=blocks)
        with pytest.raises(acp.RequestError, match="hidden"):
            hidden = schema.ResourceContentBlock(name=".env", uri=(link / ".env").as_uri())
            await editor.prompt(session, blocks=[hidden])
    told = codeact.model.last_told()
    assert told.startswith("Read @a b.txt, and @c.py#L2:3")
    assert "a b.txt holds:\non the disk" in told
    assert "from c.py#L2:3, holds:\nunsaved" in told
    assert "data:image/png" in json.dumps(codeact.model.requests[-1])


async def test_commands_are_offered_and_work(editor, codeact):
    (skill := codeact.workspace / ".agents/skills/greet").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: greet\ndescription: Greets.\n---\nSay ahoy.")
    del codeact.environment["CODEACT_NO_SKILLS"]
    async with editor.running():
        session = await editor.open()
        (offer,) = await editor.until(lambda: editor.updates("available_commands_update"))
        assert {"undo", "plan", "greet"} <= {each["name"] for each in offer["availableCommands"]}
        assert "no turn to undo" in await editor.command(session, "/undo")
        await editor.command(session, "/py n = 1")
        await editor.command(session, "!echo hi > a.txt")
        assert "n  int" in await editor.command(session, "/vars")
        assert "+hi" in await editor.command(session, "/diff")
        assert "a.txt" in await editor.command(session, "/undo")
        assert not (codeact.workspace / "a.txt").exists()
        await editor.command(session, "/redo")
        assert "1  /py n = 1\n2  !echo" in await editor.command(session, "/rewind")
        await editor.command(session, "/rewind 1")
        assert "no variables" in await editor.command(session, "/vars")
        assert "no command or skill /nothing" in await editor.command(session, "/nothing")
        assert "/py CODE" in await editor.command(session, "/py")
        assert not codeact.model.requests
        await editor.prompt(session, "Aside.", text="/btw why?")
        assert editor.text() == "Aside."
        assert "/greet   Greets." in await editor.command(session, "/skills")
        await editor.prompt(session, "Ahoy.", text="/greet")
        assert "Say ahoy." in codeact.model.everything_told()

        assert "openai/other" in await editor.command(session, "/model openai/other")
        menus = await editor.agent.set_config_option("effort", session, "low")
        assert [menu.current_value for menu in menus.config_options] == [
            "code",
            "openai/other",
            "low",
        ]
        await editor.prompt(session, "Hello.")
        assert codeact.model.requests[-1]["model"] == "other"


async def test_the_other_commands_and_native_calls(editor, codeact):
    async with editor.running("--actions", "tools"):
        session = await editor.open()
        call = Say("Running.", calls=[("bash", {"code": "echo 1 > a"})])
        await editor.prompt(session, call, "Use:\n```py\nf()\n```")
        assert editor.text() == "Running.Use:\n````py\nf()\n````"
        assert [call["status"] for call in editor.calls("execute")] == ["completed"]
        await editor.prompt(session, "It is fine.", text="/review")
        assert editor.text().endswith("this session's own are reviewed.\n\nIt is fine.")
        codeact.model.script += ["A summary."]
        for line, words in [
            ("/compact", "context went"),
            ("/diff all", "+1"),
            ("/cost", "tokens in"),
            ("/history", "A summary."),
            ("/fork 1", "The fork is session"),
            ("/effort high", "is high"),
            ("/effort hard", "one of"),
            ("/allow-import socket", "may now import"),
            ("/publish x", "takes"),
            ("/discard", "--copy"),
            ("/reset", "is new"),
            ("/clear", "cleared"),
            ("/plan", "starts with a plan"),
        ]:
            assert words in await editor.command(session, line)
        assert editor.updates("current_mode_update")[0]["currentModeId"] == "plan"


async def test_cancel_stops_a_side_question(editor, codeact):
    async with editor.running():
        session = await editor.open()
        stalled = Say("Well", finish="stall")
        asking = asyncio.create_task(editor.prompt(session, stalled, text="/btw why?"))
        await asyncio.to_thread(eventually, lambda: codeact.model.requests)
        await editor.agent.cancel(session_id=session)
        assert await asking == "cancelled"


async def test_under_copy_a_diff_names_the_users_path(editor, codeact):
    async with editor.running("--copy"):
        session = await editor.open()
        await editor.prompt(session, bash("echo 1 > a"), "Done.")
        (edit,) = editor.calls("edit")
        assert edit["locations"] == [{"path": str(codeact.workspace / "a")}]
        await editor.command(session, "/apply")
    assert (codeact.workspace / "a").read_text() == "1\n"


async def test_a_partial_undo_is_an_error_that_names_what_was_left(editor, codeact):
    async with editor.running():
        session = await editor.open()
        await editor.command(session, "!echo model | tee a b")
        (codeact.workspace / "a").write_text("mine")
        with pytest.raises(acp.RequestError, match="It left out a"):
            await editor.command(session, "/undo")
    assert [path.name for path in codeact.workspace.iterdir()] == ["a"]
