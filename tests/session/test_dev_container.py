"""A project's dev container, built by the real engine from images that are already here."""

import contextlib
import io
import json
import os
import re
import tarfile

import docker.errors
import pytest

from codeact_cli.config.sections import WorkspaceConfig
from codeact_cli.core.bus import for_user
from codeact_cli.core.errors import UsageError
from codeact_cli.core.events import Notice, Printed
from codeact_cli.core.questions import Decision, User
from codeact_cli.core.records import Action
from codeact_cli.features.dev_container.definition import read_definition
from codeact_cli.sandbox.image_sources import default_tag
from codeact_cli.session.configuring import config_for
from codeact_cli.session.runtime import Runtime
from tests.acp.editor import Editor
from tests.harness import eventually
from tests.scripted import bash
from tests.terminal.conftest import Terminal

JSON = ".devcontainer/devcontainer.json"
SMALL = f"codeact-test-small:{os.getpid()}"
MARKED = {"image": SMALL, "containerEnv": {"MARK": "dev"}}
WITHOUT_PYTHON = "RUN rm /usr/bin/python3"
PACK = """
cd /usr/bin
programs=$(realpath -s bash sh dash cat env find grep ln ls mkdir mv rm touch python3 python3.??)
libraries=$(ldd $programs /usr/lib/python3.*/lib-dynload/* | grep -o '/[^ ]* (' | tr -d '(')
copies=$(for each in $(sort -u <<<"$libraries"); do realpath $each
  echo $(realpath ${each%/*})/${each##*/}; done | sort -u)
tar -cf /small.tar --exclude='config-3*' --exclude=test --ignore-failed-read /bin /lib /lib64 \\
  /etc/passwd $programs $copies /usr/lib/python3.* --no-recursion /tmp /var/tmp
"""


def write(workspace, settings, **beside):
    (workspace / ".devcontainer").mkdir(exist_ok=True)
    (workspace / JSON).write_text(settings if isinstance(settings, str) else json.dumps(settings))
    for name, text in beside.items():
        (workspace / ".devcontainer" / name).write_text(text)


class Launcher(User):
    """Opens sessions, answers as it is told to, and keeps what the last of them showed."""

    def __init__(self, options, engine):
        self.options, self.engine, self.workspace = options, engine, options["workspace"]
        self.tags = set()
        self.while_asked = lambda: None

    async def __call__(self, answer=None, code="echo ${MARK:-default}", **more):
        self.answer, self.asked, seen = answer, [], []
        config = config_for({**self.options, **more})
        try:
            async with Runtime().open(config, self, for_user(seen.append)) as session:
                await session.execute(Action("bash", code))
        finally:
            self.notices = "\n".join(each.text for each in seen if isinstance(each, Notice))
            self.note_images(self.notices)
        return "".join(each.text for each in seen if isinstance(each, Printed)).strip()

    async def ask(self, question):
        self.asked.append(question.details)
        self.while_asked()
        return Decision(self.answer)

    def note_images(self, text):
        self.tags.update(re.findall(r"codeact-sandbox:dev-\w+", text))

    def remove_images(self):
        for tag in self.tags:
            if self.engine.api.images(tag):
                self.engine.api.remove_image(tag, force=True)


@pytest.fixture(scope="module")
def small_image(engine):
    """Python and a few commands of the default image, on which each step would take long."""
    container = engine.containers.run(
        default_tag(), ["bash", "-c", PACK], network_mode="none", detach=True
    )
    container.wait()
    with tarfile.open(fileobj=io.BytesIO(b"".join(container.get_archive("/small.tar")[0]))) as tar:
        engine.api.import_image_from_data(tar.extractfile("small.tar").read(), *SMALL.split(":"))
    container.remove()
    yield
    own = engine.api.inspect_image(SMALL)["Id"]
    for image in engine.api.images(quiet=True, filters={"dangling": True}):  # of failed builds
        with contextlib.suppress(docker.errors.NotFound):  # It may be another test's, and gone.
            if own in (step["Id"] for step in engine.api.history(image)):
                engine.api.remove_image(image)
    engine.api.remove_image(SMALL)


@pytest.fixture
def launch(options, engine, small_image):
    launcher = Launcher(options, engine)
    yield launcher
    launcher.remove_images()


