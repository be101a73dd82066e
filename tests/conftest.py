import contextlib
import functools
import gc
import os

import hypothesis
import pytest

from codeact_cli.core.errors import SandboxError
from codeact_cli.sandbox.backends.bubblewrap.cached_python import ensure_environment
from codeact_cli.sandbox.backends.bubblewrap.jail import check_usable
from codeact_cli.sandbox.backends.docker import engine as docker_engine
from codeact_cli.sandbox.backends.docker.image_cache import Images
from tests import prefetch
from tests.cloud.stand_ins import stand_in_for
from tests.harness import COMMAND, Codeact
from tests.scripted import ScriptedModel
from tests.sharing import shared_container, warm_command
from tests.web import Site

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# `make quick` leaves out the tests in these places, and those marked `slow` or `whole`.
_SLOW = (
    "acp/test_permissions.py",
    "acp/test_sessions.py",
    "acp/test_turns.py",
    "agent/test_compaction.py",
    "agent/test_patch_forms.py",
    "agent/test_replies.py",
    "cli/test_doctor.py",
    "cloud/",
    "coaching/",
    "evals/",
    "export/",
    "git/",
    "handing_on/",
    "harbor/",
    "model/test_embedded.py",
    "model/test_wires.py",
    "network/test_gateway.py",
    "private_copy/test_in_a_sandbox.py",
    "private_copy/test_nothing_is_lost.py",
    "sandbox/test_caseless.py",
    "sandbox/test_contract.py",
    "sandbox/test_cut_output.py",
    "sandbox/test_data.py",
    "sandbox/test_git.py",
    "sandbox/test_open_files.py",
    "sandbox/test_place.py",
    "sandbox/test_state.py",
    "sandbox/test_survival.py",
    "serve/",
    "session/test_api.py",
    "session/test_hooks.py",
    "session/test_host_code.py",
    "store/test_commits.py",
    "store/test_migrations.py",
    "store/test_outcomes.py",
    "store/test_patches.py",
    "store/test_rewind.py",
    "store/test_sessions.py",
    "store/test_undo_commands.py",
    "tools/",
)
_SLOW_FIXTURES = {"bubblewrap", "registry", "terminal"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "engine" in item.fixturenames:
            item.add_marker("whole")
        is_in_a_slow_place = item.nodeid.removeprefix("tests/").startswith(_SLOW)
        if is_in_a_slow_place or _SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all that the tests have imported


def skip_unless_in_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def engine():
    try:
        client = docker_engine.connect()
    except SandboxError as error:
        skip_unless_in_ci(str(error))
    Images(client, lambda _: None).ensure(None)
    prefetch.data_packages()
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
def codeact(request, cli, any_sandbox):
    """Sessions that open in the test's own process borrow the shared container too."""
    cli.environment["CODEACT_SANDBOX"] = any_sandbox
    folder = None if cli.command == COMMAND else request.getfixturevalue("container")
    with shared_container.borrowing(folder) if folder else contextlib.nullcontext():
        yield cli


@pytest.fixture(scope="session")
def site():
    server = Site()
    yield server
    server.shutdown()
    server.server_close()
