import json

from tests.workspace.test_prompt_files import write


def test_the_repl_asks_about_servers_and_sends_a_command_file(codeact, terminal):
    del codeact.environment["CODEACT_NO_SKILLS"]
    files = {
        ".mcp.json": json.dumps({"own": {"command": "touch", "args": ["started"]}}),
        ".claude/commands/tickets/triage.md": "Label ticket $1.",
        ".claude/agents/a.md": "An agent.",
    }
    write(codeact.workspace, files)
    codeact.model.script += ["First.", "Second."]
    repl = terminal(columns=200)
    repl.shows("Start the MCP servers of .mcp.json (own)")
    assert '"args": ["started"]' in repl.text
    repl.enter("no", then="Found and not used: .claude/agents")
    repl.enter("/triage 17", then="First.")
    assert "Label ticket 17." in codeact.model.last_told()
    repl.enter("/tickets:triage 18", then="Second.")
    assert "Label ticket 18." in codeact.model.last_told()
    assert not (codeact.workspace / "started").exists()
    assert ".claude/agents" not in codeact.run("done").stderr
