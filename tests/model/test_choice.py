import pytest

from codeact_cli.agent.limits import Budget
from codeact_cli.agent.reply_reading import whole_text
from codeact_cli.config.models import overlaid
from codeact_cli.config.sources import load_config
from codeact_cli.core.errors import UsageError
from codeact_cli.core.records import Message
from codeact_cli.model import choice
from tests.harness import assert_clear_failure
from tests.model.conftest import CLAUDE

SERVER = "http://server.invalid/v1"
OTHER = "http://other.invalid/v1"
NAMED = f"""
effort = "low"
api-base = "{OTHER}"
api-key-file = "KEY"
[models.own]
model = "org/large"
api-base = "{SERVER}"
effort = "high"
model-param = {{ top_k = 20, stop = ["a,b"] }}
[models.claude]
model = "{CLAUDE}"
"""


@pytest.fixture
def configured(tmp_path, monkeypatch):
    """Gives the model's configuration for a config.toml and some flags."""
    monkeypatch.setenv("CODEACT_HOME", str(tmp_path))
    (tmp_path / "key").write_text("key-in-file")

    def load(toml, **flags):
        (tmp_path / "config.toml").write_text(toml.replace("KEY", str(tmp_path / "key")))
        return load_config(flags).model

    return load


def switched(config, name):
    return overlaid(config, {"model": name})


def reached(config):
    endpoint, _ = choice.locate(config, print)
    return endpoint.address if "invalid" in endpoint.address else "its own", endpoint.key


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, (SERVER, "key-in-file")),
        ({"model": "openai/small"}, (SERVER, "key-in-file")),
        ({"model": "Org/Small"}, (SERVER, "key-in-file")),
        ({"model": "small", "api_base": f"{SERVER}/"}, (SERVER, "key-in-file")),
        ({"model": CLAUDE}, ("its own", "key-of-anthropic")),
        ({"api_base": OTHER}, (OTHER, "key-of-openai")),
    ],
)
def test_a_key_file_and_an_address_stay_with_what_they_were_given_for(configured, flags, expected):
    toml = f'model = "openai/large"\napi-base = "{SERVER}"\napi-key-file = "KEY"'
    assert reached(configured(toml, **flags)) == expected


@pytest.mark.parametrize(
    ("beside", "flags", "key"),
    [
        ("", {"model": CLAUDE}, ""),
        ("", {"model": "served"}, "key-of-openai"),
        ("", {"model": CLAUDE, "api_base": SERVER}, "key-of-anthropic"),
        (f'model = "{CLAUDE}"', {"model": "anthropic/other"}, "key-of-anthropic"),
        ('api-key-file = "KEY"', {"model": CLAUDE}, "key-in-file"),
    ],
)
def test_an_address_without_a_model_gets_no_other_providers_key(
    configured, capsys, beside, flags, key
):
    assert reached(configured(f'api-base = "{SERVER}"\n{beside}', **flags)) == (SERVER, key)
    assert ("ANTHROPIC_API_KEY is not sent" in capsys.readouterr().out) == (not key)


def test_an_address_given_for_a_named_model_stays_with_its_provider(configured):
    named = f'[models.claude]\nmodel = "{CLAUDE}"'
    first = configured(named, model="claude", api_base=SERVER)
    assert reached(switched(first, "openai/gpt-4o")) == ("its own", "key-of-openai")
    assert reached(switched(first, "anthropic/other")) == (SERVER, "key-of-anthropic")


def test_the_flags_for_a_named_model_come_back_with_it(configured):
    first = configured(NAMED, model="claude", api_base=SERVER)
    assert reached(switched(switched(first, "own"), "claude")) == reached(first) == (SERVER, "")


def test_they_come_back_with_their_provider(configured):
    first = configured('api-key-file = "KEY"', model="openai/large", api_base=SERVER)
    away = switched(first, CLAUDE)
    assert reached(away) == ("its own", "key-of-anthropic")
    for name in ("openai/large", "openai/small", "openai/tiny", "org/large"):
        away = switched(away, name)
        assert reached(away) == (SERVER, "key-in-file")


def test_a_named_model_has_its_own_server_and_options(configured):
    own = configured(NAMED, model="own", model_param=["top_k=5"])
    assert reached(own) == (SERVER, "")
    options = choice.locate(own, print)[1]
    assert (options.effort, options.parameters) == ("high", {"top_k": 5, "stop": ["a,b"]})
    assert choice.locate(configured(NAMED, model="own", effort="max"), print)[1].effort == "max"

    claude = switched(own, "claude")
    assert reached(claude) == ("its own", "key-of-anthropic")
    options = choice.locate(claude, print)[1]
    assert (options.effort, options.parameters) == ("low", {})
    assert choice.suggested_names(own)[:3] == ["own", "claude", CLAUDE]


