import asyncio
import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import acp
import pytest
from acp import schema

from tests.harness import assert_clear_failure, eventually
from tests.scripted import Say, bash, py
from tests.web import free_port
from tests.workspace.test_prompt_files import write

SERVER = Path(__file__).parents[1] / "tools/awkward_server.py"


def as_drawn(editor):
    calls = [{**call, "toolCallId": ""} for call in editor.calls() if call["kind"] != "other"]
    return editor.text(), editor.text("agent_thought_chunk"), calls


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


async def test_load_replays_the_history_and_restores_the_variables(editor, codeact):
    script = [Say(f"First.\n{py('kept = 7')}", "Hmm."), bash("echo 1 | tee a"), "Last."]
    async with editor.running():
        session = await editor.open()
        await editor.prompt(session, *script, text="keep it")
        live = as_drawn(editor)
        await editor.prompt(session, "Taken back.")
        await editor.command(session, "/undo")
    async with editor.running():
        listed = (await editor.agent.list_sessions(cwd=str(codeact.workspace))).sessions
        assert [(each.session_id, each.title) for each in listed] == [(session, "keep it")]
        for _ in range(2):
            assert (await editor.load(session)).modes.current_mode_id == "code"
            assert (as_drawn(editor), editor.text("user_message_chunk")) == (live, "keep it")
        await editor.prompt(session, py("kept += 1; final_answer(f'It is {kept}.')"))
        assert editor.text().endswith("It is 8.")
        await editor.agent.close_session(session_id=session)
        assert codeact.run(py("final_answer(kept)"), flags=["-r", session]).stdout == "8\n"
        editor.received.clear()
        await editor.agent.resume_session(session_id=session, cwd=str(codeact.workspace))
        assert editor.text("user_message_chunk") == ""
        assert "kept  int" in await editor.command(session, "/vars")


