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
from tests.harness import COMMAND, Codeact
from tests.scripted import ScriptedModel
from tests.sharing import shared_container, warm_command
from tests.web import Site

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# A test that asks for one of these is about the engine, or about preparing a project.
_WHOLE_FIXTURES = {"engine", "registry"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _WHOLE_FIXTURES.intersection(item.fixturenames):
            item.add_marker("whole")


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


@pytest.fixture(scope="session")
def container(request, tmp_path_factory):
    """The folder of this worker's shared container, or None where there can be none."""
    try:
        can_share = shared_container.can_share(docker_engine.connect())
    except SandboxError:
        can_share = False
    if not can_share:
        yield None
        return
    folder = tmp_path_factory.getbasetemp()
    with shared_container.running(request.getfixturevalue("engine"), folder):
        yield folder


@pytest.fixture(scope="session")
def warm(container, tmp_path_factory):
    """A program that does what `codeact` does, in less time and in the shared container."""
    with warm_command.serving(tmp_path_factory.getbasetemp(), borrows=bool(container)) as command:
        yield command


@pytest.fixture
def cli(request, tmp_path, model):
    """The command, for what it does before it needs a sandbox."""
    is_whole = request.node.get_closest_marker("whole")
    return Codeact(tmp_path, model, COMMAND if is_whole else request.getfixturevalue("warm"))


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
