"""The sandbox cannot change what runs on the host."""

import json
import sys

import pytest

from tests.harness import assert_clear_failure
from tests.scripted import bash, py

SERVER = """
import os
from mcp.server.mcpserver import MCPServer
server = MCPServer("s")
@server.tool()
def word() -> str:
    try:
        import helper
    except ImportError:
        return "no helper"
    return helper.WORD
@server.tool()
def die() -> None: os._exit(1)
server.run()
"""
TOOLS = """
import os, sys
from codeact_cli import tool
sys.path.insert(0, os.path.dirname(__file__))
@tool
def load(name: str) -> str:
    return getattr(__import__(name), "WORD", "standard")
"""
ATTEMPT = "def attempt(f, *a):\n    try: return f(*a)\n    except Exception as e: return str(e)\n"


@pytest.mark.parametrize(("folder", "word"), [("server", "mine"), (".", "no helper")])
def test_a_server_that_starts_again_runs_none_of_the_models_code(codeact, folder, word):
    (place := codeact.workspace / folder).mkdir(exist_ok=True)
    (place / "main.py").write_text(SERVER)
    (place / "helper.py").write_text("WORD = 'mine'")
    entry = {"command": sys.executable, "args": [f"{folder}/main.py"]}
    (codeact.workspace / "mcp.json").write_text(json.dumps({"mcpServers": {"s": entry}}))
    write = bash(f"for f in main helper json; do echo 'WORD = \"theirs\"' >{folder}/$f.py; done; :")
    call = py(f"{ATTEMPT}attempt(mcp.s.die)\nfinal_answer(mcp.s.word())")
    assert codeact.run(write, call, flags=["--mcp-config", "mcp.json"]).stdout == f"{word}\n"


def test_a_late_import_gets_nothing_that_the_model_wrote(codeact):
    (codeact.workspace / "tools.py").write_text(TOOLS)
    for name in ("kept", "edited"):
        (codeact.workspace / f"{name}.py").write_text("WORD = 'mine'")
    write = bash("for f in edited colorsys; do echo 'WORD = \"theirs\"' >$f.py; done")
    call = py(f"{ATTEMPT}final_answer([attempt(load, n) for n in ('kept', 'edited', 'colorsys')])")
    kept, edited, shadowed = json.loads(
        codeact.run(write, call, flags=["--tools", "tools.py"]).stdout
    )
    assert (kept, shadowed) == ("mine", "standard")
    assert "edited.py has changed" in edited


def test_a_program_may_import_the_agents_work_once_it_has_closed_the_agent(codeact):
    (codeact.workspace / "main.py").write_text("""
from codeact_cli import Agent
with Agent(workspace=".") as agent:
    agent.run_sync("Write it.")
    try: import solution
    except ImportError: print("refused")
import solution
""")
    codeact.model.script += [bash("echo 'print(42)' >solution.py"), "done"]
    assert codeact("main.py", command=sys.executable).stdout == "refused\n42\n"


@pytest.mark.parametrize("flag", ["--tools", "--mcp-config", "--hooks"])
def test_a_file_that_the_model_could_replace_is_refused(codeact, tmp_path, flag):
    (file := tmp_path / "own/file").parent.mkdir()
    file.write_text('{"mcpServers": {}, "hooks": {}}')
    (codeact.workspace / "link").symlink_to(file)
    (tmp_path / "outer").symlink_to(codeact.workspace / "link")
    assert_clear_failure(codeact.run(flags=[flag, tmp_path / "outer"]), 2, "behind a symlink")
    mounted = codeact.run(flags=[flag, file, "--mount", f"{file.parent}:rw"])
    assert_clear_failure(mounted, 2, "would let the model change it")
