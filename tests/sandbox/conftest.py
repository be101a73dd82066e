import contextlib
from unittest import mock

import pytest

from codeact_cli.actions.allowlist import Allowlist
from codeact_cli.config.sections import Config
from codeact_cli.core.records import Action
from codeact_cli.sandbox.backends.docker import DockerBackend
from codeact_cli.sandbox.base import open_base
from codeact_cli.sandbox.exchange import GitPermission
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.sandbox.spec import SandboxSpec, mount
from tests import prefetch


class Box:
    """A real sandbox, driven without a model."""

    def __init__(self, sandbox, config):
        self.sandbox, self.config = sandbox, config
        self.workspace = config.workspace.workspace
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
async def open_box(workspace, *, mirrored=False, has_data=False, **options):
    """`mirrored` has Docker behave as a remote engine does, which cannot mount the workspace."""
    config = Config().with_values(**{"workspace": workspace, "memory": 1024**3, **options})
    may_commit = GitPermission()
    may_commit.is_given = config.workspace.git_commit or config.workspace.git_write
    spec = SandboxSpec(config.sandbox, config.workspace, git_permission=may_commit)
    if has_data:  # A session would bring these packages at their first import.
        spec |= mount(prefetch.data_packages(config.sandbox.sandbox), "/opt/data")
        spec |= SandboxSpec(variables={"PYTHONPATH": "/opt/data"})
    remote = mock.patch.object(DockerBackend, "_obstacle_to_mounting", lambda _: "is far away")
    async with contextlib.AsyncExitStack() as cleanup:
        with remote if mirrored else contextlib.nullcontext():
            base = await cleanup.enter_async_context(open_base(spec, lambda _: None))
            sandbox = await cleanup.enter_async_context(Sandbox(spec, base, lambda _: None))
        await sandbox.ready()
        yield Box(sandbox, config)


@pytest.fixture(scope="module")
async def box(any_sandbox, tmp_path_factory):
    async with open_box(tmp_path_factory.mktemp("work"), has_data=True, sandbox=any_sandbox) as box:
        yield box
