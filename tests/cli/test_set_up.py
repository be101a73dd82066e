"""Help, keys, models, settings and completion."""

import json
import shlex

import pytest

from tests.harness import assert_clear_failure
from tests.scripted import Fail, ScriptedModel, bash

KEY = "made-up-key-0123456789"


@pytest.fixture
def other():
    server = ScriptedModel()
    yield server
    server.stop()


def sent_key(model):
    return model.headers[-1].get("authorization", "").removeprefix("Bearer ")


def store_key(cli, provider="openai"):
    """It is stored for no address in particular, as a variable would be."""
    address = cli.environment.pop("CODEACT_API_BASE", "")
    assert cli("login", provider, "--no-check", input=f"{KEY}\n").returncode == 0
    cli.environment["CODEACT_API_BASE"] = address


def test_help_fits_a_screen_and_a_commands_options_are_grouped(cli):
    lines = cli("--help").stdout.splitlines()
    assert (lines[0], len(lines) <= 50, max(map(len, lines)) <= 80) == ("Examples:", True, True)
    assert not [line for line in lines if line.endswith("...")]
    whole = cli("run", "--help").stdout
    assert whole.index("\nLimits:") < whole.index("--max-steps") < whole.index("\nSandbox:")


def test_a_bare_task_is_run_in_a_pipe_and_a_mistyped_command_is_not(codeact, model):
    assert_clear_failure(codeact("sesions", "list"), 2, "No such command", "Did you mean sessions")
    assert_clear_failure(codeact("fix", "it"), 2, "codeact run 'fix it'")
    model.script += ["done"]
    done = codeact("--temperature", "0.5", "sum these", "-q", input="17 25")
    assert (done.stdout, done.stderr, model.requests[0]["temperature"]) == ("done\n", "", 0.5)
    assert "sum these" in model.last_told() and "17 25" in model.last_told()


def test_a_key_is_tried_stored_for_its_server_alone_and_removed(codeact, model, other):
    codeact.unset_model()
    assert_clear_failure(codeact.run(), 2, "codeact login")
    login = ("login", "openai", "--api-base", f"{model.url}/v1")
    model.script += [Fail(401, f"{KEY} is wrong"), "OK"]
    refused = codeact(*login, input=KEY)
    assert_clear_failure(refused, 1, "Nothing was stored")
    assert KEY not in refused.stderr and not list(codeact.home.glob("keys/*"))
    assert (codeact(*login, input=KEY).returncode, sent_key(model)) == (0, KEY)
    (file,) = codeact.home.glob("keys/*")
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)

    assert (codeact.run("found").stdout, sent_key(model)) == ("found\n", KEY)
    other.script += ["ok"]
    codeact.run(flags=["--api-base", f"{other.url}/v1"])
    assert sent_key(other) == ""
    assert codeact("logout").returncode == 0
    assert_clear_failure(codeact.run(), 2, "codeact login")


def test_a_stored_key_goes_where_the_environments_would_and_yields_to_it(codeact, model):
    store_key(codeact)
    codeact.run("ok")
    assert sent_key(model) == KEY
    named = f'[models.own]\nmodel = "openai/x"\napi-base = "{model.url}/v1"\n'
    (codeact.home / "config.toml").write_text(named)
    codeact.environment["OPENAI_API_KEY"] = "from-the-environment"
    codeact.run("ok")
    assert sent_key(model) == "from-the-environment"
    codeact.unset_model()
    del codeact.environment["OPENAI_API_KEY"]
    assert (codeact.run("ok", flags=["-m", "own"]).stdout, sent_key(model)) == ("ok\n", "")

    store_key(codeact, "anthropic")
    (codeact.home / "config.toml").write_text(f'api-base = "{model.url}"\n')
    assert "is not sent" in codeact.run("ok", flags=["-m", "anthropic/x"]).stderr
    assert KEY not in str(model.headers[-1])


def test_no_sandbox_sees_a_stored_key(codeact, model):
    codeact.environment["CODEACT_HOME"] = str(codeact.workspace / "home")
    store_key(codeact)
    done = codeact.run(bash("grep -r made-up . ; env"), "ok", flags=["--unhide", "home/keys"])
    assert done.stdout == "ok\n"
    assert KEY not in json.dumps(model.requests)
    for flags in (["--mount", "..:/data"], ["-C", "home"], ["-C", "home/keys"]):
        assert_clear_failure(codeact.run(flags=flags), 2, "your keys")


@pytest.mark.parametrize(
    ("provider", "key", "words"),
    [("opnai", KEY, "Did you mean openai"), ("openai", "", "No key"), ("openai", "a\nb", "alone")],
)
def test_bad_input_stores_nothing(cli, provider, key, words):
    assert_clear_failure(cli("login", provider, "--no-check", input=key), 2, words)
    assert not list(cli.home.glob("keys/*"))


def test_models_lists_those_of_keys_servers_and_the_settings(cli, model):
    model.ollama_models = ["coder:1b"]
    (cli.home / "config.toml").write_text('[models.own]\nmodel = "openai/x"\ncontext-window = 9000')
    store_key(cli, "anthropic")
    listed = {x["name"]: x for x in map(json.loads, cli("models", "--json").stdout.splitlines())}
    assert {"openai/org/served", "ollama_chat/coder:1b"} < listed.keys()
    assert listed["own"]["window"] == 9000
    claude = listed["anthropic/claude-sonnet-5-5"]
    assert claude["window"] >= 200_000 and 0.1 < claude["input_price"] < claude["output_price"]
    assert "gemini/" not in cli("models").stdout and "gemini/" in cli("models", "--all").stdout


def test_config_says_where_each_setting_came_from_and_shows_no_secret(cli):
    (path := cli.home / "config.toml").write_text(f"""
        max-steps = 5
        timeout = 7
        env = ["A={KEY}"]
        searxng = "http://me:{KEY}@localhost:1/?t={KEY}"
        setup = "API_TOKEN={KEY} make"
        mcpServers.db = {{command = "db", env = {{A = "{KEY}"}}}}
        [workspace."{cli.workspace}"]
        timeout = 8
    """)
    store_key(cli)
    cli.environment.update(CODEACT_MAX_STEPS="6", GEMINI_API_KEY=KEY)
    flags = ("--header", f"X-Team: {KEY}", "--model-param", f'api_key="{KEY}"')
    shown = json.loads(cli("--web", "config", "--json", *flags).stdout)
    assert shown["max-steps"] == {"value": 6, "source": "CODEACT_MAX_STEPS"}
    assert shown["timeout"] == {"value": 8, "source": f'{path} [workspace."{cli.workspace}"]'}
    names = ("web", "env", "memory", "api-base", "openai key", "gemini key")
    assert [shown[name]["source"] for name in names] == [
        *("--web", str(path), "default", "CODEACT_API_BASE", "codeact login", "GEMINI_API_KEY")
    ]
    assert KEY not in json.dumps(shown) + cli("config", *flags).stdout


def test_the_shell_completes_values(codeact):
    session = codeact.events("ok")[0]["id"]

    def offered(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(len(shlex.split(f"{line}x")) - 1)}
        codeact.environment.update(words, _CODEACT_COMPLETE="complete_bash")
        return codeact().stdout.split()

    assert offered("codeact run --effort m") == ["minimal", "medium", "max"]
    assert offered("codeact login open") == ["openai", "openrouter"]
    assert offered("codeact -r ") == offered("codeact sessions show ") == [session]
    assert "anthropic/claude-sonnet-5-5" in offered("codeact -m anth")
    assert offered("codeact run -f ") == []  # which has the shell complete a path
