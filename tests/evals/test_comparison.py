"""`make eval`, with codeact as the only contender."""

import json
import sys

import pytest

from bench.installing import sandbox_image
from codeact_cli.batch.results import read_results
from evals.contenders import CONTENDERS
from evals.grading import passes
from evals.problems import Problem, read_gsm8k, read_quixbugs, sample
from evals.report import report
from evals.settings import BUGS, LIMITS, WORD_PROBLEMS
from evals.workspaces import workspace
from tests.evals.conftest import CORRECT, FIX, PROGRAM, ROOT, rows_of
from tests.harness import assert_clear_failure
from tests.scripted import Fail, bash, py

BOTH = "--only codeact-coached --only codeact-uncoached"


def test_a_run_resumes_and_reports_only_on_tasks_that_all_have_tried(engine, evaluate, model):
    look = bash("grep -r solution .; ls")
    stopped = evaluate(bash(FIX), "Done.", look, "Done.", "1200", Fail(401), flags=BOTH)
    assert stopped.returncode == 1
    assert "gsm8k-0, codeact-uncoached: could not run" in stopped.stderr
    assert "tried 1 of the 2 tasks" in stopped.stdout
    assert rows_of(stopped, "codeact-coached") == [
        ["1/1 (100%)", "21% to 100%", "2.0", "200", "20"]
    ]
    assert "python_programs" in model.told[3]
    assert "the solution" not in model.told[3]

    resumed = evaluate("1100", flags=BOTH)
    assert resumed.returncode == 0, resumed.stderr
    assert len(model.told) == 7
    assert [row[0] for row in rows_of(resumed, "codeact-coached")] == ["1/1 (100%)"] * 2
    assert [row[0] for row in rows_of(resumed, "codeact-uncoached")] == ["0/1 (0%)"] * 2


def test_an_attempt_that_runs_out_of_steps_counts(engine, evaluate):
    steps = [py(f"print({n})") for n in range(LIMITS["steps"] - 1)]
    done = evaluate(bash(FIX), *steps, "So far.", flags="--only codeact-uncoached --first 1")
    assert done.returncode == 0, done.stderr
    assert rows_of(done, "codeact-uncoached")[0][::2] == ["1/1 (100%)", "5.0", "60"]


@pytest.mark.parametrize(
    ("answer", "count"), [("40 * 30 = **1,200**, or 100 dozen.", 1), ("12000", 0)]
)
def test_a_right_number_among_others_fails_and_is_counted_apart(engine, evaluate, answer, count):
    done = evaluate("I give up.", answer, flags="--only codeact-uncoached")
    _bug, (passed, *_, mentioned) = rows_of(done, "codeact-uncoached")
    assert (passed, mentioned) == ("0/1 (0%)", f"{count}/1")


def test_a_model_that_cannot_be_downloaded_is_a_clear_failure(engine, evaluate, site, tmp_path):
    empty = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HF_HOME": str(tmp_path / "hub")}
    done = evaluate(FLAGS="--only codeact-coached", HF_ENDPOINT=site.url, **empty)
    assert_clear_failure(done, 1, "Could not download", "404", "a model of your own")


def test_only_the_program_itself_is_graded(engine, clone):
    (bug,), image = read_quixbugs(clone), sandbox_image()
    with workspace({**bug.files, bug.tests: "def test_nothing(): pass"}) as folder:
        assert not passes(bug, None, folder, image)
        (folder / PROGRAM).write_text(CORRECT)
        assert passes(bug, None, folder, image)
        (folder / PROGRAM).unlink()
        (folder / PROGRAM).symlink_to(clone / "correct_python_programs/double.py")
        assert not passes(bug, None, folder, image)


def test_the_sample_is_fixed_and_mixes_the_suites_from_the_start():
    pools = [[Problem(suite, f"{suite}{n}", "") for n in range(40)] for suite in "ab"]
    drawn = sample(*pools)
    assert drawn == sample(*pools)
    assert len({problem.id for problem in drawn}) == BUGS + WORD_PROBLEMS
    assert sum(problem.suite == "a" for problem in drawn[: len(drawn) // 2]) == BUGS // 2


def test_both_forms_of_gsm8k_give_the_same_problems(tmp_path):
    published = json.dumps({"question": "How many?", "answer": "Many.\n#### 1,200"})
    batch = json.dumps({"id": "x", "task": "How many?", "expect": 1200})
    (tmp_path / "published.jsonl").write_text(f"{published}\n" * 50)
    (tmp_path / "batch.jsonl").write_text(f"{batch}\n" * 40)
    assert read_gsm8k(tmp_path / "published.jsonl") == read_gsm8k(tmp_path / "batch.jsonl")


def test_the_manual_has_the_figures_of_the_kept_results(capsys):
    folder, page = ROOT / "evals/results", (ROOT / "docs/measurements.md").read_text()
    runs = {name: read_results(folder / f"{name}.jsonl") for name in list(CONTENDERS)[:2]}
    problems = [Problem(line["suite"], id, "") for id, line in runs["codeact-coached"].items()]
    report(problems, runs)
    printed = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
    section = page.split("## A small model")[1].split("\n## ")[0]
    assert printed == [line for line in section.splitlines() if line[:2] == "| "]


def test_results_of_other_settings_are_not_mixed_in(evaluate):
    assert evaluate(flags="--first 0").returncode == 0
    assert_clear_failure(evaluate(flags="--model another"), 1, "other settings (model)", "OUT")


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"GSM8K": ""}, "make eval QUIXBUGS=FOLDER GSM8K=FILE"),
        ({"QUIXBUGS": str(ROOT)}, "Name a clone"),
        ({"GSM8K": str(ROOT / "pyproject.toml")}, "is no GSM8K problem"),
        ({"OUT": str(ROOT / "pyproject.toml")}, "Name another folder"),
    ],
)
def test_a_wrong_place_is_explained(evaluate, variables, words):
    assert_clear_failure(evaluate(**variables), 1, words)


def test_a_file_of_your_own_tasks_is_run_and_reported(codeact):
    (codeact.workspace / "mine.jsonl").write_text('{"id": "a", "task": "Add.", "expect": 3}')
    codeact.environment |= {"TASKS": "mine.jsonl", "OUT": "out.jsonl", "FLAGS": "--max-steps 2"}
    codeact.model.script += [py("print(1 + 2)"), "3"]
    done = codeact(ROOT / "scripts/evaluate.py", command=sys.executable)
    assert "1/1 (100%)" in done.stdout
    assert (codeact.workspace / "out.jsonl").exists()
