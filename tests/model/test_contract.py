"""One contract for every adapter, through the real HTTP clients."""

import asyncio
import json
import logging
import socket

import pytest
from PIL import Image

from codeact_cli.core.errors import ModelError
from codeact_cli.core.records import Message, ToolCall
from codeact_cli.model.failures import ContextOverflowError, RefusedRequestError
from tests.model.conftest import BASH, CHAT, CLAUDE, HELLO, LITELLM, OLLAMA, RESPONSES, continued
from tests.scripted import Fail, Say

ROWS = ["gemini/gemini-3.8-flash", "deepseek/deepseek-v4-pro", "openrouter/openai/gpt-6.2-sol"]
ROWS += ["dashscope/qwen4-max", "huggingface/org/model"]
SLOW_LITELLM = pytest.param(LITELLM, marks=pytest.mark.slow)  # importing it takes seconds
ADAPTERS = [CHAT, CLAUDE, RESPONSES, OLLAMA, SLOW_LITELLM]
LS = ("bash", {"code": "ls"})
AT_ONCE = {"Retry-After": "0"}


@pytest.fixture(params=ADAPTERS)
def client(request, client_of):
    return client_of(request.param)


def only(*names):
    return pytest.mark.parametrize("client", names, indirect=True)


@only(*ADAPTERS, *ROWS)
async def test_a_reply_streams_with_its_reasoning_and_tokens(client, model):
    text = "é\u2028\x85" * 40
    model.script = [Say(text, reasoning="Let me think.")]
    completion = await client.ask()
    assert (client.text, completion.text, completion.stop) == (text, text, "end")
    assert completion.thoughts.text == "Let me think."
    assert (completion.usage.input_tokens, completion.usage.output_tokens) == (100, 10)
    assert not {"temperature", "stop", "stop_sequences"} & model.requests[0].keys()
    assert (client.paid, client.notices, model.refused) == ([completion.usage], [], [])


@only(*ADAPTERS, *ROWS)
async def test_calls_and_their_answers_go_back(client, model):
    model.script = [Say("Looking.", reasoning="Hm.", calls=(LS, LS)), "done", "a summary"]
    first = await client.ask(functions=[BASH])
    assert first.stop == "tool"
    assert [(call.name, json.loads(call.arguments)) for call in first.calls] == [LS, LS]
    await client.ask(continued(HELLO, first), [BASH])
    await client.ask(continued(HELLO, first))  # without tools
    assert [json.dumps(request).count("it ran") for request in model.requests] == [0, 2, 2]
    assert model.refused == []


@only(*ADAPTERS, *ROWS)
async def test_the_history_of_another_provider_is_taken_without_its_reasoning(
    client, client_of, model
):
    model.script = [Say(reasoning="Secret.", calls=(LS,)), "done"]
    first = await client_of(RESPONSES if client.name == CLAUDE else CLAUDE).ask(functions=[BASH])
    odd = ToolCall("functions.bash:0", "bash", '{"code": "l')
    history = [Message("assistant", "", calls=(odd,)), Message("tool", "\ud83d", call_id=odd.id)]
    await client.ask(
        [*continued(HELLO, first), *history][: -2 if client.name == LITELLM else None], [BASH]
    )
    assert "Secret." not in json.dumps(model.requests[1])
    assert model.refused == []


@only(CHAT, CLAUDE, RESPONSES, SLOW_LITELLM)
@pytest.mark.parametrize("finish", ["length", "refused"])
async def test_the_reason_for_stopping_is_told(client, model, finish):
    model.script = [Say("So far", finish=finish)]
    assert (await client.ask()).stop == finish


@pytest.mark.parametrize(
    "failure",
    [
        Fail(500, headers=AT_ONCE),
        Fail(529, headers=AT_ONCE),
        *(Say("```bash\nrm", finish=end) for end in ("drop", "stall", "error", "unheard_of")),
        Say("```bash\nrm", fault=529),
    ],
    ids=lambda failure: str(getattr(failure, "status", "") or failure.fault or failure.finish),
)
async def test_a_passing_failure_retries_the_whole_call_visibly(client, model, failure):
    model.script = [failure, "fine"]
    await client.ask(stream_timeout=1)
    assert (client.text, len(model.requests)) == ("fine", 2)
    assert "Retrying" in client.notices[0]
    assert len(client.paid) == (2 if isinstance(failure, Say) else 1)


