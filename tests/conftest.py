import os

import hypothesis
import pytest

from codeact_cli.errors import SandboxError
from codeact_cli.sandbox import engine as docker_engine
from codeact_cli.sandbox.images import Images
from tests.harness import Codeact
from tests.scripted import ScriptedModel

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def skip_unless_in_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def engine():
    try:
        client = docker_engine.connect()
    except SandboxError as error:
        skip_unless_in_ci(str(error))
    Images(client, lambda _: None).ensure(None)
    return client


@pytest.fixture
def model():
    server = ScriptedModel()
    yield server
    server.stop()


@pytest.fixture
def cli(tmp_path, model):
    """The command, for what it does before it needs a sandbox."""
    return Codeact(tmp_path, model)


@pytest.fixture
def codeact(cli, engine):
    return cli
