"""Drives the `codeact` command."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import docker

COMMAND = str(Path(sys.executable).with_name("codeact"))
_ENGINE_VARIABLES = (
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
    "HOME",
    "PATH",
    "KUBECONFIG",
    "XDG_CACHE_HOME",
)
# A warm command has read these already, and does not get other options of Popen than its streams.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "DOCKER_HOST")
_STREAMS = {"stdin": subprocess.DEVNULL, "stdout": -1, "stderr": -1, "text": True}


def bare_environment():
    return {name: os.environ[name] for name in _ENGINE_VARIABLES if name in os.environ}


class Codeact:
    """Runs in a bare environment, with a workspace, a home and a model of its own."""

    def __init__(self, folder, model, command=COMMAND):
        self.model = model
        self.command = command
        self.workspace = folder / "work"
        self.home = folder / "home"
        self.workspace.mkdir()
        self.home.mkdir()
        self.environment = {
            **bare_environment(),
            "CODEACT_HOME": str(self.home),
            "CODEACT_PREPARE": "never",  # or a test's tiny project would reach a real index
            "CODEACT_VERIFY": "never",  # or each edit would start two more sandboxes
            "CODEACT_NO_SKILLS": "1",  # or those in the developer's home would join in
            "CODEACT_MODEL": "openai/scripted",
            "CODEACT_API_BASE": f"{model.url}/v1",
            "OLLAMA_API_BASE": model.url,
        }

    def unset_model(self):
        del self.environment["CODEACT_MODEL"], self.environment["CODEACT_API_BASE"]

    def start(self, *arguments, command=None, **options):
        needs_fresh_start = options.keys() - _STREAMS.keys() or any(
            name.startswith(_READ_AT_START) for name in self.environment
        )
        command = command or (COMMAND if needs_fresh_start else self.command)
        return subprocess.Popen(
            [command, *map(str, arguments)],
            cwd=self.workspace,
            env=self.environment,
            **{**_STREAMS, **options},
        )

    def __call__(self, *arguments, input=None, **options):
        if input is not None:
            options.update(stdin=subprocess.PIPE, text=isinstance(input, str))
        with self.start(*arguments, **options) as process:
            stdout, stderr = process.communicate(input)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def run(self, *script, flags=(), task="the task", **options):
        self.model.script += script
        return self("run", task, *flags, **options)

    def events(self, *script, flags=(), **options):
        done = self.run(*script, flags=["--json", *flags], **options)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def containers(self):
        """Those that have this workspace mounted."""
        assert self.command == COMMAND, "Mark the test `whole`, or it has no container of its own."
        everything = docker.from_env().api.containers(all=True, filters={"label": "codeact"})
        mine = str(self.workspace.resolve())
        return [c["Id"] for c in everything if any(m["Destination"] == mine for m in c["Mounts"])]


def of_type(events, kind):
    return [event for event in events if event["type"] == kind]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def assert_clear_failure(done, exit_status, *words):
    assert done.returncode == exit_status, done.stderr
    assert "Traceback" not in done.stderr
    assert done.stdout == ""
    for word in words:
        assert word in done.stderr
