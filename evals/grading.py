"""Decides whether an attempt passed, in the same way for every contender."""

import subprocess
from pathlib import Path

from codeact_cli.batch.grading import matches
from codeact_cli.core.errors import SandboxError
from codeact_cli.workspace.folder import Folder, open_regular
from evals.problems import Problem
from evals.settings import GRADING_SECONDS
from evals.workspaces import confinement, workspace

_ENGINE_FAILED = (125, 126, 127)


def passes(problem: Problem, answer: str | None, worked_in: Path, image: str) -> bool:
    if not problem.program:
        return answer is not None and matches(problem.expect, answer, problem.task)
    try:
        program = _read_without_links(worked_in, Path(problem.program))
    except OSError:
        return False
    # Only the program is taken from the model, so changing the tests gains it nothing.
    with workspace({**problem.files, problem.program: program}) as fresh:
        tests = ["timeout", "--signal=KILL", str(GRADING_SECONDS), "pytest", "-qx", problem.tests]
        run = ["docker", "run", "--init", *confinement(fresh), image, *tests]
        done = subprocess.run(run, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    if done.returncode in _ENGINE_FAILED:
        said = done.stderr.decode(errors="replace").strip()
        raise SandboxError(f"{problem.id} could not be graded: {said}\nTry `codeact doctor`.")
    return done.returncode == 0


def mentions(problem: Problem, answer: str) -> bool:
    """The most lenient reading: the right number is somewhere in it, if only by chance."""
    return any(matches(problem.expect, word) for word in answer.split())


def _read_without_links(root: Path, path: Path) -> str:
    with (
        Folder(root).directory(str(path.parent)) as parent,
        open_regular(parent, path.name) as file,
    ):
        return file.read().decode(errors="replace")
