import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import assert_clear_failure, eventually, of_type
from tests.scripted import Say, py

EXAMPLES = Path(__file__).parents[2] / "examples"
AWKWARD = {"command": sys.executable, "args": [str(Path(__file__).with_name("awkward_server.py"))]}
TOOLS = """
import asyncio, os, threading, time
from codeact_cli import tool
meeting = threading.Barrier(20)

@tool
def secret_length() -> int:
    "The length of a secret."
    print("noise")
    return len(os.environ["SECRET"])
@tool
async def half(number: int, exact: bool = True) -> float:
    if number % 2 and exact: raise ValueError("it is odd")
    return number / 2
@tool
def tag(**labels: str): return {"raw": b"\\xff", **labels}
@tool
def meet(): return meeting.wait(30)
@tool(timeout=0.2)
def hang(): time.sleep(60)
@tool
def nap(): time.sleep(1.5)
@tool(approve=True)
def launch(): return "launched"
"""
ATTEMPT = "def attempt(f, *a):\n    try: return f(*a)\n    except Exception as e: return repr(e)\n"


def answer(codeact, code, *flags):
    done = codeact.run(py(f"{ATTEMPT}{code}"), flags=flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def tools(codeact, tmp_path):
    codeact.environment["SECRET"] = "hunter2"
    (path := tmp_path / "tools.py").write_text(TOOLS)
    return "--tools", path


def servers(tmp_path, **entries):
    (path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
    return "--mcp-config", path


def test_functions_run_on_the_host_and_fail_as_ordinary_exceptions(codeact, tools):
    calls = "secret_length(), half(4), attempt(half, 3), attempt(half, 'x')"
    calls += ", attempt(hang), attempt(launch)"
    length, half, odd, invalid, hung, unapproved = answer(
        codeact, f"final_answer([{calls}])", *tools
    )
    assert (length, half, odd) == (7, 2, "ValueError('half: it is odd')")
    assert invalid.startswith("TypeError('half: `number`")
    assert (hung[:12], unapproved[:15]) == ("TimeoutError", "PermissionError")
    assert "half(number: int, exact: bool = True) -> float" in codeact.model.everything_told()


def test_keywords_are_validated_and_bytes_stay_bytes(codeact, tools):
    code = (
        "final_answer([tag(a='b') == {'raw': b'\\xff', 'a': 'b'}, attempt(lambda: tag(a=1))[:9]])"
    )
    assert answer(codeact, code, *tools) == [True, "TypeError"]


def test_calls_run_at_once_off_the_clock_and_each_is_shown(codeact, tools):
    code = "from concurrent.futures import *\n"
    code += "len(set(ThreadPoolExecutor(20).map(lambda _: meet(), range(20))))"
    seen = codeact.events(py(code), py("# timeout: 1\nnap()"), "ok", flags=tools)
    met, napped = of_type(seen, "observation")
    assert (met["output"], napped["status"]) == ("20\n", "ok")
    assert [call["name"] for call in of_type(seen, "tool_call")] == [*["meet"] * 20, "nap"]


@pytest.mark.parametrize(
    ("source", "words"),
    [("x = 1", "has no tools"), ("\n1/0", "line 2"), (TOOLS + "@tool\ndef open(): ...", "Rename")],
    ids=["empty", "failing", "taken"],
)
def test_a_bad_file_of_tools_is_refused(cli, tmp_path, source, words):
    (tmp_path / "bad.py").write_text(source)
    assert_clear_failure(cli("tools", "--tools", tmp_path / "bad.py"), 2, words)


def test_many_tools_cost_few_tokens_and_can_be_searched(codeact, tmp_path):
    made = "".join(f"@tool\ndef op_{n}(x: int):\n    'Report figure {n}.'\n" for n in range(499))
    wanted = "@tool\ndef convertCurrency(amount: float):\n    'Change money at the daily rate.'"
    (tmp_path / "many.py").write_text(f"from codeact_cli import tool\n{made}{wanted}")
    codeact.run("ok")
    code = "print(search_tools('converting currencies')[0]); help(op_7)"
    codeact.run(py(code), "ok", flags=["--tools", tmp_path / "many.py"])
    assert len(codeact.model.everything_told(1)) - len(codeact.model.everything_told(0)) < 600
    assert "convertCurrency(amount: float): Change money" in codeact.model.last_told()
    assert "Report figure 7." in codeact.model.last_told()


def test_the_real_git_and_time_servers(codeact, tmp_path):
    subprocess.run(["git", "init", "-qb", "trunk", codeact.workspace], check=True)
    run = {
        name: {"command": sys.executable, "args": ["-m", f"mcp_server_{name}"]}
        for name in ("git", "time")
    }
    clock = "mcp.time.convert_time('UTC', '12:00', 'Asia/Tokyo')['time_difference']"
    code = f"final_answer([{clock}, mcp.git.git_status(repo_path='{codeact.workspace}')])"
    difference, status = answer(codeact, code, *servers(tmp_path, **run))
    assert (difference, "trunk" in status) == ("+9.0h", True)


def test_a_server_that_pages_fails_hangs_and_dies(codeact, tmp_path):
    flags = servers(tmp_path, **{"my-server": AWKWARD, "absent": {"command": "/no/such/program"}})
    code = "s = mcp.my_server\n"
    code += "print(*map(attempt, [s.fail, s.hang, s.die, s.picture]), s.add_up(1, b=2))"
    seen = codeact.events(py(ATTEMPT + code), "ok", flags=[*flags, "--tool-timeout", 8])
    observation = of_type(seen, "observation")[0]
    for words in ("ToolError", "TimeoutError", "was lost", "<8 bytes> 3"):
        assert words in observation["output"]
    assert len(observation["images"]) == 1
    assert "absent is left out" in of_type(seen, "notice")[0]["text"]


def test_a_server_over_http_from_the_users_config(codeact):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (codeact.home / "config.toml").write_text(
        f'[mcpServers.far]\nurl = "http://127.0.0.1:{port}/mcp"'
    )
    with subprocess.Popen(
        [sys.executable, *AWKWARD["args"], str(port)], stderr=-3, stdout=-3
    ) as server:
        try:
            eventually(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
            assert answer(codeact, "final_answer(mcp.far.add_up(2, 3))") == 5
        finally:
            server.kill()


def test_pages_become_markdown_and_private_addresses_need_naming(codeact, site):
    page = "<nav>menu</nav><main><h1>Café</h1><script>x()</script><a href='/text'>on</a></main>"
    site.pages["/page"] = "text/html; charset=latin-1", page.encode("latin-1")
    site.redirects.update({"/here": "/page", "/away": f"http://localhost:{site.port}/page"})
    code = f"final_answer([attempt(fetch_page, '{site.url}/' + p) for p in ('here', 'away')])"
    here, away = answer(codeact, code, "--web", "--allow-host", site.url)
    assert here == f"# Café\n\n[on]({site.url}/text)"
    assert f"--allow-host localhost:{site.port}" in away


def test_native_calls_are_answered_one_by_one(codeact, tools):
    calls = [("half", {"number": 8}), ("bash", {"code": "echo hi"}), ("half", "{oops"), ("nap", {})]
    script = Say("Not run:\n" + py("1/0"), calls=calls), "done"
    assert (
        codeact.run(*script, flags=[*tools, "--actions", "tools", "--no-python"]).stdout == "done\n"
    )
    request = codeact.model.requests[-1]
    assert [each["function"]["name"] for each in request["tools"]][:2] == [
        "run_bash",
        "secret_length",
    ]
    results = [
        (m["tool_call_id"], m["content"]) for m in request["messages"] if m["role"] == "tool"
    ]
    assert results[:2] == [("id0", "[output: ok]\n4.0"), ("id1", "[output: ok]\nhi")]
    assert ("not JSON" in results[2][1], "not run" in results[3][1]) == (True, True)
    assert codeact.run("again", flags=["-c"]).stdout == "again\n"
    assert "tool_calls" not in str(codeact.model.requests[-1])


def test_the_population_example(codeact):
    code = "a, b = (population_of(capital_of(c)) for c in ('Japan', 'Norway')); final_answer(a / b)"
    assert answer(codeact, code, "--tools", EXAMPLES / "population.py") == 20


def test_the_searches_example(codeact, site):
    results = [{"title": "t", "url": f"https://{name}.test"} for name in "ba"]
    site.pages["/search"] = "application/json", json.dumps({"results": results}).encode()
    codeact.environment["CODEACT_SEARXNG"] = site.url
    merged = "{r['url'] for q in ('sandbox', 'container', 'namespace') for r in web_search(q)}"
    codeact.model.script = [py(f"final_answer({merged})")]
    done = codeact(EXAMPLES / "three_searches.py", command=sys.executable)
    assert (done.stdout, done.stderr) == ("['https://a.test', 'https://b.test']\n", "")


def test_the_orders_example_keeps_the_rows_out_of_the_context(codeact):
    codeact.environment.update(PYTHON=sys.executable, EXAMPLES=str(EXAMPLES))
    ids = "[o['id'] for o in mcp.orders.list_orders() if o['amount'] > 990 and not o['paid']]"
    script = py(f"mcp.orders.flag_orders({ids})"), "done"
    codeact.run(*script, flags=["--mcp-config", EXAMPLES / "orders.json"])
    expected = sum(n * 37 % 1000 > 990 for n in range(0, 10_000, 3))
    assert codeact.model.last_told().endswith(f"\n{expected}")
    assert len(codeact.model.everything_told()) < 4000


def test_a_call_by_the_languages_own_name_runs_and_goes_back_under_the_offered_one(codeact):
    flags = ["--actions", "tools"]
    calls = [("python", {"code": "x = 6"}), ("run_python", {"code": "print(x * 7)"})]
    codeact.run(Say(calls=calls), "done", flags=flags)
    assert codeact.model.last_told().endswith("\n42")
    assert codeact.run("again", flags=[*flags, "-c"]).stdout == "again\n"
    request = codeact.model.requests[-1]
    assert [each["function"]["name"] for each in request["tools"]] == ["run_python", "run_bash"]
    sent = [call for message in request["messages"] for call in message.get("tool_calls", [])]
    assert [call["function"]["name"] for call in sent] == ["run_python", "run_python"]