async def test_sessions_work_side_by_side_each_in_its_own_folder(editor, codeact, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    async with editor.running():
        first, second = await editor.open(), await editor.open(elsewhere)
        waiting = "!touch mine; echo wait''ing; until [ -e go ]; do sleep .02; done"
        turn = asyncio.create_task(editor.prompt(first, text=waiting))
        await editor.until_printed("waiting")
        await editor.prompt(second, bash("touch theirs"), "Second.")
        (codeact.workspace / "go").touch()
        assert await turn == "end_turn"
    assert "Second." in editor.text(session=second)
    assert "Second." not in editor.text(session=first)
    assert [path.name for path in elsewhere.iterdir()] == ["theirs"]


@pytest.mark.whole
@pytest.mark.parametrize("ending", ["end of input", "SIGTERM"])
async def test_leaving_in_mid_turn_saves_the_variables(editor, codeact, any_sandbox, ending):
    async with editor.running():
        session = await editor.open()
        code = "kept = 7; print('run' + 'ning', flush=True); import time; time.sleep(100)"
        turn = asyncio.create_task(editor.prompt(session, py(code)))
        await editor.until_printed("running")
        editor.process.terminate() if ending == "SIGTERM" else editor.process.stdin.close()
        assert await editor.process.wait() == (143 if ending == "SIGTERM" else 0)
        await asyncio.gather(turn, return_exceptions=True)
    assert editor.complaints == ""
    assert any_sandbox != "docker" or not codeact.containers()
    assert codeact.run(py("final_answer(kept)"), flags=["-r", session]).stdout == "7\n"


async def test_the_clients_servers_are_tools_and_tools_cannot_reach_the_wire(editor, tmp_path):
    noisy = "import os\nfrom codeact_cli import tool\n@tool\ndef noisy() -> None:\n"
    (tmp_path / "noisy.py").write_text(f"{noisy}    print('one'); os.system('echo two; cat')")
    literal = schema.EnvVariable(name="PATTERN", value="${NO_REFERENCE}")
    servers = [
        schema.McpServerStdio(
            name="sums", command=sys.executable, args=[str(SERVER)], env=[literal]
        ),
        schema.McpServerStdio(name="broken", command="/no/such/program", args=[], env=[]),
    ]
    async with editor.running("--tools", tmp_path / "noisy.py"):
        for _ in range(2):  # the second shares the first one's servers
            session = await editor.open(servers=servers)
            await editor.prompt(session, py("noisy(); final_answer(mcp.sums.add_up(2, 3))"))
            assert "server broken is left out" in editor.text()
            assert editor.text().endswith("```json\n5\n```")
    assert sorted(editor.complaints.split()) == ["one", "one", "two", "two"]


async def test_the_clients_servers_may_be_on_http(editor, site):
    header = schema.HttpHeader(name="X-Key", value="mine")
    server = schema.SseMcpServer(name="web", url=f"{site.url}/sse", headers=[header])
    with subprocess.Popen([sys.executable, SERVER, str(port := free_port())]) as running:
        try:
            eventually(lambda: is_listening(port))
            url = f"http://127.0.0.1:{port}/mcp"
            servers = [server, schema.HttpMcpServer(name="sums", url=url, headers=[])]
            async with editor.running():
                session = await editor.open(servers=servers)
                await editor.prompt(session, py("final_answer(mcp.sums.add_up(2, 3))"))
        finally:
            running.kill()
    assert editor.text().endswith("```json\n5\n```")
    assert "mine" in [headers["X-Key"] for path, headers in site.seen if path == "/sse"]


async def test_wrong_requests_name_their_cause(editor, codeact, tmp_path):
    id = codeact.events("Hello.")[0]["id"]
    async with editor.running():
        agent, session = editor.agent, await editor.open()
        for request, words in [
            (editor.open("relative"), "absolute path"),
            (editor.open(tmp_path / "absent"), "absolute path"),
            (editor.open("/"), "home or root"),
            (editor.load("nobody"), "no session nobody"),
            (editor.load("../sessions"), "no session"),
            (agent.load_session(cwd=str(tmp_path), session_id=id, mcp_servers=[]), "belongs to"),
            (editor.prompt("nobody"), "no session nobody"),
            (editor.prompt(session, text=" "), "empty"),
            (agent.set_session_mode(session_id=session, mode_id="wild"), "no mode wild"),
            (agent.set_config_option("network", session, "full"), "no setting network"),
        ]:
            with pytest.raises(acp.RequestError, match=words):
                await request


def test_bad_lines_and_a_missing_model_are_answered(cli):
    def exchange(line):
        print(line, file=process.stdin, flush=True)
        return next(reply for reply in map(json.loads, process.stdout) if "method" not in reply)

    def request(method, **params):
        return exchange(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))

    cli.unset_model()
    with cli.start("acp", stdin=subprocess.PIPE) as process:
        assert exchange("{not json")["error"]["code"] == -32700
        assert request("no/such")["error"]["code"] == -32601
        assert request("initialize", protocolVersion=2)["result"]["protocolVersion"] == 1
        opened = request("session/new", cwd=str(cli.workspace), mcpServers=[])["result"]
        hello = [{"type": "text", "text": "hello"}]
        failed = request("session/prompt", sessionId=opened["sessionId"], prompt=hello)
        assert "No model is set up" in failed["error"]["message"]
        assert process.communicate()[1] == ""
    greeting = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}}
    assert "agentCapabilities" in cli("acp", input=json.dumps(greeting)).stdout
    assert_clear_failure(cli("acp"), 2, "editor")
    assert_clear_failure(cli("acp", "--max-steps", "many", input=""), 2, "--max-steps")


async def test_an_unused_thread_outlasts_a_restart_and_offers_the_commands(editor, codeact):
    del codeact.environment["CODEACT_NO_SKILLS"]
    write(codeact.workspace, {".claude/commands/triage.md": "Label ticket $1."})
    async with editor.running():
        session = await editor.open()
    async with editor.running():
        assert not (await editor.agent.list_sessions(cwd=str(codeact.workspace))).sessions
        await editor.load(session)
        offered = editor.updates("available_commands_update")[-1]["availableCommands"]
        assert "triage" in [command["name"] for command in offered]
        assert await editor.prompt(session, "Done.", text="/triage 17") == "end_turn"
        assert "Label ticket 17." in codeact.model.last_told()
    shutil.rmtree(codeact.home / "sessions" / session)
    async with editor.running():
        with pytest.raises(acp.RequestError, match="no session"):
            await editor.load(session)
