"""`make projects`: does the usual test command pass on a first launch, with no flags?

Each project of evals/projects.toml is unpacked into a new repository, where a scripted model runs
its test command once. codeact's cache starts empty, but for the toolchains and the sandbox itself.
"""

import argparse
import json
import re
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench.projects import corpus
from bench.projects.user import User
from codeact_cli.core import home
from tests.harness import COMMAND, of_type
from tests.scripted import ScriptedModel, bash

# bubblewrap's default environment stands for the image, which a first launch finds built.
_SHARED = ("environments", "toolchains")
_TEST_SECONDS = 600  # which the model asks for, so that a busy machine fails no project
_COUNTS = (
    r"\d+ (?:passed|failed|errors?|skipped|passing|failing|runs|failures)\b|^\d+ examples"
    r"|Tests run: \d+, Failures: \d+, Errors: \d+(?=, Skipped: \d+$)|\d+% tests passed|^Ok: +\d+"
)


@dataclass
class Launch:
    passed: bool = False
    output: str = ""
    is_tree_untouched: bool = False
    seconds_to_ready: float = 0
    seconds_of_tests: float = 0


def launch(workspace: Path, command: str, user: User) -> Launch:
    folder, result = workspace.parent, Launch()
    (cache := folder / "cache/codeact").mkdir(parents=True)
    for name in _SHARED:
        (home.cache_folder() / name).mkdir(parents=True, exist_ok=True)
        (cache / name).symlink_to(home.cache_folder() / name)

    def test(_: object) -> str:
        result.seconds_to_ready = time.monotonic() - started
        changes = corpus.run("git", "status", "--short", "--ignored", cwd=workspace)
        result.is_tree_untouched = not changes
        return bash(f"# timeout: {_TEST_SECONDS}\n{command}")

    model = ScriptedModel()
    model.script += [bash("python3 -V"), test, "Done."]  # the first waits for the packages
    environment = user.environment | {
        "CODEACT_HOME": str(folder / "home"),
        "CODEACT_MODEL": "openai/scripted",
        "CODEACT_API_BASE": f"{model.url}/v1",
        "XDG_CACHE_HOME": str(cache.parent),
    }
    started = time.monotonic()
    try:
        done = subprocess.run(
            [COMMAND, "run", "--json", "Run the tests."],
            cwd=workspace,
            env=environment,
            input="",
            text=True,
            capture_output=True,
        )
    finally:
        model.stop()
        shutil.rmtree(cache.parent, ignore_errors=True)
    seen = of_type(map(json.loads, done.stdout.splitlines()), "observation")
    tests = seen[1] if len(seen) > 1 else {"status": "error", "output": done.stderr, "seconds": 0}
    result.passed = tests["status"] == "ok"
    result.output, result.seconds_of_tests = tests["output"], tests["seconds"]
    (folder / "log").write_text(f"{done.stdout}\n{done.stderr}\n{result.output}")
    return result


def summary(output: str) -> str:
    if counts := re.findall(r"test result: \w+\. (\d+) passed; (\d+) failed", output):
        passed, failed = (sum(int(pair[i]) for pair in counts) for i in (0, 1))
        return f"{passed} passed" + (f", {failed} failed" if failed else "")
    counted = dict.fromkeys(re.findall(_COUNTS, output[-600:], re.MULTILINE))
    text = ", ".join(counted) or output.strip().rpartition("\n")[2][:60]
    return " ".join(text.split()).replace("|", r"\|")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.projects", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="NAME", help="a project or a language")
    parser.add_argument("--stand-ins", action="store_true", help="try no real registry first")
    options = parser.parse_args()
    projects = corpus.chosen(options.only)
    logs, passes = Path(tempfile.mkdtemp(prefix="codeact-projects-")), 0
    user = User(logs / "user")
    for language in sorted({project.language for project in projects}):
        user.find_registry(language, try_real=not options.stand_ins)
    print(f"The projects and their logs are in {logs}.")
    print(f"Registries that are stand-ins: {', '.join(user.stand_ins) or 'none'}.\n")
    print("| Project | Passes | Result | Tree untouched | Until ready | Tests |")
    print("|---|---|---|---|---|---|", flush=True)
    for project in projects:
        project.unpack(workspace := logs / project.name / project.name)
        if stand_in := user.stand_ins.get(project.language):
            stand_in.adapt(workspace, project.without)
            stand_in.log.clear()
        corpus.commit_all(workspace)
        result = launch(workspace, project.test, user)
        if stand_in:
            (workspace.parent / "requests").write_text("\n".join(stand_in.log))
        passes += result.passed
        cells = [f"{project.name} {project.version}", _yes_or_no(result.passed)]
        cells += [summary(result.output), _yes_or_no(result.is_tree_untouched)]
        cells += [f"{result.seconds_to_ready:.0f} s", f"{result.seconds_of_tests:.0f} s"]
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\n{passes} of {len(projects)} passed.")


def _yes_or_no(value: bool) -> str:
    return "yes" if value else "**no**"


if __name__ == "__main__":
    main()