async def test_retries_are_bounded(client, model):
    model.fallback = Fail(429, "slow down", AT_ONCE)
    with pytest.raises(ModelError, match="slow down"):
        await client.ask()
    assert len(model.requests) == 10


async def test_waiting_to_retry_can_be_cancelled(client, model):
    model.fallback = Fail(429, "slow down", {"Retry-After": "100"})
    call = asyncio.create_task(client.ask())
    while not client.notices:
        await asyncio.sleep(0.01)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call


@pytest.mark.parametrize(
    ("failure", "remedy"),
    [
        (Fail(401, "bad key"), "bad key. Check the key in [A-Z_]+_API_KEY"),
        (Fail(404, "no such model"), "no such model. Check the model's name"),
        (Fail(429, "insufficient_quota"), "Add credit"),
        (Fail(503, headers={"x-should-retry": "false"}), "will not help"),
    ],
    ids=lambda value: str(getattr(value, "status", "")),
)
async def test_a_lasting_failure_is_one_line_and_no_retry(client, model, failure, remedy):
    model.fallback = failure
    with pytest.raises(ModelError, match=rf"\A.*{remedy}.*\Z"):
        await client.ask()
    assert len(model.requests) == 1


@only(CHAT, CLAUDE, RESPONSES)
async def test_a_lasting_failure_inside_the_stream_is_not_retried(client, model):
    model.fallback = Say("So", fault=400)
    with pytest.raises(ModelError, match="it went wrong"):
        await client.ask()
    assert len(model.requests) == 1


@only(CHAT, CLAUDE, RESPONSES)
async def test_pings_are_life(client, model):
    model.script = [Say("Slow.", pings=25, delay=0.1)]
    assert (await client.ask(stream_timeout=1.5)).text == "Slow."
    assert client.notices == []


@pytest.mark.parametrize("message", ["prompt is too long: 9 > 8", "maximum context length is 8"])
async def test_an_overflow_is_recognised(client, model, message):
    model.script = [Fail(400, message)]
    with pytest.raises(ContextOverflowError):
        await client.ask()


async def test_a_refusal_names_what_may_be_at_fault(client, model):
    model.script = [Fail(400, "Could not process image")]
    with pytest.raises(RefusedRequestError) as refusal:
        await client.ask()
    assert refusal.value.suspects == ("new_images", "old_images")


async def test_nothing_listening(client):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        client.url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(ModelError, match="Cannot connect.*(--api-base|ollama serve)"):
            await client.ask()
    assert len(client.notices) <= 1


async def test_an_image_arrives_only_where_it_can_be_seen(client, model, tmp_path):
    Image.new("L", (20, 9000)).save(path := tmp_path / "tall.png")
    model.fallback = "I see."
    for vision in ("on", "off"):
        await client.ask([Message("user", "Look", images=(str(path),))], vision=vision)
    assert ["iVBORw0KGgo" in json.dumps(request) for request in model.requests] == [True, False]
    assert "cannot see" in model.last_told()


async def test_a_parameter_reaches_the_body(client, model):
    model.script = ["fine"]
    await client.ask(model_param=(("top_k", "20"),))
    assert model.requests[0].get("options", model.requests[0])["top_k"] == 20


@only(CHAT, CLAUDE, RESPONSES)
async def test_each_kind_of_input_is_priced_once(client, model):
    client.name = client.name.replace("gpt-4o", "gpt-6.2-sol")  # which costs what Claude does
    model.script = [Say("Hi", tokens=(1000, 500), cached=(50_000, 20_000))]
    usage = (await client.ask()).usage
    assert (usage.input_tokens, usage.cached_tokens) == (71_000, 50_000)
    assert usage.cost == pytest.approx(0.002 + 0.005 + 0.05 + 0.005)


@only(CHAT, CLAUDE, RESPONSES, OLLAMA)
async def test_calls_share_a_connection_and_the_log_holds_no_key(client, model, caplog):
    echo = f"no room for key-of-{client.name.partition('/')[0]}_chat"
    model.script = ["one", Fail(500, echo, AT_ONCE), "two"]
    with caplog.at_level(logging.DEBUG, "codeact_cli"):
        async with client.open() as opened:
            for _ in range(2):
                await opened.complete(HELLO, client.note)
    assert model.connections == 1
    assert all(word in caplog.text for word in ("POST", "answered 500", "Retrying", "took"))
    assert "key-of" not in caplog.text
