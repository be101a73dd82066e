import contextlib
from unittest import mock

import pytest

from codeact_cli.actions.allowlist import Allowlist
from codeact_cli.config.sections import Config
from codeact_cli.core.records import Action
from codeact_cli.sandbox.backends.docker import DockerBackend
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.sandbox import Sandbox


class Box:
    """A real sandbox, driven without a model."""

    def __init__(self, workspace, ask_to_commit=None, **options):
        self.workspace = workspace
        self.config = Config().with_values(**{"workspace": workspace, "memory": 1024**3, **options})
        self.sandbox = Sandbox(
            self.config.sandbox, self.config.workspace, lambda _: None, ask_to_commit=ask_to_commit
        )
        self.answer = None

    async def run(self, language, code, allowlist=None, **options):
        interpreter = Interpreter(self.sandbox, self.config.with_values(**options).sandbox)
        seen = await interpreter.run(Action(language, code), (allowlist or Allowlist()).policy())
        self.answer = interpreter.answer
        return seen

    def py(self, code, **options):
        return self.run("python", code, **options)

    def bash(self, code, **options):
        return self.run("bash", code, **options)

    async def prints(self, code, language="python", **options):
        seen = await self.run(language, code, **options)
        assert seen.status == "ok", seen.output
        return seen.output.strip()


@contextlib.asynccontextmanager
async def open_box(workspace, *, mirrored=False, **options):
    """`mirrored` has Docker behave as a remote engine does, which cannot mount the workspace."""
    box = Box(workspace, **options)
    remote = mock.patch.object(DockerBackend, "_obstacle_to_mounting", lambda _: "is far away")
    try:
        with remote if mirrored else contextlib.nullcontext():
            await box.sandbox.start()
        await box.sandbox.ready()
        yield box
    finally:
        await box.sandbox.close()


@pytest.fixture(scope="module")
async def box(any_sandbox, tmp_path_factory):
    async with open_box(tmp_path_factory.mktemp("work")) as box:
        yield box
