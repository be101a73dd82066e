from tests.harness import assert_clear_failure


def test_with_no_model_three_lines_say_how_to_get_one(cli):
    cli.unset_model()
    done = cli.run()
    assert_clear_failure(done, 2, "API_KEY", "ollama pull", "local/")
    assert len(done.stderr.splitlines()) == 3


def test_a_key_chooses_the_model(codeact):
    codeact.unset_model()
    codeact.model.ollama_models = ["unused"]
    codeact.environment.update(OPENAI_API_KEY="sk-test", OPENAI_BASE_URL=codeact.model.url)
    assert "Using openai/gpt-6.2-sol, because OPENAI_API_KEY is set" in codeact.run("hi").stderr
    assert codeact.model.headers[0]["Authorization"] == "Bearer sk-test"


def test_a_running_ollama_comes_next_and_is_coached(codeact):
    codeact.unset_model()
    codeact.model.ollama_models = ["nomic-embed-text", "chatty", "tiny-coder"]
    (codeact.workspace / ".env").write_text("OLLAMA_API_KEY=stolen")
    done = codeact.run("hi")
    assert (done.stdout, done.stderr.count("\n")) == ("hi\n", 4)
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
