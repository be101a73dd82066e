from tests.scripted import Fail

KEY = "made-up-key-0123456789"


def test_without_a_key_the_repl_asks_for_one_and_then_takes_its_task(terminal, codeact, model):
    codeact.unset_model()
    model.script += [Fail(401, "invalid key"), "OK", "It is mended."]
    screen = terminal("fix the test", ANTHROPIC_BASE_URL=model.url)
    screen.shows("Which provider?")
    screen.enter("1", then="(not shown)")
    screen.enter("a-wrong-one", then="Which provider?")
    screen.enter("anthropic", then="(not shown)")
    screen.enter(KEY, then="It is mended.")
    assert (model.headers[-1]["x-api-key"], "fix the test" in model.last_told()) == (KEY, True)
    assert KEY not in screen.raw and "a-wrong-one" not in screen.raw
    screen.press("\x04")
    assert screen.exit_status() == 0


def test_ctrl_c_at_the_prompt_for_a_key_stores_nothing(terminal, codeact):
    screen = terminal("login", "openai")
    screen.shows("(not shown)")
    screen.press("half\x03")
    assert (screen.exit_status(), list(codeact.home.glob("keys/*"))) == (130, [])
