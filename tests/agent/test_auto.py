"""`--actions auto`, on every adapter: calls for the models that take them, and fences for all."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codeact_cli.actions.native import StreamedCode
from tests.model.conftest import CHAT, CLAUDE, OLLAMA, RESPONSES
from tests.scripted import Fail, Say, bash, py
from tests.terminal.conftest import Terminal

pytestmark = pytest.mark.slow
OTHERS = ["gemini/gemini-3.8-flash", "deepseek/deepseek-v4-pro", "azure/our-deployment"]


def run(codeact, name, *script, flags=()):
    address = codeact.model.url + ("" if name in (CLAUDE, OLLAMA) else "/v1")
    (key := codeact.home / "key").write_text("made-up-key")
    options = ["-m", name, "--api-base", address, "--api-key-file", key]
    return codeact.run(*script, flags=[*options, *flags])


def calls(*codes, **more):
    return Say(calls=tuple((f"run_{kind}", {"code": code}) for kind, code in codes), **more)


@pytest.mark.parametrize("name", [CHAT, CLAUDE, RESPONSES, *OTHERS])
def test_calls_with_reasoning_a_resume_and_compaction(codeact, name):
    model, quoting = codeact.model, f"The command is\n{bash('touch quoted')}"
    first = calls(("python", "n = 6 * 7"), ("bash", "echo $((6 * 8))"), text="So.", reasoning="Hm.")
    assert run(codeact, name, bash("touch fenced"), first, quoting).stdout == f"{quoting}\n"
    assert '"run_python"' in json.dumps(model.requests[0]["tools"])

    def long_step(request):
        if "nearly full" in json.dumps(request):
            summaries.append(request)
            return "It is n."
        if summaries:
            return quoting
        tokens = (len(json.dumps(request)) // 4, 800)
        code = ("python", "print(n, 'x' * 3000)")
        return calls(code, text="y" * 3000, reasoning="So.", tokens=tokens)

    summaries = []
    done = run(codeact, name, *[long_step] * 30, flags=["-c", "--context-window", 8000])
    assert done.returncode == 0 and "was compacted" in done.stderr and "42 x" in done.stderr
    assert [path.name for path in codeact.workspace.iterdir()] == ["fenced"]
    assert model.refused == []


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        (OLLAMA, []),
        ("openai/unknown", []),
        ("openai/gpt-6.2-sol", []),
        (CLAUDE, ["--actions", "code"]),
    ],
)
def test_others_keep_fences_alone(codeact, name, flags):
    codeact.model.ollama_models = ["small"]
    run(codeact, name, "Done.", flags=flags)
    (request,) = codeact.model.requests
    assert "tools" not in request and "```py" in json.dumps(request)


def test_a_server_that_refuses_calls_gets_none(codeact):
    refusal = Fail(400, '"auto" tool choice requires --enable-auto-tool-choice')
    done = run(codeact, CHAT, refusal, bash("touch made"), "Done.")
    assert done.returncode == 0 and (codeact.workspace / "made").exists()
    assert ["tools" in request for request in codeact.model.requests] == [True, False, False]
    assert "write a ```py or ```bash block" in codeact.model.last_told(1)


@pytest.mark.parametrize(
    "failure",
    [Say(finish="function_call_filter: MALFORMED_FUNCTION_CALL"), Fail(400, "tool_use_failed")],
)
def test_the_model_is_told_of_a_call_that_its_provider_could_not_read(codeact, failure):
    assert codeact.run(failure, "Done.").stdout == "Done.\n"
    assert "Your tool call was not run" in codeact.model.last_told()


def test_the_code_of_a_call_streams_and_is_drawn_once(codeact):
    first = ("python", "first = 'é'\nprint(6 * 7)")
    codeact.model.script = [calls(first, ("bash", "echo second"), text="Looking."), "Over."]
    codeact.model.script += [calls(("python", "early = 1\nlate = 2"), finish="stall")]
    terminal = Terminal(codeact, "-m", CHAT, "--api-base", f"{codeact.model.url}/v1")
    terminal.enter("go", then="Over.")
    drawn = [line for line in terminal.text.splitlines() if line[:1] in "╭│┆" and line]
    assert drawn == [
        "╭ python",
        "│ first = 'é'",
        "│ print(6 * 7)",
        "┆ 42",
        "╭ bash",
        "│ echo second",
        "┆ second",
    ]
    terminal.enter("again", then="│ early = 1")
    terminal.process.close(force=True)


@given(st.text(), st.booleans(), st.integers(1, 7))
def test_streamed_code_is_the_same_however_it_is_cut(code, is_ascii, size):
    arguments, streamed = (
        json.dumps({"code": code}, ensure_ascii=is_ascii),
        StreamedCode("run_bash"),
    )
    pieces = (arguments[start : start + size] for start in range(0, len(arguments), size))
    assert "".join(map(streamed.feed, pieces)) == code


def test_a_sub_model_serves_llm_and_agent(codeact):
    def echo(request):
        return Say(request["messages"][-1]["content"].upper(), delay=0.1 * ("'a'" in str(request)))

    code = "print(llm(['a', 'b', 'c']), agent('Count.', schema={'type': 'integer'}) + 1)"
    script = [py(code), echo, echo, echo, "many", "41", "Done."]
    done = codeact.run(*script, flags=["--sub-model", "openai/cheap"])
    assert "['A', 'B', 'C'] 42" in done.stderr
    assert [request["model"] for request in codeact.model.requests] == [
        "scripted",
        *["cheap"] * 5,
        "scripted",
    ]


def test_a_sub_model_writes_the_summaries(codeact):
    def step(request):
        return (
            "Noted."
            if request["model"] == "cheap"
            else Say(f"{'y' * 3000}\n{py('1')}", tokens=None)
        )

    flags = ["--sub-model", "openai/cheap", "--context-window", 8000, "--max-steps", 10]
    codeact.run(*[step] * 20, flags=flags)
    assert "Noted." in codeact.model.everything_told()
