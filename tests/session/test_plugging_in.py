"""A feature is one folder and one line, as docs/development.md says."""

import re
import shutil
from collections import defaultdict
from pathlib import Path

import codeact_cli
from codeact_cli.core.bus import for_user
from codeact_cli.core.errors import SandboxError
from codeact_cli.core.events import Notice, Printed
from codeact_cli.core.home import data_folder
from codeact_cli.core.questions import Decision, User
from codeact_cli.core.records import Action
from codeact_cli.session.command import Table
from codeact_cli.session.configuring import config_for
from codeact_cli.session.feature import Feature
from codeact_cli.session.feature_list import FEATURES
from codeact_cli.session.runtime import Runtime
from tests.scripted import bash, py

PACKAGE = Path(codeact_cli.__file__).parent
FOLDERS = {path.parent.name for path in PACKAGE.glob("features/*/feature.py")}


def test_each_folder_has_its_line():
    assert sorted(line.partition(":")[0] for line in FEATURES) == sorted(FOLDERS)


def test_the_rest_runs_without_their_folders_and_lines(codeact, tmp_path):
    package = tmp_path / "without/codeact_cli"
    shutil.copytree(PACKAGE, package)
    (package.parent / "sandbox-image").symlink_to(PACKAGE.parent / "sandbox-image")
    listing = package / "session/feature_list.py"
    for folder in FOLDERS:
        shutil.rmtree(package / "features" / folder)
        listing.write_text(re.sub(rf'.*"{folder}:\w+",\n', "", listing.read_text()))
    codeact.environment["PYTHONPATH"] = str(package.parent)
    done = codeact.run(py("open('made', 'w').close(); final_answer('llm' in dir())"))
    assert (done.stdout, (codeact.workspace / "made").exists()) == ("false\n", True)
    assert codeact("undo").returncode == 0 and not (codeact.workspace / "made").exists()


async def test_the_manuals_example_works(options, model, add_feature):
    page = (PACKAGE.parent / "docs/development.md").read_text()
    (source,) = [
        code for code in re.findall(r"(?s)```python\n(.*?)```", page) if "Handbook" in code
    ]
    exec(source, example := {})
    add_feature(example["Handbook"])
    (folder := data_folder() / "handbook").mkdir(parents=True)
    (folder / "style.md").write_text("Use tabs.\n")

    class Refusing(User):
        async def ask(self, question):
            return Decision("no")

    model.script += [bash("cat /handbook/style.md"), bash("ls /handbook/private"), "ok"]
    async with Runtime().open(config_for(options), Refusing(), lambda _: None) as session:
        await session.ask("go")
        (search,) = [each for each in session.feature_commands if each.name == "handbook"]
        assert await search("tabs") == Table([("style.md", "Use tabs.")])
    told = model.everything_told()
    assert all(text in told for text in ("handbook is in", "Use tabs.", "keeps that part"))


async def test_a_feature_that_cannot_set_a_sandbox_up_costs_only_a_warning(options, add_feature):
    class Clumsy(Feature):
        async def on_sandbox(self, sandbox):
            raise SandboxError("It has no room.")

    add_feature(Clumsy)
    seen = []
    async with Runtime().open(config_for(options), User(), for_user(seen.append)) as session:
        await session.execute(Action("bash", "echo hi"))
    assert Notice("Clumsy could not set the sandbox up. It has no room.", "warning") in seen
    assert Printed("hi\n") in seen


def test_no_two_files_of_the_host_share_a_name():
    """That is, unless each lies in its own feature or front end."""
    places = defaultdict(list)
    for path in PACKAGE.rglob("[!_]*.py"):
        top = path.relative_to(PACKAGE).parts[0]
        if top != "guest" and path.name != "feature.py":  # Each of those holds a `Feature`.
            places[path.name].append(top)
    own = {"features", "cli", "terminal", "acp", "serve"}
    shared = {name: tops for name, tops in places.items() if len(tops) > 1}
    assert [(name, tops) for name, tops in shared.items() if set(tops) - own] == []
