"""Holds `codeact verify` against the projects' own runners, on bug fixes from their histories.

It needs git, cargo, Docker and the package indexes. The runs by hand are on the host.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from bench.projects.corpus import BIN, run
from bench.tables import print_table
from codeact_cli.features.projects.cache import toolchains_folder
from codeact_cli.features.projects.toolchains import WantedTool
from tests import prefetch
from tests.harness import COMMAND

FIXES = Path(__file__).with_name("fixes.json")
PROJECTS = {
    "tkem/cachetools": "Python",
    "andialbrecht/sqlparse": "Python",
    "gorilla/mux": "Go",
    "dustin/go-humanize": "Go",
    "dtolnay/semver": "Rust",
    "unicode-rs/unicode-segmentation": "Rust",
}
_MANIFESTS = {"Python": ("pyproject.toml", "setup.py"), "Go": ("go.mod",), "Rust": ("Cargo.toml",)}
_IS_TEST = re.compile(r"^tests/|_test\.go$|^src/test(data)?\.rs$")
_IS_CODE = re.compile(r"\.(py|go|rs)$")
_IS_FIX = re.compile(r"(?i)\b(fix|bug|correct|wrong|panic|overflow|reject|disallow)")
_LISTS = ("fixed", "broken", "already_failing", "removed", "unproven")


class Run(NamedTuple):
    outcomes: dict[str, str]  # "pass", "fail" or "skip", by name
    unloaded: tuple[str, ...]  # how the names of the tests that could not be loaded begin

    def with_failures_of(self, names: Iterable[str]) -> dict[str, str]:
        return {name: "fail" for name in names if name.startswith(self.unloaded)} | self.outcomes


def git(folder: Path, *arguments: object) -> str:
    return subprocess.check_output(["git", *map(str, arguments)], cwd=folder, text=True).strip()


def draw(clone: Path, language: str, count: int) -> list[str]:
    """Choose at random from the commits that speak of a fix, and change both code and tests."""
    fitting = []
    log = git(clone, "log", "--no-merges", "--since=2019-01-01", "--format=%x00%H %s%n%b")
    for entry in log.split("\0")[1:]:
        if _IS_FIX.search(entry[41:]):
            paths = [x for x in changed_by(clone, entry[:40]) if _IS_CODE.search(x)]
            has_manifest = git(clone, "ls-tree", f"{entry[:40]}~1", *_MANIFESTS[language])
            if has_manifest and {bool(_IS_TEST.search(x)) for x in paths} == {True, False}:
                fitting.append(entry[:40])
    return random.Random(1).sample(fitting, min(count, len(fitting)))


def changed_by(clone: Path, commit: str) -> list[str]:
    return git(clone, "diff", "--name-only", "--no-renames", f"{commit}~1", commit).splitlines()


def by_hand(clone: Path, language: str) -> Run:
    """Read what the runner prints for a person."""
    command, pattern = {
        "Python": (
            "PYTHONPATH=src:. ../venv/bin/python -B -m pytest -v --continue-on-collection-errors",
            r"(?m)^(?P<name>\S+::.*?) (?P<word>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)\b",
        ),
        "Go": ("go test -v -count=1 ./...", r"--- (?P<word>PASS|FAIL|SKIP): (?P<name>\S+)"),
        "Rust": (
            "cargo test --no-fail-fast",
            r"(?m)^test (?P<name>.*?)( \(line \d+\))?(?P<kind> - compile.*)?( - should panic)?"
            r" \.\.\. (?P<word>ok|FAILED|ignored)",
        ),
    }[language]
    variables = {"CARGO_TARGET_DIR": f"{clone}-target"}
    done = subprocess.run(
        command, shell=True, cwd=clone, env=os.environ | variables, capture_output=True, text=True
    )
    git(clone, "clean", "-qfdx")
    words = {"pass": "pass", "ok": "pass", "xpas": "pass", "fail": "fail", "erro": "fail"}
    found = re.finditer(pattern, done.stdout)
    outcomes = {each["name"]: words.get(each["word"][:4].lower(), "skip") for each in found}
    unloaded = re.findall(r"ERROR collecting (\S+)", done.stdout) if outcomes else [""]
    return Run(outcomes, tuple(unloaded))


def expected(before: Run, now: Run, on_old_code: Run) -> dict[str, set]:
    old, new = (x.with_failures_of({**before.outcomes, **now.outcomes}) for x in (before, now))
    mixed = on_old_code.with_failures_of(new.keys() - old.keys())
    passing = {name for name in new if new[name] == "pass"}
    failing = {name for name in new if new[name] == "fail"}
    return {
        "fixed": {name for name in passing if "fail" in (old.get(name), mixed.get(name))},
        "broken": {name for name in failing if old.get(name) != "fail"},
        "already_failing": {name for name in failing if old.get(name) == "fail"},
        "removed": {name for name in old if old[name] != "skip" == new.get(name, "skip")},
        "unproven": {name for name in passing - old.keys() if mixed.get(name) == "pass"},
    }


def agrees(clone: Path, base: str, wanted: dict[str, set], tally: Counter[str]) -> bool:
    command = [COMMAND, "verify", "--json", "--base", base, "--verify-time", "600"]
    done = subprocess.run(command, cwd=clone, stdin=subprocess.DEVNULL, capture_output=True)
    verdict = json.loads(done.stdout or '{"summary": ""}')
    print(verdict["summary"] or done.stderr.decode(), file=sys.stderr)
    tally["wrongly verified"] += bool(wanted["broken"]) and done.returncode == 0
    tally["shown as broken"] += base == "HEAD" and bool(verdict.get("broken"))
    seen = {x: {re.sub(r" #\d+$", "", name) for name in verdict.get(x, ())} for x in _LISTS}
    for name in (name for name in _LISTS if seen[name] != wanted[name]):
        print(f"  DIFFERS in {name}: {sorted(seen[name] ^ wanted[name])[:8]}", file=sys.stderr)
    return seen == wanted and "complete" in verdict


def try_fix(clone: Path, language: str, commit: str, tally: Counter[str]) -> None:
    print(f"{clone.name} {commit[:10]}", file=sys.stderr)
    git(clone, "checkout", "-qf", f"{commit}~1")
    old = by_hand(clone, language)
    git(clone, "checkout", "-qf", commit)
    new = by_hand(clone, language)
    of_fix = [path for path in changed_by(clone, commit) if not _IS_TEST.search(path)]
    git(clone, "restore", "--source=HEAD~1", "--staged", "--worktree", "--", *of_fix)
    mixed = by_hand(clone, language)
    without_fix = expected(new, mixed, new)
    tally["broken by hand"] += bool(without_fix["broken"])
    tally["reverts agree"] += agrees(clone, "HEAD", without_fix, tally)
    git(clone, "checkout", "-qf", commit)
    tally["fixes agree"] += agrees(clone, "HEAD~1", expected(old, new, mixed), tally)
    tally["fixes"] += 1


def _get_tools(folder: Path) -> None:
    """They are the versions that a sandbox gets."""
    prefetch.tools_of("go")
    prefetch.tools(WantedTool("python", "3.13"))
    for programs in toolchains_folder().glob("go-*/programs"):
        os.environ["PATH"] += f":{programs}"
    python = next(toolchains_folder().glob("python-*/bin/python3.13"))
    run(BIN / "uv", "venv", "--python", python, folder / "venv", cwd=folder)
    run(BIN / "uv", "pip", "install", "--python", folder / "venv", "pytest", cwd=folder)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.agreement", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="OWNER/NAME", default=list(PROJECTS))
    parser.add_argument("--origin", default="https://github.com/{owner}/{name}", metavar="PATTERN")
    parser.add_argument("--draw", type=int, metavar="N", help="choose N fixes of each anew")
    options = parser.parse_args()
    fixes = {} if options.draw else json.loads(FIXES.read_text())
    columns = ["fixes", "fixes agree", "reverts agree", "broken by hand", "shown as broken"]
    columns, rows = [*columns, "wrongly verified"], []
    with tempfile.TemporaryDirectory(prefix="codeact-bench-") as folder:
        _get_tools(Path(folder))
        for project in options.only:
            (owner, name), tally = project.split("/"), Counter[str]()
            git(Path(folder), "clone", "-q", options.origin.format(owner=owner, name=name), name)
            if options.draw:
                fixes[project] = draw(Path(folder, name), PROJECTS[project], options.draw)
                FIXES.write_text(json.dumps(fixes, indent=2) + "\n")
                continue
            for commit in fixes[project]:
                try_fix(Path(folder, name), PROJECTS[project], commit, tally)
            rows.append([project, *(str(tally[column]) for column in columns)])
    print_table(["project", *columns], rows)


if __name__ == "__main__":
    main()
