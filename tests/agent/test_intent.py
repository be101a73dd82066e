"""Replies that could be taken two ways, and what the model is told before it is too late."""

import pytest

from codeact_cli.actions.looking import ends_in_search
from codeact_cli.agent import intent
from tests.scripted import bash, py

DEPLOY = bash("touch deployed")
OFFER = f"Fixed. To deploy, run:\n{DEPLOY}\nThat takes a minute."


@pytest.mark.parametrize(
    ("before", "after", "is_offer"),
    [
        ("To reset the database, run:", "", True),
        ("You can start it with:", "", True),
        ("I've added the flag.\n\n## Usage", "", True),
        ("All tests pass now. The release command is", "", True),
        ("Here it is:", "Let me know if you need more.", True),
        ("", "", False),
        ("I'll read the file.", "That will show what to change.", False),
        ("To be sure, I’ll run the tests:", "", False),
        ("Done. Now restart the server:", "", True),
        ("The bug was in parse(). To deploy:", "", True),
        ("I've fixed it. If you want, I'll deploy with:", "", True),
        ("This resets it.", "Run it yourself when you are ready.", True),
        ("Fixed. Let me run the tests again.", "", False),
        ("Checking what you asked about.", "", False),
    ],
)
def test_an_offer_is_told_from_an_action(before, after, is_offer):
    assert intent.may_be_offer(f"{before}\n{DEPLOY}\n{after}", must_close=False) == is_offer


@pytest.mark.parametrize(
    ("text", "announces"),
    [
        ("Let me look at the file.", True),
        ("The bug is in parse(). I'll now fix it", True),
        ("I will quickly check the logs:\n```bash\ncat log\n```", True),
        ("Sorry, I don't have access to a terminal here.", True),
        ("Debug is off. Let me know if you need more.", False),
        ("It is ready. I'll run the migration once you confirm.", False),
        ("Should I update the docs too?", False),
        ("I'll check, I thought. It was the cache.", False),
        ('{"next": "I will run it"}', False),
        ("Fixed the parser. I'll leave the failing test alone.", False),
        ("42", False),
    ],
)
def test_an_announcement_is_told_from_an_answer(text, announces):
    assert intent.only_announces(text) == announces


@pytest.mark.parametrize(
    ("second", "has_run", "answer"),
    [
        (OFFER.replace("```", "~~~"), False, "Fixed."),
        (OFFER, False, "Fixed."),
        (DEPLOY, True, "Done."),
    ],
)
def test_an_offer_runs_only_if_the_model_then_sends_it_alone(codeact, second, has_run, answer):
    done = codeact.run(OFFER, second, "Done.")
    assert (codeact.workspace / "deployed").exists() == has_run
    assert done.stdout.startswith(answer) and ("takes a minute" in done.stdout) != has_run


def test_an_announcement_is_sent_back_once(codeact):
    looking = "Let me look at the file."
    done = codeact.run(looking, bash("true"), looking, "I'll check it tomorrow.")
    assert (done.returncode, done.stdout) == (0, "I'll check it tomorrow.\n")
    assert codeact.model.everything_told().count("That reply did nothing") == 2


@pytest.mark.parametrize(
    ("code", "is_search"),
    [
        ("grep -rn x .", True),
        ("cd src && cat a | rg 'x|y'\n", True),
        ("make; git grep x", True),
        ("cp a b && grep x b", False),
        ("grep x a; false", False),
        ("set -e\ncp a b\ngrep x b", False),
        ("grep 'open", False),
    ],
)
def test_a_status_of_one_is_harmless_only_from_a_search(code, is_search):
    assert ends_in_search(code) == is_search


def test_a_search_with_no_match_stops_no_block(codeact):
    blocks = [
        bash("grep x /dev/null"),
        py("import socket, pdb; print(6 * 7)"),
        bash("grep x absent"),
    ]
    codeact.run("\n".join([*blocks, DEPLOY]), "Done.")
    assert "42" in codeact.model.last_told() and not (codeact.workspace / "deployed").exists()


def test_the_model_hears_when_few_steps_are_left(codeact):
    codeact.run(*[bash("true")] * 5, "Done.", flags=["--max-steps", 6])
    told = [codeact.model.last_told(number) for number in range(6)]
    assert ["has 2 steps left" in each for each in told] == [False] * 4 + [True, False]


def test_the_prompt_of_a_large_project_stays_short(codeact):
    for number in range(300):
        (codeact.workspace / f"module_number_{number}.py").touch()
    (codeact.workspace / ".env").touch()
    codeact.run("Done.")
    prompt = codeact.model.requests[0]["messages"][0]["content"]
    assert len(prompt) < 4000 and "up to 200 steps" in prompt and "iniconfig" not in prompt
