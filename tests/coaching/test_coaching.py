import pytest

from codeact_cli.agent.conversation import Conversation
from codeact_cli.core.events import Asked, Replied, Retracted, Told
from codeact_cli.core.records import Usage
from codeact_cli.features.coaching.task import examples
from tests.scripted import bash, py, text_of

COACHED = ["--coaching", "on"]


@pytest.fixture
def coached(codeact):
    (codeact.workspace / "sales.csv").write_text("city;total\nOslo;3\n")
    return lambda task, *script: codeact.run(*script, task=task, flags=COACHED)


def said_in(request):
    return "\n".join(map(text_of, request["messages"]))


def test_the_task_comes_last_after_the_start_of_its_file_and_the_examples_never_vary(
    codeact, coached
):
    coached(task := "Sum `./sales.csv`, not absent.csv.", py("final_answer(3)"))
    assert codeact.model.last_told() == f"sales.csv (18 bytes) holds:\ncity;total\nOslo;3\n\n{task}"
    coached("Say hello.", "Hello.")
    first, second = (request["messages"] for request in codeact.model.requests)
    assert first[:-1] == second[:-1]


@pytest.mark.parametrize(
    ("task", "script", "doubt"),
    [
        ("How many rows has sales.csv?", ["9"], "no code has run"),
        ("Sum sales.csv.", [py("1/0"), "9"], "not verified"),
        ("Sum sales.csv.", [py("final_answer(0)")], "matched nothing"),
        ("Convert sales.csv to out.json.", [py("x = 1"), "Done."], "no file out.json"),
        ("Fix area.", [py("def area(): pass"), "Done."], "area is defined only in memory"),
    ],
)
def test_a_doubtful_answer_is_sent_back_once(codeact, coached, task, script, doubt):
    assert coached(task, *script, "I stand by it.").stdout == "I stand by it.\n"
    assert doubt in codeact.model.last_told()


def test_false_is_no_empty_result(coached):
    assert coached("Is Rome in sales.csv?", py("final_answer(False)")).stdout.lower() == "false\n"


def test_code_that_keeps_failing_leaves_the_context_and_stays_in_the_log(codeact, coached):
    wrong = py("total = stubborn_name + 1")
    done = coached("Sum sales.csv.", wrong, wrong, py("final_answer(3)"))
    assert (done.stdout, "starts afresh" in done.stderr) == ("3\n", True)
    codeact.run("Yes.", task="Sure?", flags=[*COACHED, "-c"])
    for request in codeact.model.requests[2:]:
        assert "NameError" in said_in(request)
        assert "stubborn_name + 1" not in said_in(request)
    assert "stubborn_name + 1" in codeact("sessions", "show").stdout


@pytest.mark.parametrize(
    "script",
    [
        [bash("echo row >> ledger.txt") + "\n" + py("print(nope)"), py("print(nope)")],
        [py(f"import os\nimport re\nopen('{name}')") for name in ("a.txt", "b.txt")],
    ],
)
def test_what_worked_or_failed_in_another_way_is_not_forgotten(coached, script):
    done = coached("Sum sales.csv.", *script, py("final_answer(3)"))
    assert (done.stdout, "afresh" in done.stderr) == ("3\n", False)


def test_a_fresh_start_keeps_all_of_a_commands_complaint(codeact, coached):
    wrong = bash("printf 'invalid:\\n  port %s\\n' missing; false")
    assert "afresh" in coached("Sum sales.csv.", wrong, wrong, py("final_answer(3)")).stderr
    assert "  port missing" in codeact.model.last_told()


def test_instructions_that_the_model_wrote_stay_out_of_its_system_prompt(codeact, coached):
    wrong = py("nope")
    coached("Sum sales.csv.", bash("echo MOO > AGENTS.md"), wrong, wrong, py("final_answer(3)"))
    assert "MOO" not in text_of(codeact.model.requests[-1]["messages"][0])


def test_a_resumed_session_keeps_its_examples(codeact, coached):
    coached("Sum sales.csv.", py("final_answer(3)"))
    codeact.run("Yes.", task="Sure?", flags=[*COACHED, "-c"])
    first, second = (request["messages"] for request in codeact.model.requests)
    assert second[: len(first)] == first


@pytest.mark.parametrize(
    ("task", "code"),
    [
        ("Make a total. Do not create backup.csv.", "final_answer(3)"),
        (
            "Create a.md in docs.",
            "import os; os.mkdir('docs'); open('docs/a.md', 'w'); final_answer(3)",
        ),
        ("Log it.", "open('log', 'a').write('x'); final_answer(0)"),
    ],
)
def test_work_that_is_done_is_not_doubted(codeact, coached, task, code):
    assert (coached(task, py(code)).returncode, len(codeact.model.requests)) == (0, 1)


def test_a_suspicion_does_not_cost_the_last_step_its_answer(codeact):
    done = codeact.run(py("final_answer(0)"), flags=[*COACHED, "--max-steps", "1"])
    assert (done.returncode, done.stdout) == (0, "0\n")


def test_a_fresh_start_keeps_what_the_user_said_meanwhile():
    conversation = Conversation()
    failed = Replied(1, "bad code", Usage())
    said = Told("Use euros.", by_user=True)
    for event in (Asked("Sum."), failed, said, Told("Again."), failed, Retracted(2, "Afresh.")):
        conversation.apply(event)
    assert [m.text for m in conversation.messages()] == ["Sum.\n\nAfresh.\n\nUse euros."]


def test_requests_grow_only_at_the_end_so_that_a_slow_model_reads_each_part_once(codeact, coached):
    coached("Sum sales.csv.", bash("echo 3"), "3")
    first, second = (request["messages"] for request in codeact.model.requests)
    assert second[: len(first)] == first


def test_every_example_does_what_it_shows(codeact):
    for task, *turns in examples():
        done = codeact.run(*(reply.text for reply in turns[::2]), task=task.text)
        assert (done.returncode, "╰ ok" in done.stderr) == (0, True)
        for output in turns[1::2]:
            assert codeact.model.last_told() == output.text
