"""The steps for Node."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from .job import (
    INPUT,
    KEPT,
    OUTPUT,
    SCRATCH,
    TOOL_CACHE,
    TOP,
    WORKSPACE,
    Job,
    StepError,
    run,
    serve,
    write_files,
)


def default_registry(job: Job) -> object:
    return run("npm", "config", "get", "registry", quiet=True).split()[-1]


def fetch(job: Job) -> None:
    """With the network. Without git and a shell, npm cannot run a package's code by any route."""
    closed = {"ignore-scripts": "true", "git": "/bin/false", "script-shell": "/bin/false"}
    quiet = {"audit": "false", "fund": "false", "update-notifier": "false", "fetch-retries": "0"}
    closed["install-links"] = "false"  # or a `file:` dependency would copy a folder from here
    settings = {**job["settings"], **closed, **quiet, "cache": TOOL_CACHE}
    write_files(SCRATCH, {"npmrc": "".join(f"{key}={value}\n" for key, value in settings.items())})
    os.environ["npm_config_userconfig"] = str(SCRATCH / "npmrc")  # noqa: SIM112
    write_files(OUTPUT, job["files"])
    for root in job["roots"]:
        print("Fetching packages")
        try:
            run("npm", "install", "--no-save", cwd=OUTPUT / root)
        except StepError as error:
            if "ERESOLVE" not in error.output:
                raise
            run("npm", "install", "--no-save", "--legacy-peer-deps", cwd=OUTPUT / root)
    for listing in OUTPUT.rglob("node_modules/.package-lock.json"):  # it may quote a login
        listing.unlink()


def build(job: Job) -> object:
    """Offline: fill the sandbox's node_modules, and run the packages' install scripts."""
    for folder, own in job["folders"].items():
        run("find", own, "-mindepth", "1", "-delete")
        for source in (INPUT / folder / "node_modules", KEPT / folder / "node_modules"):
            if source.is_dir():
                run("cp", "-a", "--remove-destination", f"{source}/.", own)
    headers = Path(shutil.which("node") or "/usr/bin/node").resolve().parent.parent
    problems = []
    for root in job["roots"]:
        # By name, since the project's own scripts would write to the workspace.
        modules = Path(job["folders"][root])
        packages = [*modules.glob("[!.@]*"), *modules.glob("@*/*")]
        linked = [str(path.relative_to(modules)) for path in packages if path.is_symlink()]
        fetched = [str(path.relative_to(modules)) for path in packages if not path.is_symlink()]
        for names, options in ((linked, ["--ignore-scripts"]), (fetched, [f"--nodedir={headers}"])):
            try:
                if names:
                    run("npm", "rebuild", "--offline", *options, *names, cwd=WORKSPACE / root)
            except StepError as error:
                problems.append(f"an install script failed, perhaps for want of a network: {error}")
    (TOP / "npm/ready").touch()
    return problems


if __name__ == "__main__":
    serve(globals())
