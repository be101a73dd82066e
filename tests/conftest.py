import contextlib
import functools
import os

import hypothesis
import pytest

from codeact_cli.core.errors import SandboxError
from codeact_cli.sandbox.backends.bubblewrap.cached_python import ensure_environment
from codeact_cli.sandbox.backends.bubblewrap.jail import check_usable
from codeact_cli.sandbox.backends.docker import engine as docker_engine
from codeact_cli.sandbox.backends.docker.image_cache import Images
from tests.cloud.stand_ins import stand_in_for
from tests.harness import Codeact
from tests.scripted import ScriptedModel
from tests.web import Site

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


@pytest.fixture(scope="session")
def bubblewrap():
    try:
        check_usable()
    except SandboxError as error:
        skip_unless_in_ci(str(error))
    ensure_environment([], lambda _: None)


@pytest.fixture(scope="session")
def stand_ins(bubblewrap):
    """Gives the stand-in for a cloud service, by its name."""
    with contextlib.ExitStack() as started:
        yield functools.cache(lambda name: started.enter_context(stand_in_for(name)))


@pytest.fixture(scope="session")
def any_sandbox(request):
    """The one that `auto` picks."""
    try:
        docker_engine.connect()
    except SandboxError:
        request.getfixturevalue("bubblewrap")
        return "bubblewrap"
    request.getfixturevalue("engine")
    return "docker"


@pytest.fixture
def codeact(cli, any_sandbox):
    cli.environment["CODEACT_SANDBOX"] = any_sandbox
    return cli


@pytest.fixture(scope="session")
def site():
    server = Site()
    yield server
    server.shutdown()
    server.server_close()
