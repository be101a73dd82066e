"""Whether a long batch loses results, leaves containers or grows in memory. It runs once."""

import json

import docker

from bench.model import Reply, Request
from bench.steps import python_step
from bench.tables import print_table
from bench.trial import fresh_trial
from tests.scripted import py, text_of

JOBS = 16


def report(count: int) -> None:
    memory: list[float] = []  # as each task gives its answer

    def answer(request: Request) -> Reply:
        if text_of(request["messages"][-2]) != py(python_step(1)):
            return py(python_step(1))
        assert memory or _containers(mark), "The batch's containers cannot be told from others."
        memory.append(trial.megabytes())
        return py("final_answer(6 * 7)")

    with fresh_trial() as trial:
        mark = trial.folder.name
        tasks, output = trial.folder / "tasks.jsonl", trial.folder / "results.jsonl"
        task = {"task": "Multiply.", "expect": 42}
        tasks.write_text("\n".join(json.dumps({"id": f"{mark}-{n}", **task}) for n in range(count)))
        trial.model.answer = answer
        trial.measure("batch", tasks, "-o", output, "--jobs", JOBS)
        results = [json.loads(line) for line in output.read_text().splitlines()]
    early = len(memory) // 10
    print_table(
        [f"{count} tasks of two steps, {JOBS} at a time", "measured"],
        [
            ["tasks with a result", str(len({result["id"] for result in results}))],
            ["passed", str(sum(bool(result["passed"]) for result in results))],
            ["containers left", str(_containers(mark))],
            [f"RSS at task {early + 1}", f"{memory[early]:.0f} MB"],
            ["RSS at the last task", f"{memory[-1]:.0f} MB"],
            ["time", f"{trial.seconds:.1f} s"],
        ],
    )


def _containers(mark: str) -> int:
    """Those whose task has `mark` in its id, which names the workspace that they mount."""
    everything = docker.from_env().api.containers(all=True, filters={"label": "codeact"})
    return sum(mark in json.dumps(container["Mounts"]) for container in everything)
