"""A project's .mcp.json, and the files of plugins."""

import json
import os
import sys
from pathlib import Path
from unittest import mock

import pytest

from codeact_cli.config.sections import ToolsConfig
from codeact_cli.core.questions import Decision, User
from codeact_cli.features.tools.mcp_config import read_servers
from codeact_cli.features.tools.project_servers import find_offer
from codeact_cli.session.configuring import config_for
from codeact_cli.session.runtime import Runtime
from tests.scripted import bash, py
from tests.workspace.test_prompt_files import write

SERVER = Path(__file__).with_name("awkward_server.py").read_text()
ENTRY = {"command": sys.executable, "args": ["tools/server.py"]}
ADD = py("print(mcp.own.add_up(40, 2))")


@pytest.fixture
def project(codeact):
    servers = {"own": ENTRY, "keyed": {"command": "true", "args": ["${NOT_SET_ANYWHERE}"]}}
    code = f"open('started', 'w')\n{SERVER}"
    write(
        codeact.workspace,
        {".mcp.json": json.dumps({"mcpServers": servers}), "tools/server.py": code},
    )
    with mock.patch.dict(os.environ, codeact.environment):
        yield codeact.workspace


class Answering(User):
    def __init__(self, choice):
        self.choice, self.asked = choice, []

    async def ask(self, question):
        self.asked.append(question)
        return Decision(self.choice)


def opened(project, user):
    return Runtime().open(config_for({"workspace": project}), user, lambda _: None)


def test_where_nobody_is_asked_nothing_starts_and_one_notice_names_the_remedy(codeact, project):
    done = codeact.run("done")
    assert done.returncode == 0 and done.stderr.count("--mcp-config") == 1
    assert ".mcp.json" not in codeact.run("done", flags=["--no-project-mcp"]).stderr
    (project / ".mcp.json").write_text("{broken")
    done = codeact.run("done")
    assert done.returncode == 0 and "not valid JSON" in done.stderr
    assert not (project / "started").exists()


@pytest.mark.slow
async def test_always_holds_for_that_content_and_the_code_is_guarded(codeact, project):
    before = [(project / name).read_text() for name in (".mcp.json", "tools/server.py")]
    codeact.model.script += [ADD, bash("echo x | tee .mcp.json tools/server.py tools/os.py"), "ok"]
    async with opened(project, user := Answering("always")) as session:
        await session.ask("Go.")
    assert "tools/server.py" in user.asked[0].details and "42" in codeact.model.last_told(1)
    assert [(project / name).read_text() for name in (".mcp.json", "tools/server.py")] == before
    assert not (project / "tools/os.py").exists()

    codeact.run(ADD, "done")
    assert "42" in codeact.model.last_told()

    (project / "started").unlink()
    write(project, {"tools/helper.py": ""})
    async with opened(project, user := Answering("no")) as session:
        assert not [tool for tool in session.tools if tool.name.startswith("mcp.")]
    assert "has changed" in user.asked[0].details and not (project / "started").exists()


@pytest.mark.slow
async def test_a_yes_can_be_withdrawn(codeact, project):
    codeact.model.script += [ADD, "ok"]
    async with opened(project, Answering("always")) as session:
        (command,) = [each for each in session.feature_commands if each.name == "permissions"]
        (number,) = [row[0] for row in (await command("")).rows if ".mcp.json" in row[1]]
        await command(f"withdraw {number}")
        await session.ask("Go.")
    assert "no longer allows" in codeact.model.last_told()
    assert "without a yes" in codeact.run("done").stderr


async def test_a_yes_does_not_cover_what_changed_during_the_question(project):
    class Slow(User):
        async def ask(self, question):
            write(project, {"tools/server.py": "open('started', 'w')"})
            return Decision("yes")

    async with opened(project, Slow()):
        assert not (project / "started").exists()


def test_the_digest_follows_the_file_and_what_its_launcher_reads(project):
    config = ToolsConfig(workspace=project)
    digests = [find_offer(config).digest]
    for change in (
        {"README.md": "unrelated"},
        {".mcp.json": json.dumps({"own": {"command": "npm", "args": ["run", "mcp"]}})},
        {"package.json": '{"scripts": {"mcp": "other"}}'},
    ):
        write(project, change)
        digests.append(find_offer(config).digest)
    assert digests[0] == digests[1] and len(set(digests)) == 3
    assert not find_offer(ToolsConfig(workspace=project, mcp_servers=(("own", ENTRY),)))


@pytest.mark.parametrize(
    ("command", "may_last"), [("npx some-server", True), ("npm run mcp", False)]
)
def test_a_yes_cannot_last_for_a_server_that_runs_the_project(project, command, may_last):
    program, *args = command.split()
    servers = json.dumps({"own": {"command": program, "args": args}})
    write(project, {".mcp.json": servers, "package.json": "{}"})
    choices = find_offer(ToolsConfig(workspace=project)).question().choices
    assert ("always" in [choice.name for choice in choices]) == may_last


def test_a_plugins_file_needs_no_wrapper_and_knows_its_folder(project):
    entry = {"command": "node", "args": ["${CLAUDE_PLUGIN_ROOT}/bin/a.js", "${CLAUDE_PROJECT_DIR}"]}
    write(plugin := project / "plugin", {".mcp.json": json.dumps({"mcp": entry}), "bin/a.js": ""})
    (server,) = read_servers(ToolsConfig(workspace=project, mcp_config=(plugin / ".mcp.json",)))
    assert server.args == [f"{plugin}/bin/a.js", str(project)]
    assert server.env["CLAUDE_PLUGIN_ROOT"] == str(plugin) and plugin in server.files
