"""`make eval`: codeact beside its peers, on one model and on tasks that were written elsewhere."""

import argparse
import contextlib
import os
import shlex
import sys
from pathlib import Path

from bench.installing import jupyter_image, peer_python, sandbox_image
from codeact_cli.core.errors import CodeactError, UsageError
from codeact_cli.sandbox.backends.docker import engine
from evals.comparison import Comparison
from evals.contenders import CONTENDERS
from evals.problems import read_gsm8k, read_quixbugs, sample
from evals.report import report
from evals.serving import SMALL_MODEL, Server, small_model_served

_USAGE = """\
Name the tasks. docs/measurements.md says where to get them.
  make eval QUIXBUGS=FOLDER GSM8K=FILE   compares codeact with other agents
  make eval TASKS=FILE                   runs codeact on tasks of your own"""


def main() -> int:
    options = _options()
    if not (os.environ.get("QUIXBUGS") and os.environ.get("GSM8K")):
        raise UsageError(_USAGE)
    problems = sample(read_quixbugs(_path("QUIXBUGS")), read_gsm8k(_path("GSM8K")))
    names = [name for name in CONTENDERS if name in (options.only or CONTENDERS)]
    comparison = Comparison(_path("OUT", "eval-results"), options.model, problems, names)
    wanted = problems[: options.first]
    with contextlib.suppress(KeyboardInterrupt):
        if due := comparison.due(wanted):
            image = _prepare(names)
            with _server(options) as server:
                for problem, name in due:
                    comparison.run(problem, name, server, image)
    report(problems, comparison.results())
    if missing := comparison.due(wanted):
        print("Some attempts are missing. The same command makes them.", file=sys.stderr)
    return 1 if missing else 0


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("make eval FLAGS=")
    parser.add_argument("--first", type=int, metavar="N", help="stop after this many tasks")
    parser.add_argument("--only", action="append", choices=CONTENDERS, help="repeatable")
    parser.add_argument("--api-base", metavar="URL", help="an OpenAI-compatible server")
    parser.add_argument("--model", metavar="NAME", help="the model of that server")
    options = parser.parse_args(shlex.split(os.environ.get("FLAGS", "")))
    if bool(options.api_base) != bool(options.model):
        parser.error("give both --api-base and --model, or neither for the small model")
    options.model = options.model or SMALL_MODEL
    return options


def _path(variable: str, default: str = "") -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def _prepare(names: list[str]) -> str:
    """Installs beforehand, so that it is no part of an attempt's time. Returns the image."""
    engine.connect()
    image = sandbox_image()
    for peer in {"smolagents", "mini-swe-agent"}.intersection(names):
        peer_python(peer)
    if "smolagents" in names:
        jupyter_image(image)
    return image


def _server(options: argparse.Namespace) -> contextlib.AbstractContextManager[Server]:
    if not options.api_base:
        return small_model_served()
    key = os.environ.get("OPENAI_API_KEY") or "none"
    return contextlib.nullcontext(Server(options.model, options.api_base, key))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CodeactError as error:
        sys.exit(str(error))
