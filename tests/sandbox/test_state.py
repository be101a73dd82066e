"""Saved variables: what they cost to store, and that no mishap replaces them with nothing."""

import asyncio
import os

import pytest

from codeact_cli.core.errors import SandboxError
from codeact_cli.core.records import Action
from codeact_cli.sandbox.interpreter import Interpreter
from codeact_cli.sandbox.variable_store import FOR_REPL, VariableStore
from codeact_cli.workspace.objects import Objects
from tests.sandbox.conftest import open_box


@pytest.fixture
async def kept(any_sandbox, tmp_path_factory):
    async with open_box(tmp_path_factory.mktemp("work"), has_data=True, sandbox=any_sandbox) as box:
        interpreter = Interpreter(box.sandbox, box.config.sandbox)
        box.objects = Objects(tmp_path_factory.mktemp("objects"))
        box.store = VariableStore(interpreter, box.objects, FOR_REPL)
        box.run = lambda language, code: interpreter.run(Action(language, code))
        yield box


def stored_size(box):
    return sum(path.stat().st_size for path in box.objects.folder.iterdir())


async def test_a_small_change_to_a_large_variable_stores_little(kept):
    await kept.prints("import numpy as np; data = {'log': [], 'a': np.random.rand(10**6)}")
    first, size = await kept.store.save(), stored_size(kept)
    await kept.prints("data['log'].append('shifts the rest'); data['a'][500_000] = 7")
    second = await kept.store.save()
    assert stored_size(kept) - size < 600_000
    for state, expected in [(first, "False"), (second, "True")]:
        assert await kept.store.restore(state) == {}
        assert await kept.prints("print(data['a'][500_000] == 7)") == expected


async def test_thousands_of_linked_variables_come_back_linked(kept):
    await kept.prints("small = 41; s = []; globals().update({f'v{i}': [s] for i in range(5000)})")
    state = await kept.store.save()
    await kept.store.restore(None)
    assert await kept.store.restore(state) == {}
    assert await kept.prints("small, v7[0] is v4999[0]") == "(41, True)"


async def test_a_lost_sandbox_comes_back_with_what_was_saved(kept):
    await kept.prints("import os; x = 700; os.environ['MODE'] = 'saved'")
    await kept.store.save()
    kept.sandbox.link.abort()
    await asyncio.sleep(0.1)
    assert "last turn that saved them" in (await kept.py("1")).output
    assert await kept.prints("x, os.environ['MODE']") == "(700, 'saved')"


async def test_a_save_that_meets_a_dead_python_does_not_store_an_empty_state(kept):
    await kept.prints("x = 700")
    await kept.store.save()
    await kept.bash("sleep 0.2; pkill -9 codeact-worker; sleep 0.2")
    with pytest.raises(SandboxError, match="Python had died"):
        await kept.store.save()
    assert kept.objects.read_json(await kept.store.save())["groups"][0]["names"] == ["x"]


async def test_what_a_failed_restore_left_out_stays_in_later_states(kept):
    await kept.prints("x, y = 1, 2")
    state = await kept.store.save()
    await kept.store.restore(None)
    obstacle = f"{kept.sandbox.backend.folders.scratch}/variables"
    await kept.prints(f"mkdir {obstacle}", "bash")
    with pytest.raises(SandboxError, match="Is a directory"):
        await kept.store.restore(state)
    await kept.prints(f"import os; os.rmdir({obstacle!r}); y = 3")
    await kept.store.restore(await kept.store.save())
    assert await kept.prints("x, y") == "(1, 3)"


async def test_a_variable_with_a_missing_chunk_is_named_and_the_rest_come_back(kept):
    await kept.prints("import os; large, small = os.urandom(10**6), 1")
    state = await kept.store.save()
    await kept.store.restore(None)
    os.remove(kept.objects.path(kept.objects.read_json(state)["groups"][-1]["chunks"][1]))
    assert list(await kept.store.restore(state)) == ["large"]
    assert await kept.prints("small") == "1"
