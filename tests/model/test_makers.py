"""What particular providers need: headers, lists of models, caches, limits and sign-ins."""

import json

import anthropic
import openai
import pytest

from tests.harness import assert_clear_failure
from tests.scripted import Fail, Raw, bash

pytestmark = pytest.mark.slow
NEW_CLAUDE = "claude-sonnet-9"


@pytest.fixture
def ask(codeact, tmp_path):
    codeact.unset_model()
    codeact.environment |= {"ANTHROPIC_API_KEY": "made-up-key", "OPENROUTER_API_KEY": "made-up-key"}

    def ask(name, *script, flags=(), path="/v1"):
        address = codeact.model.url + ("" if name.startswith("anthropic/") else path)
        return codeact.run(*script, flags=["-m", name, "--api-base", address, *flags])

    return ask


def events(*items):
    return Raw([f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in items])


def test_anthropics_headers_are_those_of_its_sdk(ask, codeact, monkeypatch):
    lines = "X-Team: red, blue\nX-Cost-Centre:7"
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", lines)
    theirs = anthropic.Anthropic(api_key="made-up", base_url=codeact.model.url).default_headers
    codeact.environment |= {"ANTHROPIC_CUSTOM_HEADERS": lines, "ANTHROPIC_WORKSPACE_ID": "wrkspc_1"}
    ask("anthropic/claude-sonnet-5-5", "Done.")
    sent = codeact.model.headers[0]
    assert [sent[x] for x in ("X-Team", "X-Cost-Centre")] == [
        theirs["X-Team"],
        theirs["X-Cost-Centre"],
    ]
    assert sent["anthropic-workspace-id"] == "wrkspc_1"
    done = ask("anthropic/claude-sonnet-5-5", Fail(400, "anthropic-workspace-id is required"))
    assert_clear_failure(done, 1, "Set ANTHROPIC_WORKSPACE_ID")


def test_a_header_stays_with_its_model(ask, codeact):
    lab = f'model = "openai/a"\napi-base = "{codeact.model.url}/v1"\nheader = ["X-Login: made-up"]'
    (codeact.home / "config.toml").write_text(f"[models.lab]\n{lab}")
    codeact.run("Done.", flags=["-m", "lab", "--header", "X-More: 1"])
    ask("lab", "Done.", path="/other")
    assert [(x["X-Login"], x["X-More"]) for x in codeact.model.headers] == [
        ("made-up", "1"),
        (None, None),
    ]


def test_a_model_that_the_table_lacks_is_asked_about_once(ask, codeact):
    able = {"image_input": {"supported": True}}
    about = {"id": NEW_CLAUDE, "max_input_tokens": 9000, "max_tokens": 777, "capabilities": able}
    assert about.keys() <= anthropic.types.ModelInfo.model_fields.keys()
    assert "is unknown" in ask(f"anthropic/{NEW_CLAUDE}", "Done.").stderr
    for codeact.model.listed in ([about], []):
        assert "is unknown" not in ask(f"anthropic/{NEW_CLAUDE}", "Done.").stderr
        assert codeact.model.requests[-1]["max_tokens"] == 777


def test_openrouters_list_gives_a_price_and_calls(ask, codeact):
    about = {"id": "new/model", "context_length": 9000, "supported_parameters": ["tools"]}
    codeact.model.listed = [{**about, "pricing": {"prompt": "0.001", "completion": "0.01"}}]
    assert "$0.2000" in ask("openrouter/new/model", "Done.").stderr
    assert "tools" in codeact.model.requests[0]


def test_claude_behind_a_gateway_is_priced_and_cached_until_that_is_refused(ask, codeact):
    done = ask("openai/team/claude-sonnet-5.5", Fail(400, "unknown field cache_control"), "Done.")
    assert "$0.000" in done.stderr and "with no cache" in done.stderr
    assert ["cache_control" in json.dumps(each) for each in codeact.model.requests] == [True, False]


def test_a_refusal_says_why(ask):
    details = {"type": "refusal", "category": "cyber", "explanation": "It looks like malware."}
    anthropic.types.RefusalStopDetails.model_validate(details)
    ending = {"type": "message_delta", "delta": {"stop_reason": "refusal", "stop_details": details}}
    done = ask("anthropic/claude-sonnet-5-5", events(ending, {"type": "message_stop"}))
    assert_clear_failure(done, 1, "(cyber: It looks like malware.)", "another model")


def test_commentary_is_no_part_of_the_answer_and_its_block_runs_once(ask, codeact):
    def reply(*texts):
        items = []
        for phase, text in zip(("commentary", "final_answer"), texts, strict=True):
            items += [
                {"type": "response.output_item.added", "item": {"type": "message", "phase": phase}}
            ]
            items += [{"type": "response.output_text.delta", "delta": text}]
        return events(*items, {"type": "response.completed", "response": {}})

    block = bash("echo x >>log")
    done = ask(
        "openai/responses/gpt-6.2-sol", reply(block, block), reply("Nearly there.", "It is 4.")
    )
    assert (done.stdout, (codeact.workspace / "log").read_text()) == ("It is 4.\n", "x\n")


def test_azure_takes_an_effort_stores_nothing_and_may_lack_responses(ask, codeact):
    codeact.environment["AZURE_API_KEY"] = "made-up-key"
    ask("azure/ours", Fail(404, "Resource not found"), "Done.", flags=["--effort", "low"], path="")
    first, second = codeact.model.requests
    assert (first["model"], first["store"], first["reasoning"]["effort"]) == ("ours", False, "low")
    assert second["model"] == "ours" and "messages" in second
    theirs = openai.OpenAI(api_key="made-up-key", base_url=f"{codeact.model.url}/openai/v1")
    assert codeact.model.headers[0]["Authorization"] == theirs.auth_headers["Authorization"]
    assert codeact.model.paths == ["/openai/v1/responses", "/openai/v1/chat/completions"]


def test_claude_by_litellm_gets_a_limit_above_bedrocks_own(ask, codeact):
    name = "litellm_proxy/claude-sonnet-5-5"
    assert_clear_failure(ask(name), 1, "needs a key", "LITELLM_PROXY_API_KEY")
    codeact.environment["LITELLM_PROXY_API_KEY"] = "made-up-key"
    assert ask(name, "Done.", flags=["--header", "X-Team: red"]).stdout == "Done.\n"
    assert codeact.model.requests[0]["max_tokens"] == 32_000
    assert codeact.model.headers[0]["X-Team"] == "red"
