"""Measures codeact on a scripted model and prints Markdown. It needs Linux, Docker and quiet."""

import argparse

from bench import (
    batch,
    copies,
    first_start,
    first_test,
    floors,
    keys,
    parts,
    peers,
    scale,
    serve,
    start,
    verifying,
)

_DEFAULT = {
    "peers": peers,
    "floors": floors,
    "copies": copies,
    "start": start,
    "first-start": first_start,
    "first-test": first_test,
    "verifying": verifying,
    "keys": keys,
    "scale": scale,
    "parts": parts,
    "serve": serve,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    choices = f"{', '.join(_DEFAULT)} (the default is all of those), or batch"
    parser.add_argument("names", nargs="*", metavar="PART", default=list(_DEFAULT), help=choices)
    parser.add_argument("--runs", type=int, default=3, help="runs for each median (default: 3)")
    parser.add_argument("--tasks", type=int, default=500, help="tasks in the batch (default: 500)")
    parser.add_argument("--sessions", type=int, default=50, help="served at once (default: 50)")
    options = parser.parse_args()
    if unknown := set(options.names) - {*_DEFAULT, "batch"}:
        parser.error(f"there is no part called {unknown.pop()}: choose from {choices}")
    if min(options.runs, options.tasks, options.sessions) < 1:
        parser.error("--runs, --tasks and --sessions must be at least 1")
    for name in options.names:
        print(f"## {name}\n", flush=True)
        if name == "batch":
            batch.report(options.tasks)
        elif name == "serve":
            serve.report(options.sessions)
        else:
            _DEFAULT[name].report(options.runs)


if __name__ == "__main__":
    main()
