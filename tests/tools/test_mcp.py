"""MCP as people run it."""

import asyncio
import contextlib
import json
import socket
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from codeact_cli.config.sections import ToolsConfig
from codeact_cli.features.tools.mcp_config import read_servers
from codeact_cli.features.tools.toolbox import open_tools
from tests.harness import eventually
from tests.tools.plain_server import PlainServer


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEACT_HOME", str(tmp_path / "data"))


@pytest.fixture
def server():
    with PlainServer() as server:
        yield server
        server.shutdown()


def tools_at(url, **entry):
    return open_tools(ToolsConfig(mcp_servers=(("s", {"url": url, **entry}),)), print)


async def test_an_odd_schema_costs_one_tool_at_most(server):
    schemas = [{}, None, {"required": None}, {"properties": []}, {"type": ["object", "null"]}]
    schemas += [{"properties": {"a": True, "b": {"properties": 3}}, "$defs": {"C": True}}]
    server.tools += [{"name": f"t{n}", "inputSchema": each} for n, each in enumerate(schemas)]
    server.tools += [{"name": "out", "outputSchema": {"type": "array"}, "annotations": 1}, {}, 7]
    async with tools_at(f"{server.root}/mcp") as tools:
        assert len(tools) == len(schemas) + 2
        for name, tool in tools.items():
            assert tool.manual.startswith(name) and tool.introduction.startswith(name)
            assert await tool.run(tool.bind([], {"a": Decimal("0.10")})) == {"a": 0.1}
        with pytest.raises(ValueError, match=r"str\(x\)"):
            await tools["mcp.s.echo"].run({"a": Decimal("0.1234567890123456789012")})


@pytest.mark.parametrize("refusal", [(404, "Not found"), (400, "Bad Request: No valid session ID")])
async def test_a_server_that_forgot_its_sessions_is_rejoined_and_no_call_runs_twice(
    server, refusal
):
    async with tools_at(f"{server.root}/mcp") as tools:
        server.sessions, server.unknown_session = set(), refusal
        asked = [{"n": n} for n in range(3)]
        assert await asyncio.gather(*map(tools["mcp.s.echo"].run, asked)) == asked
    assert len(server.calls) == 3


@pytest.mark.parametrize(("transport", "path"), [("streamable-http", "mcp"), ("sse", "sse")])
async def test_a_real_server_that_restarts_is_rejoined(transport, path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    @contextlib.contextmanager
    def running():
        script = Path(__file__).with_name("awkward_server.py")
        with subprocess.Popen([sys.executable, script, str(port), transport], stderr=-3) as process:
            try:
                eventually(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
                yield
            finally:
                process.kill()

    async with contextlib.AsyncExitStack() as stack:
        with running():
            opening = tools_at(f"http://127.0.0.1:{port}/{path}", type=path)
            add = (await stack.enter_async_context(opening))["mcp.s.add_up"].run
            assert await add({"a": 1, "b": 2}) == 3
        with running():
            assert await add({"a": 2, "b": 2}) == 4


def test_oauth_signs_in_once_and_then_refreshes(cli, server, tmp_path):
    server.wants_oauth = True
    (cli.home / "config.toml").write_text(f'[mcpServers.crm]\nurl = "{server.root}/mcp"')
    assert "Run `codeact tools` in a terminal" in cli("tools").stderr

    (browser := tmp_path / "browser").write_text(
        f"#!{sys.executable}\nimport sys, urllib.request\nurllib.request.urlopen(sys.argv[1])"
    )
    browser.chmod(0o755)
    cli.environment["BROWSER"] = str(browser)
    assert cli("tools").stdout == "mcp.crm.echo()\n"

    del cli.environment["BROWSER"]
    server.tokens.clear()
    assert cli("tools").stdout == "mcp.crm.echo()\n"
    assert server.grants == ["authorization_code", "refresh_token"]
    assert not (cli.home / "oauth").stat().st_mode & 0o077


VS_CODE = """{
  // Servers for this project
  "inputs": [{"type": "promptString", "id": "api-key", "description": "Your key"},
             {"id": "region", "default": "eu"}],
  "servers": {
    "local": {"type": "stdio", "command": "${workspaceFolder}${/}serve", /* on this machine */
              "args": ["${env:PLACE}", "${input:region}"], "envFile": "${workspaceFolder}/.env",
              "env": {"B": "own", "C": null},},
    "far": {"type": "http", "url": "https://example.com", "headers": {"Key": "${input:api-key}"}},
  },
}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("wrapping", ["%s", '{"editor.tabSize": 2, "mcp": %s}'])
def test_vs_codes_files_load_as_they_are(tmp_path, monkeypatch, encoding, wrapping):
    (path := tmp_path / ".vscode/mcp.json").parent.mkdir()
    path.write_text(wrapping % VS_CODE, encoding, newline="\r\n")
    (tmp_path / ".env").write_text('A="1 2"\nB=file\n', encoding, newline="\r\n")
    monkeypatch.setenv("PLACE", "Åland")
    local, far = read_servers(ToolsConfig(mcp_config=(path,)))
    assert (local.command, local.args) == (f"{tmp_path}/serve", ["Åland", "eu"])
    assert (local.env, local.lacks) == ({"A": "1 2", "B": "own"}, "")
    assert "CODEACT_INPUT_API_KEY" in far.lacks
    monkeypatch.setenv("CODEACT_INPUT_API_KEY", "k")
    assert read_servers(ToolsConfig(mcp_config=(path,)))[1].headers == {"Key": "k"}


def test_paths_start_from_the_files_folder_and_escaped_pairs_are_joined(tmp_path, monkeypatch):
    for folder in ("own", "clone"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "vars").write_text(f"FROM={folder}")
    monkeypatch.chdir(tmp_path / "clone")
    entries = {
        "a": {"command": "a", "args": ["\U0001f600", "${workspaceFolder}"], "envFile": "vars"},
        "b": {"command": "b", "cwd": "sub"},
    }
    (path := tmp_path / "own/mcp.json").write_text(json.dumps({"mcpServers": entries}))
    a, b = read_servers(ToolsConfig(mcp_config=(path,), workspace=tmp_path / "clone"))
    assert (a.cwd, b.cwd) == (f"{tmp_path}/own", f"{tmp_path}/own/sub")
    assert (a.args, a.env) == (["\U0001f600", f"{tmp_path}/clone"], {"FROM": "own"})


def test_a_server_whose_script_the_model_could_supply_is_not_started(tmp_path):
    (tmp_path / "real.py").touch()
    (tmp_path / "link.py").symlink_to("real.py")
    entries = {name: {"command": "python3", "args": [name]} for name in ("link.py", "later.py")}
    (path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
    link, later = read_servers(ToolsConfig(mcp_config=(path,), workspace=tmp_path))
    assert "behind a symlink" in link.lacks and "is missing" in later.lacks