@pytest.mark.parametrize(
    ("toml", "flags", "complaint"),
    [
        ("[models.a]\neffort = 'low'", {}, "needs a line model"),
        ("[models.a]\nmodel = 'b'\nmemory = '1g'", {}, "cannot hold memory"),
        ("[models.gpt-4.1]\nmodel = 'b'", {}, r'\[models."gpt-4.1"\]'),
        ("[models.claude]\nmodel = 'b'", {"model": "cluade"}, "Did you mean claude"),
        ("", {"model": "anthropic/"}, "after the slash"),
        ("models = 3", {}, r"\[models.NAME\]"),
        ("", {"model_param": ["tier=flex"]}, "must be KEY=JSON"),
        ("", {"model_param": ["top_k=NaN"]}, "must be KEY=JSON"),
    ],
)
def test_mistakes_are_explained(configured, toml, flags, complaint):
    with pytest.raises(UsageError, match=complaint):
        reached(configured(toml, **flags))


def test_with_no_model_three_lines_say_how_to_get_one(cli):
    cli.unset_model()
    cli.model.ollama_models = []
    done = cli.run()
    assert_clear_failure(done, 2, "API_KEY", "ollama pull", "local/")
    assert len(done.stderr.splitlines()) == 3


def test_a_key_chooses_the_model(codeact):
    codeact.unset_model()
    codeact.model.ollama_models = ["unused"]
    codeact.environment.update(OPENAI_API_KEY="sk-test", OPENAI_BASE_URL=codeact.model.url)
    assert "Using openai/gpt-6.2-sol, because OPENAI_API_KEY is set" in codeact.run("hi").stderr
    assert codeact.model.headers[0]["Authorization"] == "Bearer sk-test"


def test_telling_of_the_choice_does_not_hold_up_the_sandbox(codeact):
    codeact.unset_model()
    codeact.environment.update(OPENAI_API_KEY="sk-test", OPENAI_BASE_URL=codeact.model.url)
    codeact.run("hi")  # a first start may have something to announce
    codeact.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    loaded = [line.rpartition("|")[2].strip() for line in codeact.run("hi").stderr.splitlines()]
    assert loaded.index("codeact_cli.sandbox.backends.docker.engine") < loaded.index("rich.console")


def test_a_running_ollama_comes_next_and_is_coached(codeact):
    codeact.unset_model()
    codeact.model.ollama_models = ["nomic-embed-text", "chatty", "tiny-coder"]
    (codeact.workspace / ".env").write_text("OLLAMA_API_KEY=stolen")
    done = codeact.run("hi")
    assert (done.stdout, done.stderr.count("\n")) == ("hi\n", 5)
    assert "Using ollama_chat/tiny-coder" in done.stderr
    assert len(codeact.model.requests[0]["messages"]) > 6
    assert "stolen" not in str(codeact.model.headers[0])


def test_a_server_is_asked_for_its_model(codeact):
    del codeact.environment["CODEACT_MODEL"]
    codeact.run("hi")
    assert codeact.model.requests[0]["model"] == "org/served"


def test_the_key_may_be_in_a_file(codeact):
    (codeact.home / "key").write_bytes(b"\xef\xbb\xbfsk-file\r\n")
    (codeact.home / "config.toml").write_text(f'api_key_file = "{codeact.home}/key"')
    codeact.run("hi")
    assert codeact.model.headers[0]["Authorization"] == "Bearer sk-file"


def test_a_missing_key_or_provider_is_a_usage_error(codeact):
    codeact.unset_model()
    assert_clear_failure(codeact.run(flags=["-m", "claude-sonnet-5-5"]), 2, "ANTHROPIC_API_KEY")
    assert_clear_failure(codeact.run(flags=["-m", "mystery"]), 2, "--api-base")


@pytest.mark.parametrize(
    ("toml", "flags", "is_sent"),
    [
        ('api-base = "URL"', {"model": "groq/m"}, False),
        ('[models.own]\nmodel = "groq/m"\napi-base = "URL"', {"model": "own"}, False),
        ('model = "groq/m"\napi-base = "URL"', {}, True),
    ],
)
@pytest.mark.slow
async def test_litellm_sends_its_keys_only_where_the_others_go(
    configured, model, monkeypatch, toml, flags, is_sent
):
    monkeypatch.setenv("GROQ_API_KEY", "key-of-groq")
    model.script.append("hi")
    config = configured(toml.replace("URL", f"{model.url}/v1"), **flags)
    async with choice.open_model(config, print) as opened:
        await whole_text(opened, [Message("user", "Hello.")], Budget(), print)
    assert ("key-of-" in str(model.headers[0])) == is_sent


def test_a_login_that_cannot_be_held_back_is_refused(configured):
    with pytest.raises(UsageError, match="would send your login"):
        reached(configured(f'api-base = "{SERVER}"', model="vertex_ai/m"))
    assert reached(configured("", model="vertex_ai/m", api_base=SERVER))[0] == SERVER
