"""The mock's streams are what the providers' own SDKs expect, field for field.

Each test imports its SDK, or every worker would spend seconds on that as it collects the tests.
"""

import pytest

from tests.scripted import Say

ASKED = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
STRICT = {"api_key": "key", "max_retries": 0, "_strict_response_validation": True}


@pytest.fixture(autouse=True)
def script(model):
    calls = (("bash", {"code": "ls"}),)
    model.script = [Say("Let me look at it.", "Hm, so.", calls=calls, cached=(7, 5), pings=1)]
    model.script += [Say("So", fault=529)]


def test_messages(model):
    import anthropic

    def ask():
        with client.messages.stream(model="claude-x", max_tokens=9, messages=ASKED) as stream:
            return stream.get_final_message()

    with anthropic.Anthropic(base_url=model.url, **STRICT) as client:
        thinking, text, call = (reply := ask()).content
        assert (thinking.thinking, text.text) == ("Hm, so.", "Let me look at it.")
        assert (call.input, reply.stop_reason) == ({"code": "ls"}, "tool_use")
        assert (reply.usage.cache_read_input_tokens, reply.usage.output_tokens) == (7, 10)
        with pytest.raises(anthropic.APIStatusError, match="overloaded"):
            ask()


def test_responses(model):
    import openai

    with openai.OpenAI(base_url=model.url, **STRICT) as client:
        with client.responses.stream(model="gpt", input=[]) as stream:
            reply = stream.get_final_response()
        assert [item.type for item in reply.output] == ["reasoning", "message", "function_call"]
        assert reply.output_text == "Let me look at it."
        assert reply.usage.input_tokens_details.cache_write_tokens == 5
        *_, last = client.responses.create(model="gpt", input=[], stream=True)
        assert last.response.error.code == "server_error"


def test_chat(model):
    import openai

    def ask():
        with client.chat.completions.stream(model="gpt", messages=ASKED) as stream:
            return stream.get_final_completion()

    with openai.OpenAI(base_url=model.url, **STRICT) as client:
        message = (reply := ask()).choices[0].message
        assert message.content == "Let me look at it."
        assert message.tool_calls[0].function.arguments == '{"code": "ls"}'
        assert reply.usage.prompt_tokens_details.cached_tokens == 7
        with pytest.raises(openai.APIError, match="it went wrong"):
            ask()


def test_ollama(model):
    import ollama

    def ask():
        return list(
            ollama.Client(model.url).chat("m", [{"role": "user", "content": "Hi"}], stream=True)
        )

    model.script[0].pings = 0  # Ollama sends none
    *lines, last = ask()
    assert "".join(line.message.content for line in lines) == "Let me look at it."
    assert (lines[0].message.thinking, last.done_reason) == ("Hm, so.", "stop")
    assert lines[-1].message.tool_calls[0].function.arguments == {"code": "ls"}
    with pytest.raises(ollama.ResponseError, match="it went wrong"):
        ask()
