"""Reads QuixBugs and GSM8K from where the user keeps them, and draws the sample."""

import random
from dataclasses import dataclass, field
from pathlib import Path

from codeact_cli.batch.record_files import records_in
from codeact_cli.config.sources import read_user_file
from codeact_cli.core.errors import UsageError
from evals.settings import BUGS, SEED, WORD_PROBLEMS

_GSM8K_POOL = 40


@dataclass(frozen=True)
class Problem:
    suite: str
    id: str
    task: str
    files: dict[str, str] = field(default_factory=dict)
    expect: str = ""  # the answer to a word problem
    program: str = ""  # the file with the bug,
    tests: str = ""  # and the one that grades it


def sample(bugs: list[Problem], word_problems: list[Problem]) -> list[Problem]:
    """The suites are spread evenly, so that a run that is stopped early has seen both."""
    drawn = [_draw(bugs, BUGS), _draw(word_problems, WORD_PROBLEMS)]
    places = [(index / len(suite), each) for suite in drawn for index, each in enumerate(suite)]
    return [problem for _, problem in sorted(places, key=lambda placed: placed[0])]


def _draw(problems: list[Problem], count: int) -> list[Problem]:
    return random.Random(SEED).sample(problems, min(count, len(problems)))


def read_quixbugs(clone: Path) -> list[Problem]:
    if not (tests := sorted(clone.glob("python_testcases/test_*.py"))):
        raise UsageError(f"{clone} has no python_testcases. Name a clone of jkoppel/QuixBugs.")
    return [_bug(clone, path.stem.removeprefix("test_")) for path in tests]


def _bug(clone: Path, name: str) -> Problem:
    """Only the files named here reach the model, and so never the corrected programs."""
    program, tests = f"python_programs/{name}.py", f"python_testcases/test_{name}.py"
    cases = f"json_testcases/{name}.json"
    if (clone / cases).exists():
        support = [cases, "python_testcases/load_testdata.py"]
    else:
        support = ["python_testcases/node.py"]
    paths = [program, tests, "conftest.py", *support]
    task = (
        f"One line of {program} has a bug. Fix it in that file. "
        f"`pytest -qx --tb=short {tests}` runs its tests."
    )
    files = {path: read_user_file(clone / path) for path in paths}
    return Problem("QuixBugs", f"quixbugs-{name}", task, files, program=program, tests=tests)


def read_gsm8k(path: Path) -> list[Problem]:
    """From the test set as it is published, or from a file of batch tasks made of it."""
    problems = []
    for number, (place, record) in enumerate(records_in(read_user_file(path), path.suffix)):
        match record:
            case {"question": str(question), "answer": str(working)} if "####" in working:
                answer = working.rpartition("####")[2].strip().replace(",", "")
            case {"task": str(question), "expect": answer}:
                pass
            case _:
                raise UsageError(f"{path}, {place}, is no GSM8K problem. Name its test.jsonl.")
        task = f"{question}\nGive the number alone as your answer."
        problems.append(Problem("GSM8K", f"gsm8k-{number}", task, expect=str(answer)))
    if not problems:
        raise UsageError(f"{path} is empty. Name the test.jsonl of GSM8K.")
    return problems[:_GSM8K_POOL]
