"""codeact against the least that the same work could take on this machine."""

import subprocess
import time
from pathlib import Path
from statistics import median

from bench import contenders
from bench.contenders import Contender
from bench.installing import sandbox_image
from bench.peers import SETTLING, run_in
from bench.scale import GIGABYTE, piping, source
from bench.tables import column_medians, medians, print_table
from bench.trial import fresh_trial

_PROVIDERS = {
    "an OpenAI-compatible server": "openai/scripted",
    "Claude": "anthropic/claude-sonnet-5-5",
    "OpenAI's Responses": "openai/responses/gpt-6.2-sol",
    "Ollama": "ollama/scripted",
}


def report(runs: int) -> None:
    rows = [*_against_docker(runs), *_against_cat(runs)]
    print_table(["", "codeact", "floor", "ratio"], rows)


def _against_docker(runs: int) -> list[list[str]]:
    image = sandbox_image()
    ours = [contenders.codeact(name, model) for name, model in _PROVIDERS.items()]

    def one_round() -> list[float]:
        starts, steps = zip(*map(_start_and_step, ours), strict=True)
        return [*_bare_docker(image), steps[0], *starts]

    _warm_up, *rounds = [one_round() for _ in range(1 + runs)]
    bare_run, bare_exec, step, *starts = column_medians(rounds)
    return [
        *(
            _row(f"To the first observation on {name}, against `docker run`", start, bare_run)
            for name, start in zip(_PROVIDERS, starts, strict=True)
        ),
        _row("A step, against `docker exec`", step, bare_exec),
    ]


def _start_and_step(contender: Contender) -> tuple[float, float]:
    with fresh_trial() as trial:
        return run_in(trial, contender)[:2]


def _bare_docker(image: str) -> tuple[float, float]:
    time.sleep(SETTLING)
    bare_run = _timed("docker", "run", "--rm", image, "true")
    idling = ["docker", "run", "--rm", "--detach", image, "sleep", "60"]
    container = subprocess.check_output(idling, text=True).strip()
    bare_exec = median(_timed("docker", "exec", container, "true") for _ in range(10))
    _timed("docker", "rm", "--force", container)
    return bare_run, bare_exec


def _against_cat(runs: int) -> list[list[str]]:
    bare = f"docker run --rm -i --network=none --log-driver=none {sandbox_image()}"

    def one_round() -> list[float]:
        with fresh_trial() as trial:
            sinks = ['cat > "$0"', f"{bare} sh -c 'cat > /var/tmp/copy'"]
            lines = (f"{source(GIGABYTE)} | {sink}" for sink in sinks)
            times = [_timed("sh", "-c", line, trial.folder / "copy") for line in lines]
        return [piping(GIGABYTE)[0], *times]

    ours, here, in_container = medians(runs, one_round)
    return [
        _row("A whole run with 1 GB on stdin, against `cat` to a file", ours, here),
        _row("The same, against `cat` to a file in a container", ours, in_container),
    ]


def _timed(*command: str | Path) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def _row(title: str, ours: float, floor: float) -> list[str]:
    times = (f"{each:.2f} s" if floor > 0.2 else f"{each * 1000:.1f} ms" for each in (ours, floor))
    return [title, *times, f"{ours / floor:.2g}"]
