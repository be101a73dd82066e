"""What is particular to each provider."""

import datetime
import json
import subprocess
import sys

import pytest

from codeact_cli.core.errors import ModelError
from codeact_cli.model import catalog
from codeact_cli.model.provider import Tokens
from codeact_cli.model.providers import PROVIDERS
from tests.model.conftest import BASH, CHAT, CLAUDE, HELLO, OLLAMA, RESPONSES, Client, continued
from tests.scripted import Fail, Raw, Say
from tests.wires import seal

HAIKU = "anthropic/claude-haiku-4-5"
CALL = (("bash", {"code": "ls"}),)


async def replayed(client, model, reply, functions=(BASH,)):
    """The body of the request that follows this reply."""
    model.script = [reply, "done"]
    await client.ask(continued(HELLO, await client.ask(functions=functions)), functions)
    assert model.refused == []
    return model.requests[-1]


@pytest.mark.parametrize("thinks_last", [False, True])
async def test_claudes_thinking_keeps_its_place(client_of, model, thinks_last):
    reply = Say("Look.", "Hm.", calls=CALL, thinks_last=thinks_last)
    blocks = (await replayed(client_of(CLAUDE), model, reply))["messages"][1]["content"]
    before_the_call = ["text", "thinking"] if thinks_last else ["thinking", "text"]
    assert [block["type"] for block in blocks] == [*before_the_call, "tool_use"]


async def test_thinking_that_nothing_follows_is_left_out(client_of, model):
    request = await replayed(client_of(CLAUDE), model, Say("Look.", "Hm.", thinks_last=True))
    assert "Hm." not in json.dumps(request)


async def test_claudes_cache_is_marked_only_where_the_talk_goes_on(client_of, model):
    request = await replayed(client_of(CLAUDE), model, Say("Hi"))
    ends = [request["system"][-1], *(message["content"][-1] for message in request["messages"])]
    assert ["cache_control" in block for block in ends] == [True, True, False, True]
    model.script = ["Hi"]
    await client_of(CLAUDE).ask(HELLO[1:])
    assert "cache_control" not in json.dumps(model.requests[-1])


async def test_responses_gets_its_reasoning_and_phase_back_and_stores_nothing(client_of, model):
    request = await replayed(client_of(RESPONSES), model, Say("Look.", "Hm.", calls=CALL))
    _, reasoning, message, call, _ = request["input"]
    assert (reasoning["encrypted_content"], call["call_id"]) == (seal("first", "rs_1"), "id0")
    assert (message["phase"], request["store"]) == ("commentary", False)
    assert request["prompt_cache_key"] == model.requests[0]["prompt_cache_key"]


async def test_each_dialect_of_chat_gets_its_reasoning_back(client_of, model):
    async def sent_back(name):
        reply = Say("Look.", "A thought in several pieces.", calls=CALL)
        return (await replayed(client_of(name), model, reply))["messages"][2]

    thought = "A thought in several pieces."
    gemini = (await sent_back("gemini/gemini-3.8-flash"))["tool_calls"][0]
    assert gemini["extra_content"]["google"]["thought_signature"] == seal("first")
    (detail,) = (await sent_back("openrouter/org/model"))["reasoning_details"]
    assert (detail["text"], detail["signature"]) == (thought, seal("first", thought))
    assert (await sent_back("deepseek/deepseek-v4-pro"))["reasoning_content"] == thought
    assert (await sent_back("openai/served"))["reasoning_content"] == thought
    assert (await sent_back(OLLAMA))["thinking"] == thought


async def test_a_server_that_does_not_take_its_reasoning_back(client_of, model):
    client = client_of("openai/served")
    model.script = [
        Say("", "Hm.", calls=CALL),
        Fail(400, "'reasoning_content' is unsupported"),
        "ok",
    ]
    await client.ask(continued(HELLO, await client.ask(functions=[BASH])), [BASH])
    assert ["Hm." in json.dumps(request) for request in model.requests] == [False, True, False]


