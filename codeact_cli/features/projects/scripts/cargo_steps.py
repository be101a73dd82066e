"""The steps for Rust."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from .job import OUTPUT, SCRATCH, TOOL_CACHE, WORKSPACE, Job, StepError, run, serve, write_files


def vendor(job: Job) -> object:
    """With the network, from manifests that have no code. Return the configuration to use."""
    os.environ.update(CARGO_HOME=str(TOOL_CACHE), CARGO_NET_RETRY="1")
    os.environ["CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS"] = "cargo:token"
    project = SCRATCH / "project"
    write_files(project, job["files"])
    write_files(SCRATCH, {".cargo/config.toml": job["config"]})
    first, *others = (project / root / "Cargo.toml" for root in job["roots"])
    manifests = [f"--manifest-path={first}", *(f"--sync={path}" for path in others)]
    options = ["--versioned-dirs", "--respect-source-config", "--no-delete"]
    printed = run("cargo", "vendor", *manifests, *options, OUTPUT, cwd=SCRATCH)
    return "".join(printed.partition("[source.")[1:])


def set_up(job: Job) -> None:
    write_files(Path(os.environ["CARGO_HOME"]), {"config.toml": job["config"]})
    for root in job["roots"]:
        # The first build may outlast an action's time. If it fails, that is the model's to see.
        with contextlib.suppress(StepError):
            run("cargo", "test", "--no-run", "--locked", cwd=WORKSPACE / root)


if __name__ == "__main__":
    serve(globals())
