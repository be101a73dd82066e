import pytest

from codeact_cli.config.sources import load_config
from codeact_cli.core import home
from codeact_cli.core.errors import UsageError
from tests.harness import assert_clear_failure


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEACT_HOME", str(tmp_path))
    return tmp_path / "config.toml"


def test_flags_beat_variables_which_beat_sections_which_beat_the_file(config, monkeypatch):
    (project := config.parent / "project" / "src").mkdir(parents=True)
    config.write_text(
        f"""
        timeout = 1
        max_steps = 1
        max-output = 1000
        memory = "1g"
        [workspace."{project.parent}"]
        timeout = 2
        max_steps = 2
        max_output = 2000
        [workspace."/elsewhere"]
        memory = "2g"
        """
    )
    monkeypatch.setenv("CODEACT_TIMEOUT", "3")
    monkeypatch.setenv("CODEACT_MAX_STEPS", "3")
    monkeypatch.setenv("CODEACT_ALLOW_IMPORT", "ctypes, socket")
    loaded = load_config({"workspace": str(project), "timeout": "4"})
    assert (loaded.sandbox.timeout, loaded.agent.max_steps, loaded.sandbox.max_output) == (
        4,
        3,
        2000,
    )
    assert (loaded.sandbox.memory, loaded.agent.allow_import) == (1024**3, ("ctypes", "socket"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(config, encoding):
    config.write_text("no_bash = true\nmodel = 'a/é'\n", encoding, newline="\r\n")
    assert (load_config({}).agent.no_bash, load_config({}).model.model) == (True, "a/é")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"model = ", "not valid TOML"),
        (b"timout = 3", "Did you mean timeout"),
        (b"max_steps = 1.5", "whole number"),
        (b"timeout = true", "must be a number"),
        (b"model = 3", "must be some text"),
        (b"workspace = '/x'", 'workspace."PATH"'),
    ],
)
def test_a_bad_file_is_named_with_the_remedy(config, content, complaint):
    config.write_bytes(content)
    with pytest.raises(UsageError, match=complaint) as failure:
        load_config({})
    assert str(config) in str(failure.value)


@pytest.mark.parametrize(
    ("field", "value"),
    [("timeout", "nan"), ("max_steps", "0"), ("memory", "lots"), ("api_base", "host:80")],
)
def test_a_bad_flag_is_named(config, field, value):
    with pytest.raises(UsageError, match=f"--{field.replace('_', '-')} must be"):
        load_config({field: value})


def test_every_path_in_the_file_starts_from_its_folder(config, monkeypatch):
    here = config.parent
    for folder in ("data", "clone/data"):
        (here / folder).mkdir(parents=True)
    monkeypatch.chdir(here / "clone")
    config.write_text("""
        tools = "t.py"
        mcp-config = ["m.json"]
        hooks = ["h.json"]
        api-key-file = "key"
        [models.own]
        model = "a/b"
        api-key-file = "own-key"
        [workspace.clone]
        file = ["notes.md"]
        schema = "s.json"
        mount = ["data:/data:rw"]
        with = ["polars", "r.txt", "https://example.com/a.whl"]
    """)
    loaded = load_config({})
    assert (loaded.tools.tools, loaded.tools.mcp_config) == ((here / "t.py",), (here / "m.json",))
    assert (loaded.hooks.hooks, loaded.terminal.file) == ((here / "h.json",), (here / "notes.md",))
    assert (loaded.model.servers[0].api_key_file, loaded.agent.schema) == (
        here / "key",
        here / "s.json",
    )
    assert dict(dict(loaded.model.named)["own"])["api_key_file"] == here / "own-key"
    assert loaded.sandbox.mount == ((here / "data", "/data", True),)
    assert loaded.sandbox.with_ == ("polars", str(here / "r.txt"), "https://example.com/a.whl")
    assert load_config({"tools": ["t.py"]}).tools.tools == (here / "clone/t.py",)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("READONLY", "READ_ONLY"), ("MODLE", "MODEL"), ("max_cost", "MAX_COST"), ("HOM", "HOME")],
)
def test_a_mistyped_variable_is_refused(config, monkeypatch, typed, meant):
    monkeypatch.setenv(f"CODEACT_{typed}", "1")
    with pytest.raises(UsageError, match=f"CODEACT_{typed} .* Did you mean CODEACT_{meant}"):
        load_config({})


def test_variables_that_are_no_options_are_left_alone(config, monkeypatch):
    plain = load_config({})
    for name in ("PROJECT_DIR", "INPUT_MODEL", "SERVE_TOKEN", "PORT", "SERVICE_HOST", "BIN"):
        monkeypatch.setenv(f"CODEACT_{name}", "1")
    assert load_config({}) == plain


def test_a_task_without_a_command_is_shown_how(cli):
    assert_clear_failure(cli("-q", "fix", "the", "test"), 2, "codeact run 'fix the test'")
    assert_clear_failure(cli("fix", "it"), 2, "codeact run 'fix it'")
    assert_clear_failure(cli("docter"), 2, "doctor")


@pytest.mark.parametrize("find", [home.config_file, home.data_folder, home.cache_folder])
def test_a_user_without_a_home_is_told_what_to_set(monkeypatch, find):
    for name in ("HOME", "CODEACT_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("os.getuid", lambda: 54321)  # which has no account
    with pytest.raises(UsageError, match="Set HOME"):
        find()
