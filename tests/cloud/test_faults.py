"""Delay, broken streams, expiry and quotas."""

import asyncio
import contextlib
import os

import pytest

from codeact_cli.core.errors import SandboxError
from codeact_cli.core.records import Action
from codeact_cli.sandbox.backends.cloud.service import CloudBackend
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.variable_store import FOR_REPL, VariableStore
from codeact_cli.workspace.objects import Objects
from tests.cloud.conftest import only
from tests.sandbox.conftest import open_box


@pytest.fixture
def opened(service, tmp_path, tmp_path_factory):
    """Opens a sandbox in which `x` is 700, and is saved."""

    @contextlib.asynccontextmanager
    async def open_saved(**options):
        options |= {"sandbox": service.name, "accept_open_network": True}
        async with open_box(tmp_path, **options) as box:
            interpreter = Interpreter(box.sandbox, box.config.sandbox)
            store = VariableStore(interpreter, Objects(tmp_path_factory.mktemp("kept")), FOR_REPL)
            box.run = lambda language, code, **more: interpreter.run(Action(language, code), **more)
            await box.prints("x = 700")
            await store.save()
            yield box

    return open_saved


async def until(condition):
    while not condition():
        await asyncio.sleep(0.02)


async def test_a_step_takes_one_request_and_one_that_writes_takes_two(opened, service, monkeypatch):
    monkeypatch.setattr(CloudBackend, "heartbeat_timeout", 600)
    async with opened() as box:
        service.delay = 0.05
        for code, most in [("print(1)", 1), ("for n in range(50): open(str(n), 'w')", 2)]:
            await asyncio.sleep(0.2)  # for what is left of the last one
            service.requests.clear()
            await box.prints(code)
            assert service.requests == ["write"] * most
        service.delay = 0
        assert len(os.listdir(box.workspace)) == 50


async def test_output_may_be_split_anywhere(opened, service):
    async with opened() as box:
        service.piece = 3
        assert await box.prints("open('f', 'wb').write(bytes(range(256))); print('é')") == "é"
        assert (box.workspace / "f").read_bytes() == bytes(range(256))


async def test_one_that_expires_between_turns_is_replaced_on_the_way(opened, service):
    async with opened() as box:
        await asyncio.to_thread(service.expire)
        await until(lambda: box.sandbox.link.ended)
        assert (await box.prints("print(x)")).startswith("700\n")


async def test_one_that_expires_in_an_action_is_replaced_with_its_files(opened, service):
    async with opened() as box:
        await box.prints("echo kept > f", "bash")
        seen = await box.bash("echo now; sleep 60", on_output=lambda _: service.expire())
        assert (seen.status, "was lost during this action" in seen.output) == ("killed", True)
        assert await box.prints("x, open('f').read()") == "(700, 'kept\\n')"


@only("e2b")
async def test_an_action_that_may_count_on_lost_work_does_not_run(opened, service):
    async with opened() as box:
        await box.prints("mkdir sub; cd sub", "bash")
        await asyncio.to_thread(service.expire)
        await until(lambda: box.sandbox.link.ended)
        await box.sandbox.revive()  # as a sub-agent would
        assert (await box.bash("touch ran")).status == "killed"
        assert (await box.prints("x"), os.listdir(box.workspace)) == ("700", ["sub"])


async def test_a_dropped_stream_is_taken_up_again_or_replaced(opened, service):
    async with opened() as box:
        seen = await box.bash("echo now; sleep 1", on_output=lambda _: service.drop_connections())
        assert seen.status == ("ok" if service.name == "modal" else "killed")
        assert (await box.prints("x"), len(service.machines)) == ("700", 1)


@only("blaxel")
async def test_output_that_goes_missing_is_noticed(opened, service):
    async with opened() as box:
        service.loses_output = True
        assert (await box.bash("echo one; sleep .2; echo two")).status == "killed"
        assert await box.prints("x") == "700"


async def test_a_lifetime_is_renewed(opened, service, monkeypatch):
    monkeypatch.setattr("codeact_cli.sandbox.backends.cloud.service.RENEW_EVERY", 0.1)
    async with opened() as box:
        (machine,) = service.machines.values()
        first = service.end_of(machine)
        await until(lambda: service.end_of(machine) > first + 0.9)
        assert service.end_of(machine) < service.now() + 302
        assert (await box.prints("x"), box.sandbox.losses) == ("700", 0)


async def test_a_full_quota_is_named_and_a_later_try_succeeds(opened, service, monkeypatch):
    monkeypatch.setattr("codeact_cli.sandbox.backends.cloud.service._GRACE_WHEN_FULL", 0)
    async with opened() as box:
        service.quota = 0
        await asyncio.to_thread(service.expire)
        with pytest.raises(SandboxError, match="raise your account's quota"):
            await box.py("x")
        service.quota = 1
        assert (await box.prints("print(x)")).startswith("700\n")


async def test_one_that_is_given_up_as_it_starts_is_removed(service, tmp_path):
    opening = open_box(tmp_path, sandbox=service.name, accept_open_network=True)
    starting = asyncio.create_task(opening.__aenter__())
    service.delay = 0.2
    await until(lambda: service.machines)
    starting.cancel()
    await asyncio.wait([starting])
    assert (service.most_at_once, service.machines) == (1, {})


async def test_the_service_is_asked_for_the_network_that_was_chosen(opened, service):
    async with opened(), opened(network="full"):
        assert [each.has_network for each in service.machines.values()] == [False, True]