async def test_it_is_built_without_what_reaches_the_host(launch, tmp_path, monkeypatch):
    workspace, outside = launch.workspace, tmp_path / "outside"
    outside.write_text("*\n")
    monkeypatch.setenv("MADE_UP", "made-up-secret")
    monkeypatch.setenv("PIP_INDEX_URL", "http://me:made-up-secret@127.0.0.1/simple")
    for name in (".env", "app/.env", "app/kept", ".git/config"):
        (workspace / name).parent.mkdir(exist_ok=True)
        (workspace / name).write_text("" if name == "app/kept" else "# KEY=made-up-secret\n")
    (workspace / "app/.dockerignore").symlink_to(outside)
    (workspace / "app/link").symlink_to(outside)
    build = {"dockerfile": "Dockerfile", "context": "../app", "target": "first"}
    settings = {
        "build": {**build, "args": {"WORD": "${localEnv:MADE_UP:plain}"}, "options": ["-q"]},
        "containerEnv": {"MARK": 'a "b" $c \\', "TAKEN": "${localEnv:MADE_UP}"},
        "remoteEnv": {"LONGER": "${containerEnv:MARK}!${containerEnv:NONE:d}", "UNSET": None},
        "postCreateCommand": {"last": "mkdir node_modules; echo 3 >>/order; touch node_modules/x"},
        "updateContentCommand": ["sh", "-c", "echo 2 >>/order; (env; grep -r . .) >/seen"],
        "onCreateCommand": "echo 1 >>/order",
        "initializeCommand": f"touch {tmp_path}/ran",
        "mounts": [f"source={tmp_path},target=/host,type=bind"],
    }
    dockerfile = (
        f"FROM {SMALL} AS first\nARG WORD\nCOPY . /$WORD\nUSER nobody\nFROM first\nRUN false\n"
    )
    write(workspace, f"// A comment.\n{json.dumps(settings)}", Dockerfile=dockerfile)
    code = """echo $(cat /order) $(ls -A /plain node_modules/) "$LONGER" "[$TAKEN]"
        grep -c made-up-secret /seen; cat /plain/link; ls /host"""
    lines = (await launch("yes", code)).splitlines()
    assert lines[:2] == ['1 2 3 /plain: kept link node_modules/: x a "b" $c \\!d []', "0"]
    assert ["No such file" in line for line in lines[2:]] == [True, True]
    assert not (tmp_path / "ran").exists()
    assert dockerfile.strip() in launch.asked[0] and "echo 1 >>/order" in launch.asked[0]
    assert "build.options, initializeCommand, mounts" in launch.notices
    assert "${localEnv}" in launch.notices


async def test_a_yes_is_to_the_content_and_never_to_a_later_build(launch):
    settings = {"image": SMALL, "postCreateCommand": "sh ./prepare.sh"}
    write(launch.workspace, settings)
    (script := launch.workspace / "prepare.sh").write_text("echo first >/made")
    code = "cat /made || true"
    assert await launch("yes", code) == "first"
    assert await launch("always", code) == "first"
    assert launch.asked and "Building" not in launch.notices
    assert await launch(None, code) == "first" and not launch.asked

    script.write_text("echo second >/made")
    assert "No such file" in await launch("no", code)
    assert "Changed since you agreed: prepare.sh" in launch.asked[0]

    script.write_text("echo first >/made")
    launch.remove_images()
    assert "No such file" in await launch("no", code)
    assert launch.asked and "Building" not in launch.notices


async def test_what_changes_while_the_user_reads_is_not_built(launch):
    write(launch.workspace, MARKED)
    launch.while_asked = lambda: write(launch.workspace, {**MARKED, "onCreateCommand": "true"})
    assert await launch("yes") == "default"
    assert "changed before it was built" in launch.notices


async def test_a_resumed_session_keeps_its_image_and_builds_nothing_unasked(launch):
    write(launch.workspace, {**MARKED, "onCreateCommand": "mkdir .venv; touch .venv/made"})
    code = "echo ${MARK:-default} $(ls .venv/made 2>/dev/null)"
    assert await launch("always", code) == "dev .venv/made"
    write(launch.workspace, {**MARKED, "containerEnv": {"MARK": "edited"}})
    assert await launch(None, code, continue_=True, dev_container="allow") == "dev .venv/made"
    assert not launch.asked and "Building" not in launch.notices

    launch.remove_images()
    assert await launch("no", continue_=True) == "default"
    assert "no longer cached" in launch.notices and "Building" not in launch.notices
    assert await launch("yes", continue_=True) == "edited"


async def test_a_session_that_began_without_it_stays_so(launch):
    assert await launch() == "default"
    write(launch.workspace, MARKED)
    assert await launch(continue_=True, dev_container="allow") == "default"


@pytest.mark.parametrize("given", [{"image": SMALL}, {"dev_container": "never"}])
async def test_the_users_options_win(launch, given):
    write(launch.workspace, MARKED)
    assert await launch(**given) == "default"
    assert not launch.asked and "dev container" not in launch.notices


