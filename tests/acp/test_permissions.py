import asyncio

from tests.acp.editor import Editor
from tests.projects.conftest import Project, registry  # noqa: F401
from tests.scripted import bash, py
from tests.session.test_hooks import Hooks, on, says
from tests.toy_feature import add_tea


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


async def test_in_the_ask_mode_each_action_is_one_call_that_needs_leave(editor, codeact):
    async with editor.running():
        session = await editor.open()
        await editor.agent.set_session_mode(session_id=session, mode_id="ask")
        editor.choices += [None]
        turn = asyncio.create_task(editor.prompt(session, bash("touch unanswered")))
        await editor.until(editor.questions)
        await editor.agent.cancel(session_id=session)
        assert await turn == "cancelled"
        assert [call["status"] for call in editor.calls("execute")] == ["failed"]

        editor.choices += ["no", "invented", "yes", "all"]
        await editor.prompt(session, *(bash(f"touch {name}") for name in "abcde"), "Done.")
    assert names_in(codeact.workspace) == ["c", "d", "e"]
    calls = editor.calls("execute")
    assert [call["status"] for call in calls] == ["failed"] * 2 + ["completed"] * 3
    asked = [question["toolCall"] for question in editor.questions()]
    assert [call["toolCallId"] for call in asked] == [call["toolCallId"] for call in calls[:4]]
    assert asked[0]["rawInput"] == {"language": "bash", "code": "touch a"}
    assert editor.updates("current_mode_update")[-1]["currentModeId"] == "code"


async def test_a_sub_agents_action_needs_leave_too(editor, codeact):
    async with editor.running("--approve", "always"):
        editor.choices += ["yes", "no"]
        script = [py("print(agent('help'))"), bash("touch a"), "I may not.", "Done."]
        await editor.prompt(await editor.open(), *script)
    outer, inner = editor.calls("execute")
    assert (outer["status"], inner["status"]) == ("completed", "failed")
    assert "agent-1: touch a · denied" in outer["content"][1]["content"]["text"]


async def test_the_plan_mode_lasts_until_a_plan_is_accepted(editor, codeact):
    async with editor.running("--plan"):
        session = await editor.open()
        assert editor.opened.modes.current_mode_id == "plan"
        editor.choices += ["no", "yes"]
        assert await editor.prompt(session, bash("touch early"), "1. Guess.") == "end_turn"
        assert not editor.updates("current_mode_update")
        await editor.prompt(session, "1. Look.", bash("touch late"), "Done.", text="Do not guess.")
        assert editor.questions()[0]["toolCall"]["kind"] == "switch_mode"
        assert editor.updates("current_mode_update")[0]["currentModeId"] == "code"
        await editor.prompt(session, "No plan this time.")
        assert not editor.questions()
    assert names_in(codeact.workspace) == ["late"]


async def test_a_new_host_needs_leave(editor, codeact, site):
    fetch = bash(f"curl -sS --noproxy '' {site.url}/text")
    async with editor.running():
        editor.choices += ["once", "no"]
        await editor.prompt(await editor.open(), fetch, fetch, "Done.")
    outputs = [call["rawOutput"]["output"] for call in editor.calls("execute")]
    assert [output == "hello" for output in outputs] == [True, False]
    assert f"127.0.0.1:{site.port}" in editor.questions()[0]["toolCall"]["title"]
    assert [call["status"] for call in editor.calls("fetch")] == ["completed", "failed"]


async def test_an_install_needs_leave(cli, registry, any_sandbox):  # noqa: F811
    registry.add_wheel("plum")
    editor = Editor(Project(cli, registry, any_sandbox).codeact)
    async with editor.running():
        editor.choices += ["yes"]
        await editor.prompt(await editor.open(), bash("pip install -q plum && plum"), "Done.")
    assert editor.questions()[0]["toolCall"]["title"] == "Install plum"
    assert cli.model.last_told().endswith("plum 1.0")


async def test_hooks_may_ask_and_refuse_in_any_mode(editor, codeact, tmp_path):
    asking = on("PreToolUse", says(hookSpecificOutput={"permissionDecision": "ask"}))
    blocking = on("UserPromptSubmit", "! grep -q password || { echo No secrets. >&2; exit 2; }")
    async with editor.running(*Hooks(tmp_path)(asking, blocking)):
        session = await editor.open()
        editor.choices += ["no"]
        await editor.prompt(session, bash("touch a"), "Done.")
        assert len(editor.questions()) == 1
        assert await editor.prompt(session, text="my password") == "refusal"
        assert "No secrets." in editor.text()
        assert await editor.prompt(session, text="/plan my password") == "refusal"
        await editor.prompt(session, "No plan.")
        assert (editor.text(), editor.questions()) == ("No plan.", [])
    assert names_in(codeact.workspace) == []


async def test_refusing_the_plan_of_a_command_keeps_planning(editor):
    async with editor.running():
        session = await editor.open()
        editor.choices += ["no", "yes"]
        await editor.prompt(session, "1. Guess.", text="/plan tidy up")
        assert editor.updates("current_mode_update")[-1]["currentModeId"] == "plan"
        await editor.prompt(session, "1. Look.", "Done.", text="Do not guess.")
        assert editor.updates("current_mode_update")[-1]["currentModeId"] == "code"


async def test_a_new_features_command_and_question_need_no_code_here(editor, codeact):
    add_tea(codeact)
    async with editor.running():
        session = await editor.open()
        (offer,) = await editor.until(lambda: editor.updates("available_commands_update"))
        assert "tea" in [command["name"] for command in offer["availableCommands"]]
        editor.choices += ["strong", "invented"]
        assert "green  strong" in await editor.command(session, "/tea green")
        assert "green  no" in await editor.command(session, "/tea green")
    kinds = {option["optionId"]: option["kind"] for option in editor.questions()[0]["options"]}
    assert kinds == {"small": "allow_once", "strong": "allow_once", "no": "reject_once"}
