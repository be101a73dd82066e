"""Runs smolagents' CodeAgent on a tasks file, as a baseline for `codeact batch`.

The agent keeps its default prompt. Its code runs in one container per task, made from codeact's
sandbox image, without a network or the API key. At the step limit smolagents asks the model once
more for an answer: that answer is graded, and its tokens count, but it is not a step.

After `make setup`, with the key in OPENAI_API_KEY (uv keeps smolagents out of .venv):

    .venv/bin/uv run --no-project --with 'smolagents[openai]==1.26.*' evals/run_smolagents.py \\
        evals/tasks.jsonl -o RESULTS.jsonl --api-base http://127.0.0.1:8080/v1 --model NAME

A rerun does only the tasks that are missing from the results, or whose status is "failed".
"""

import argparse
import json
import os
import subprocess
import sys
import threading
import time
import uuid
from contextlib import closing
from pathlib import Path
from typing import Any

import smolagents
from smolagents import ActionStep, AgentError, CodeAgent, OpenAIModel
from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor

from codeact_cli.batch.grading import matches
from codeact_cli.sandbox.images import default_tag

Record = dict[str, Any]

IMAGE = "codeact-smolagents"
WORKER = Path(__file__).with_name("smolagents_worker.py")
TIMEOUT = 120  # seconds, for one action or one check
CONFINEMENT = [
    *("--network=none", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
    *("--user=1000:1000", "--env=HOME=/tmp", "--memory=2g", "--pids-limit=256"),
    *("--tmpfs=/workspace:exec,uid=1000,gid=1000", "--workdir=/workspace"),
]


class Container(PythonExecutor):
    """An executor for CodeAgent that hands each action to the worker in a container."""

    def __init__(self, files: dict[str, str]) -> None:
        self.state: dict[str, str] = {}  # where CodeAgent looks for what a failed action printed
        self._name = f"{IMAGE}-{uuid.uuid4().hex[:12]}"
        run = ["docker", "run", "--rm", "--interactive", f"--name={self._name}", *CONFINEMENT]
        self._process = subprocess.Popen(
            [*run, IMAGE, "python", "-c", WORKER.read_text()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._send(files)
        self("pass")  # a container that cannot start must not count against the model

    def send_tools(self, tools: dict[str, Any]) -> None:
        """The worker has its own `final_answer`, which is the only tool."""

    def send_variables(self, variables: dict[str, Any]) -> None:
        """Tasks have no variables."""

    def __call__(self, code_action: str) -> CodeOutput:
        assert self._process.stdout
        self.state.clear()
        self._send(code_action)
        deadline = threading.Timer(TIMEOUT, self._remove)
        deadline.start()
        try:
            line = self._process.stdout.readline()
        finally:
            deadline.cancel()
        if not line:
            raise InterpreterError("The interpreter crashed or ran out of time.")
        reply = json.loads(line)
        self.state["_print_outputs"] = reply["logs"]
        if "error" in reply:
            raise InterpreterError(reply["error"])
        return CodeOutput(reply["output"], reply["logs"], reply["final"])

    def passes(self, check: str) -> bool:
        command = ["docker", "exec", self._name, "timeout", str(TIMEOUT), "bash", "-c", check]
        return subprocess.run(command, capture_output=True).returncode == 0

    def close(self) -> None:
        self._remove()
        self._process.communicate()

    def _send(self, message: object) -> None:
        print(json.dumps(message), file=self._process.stdin, flush=True)

    def _remove(self) -> None:
        subprocess.run(["docker", "rm", "--force", self._name], capture_output=True)


def build_image() -> None:
    recipe = f"FROM {default_tag()}\nRUN pip install smolagents=={smolagents.__version__}\n"
    command = ["docker", "build", "--quiet", "--network=host", f"--tag={IMAGE}", "-"]
    subprocess.run(command, input=recipe, text=True, check=True)


def solve(task: Record, model: OpenAIModel, max_steps: int) -> Record:
    started = time.monotonic()
    with closing(Container(task.get("files", {}))) as container:
        agent = CodeAgent(
            [], model, additional_authorized_imports=["*"], executor=container, max_steps=max_steps
        )
        try:
            run = agent.run(task["task"], return_full_result=True)
            answer, status = str(run.output), "answered" if run.state == "success" else "limit"
        except AgentError as error:
            print(f"{task['id']}: {error}", file=sys.stderr)
            answer, status = None, "failed"
        passed = None
        if "check" in task:
            passed = container.passes(task["check"])
        elif "expect" in task:
            passed = answer is not None and matches(task["expect"], answer, task["task"])
    steps = sum(isinstance(step, ActionStep) for step in agent.memory.steps)
    tokens = agent.monitor.get_total_token_counts()
    return {
        "id": task["id"],
        "passed": passed,
        "status": status,
        "answer": answer,
        "steps": min(steps, max_steps),
        "input_tokens": tokens.input_tokens,
        "output_tokens": tokens.output_tokens,
        "cost": None,
        "seconds": round(time.monotonic() - started, 1),
    }


def read_records(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text("utf-8-sig").split("\n") if line.strip()]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tasks", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--api-base", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--max-steps", type=int, default=4)
    options = parser.parse_args()
    if not (key := os.environ.get("OPENAI_API_KEY")):
        parser.error("set OPENAI_API_KEY, to any text if the server needs no key")

    tasks = read_records(options.tasks)
    earlier = read_records(options.output) if options.output.exists() else []
    done = {result["id"] for result in earlier if result["status"] != "failed"}
    model = OpenAIModel(options.model, options.api_base, key, temperature=0, max_tokens=400)
    build_image()
    with options.output.open("a") as results:
        for task in tasks:
            if task["id"] not in done:
                print(json.dumps(solve(task, model, options.max_steps)), file=results, flush=True)


if __name__ == "__main__":
    main()
