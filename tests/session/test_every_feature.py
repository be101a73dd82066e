"""All features at once, after a lost sandbox, after a resume, under --copy, and in a plan.

Each feature has one function here, named as its folder is, which tries it in all four.
"""

import asyncio
import contextlib
import json
import os
import subprocess
from unittest import mock

import pytest

from codeact_cli.core import events
from codeact_cli.core.questions import Decision, User
from codeact_cli.core.records import Action
from codeact_cli.session.configuring import config_for
from codeact_cli.session.feature_list import FEATURES
from codeact_cli.session.runtime import Runtime
from tests.scripted import bash, py
from tests.web import free_port, get

DONE = '"done"'
MODELS_OWN = ("main", "model")  # the agent and the origin of an action
TRIES = {}


def tried(function):
    TRIES[function.__name__] = function
    return function


@tried
async def dev_container(trial):
    """A build takes too long to repeat here, so this one is refused. It has tests of its own."""
    backend = trial.session.sandbox.backend
    assert ":dev-" not in backend.image
    assert trial.asked.count("dev_container") == (backend.name == "docker")


@tried
async def projects(trial):
    said = await trial.act(bash("echo $VIRTUAL_ENV; test -w $VIRTUAL_ENV && echo writable; true"))
    assert said.startswith("/opt/project/")
    assert ("writable" in said) != trial.plans


@tried
async def commits(trial):
    await trial.act(bash("git commit -qm More --allow-empty"))
    reaches_user = trial.situation not in ("plan", "copy")
    assert trial.git("rev-list", "--count", "HEAD") == ("2" if reaches_user else "1")
    assert ("commits" in trial.asked) != trial.plans


@tried
async def remotes(trial):
    said = await trial.act(bash("git ls-remote origin"))
    assert "not available during a plan" in said if trial.plans else "refs/heads/" in said


@tried
async def branch(trial):
    """It is off here, as it excludes --copy. tests/handing_on/ tries it with the others."""
    assert "Stay on the branch" not in trial.model.everything_told()


@tried
async def ports(trial):
    serve = "python3 -m http.server -b 127.0.0.1 8000 &>/dev/null &"
    wait = "until curl -so /dev/null --noproxy '*' 127.0.0.1:8000; do sleep .1; done"
    await trial.session.execute(Action("bash", f"{serve} {wait}"))
    assert await asyncio.to_thread(get, trial.port, "/AGENTS.md") == b"Be brief."


@tried
async def permissions(trial):
    said = await trial.act(py("print(request_access('file', '.env'), open('.env').read())"))
    assert "NameError" in said if trial.plans else "made-up" in said


@tried
async def services(trial):
    """One takes seconds to start, so this one is refused. They have tests of their own."""
    assert trial.asked.count("services") == (2 if trial.situation == "resume" else 1)
    assert "`--services allow` would" in trial.model.everything_told()


@tried
async def jobs(trial):
    await trial.act(bash("(sleep 0.2; exit 3) & JOB=$!"), bash("wait $JOB"))
    assert "Exit status 3" in trial.outputs[1]
    assert "ended with status 3" in trial.model.everything_told() or trial.plans


@tried
async def diagnostics(trial):
    said = await trial.act(bash("echo 'print(totl)' >edited.py"))
    assert "Read-only" in said if trial.plans else "edited.py:1: Undefined name `totl`" in said


@tried
async def tools(trial):
    said = await trial.act(py("print(double(21))"))
    assert "NameError" in said if trial.plans else said == "42"


@tried
async def sub_agents(trial):
    if trial.plans:
        assert "NameError" in await trial.act(py("agent('Go.')"))
    else:
        of_sub_agent = py("import greeting; final_answer(greeting.WORD * double(1))")
        assert await trial.act(py("print(agent('Go.'))"), of_sub_agent) == "hellohello"


@tried
async def coaching(trial):
    await trial.act(py("print(1)"), task="Add up rows.csv.")
    assert "plum,3" in trial.model.everything_told()


@tried
async def skills(trial):
    assert await trial.act(py("import greeting; print(greeting.WORD)"), task="/greet") == "hello"
    assert "Greet them." in trial.model.everything_told()


@tried
async def instructions(trial):
    await trial.act(bash("ls inner"))
    assert all(text in trial.model.everything_told() for text in ("Be brief.", "Use tabs."))


@tried
async def unused_files(trial):
    assert sum(".claude/agents" in text for text in trial.notices) == 1


@tried
async def plan(trial):
    task = await trial.command("plan")
    trial.model.script += [bash("touch early"), "1. Wait."]
    await trial.session.ask("Go.", **task.options)
    assert "Read-only" in trial.outputs[-1] and "plan" in trial.asked


@tried
async def review(trial):
    await trial.session.execute(Action("bash", "echo pear,4 >>rows.csv"))
    trial.model.script += [bash("touch by-reviewer"), "It is fine.", "It is fine."]
    await trial.command("review")
    told = trial.model.everything_told()
    assert "+pear,4" in told and "Read-only" in told


@tried
async def schema(trial):
    trial.model.script += ["1. Answer."] if trial.plans else []
    trial.model.script += [py("final_answer(7)")]
    result = await trial.session.ask("Go.", plan=trial.plans)
    assert result.answer.value == "done" and "does not match" in trial.model.everything_told()


