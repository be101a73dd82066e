"""What the private copy costs: a large repository against an empty folder."""

import dataclasses
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from bench import contenders
from bench.contenders import Contender
from bench.peers import run_in
from bench.steps import python_step
from bench.tables import column_medians, print_table
from bench.trial import fresh_trial, write_modules
from tests.scripted import py

FILES = 20_000
PACKAGES = 4_000
_AGEING = 2  # seconds, since the time of a file that is very new cannot be trusted


def report(runs: int) -> None:
    plain = contenders.codeact("OpenAI-compatible", "openai/scripted")
    writing = [py(f"open('made', 'a').write('x')\n{python_step(n)}") for n in contenders.STEPS]
    held = dataclasses.replace(
        plain, arguments=lambda url: [*plain.arguments(url), "--copy"], script=[*writing, "Done."]
    )
    files = f"{FILES:,} files"
    rows = [
        _row(runs, files, plain, _modules),
        _row(runs, f"{files}, a write in each step", _with_script(plain, writing), _modules),
        _row(runs, f"{files}, the same with `--copy`", held, _modules),
        _row(runs, f"{PACKAGES:,} packages, each with a `dist/`", plain, _packages),
    ]
    header = ["first start", "later start", "empty", "ratio", "step", "empty", "ratio"]
    print_table(["", *header], rows)


def _commit_all(folder: Path) -> None:
    git = ["git", "-C", str(folder), "-c", "user.name=bench", "-c", "user.email=bench@example.org"]
    for command in (["init"], ["add", "."], ["-c", "gc.auto=0", "commit", "--message=All"]):
        subprocess.run([*git, *command], check=True, capture_output=True)


def _row(runs: int, title: str, contender: Contender, fill: Callable[[Path], None]) -> list[str]:
    with fresh_trial() as large, fresh_trial() as empty:
        fill(large.workspace)
        _commit_all(large.workspace)
        time.sleep(_AGEING)
        first, *later = [
            (*run_in(large, contender)[:2], *run_in(empty, contender)[:2]) for _ in range(1 + runs)
        ]
    start, step, empty_start, empty_step = column_medians(later)
    starts = [f"{seconds:.2f} s" for seconds in (first[0], start, empty_start)]
    steps = [f"{seconds * 1000:.1f} ms" for seconds in (step, empty_step)]
    return [title, *starts, f"{start / empty_start:.2f}", *steps, f"{step / empty_step:.2f}"]


def _with_script(contender: Contender, steps: list[str]) -> Contender:
    return dataclasses.replace(contender, script=[*steps, "Done."])


def _modules(folder: Path) -> None:
    write_modules(folder, FILES)


def _packages(folder: Path) -> None:
    (folder / ".gitignore").write_text("dist/\n")
    for number in range(PACKAGES):
        (package := folder / f"packages/p{number}" / "dist").mkdir(parents=True)
        for place in (package, package.parent):
            (place / "index.js").write_text(f"export default {number}\n")