async def test_another_back_end_says_that_it_cannot(launch, bubblewrap):
    write(launch.workspace, MARKED)
    assert await launch(sandbox="bubblewrap") == "default"
    assert not launch.asked and "--sandbox bubblewrap cannot build one" in launch.notices


async def test_an_image_without_python_gets_it(launch):
    """A script stands in for apt-get, so that nothing is fetched."""
    apt = '#!/bin/sh\ncase "$*" in install*python3*) ln -s /usr/bin/python3.?? /bin/python3; esac\n'
    copy = "COPY apt /usr/bin/apt-get"
    dockerfile = f"FROM {SMALL}\n{copy}\n{WITHOUT_PYTHON}\nENV MARK=dev"
    write(launch.workspace, {"build": {"dockerfile": "Dockerfile"}}, Dockerfile=dockerfile, apt=apt)
    (launch.workspace / ".devcontainer/apt").chmod(0o755)
    assert await launch("yes") == "dev"


async def test_an_image_that_cannot_get_python_gives_way_to_the_default(launch):
    dockerfile = f"FROM {SMALL}\n{WITHOUT_PYTHON}\nENV MARK=dev"
    write(launch.workspace, {"build": {"dockerfile": "Dockerfile"}}, Dockerfile=dockerfile)
    assert await launch("yes") == "default"
    assert "is not used" in launch.notices and "lacks bash or Python 3.9" in launch.notices


def test_with_nobody_to_ask_it_takes_the_option(launch, codeact):
    write(launch.workspace, MARKED)
    look = bash("echo mark=${MARK:-default}")
    assert codeact.run(look, "ok").stderr.count("--dev-container allow") == 1
    assert "mark=default" in codeact.model.everything_told()
    launch.note_images(codeact.run(look, "ok", flags=["--dev-container", "allow"]).stderr)
    assert "mark=dev" in codeact.model.everything_told()


@pytest.mark.parametrize("kind", ["xterm", "dumb"])
def test_the_repl_shows_it_whole_and_asks_at_its_start(launch, codeact, kind):
    write(launch.workspace, f"/* shown\rtoo \x1b[8m */\n{json.dumps(MARKED)}")
    terminal = Terminal(codeact, TERM=kind)
    with contextlib.closing(terminal.process):
        terminal.shows("Use this dev container? [y]es, [a]lways allow, [n]o:")
        assert "shown␍too ␛[8m" in terminal.text
        terminal.enter("what", then="not one of the answers")
        terminal.shows("[n]o:", times=2)
        terminal.enter("y", then="Building")
        launch.note_images(terminal.text)
        if kind == "xterm":
            terminal.shows("context")
            eventually(lambda: "Successfully" not in terminal.text)
        terminal.enter("!echo mark=$MARK", then="mark=dev")


async def test_an_editor_is_shown_it_with_the_question(launch, codeact):
    write(launch.workspace, MARKED)
    async with Editor(codeact).running() as editor:
        editor.choices += ["yes"]
        session = await editor.open()
        (question,) = await editor.until(editor.questions)
        await editor.prompt(session, bash("echo mark=$MARK"), "ok")
    launch.note_images(editor.text().replace("\\", ""))
    assert json.dumps(MARKED) in question["toolCall"]["content"][0]["content"]["text"]
    assert "mark=dev" in codeact.model.everything_told()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("{", "not valid JSON"),
        ('{"image": "\\ud800"}', "not valid JSON"),
        ("[]", "JSON object"),
        (" " * 70_000, "too long"),
        ({"dockerComposeFile": "compose.yml"}, "Compose is not supported"),
        ({"image": "a\nRUN b"}, 'needs an "image"'),
        ({"build": "here"}, '"build" must be an object'),
        ({"build": {"dockerfile": "missing"}}, "cannot be read"),
        ({"build": {"dockerfile": "../.env"}}, "it is hidden"),
        ({"build": {"dockerfile": "out/Dockerfile"}}, "leads out"),
        ({"build": {"dockerfile": "Dockerfile", "context": "out"}}, "leads out"),
        ({"build": {"dockerfile": "Dockerfile", "context": "../.git"}}, "leads out"),
        ({"image": "a", "containerEnv": {"A": "b\nRUN c"}}, "one line of text"),
        ({"image": "a", "onCreateCommand": [1]}, '"onCreateCommand" must be'),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_definition_that_cannot_be_used_is_explained(tmp_path, settings, words):
    (workspace := tmp_path / "work").mkdir()
    write(workspace, settings, Dockerfile="FROM a")
    (workspace / ".env").write_text("KEY=made-up\n")
    (workspace / ".devcontainer/out").symlink_to(tmp_path)
    with pytest.raises(UsageError, match=words):
        read_definition(WorkspaceConfig(workspace=workspace), JSON)