@tried
async def check(trial):
    await trial.session.execute(Action("bash", "touch broken"))
    trial.model.script += ["1. Mend it."] if trial.plans else []
    trial.model.script += [DONE, bash("rm broken")]
    assert (await trial.session.ask("Go.", plan=trial.plans)).status == "answered"
    assert "The check failed" in trial.model.everything_told()


@tried
async def verify(trial):
    await trial.session.execute(Action("bash", "echo 'def test_it(): 1 / 0' >test_it.py"))
    await trial.command("verify")
    assert trial.verdicts[-1].evidence.broken == ["test_it.py::test_it"]


@tried
async def user_hooks(trial):
    assert "blocked this" in await trial.act(bash("echo forbidden"))


@tried
async def approval(trial):
    assert "The user refused" in await trial.act(bash("echo unwelcome"))


def test_every_feature_is_tried():
    folders = {line.partition(":")[0] for line in FEATURES}
    assert set(TRIES) == folders


@pytest.mark.parametrize("situation", ["loss", "resume", "copy", "plan"])
async def test_every_feature_holds(trial, situation):
    trial.situation, trial.plans = situation, situation == "plan"
    if situation == "resume":
        async with trial.opened():
            await trial.session.execute(Action("python", "import greeting; kept = greeting"))
    async with trial.opened(continue_=situation == "resume", copy=situation == "copy"):
        if situation == "loss":
            await trial.session.execute(Action("python", "import greeting; kept = greeting"))
            trial.session.sandbox.link.abort()
        if situation in ("loss", "resume"):
            assert (await trial.act(py("print(kept.WORD)"))).startswith("hello")
        for each in TRIES.values():
            await each(trial)
            assert not trial.model.script, f"{each.__name__} left replies unused"


class Trial(User):
    """A session with every feature on, and its user, who agrees to all but unwelcome code."""

    types_commands = True

    def __init__(self, codeact, options):
        self.model, self.workspace, self.options = codeact.model, codeact.workspace, options
        self.port = free_port()
        self.asked, self.outputs, self.verdicts, self.notices = [], [], [], []
        self.model.fallback = DONE

    @contextlib.asynccontextmanager
    async def opened(self, **more):
        config = config_for({**self.options, "publish": [f"{self.port}:8000"], **more})
        async with Runtime().open(config, self, self.watch) as self.session:
            yield

    async def act(self, *replies, task="Go."):
        """Return the output of the first reply's code, which runs in the plan if there is one."""
        self.model.script += replies
        self.outputs.clear()
        result = await self.session.ask(task, plan=self.plans)
        assert result.status == "answered", result.reason
        return self.outputs[0]

    async def command(self, name):
        (found,) = [each for each in self.session.feature_commands if each.name == name]
        return await found("")

    def git(self, *arguments):
        return subprocess.check_output(["git", *arguments], cwd=self.workspace, text=True).strip()

    async def ask(self, question):
        self.asked.append(question.kind)
        is_unwelcome = "unwelcome" in question.subject + question.details
        return Decision("no" if is_unwelcome else question.choices[0].name)

    def watch(self, envelope):
        event = envelope.event
        if isinstance(event, events.Observed) and (envelope.agent, event.origin) == MODELS_OWN:
            self.outputs.append(event.observation.output.strip())
        elif isinstance(event, events.Verified):
            self.verdicts.append(event)
        elif isinstance(event, events.Notice):
            self.notices.append(event.text)


@pytest.fixture
def trial(codeact, home, tmp_path):
    blocker = {"command": "! grep -q forbidden || exit 2", "sandbox": True}
    files = {
        codeact.workspace / "AGENTS.md": "Be brief.",
        codeact.workspace / "inner/AGENTS.md": "Use tabs.",
        codeact.workspace / ".devcontainer.json": '{"image": "unwelcome"}',
        codeact.workspace / "compose.yaml": "services: {db: {image: unwelcome}}",
        codeact.workspace / ".claude/agents/helper.md": "Help.",
        codeact.workspace / ".env": "TOKEN=made-up",
        codeact.workspace / "rows.csv": "plum,3\n",
        home / ".agents/skills/greet/SKILL.md": "---\ndescription: Greets.\n---\nGreet them.",
        home / ".agents/skills/greet/greeting.py": "WORD = 'hello'",
        tmp_path / "hooks.json": json.dumps({"hooks": {"PreToolUse": [blocker]}}),
        tmp_path / "tools.py": (
            "from codeact_cli import tool\n@tool\ndef double(n: int) -> int:\n    return 2 * n"
        ),
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    options = {
        "workspace": codeact.workspace,
        "approve": "always",
        "check": "test ! -e broken",
        "coaching": "on",
        "hooks": [tmp_path / "hooks.json"],
        "schema": '{"type": "string"}',
        "tools": [tmp_path / "tools.py"],
    }
    with mock.patch.dict(os.environ, codeact.environment):
        trial = Trial(codeact, options)
        trial.git("init", "-q")
        trial.git("config", "user.name", "A")
        trial.git("config", "user.email", "a@example.com")
        trial.git("add", ".")
        trial.git("commit", "-qm", "First")
        trial.git("clone", "-q", "--bare", ".", tmp_path / "origin.git")
        trial.git("remote", "add", "origin", tmp_path / "origin.git")
        yield trial
