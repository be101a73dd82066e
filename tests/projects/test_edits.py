"""What is edited by hand among the installed packages does not outlast the undo of its turn."""

import os
from unittest import mock

import pytest

from codeact_cli.core.questions import User
from codeact_cli.core.records import Action
from codeact_cli.session.configuring import config_for
from codeact_cli.session.runtime import Runtime
from tests import prefetch
from tests.projects.registry import wheel

IN_PACKAGES = "cd $VIRTUAL_ENV/lib/*/site-packages"


def test_installs_last_and_edits_do_not(project, registry):
    for name in ("plum", "pear"):
        registry.add_wheel(name)
    project.write({"requirements.txt": "plum", "fig-1.0-py3-none-any.whl": wheel("fig")})
    project.launch("pip install -q pear ./fig*.whl; plum", flags=["--installs", "allow"])
    edit = f"{IN_PACKAGES}; echo 'print(0)' | tee -a pear.py > added.py"
    assert project.launch(f"pear; fig; {edit}") == ["pear 1.0\nfig 1.0"]
    assert project.notices == ""

    assert project.codeact("undo").returncode == 0
    registry.seen.clear()
    seen = project.launch(f"plum; pear; {IN_PACKAGES}; test -e added.py || echo gone")
    assert seen == ["plum 1.0\npear 1.0\ngone"]
    assert [path for path in registry.seen if "fig" in path or "/files/" in path] == []
    assert "fig==1.0 came from no index" in project.notices


@pytest.mark.timeout(600)
async def test_an_undo_takes_edits_from_the_running_session(project, registry):
    registry.add_wheel("plum")
    prefetch.tools_of("npm")
    registry.add_module("pear")
    project.write({"requirements.txt": "plum", "package.json": '{"dependencies": {"pear": "1"}}'})
    edit = """import plum
open(plum.__file__, "w").write("ID = 'edited'")
open("node_modules/pear/index.js", "w").write("module.exports = 'edited'")
import importlib; importlib.reload(plum)"""
    show = """python -c 'import plum; print(plum.ID)'; node -p "require('pear')" """
    with mock.patch.dict(os.environ, project.codeact.environment):
        config = config_for({"workspace": project.root})
        async with Runtime().open(config, User(), lambda _: None) as session:
            await session.execute(Action("python", "kept = 7"))
            await session.execute(Action("python", edit))
            assert (await session.check(show)).observation.output.split() == ["edited"] * 2
            await session.undo()
            assert (await session.check(show)).observation.output == "plum 1.0\npear 1.0.0\n"
            project.model.script += ["```python\nimport plum; final_answer([kept, plum.ID])\n```"]
            assert (await session.ask("show")).answer.value == [7, "plum 1.0"]