@pytest.mark.parametrize(
    ("name", "effort", "field", "expected"),
    [
        (CLAUDE, "xhigh", "output_config", {"effort": "xhigh"}),
        (CLAUDE, "none", "output_config", {"effort": "low"}),
        (CLAUDE, None, "thinking", {"type": "adaptive", "display": "summarized"}),
        (HAIKU, "medium", "thinking", {"type": "enabled", "budget_tokens": 8192}),
        (HAIKU, None, "thinking", None),
        (RESPONSES, "minimal", "reasoning", {"effort": "low", "summary": "auto"}),
        ("openai/served", "max", "reasoning_effort", "max"),
        ("openrouter/org/model", "high", "reasoning", {"effort": "high"}),
        (OLLAMA, "none", "think", False),
    ],
)
async def test_effort(client_of, model, name, effort, field, expected):
    model.script = ["Hi"]
    await client_of(name).ask(effort=effort)
    assert (model.requests[0].get(field), model.refused) == (expected, [])


@pytest.mark.parametrize(("name", "sent"), [(HAIKU, 0.3), (CLAUDE, None), (RESPONSES, None)])
async def test_a_temperature_is_sent_only_where_it_is_taken(client_of, model, name, sent):
    model.script = ["Hi"]
    await (client := client_of(name)).ask(temperature=0.3)
    assert (model.requests[0].get("temperature"), model.refused) == (sent, [])
    assert len(client.notices) == (0 if sent else 1)


@pytest.mark.parametrize(
    ("name", "complaint", "gone", "is_told"),
    [
        (CHAT, "Unknown field: stream_options", '"stream_options"', False),
        (CHAT, "Unrecognized argument: reasoning_effort", '"reasoning_effort"', True),
        (CHAT, "Use 'max_completion_tokens' instead", '"max_tokens"', False),
        (RESPONSES, "Unverified organizations get no reasoning summaries", '"summary"', False),
    ],
)
async def test_a_refused_field_is_left_out_for_good(
    client_of, model, name, complaint, gone, is_told
):
    model.script = [Fail(400, complaint), "one", "two"]
    async with (client := client_of(name)).open(effort="low", max_tokens=99) as opened:
        for _ in range(2):
            await opened.complete(HELLO, client.note)
    assert [gone in json.dumps(request) for request in model.requests] == [True, False, False]
    assert len(client.notices) == is_told


async def test_a_field_that_was_not_to_blame_is_sent_again(client_of, model):
    model.script = [*[Fail(400, "Your input must include a word")] * 2, "Hi"]
    async with (client := client_of(RESPONSES)).open() as opened:
        with pytest.raises(ModelError, match="a word"):
            await opened.complete(HELLO, client.note)
        await opened.complete(HELLO, client.note)
    assert ["include" in request for request in model.requests] == [True, False, True]


async def test_parameters_are_merged_into_ours(client_of, model):
    model.script = ["Hi"]
    given = (("reasoning", '{"context": "all_turns"}'), ("prompt_cache_key", "null"))
    await client_of(RESPONSES).ask(model_param=given)
    assert model.requests[0]["reasoning"] == {"summary": "auto", "context": "all_turns"}
    assert "prompt_cache_key" not in model.requests[0]


async def test_openai_models_get_responses_where_they_need_it(client_of, model):
    model.fallback = "Hi"
    await client_of("openai/gpt-5.3-codex").ask()
    assert ("input" in model.requests[0], model.refused) == (True, [])
    await (client := client_of("openai/gpt-6.2-sol")).ask(functions=[BASH], effort="high")
    assert (model.requests[1]["reasoning"]["effort"], client.notices) == ("high", [])


async def test_a_response_that_fills_the_limit_was_cut_whatever_it_says(client_of, model):
    model.script = [Say("rm -r", tokens=(100, 16))]
    assert (await client_of(RESPONSES).ask(max_tokens=16)).stop == "length"


async def test_ollama_gets_its_context_size_and_may_not_truncate(client_of, model):
    model.script = ["Hi"]
    assert (await client_of(OLLAMA).ask()).usage.cost is None
    assert (model.requests[0]["options"]["num_ctx"], model.requests[0]["truncate"]) == (8192, False)
    with pytest.raises(ModelError, match="ollama pull large"):
        await client_of("ollama/large").ask()


async def test_each_provider_gets_its_own_key(client_of, model):
    model.fallback = "Hi"
    for name in (CLAUDE, "huggingface/together/org/model"):
        await client_of(name).ask()
    assert model.headers[0]["x-api-key"] == "key-of-anthropic"
    assert model.headers[1]["Authorization"] == "Bearer key-of-huggingface"
    assert model.requests[1]["model"] == "org/model:together"


@pytest.mark.parametrize(
    ("name", "given", "path"),
    [
        ("huggingface/tgi", "", "/v1/chat/completions"),
        ("huggingface/tgi", "/v1/", "/v1/chat/completions"),
        ("huggingface/URL", None, "/v1/chat/completions"),
        ("gemini/gemini-3.8-flash", "/v1beta", "/v1beta/openai/chat/completions"),
        ("gemini/gemini-3.8-flash", "/v1beta/openai", "/v1beta/openai/chat/completions"),
        ("openai/served", "/v1/chat/completions", "/v1/chat/completions"),
        (CLAUDE, "/v1", "/v1/messages"),
        (OLLAMA, "/api/chat", "/api/chat"),
    ],
)
async def test_an_address_may_be_given_in_its_usual_forms(model, caplog, name, given, path):
    caplog.set_level("DEBUG", "codeact_cli.model.http")
    model.script = ["Hi"]
    address = None if given is None else model.url + given
    assert (await Client(name.replace("URL", model.url), address).ask()).text == "Hi"
    assert f"POST {model.url}{path}:" in caplog.text


async def test_usage_is_estimated_if_the_server_gives_none(client_of, model):
    model.script = [Say("word " * 80, tokens=None)]
    assert (await client_of("Org/Model").ask()).usage.output_tokens == 100
    assert model.requests[0]["model"] == "Org/Model"


async def test_geminis_thinking_is_counted_as_output(client_of, model):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 500}
    model.script = [Raw([f"data: {json.dumps({'usage': usage})}\n\ndata: [DONE]\n\n"])]
    assert (await client_of("gemini/gemini-3.8-flash").ask()).usage.output_tokens == 400


@pytest.mark.parametrize("name", ["openai/gpt-6.2-sol", "dashscope/qwen-flash"])
def test_long_prompts_cost_more_per_token(name):
    def rate(tokens):
        return catalog.price(catalog.look_up(name).row, Tokens(tokens)) / tokens

    assert rate(300_000) > 1.5 * rate(1000)


def test_the_price_follows_the_hour_and_the_tier():
    window = {"hours_utc": ["22:00-02:00"], "weekdays": [1], "other": 0}
    row = {"input_cost_per_token": 4, "input_cost_per_token_flex": 1}
    row["off_peak_pricing"] = {"input_cost_per_token": 2, "windows": [window]}
    monday, tuesday = (datetime.datetime(2026, 12, day, 23) for day in (21, 22))
    prices = [
        catalog.price(row, Tokens(1), when) for when in (monday, monday.replace(hour=9), tuesday)
    ]
    assert (prices, catalog.price(row, Tokens(1, tier="flex"), tuesday)) == ([2, 4, 4], 1)


@pytest.mark.parametrize("prefix", [p for p, service in PROVIDERS.items() if service.default_model])
def test_default_models_have_a_price_and_a_window(prefix):
    row = catalog.look_up(f"{prefix}/{PROVIDERS[prefix].default_model}").row
    assert row.keys() >= {"input_cost_per_token", "max_input_tokens"}


def test_a_damaged_cache_of_the_catalog_is_made_again(monkeypatch, tmp_path):
    monkeypatch.setattr(catalog.home, "cache_folder", lambda: tmp_path)
    entry = catalog.look_up(CLAUDE)
    (cached,) = tmp_path.glob("models/*")
    cached.write_text("[{")
    assert catalog.look_up(CLAUDE) == catalog.look_up(CLAUDE) == entry


def test_no_provider_with_a_row_imports_litellm(model):
    program = """
import asyncio, sys
from codeact_cli.config.sections import ModelConfig
from codeact_cli.core.records import Message
from codeact_cli.model.choice import open_model

async def main():
    for name in sys.argv[1:]:
        async with open_model(ModelConfig(name), print) as model:
            await model.complete([Message("user", "Hi")], print)
asyncio.run(main())
print(sorted({"litellm", "openai", "anthropic", "PIL"} & sys.modules.keys()))
"""
    model.fallback = "Hi"
    names = [RESPONSES, *(f"{prefix}/small" for prefix in PROVIDERS if prefix != "local")]
    done = subprocess.run([sys.executable, "-c", program, *names], capture_output=True, text=True)
    assert (done.stdout, len(model.requests)) == ("[]\n", len(names)), done.stderr
