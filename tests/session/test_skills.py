import re

import pytest

from codeact_cli.core.questions import User
from codeact_cli.session.configuring import config_for
from codeact_cli.session.runtime import Runtime
from tests.harness import of_type
from tests.scripted import bash, py
from tests.workspace.test_skills import write_skill

IN_HOME = "/var/tmp/codeact/home/.claude/skills"


def outputs(events):
    return [event["output"].strip() for event in of_type(events, "observation")]


def test_without_skills_the_first_prompt_is_short(codeact, home):
    (codeact.workspace / ".env").touch()
    (codeact.workspace / ".git").mkdir()
    (codeact.workspace / "tests").mkdir()
    for number in range(60):
        (codeact.workspace / f"a_module_with_a_long_name_{number}.py").touch()
    assert codeact.run("done").returncode == 0
    assert len(prompt := codeact.model.everything_told()) < 4000
    assert "Files: tests/, a_module" in prompt and "SKILL.md" not in prompt


def test_the_prompt_has_descriptions_and_the_sandbox_has_the_rest(codeact, home):
    write_skill(codeact.workspace / ".agents/skills/ours", "description: Of the project.", "OURS")
    write_skill(codeact.workspace / ".agents/skills/broken", "name: broken")
    own = write_skill(home / ".claude/skills/own", "description: Of the user.", "OWN")
    (home / "private").write_text("SECRET")
    (own / "link").symlink_to(home / "private")
    (own / ".env").write_text("SECRET")
    (own / ".codeactignore").write_text("keys/")
    (own / "keys").mkdir()
    (own / "keys/one").write_text("SECRET")
    (own / "run.sh").write_text("echo ran")
    (own / "run.sh").chmod(0o755)

    def read_both(_):
        return bash(
            "tail -qn1 " + " ".join(re.findall(r"/\S+SKILL.md", codeact.model.everything_told()))
        )

    use = "cd ~/.claude/skills/own; ./run.sh; grep -Rs SECRET .; echo changed >SKILL.md"
    events = codeact.events(read_both, bash(use), "done")
    prompt = codeact.model.everything_told(0)
    assert "Of the project." in prompt and "Of the user." in prompt
    assert "OURS" not in prompt and "OWN" not in prompt
    assert outputs(events) == ["OURS\nOWN", "ran"]
    assert "OWN" in (own / "SKILL.md").read_text()
    assert sum("broken is skipped" in each["text"] for each in of_type(events, "notice")) == 1


def test_a_task_invokes_a_skill_with_its_arguments(codeact, home):
    front = "description: Ships.\nargument-hint: [what] [where]\ndisable-model-invocation: true"
    body = "Ship $0 to $1 ($ARGUMENTS), by ${CLAUDE_SKILL_DIR}/go. State: !`git status`"
    write_skill(home / ".claude/skills/ship", front, body)
    codeact.run("done", task='/ship "the $1 app" prod')
    told = codeact.model.last_told()
    assert f'Ship the $1 app to prod ("the $1 app" prod), by {IN_HOME}/ship/go.' in told
    assert "run those first" in told
    assert "Ships." not in codeact.model.everything_told()

    codeact.run("done", task="/etc is what?")
    assert codeact.model.last_told() == "/etc is what?"


@pytest.mark.parametrize("sandbox", ["auto", "bubblewrap", "host"])
def test_a_skills_python_is_imported_and_survives_a_resume(codeact, bubblewrap, home, sandbox):
    shapes = "from units import UNIT\nclass Square:\n    side = 3 * UNIT"
    write_skill(home / ".claude/skills/a", units="UNIT = 1", json="1 / 0", mine="WHOSE = 'skill'")
    write_skill(home / ".claude/skills/b", shapes=shapes, units="UNIT = 10")
    (codeact.workspace / "mine.py").write_text("WHOSE = 'project'")
    flags = ["--sandbox", sandbox]
    events = codeact.events(
        py("import json, mine; print(mine.WHOSE)"),
        py("# .claude/skills/b/SKILL.md\nfrom shapes import Square; kept = Square()"),
        "done",
        flags=flags,
    )
    assert outputs(events) == ["project", ""]
    assert outputs(codeact.events(py("kept.side"), "done", flags=[*flags, "-c"])) == ["30"]


def test_the_scripts_of_two_skills_are_one_package(codeact, home):
    write_skill(codeact.workspace / ".agents/skills/a", one="N = 1")
    write_skill(home / ".claude/skills/b", __init__="", two="N = 2")
    (home / ".claude/skills/b/agents").mkdir()
    both = py("from scripts import one, two; one.N + two.N")
    total, missing = outputs(codeact.events(both, py("import agents"), "done"))
    assert total == "3" and "No module named 'agents'" in missing


def test_a_plan_can_read_a_skill(codeact, home):
    write_skill(home / ".claude/skills/own", body="OWN")
    read = bash(f"tail -n1 {IN_HOME}/own/SKILL.md")
    assert outputs(codeact.events(read, "1. Go.", read, "done", flags=["--plan"])) == ["OWN"] * 2


async def test_loaded_skills_outlast_a_summary_and_a_reset(codeact, home, options):
    for name in ("invoked", "read", "unused"):
        write_skill(home / ".claude/skills" / name, body=f"The way of {name}.")
    write_skill(home / ".claude/skills/inner", "description: d\nuser-invocable: false")
    read = bash(f"cat {IN_HOME}/read/SKILL.md")
    codeact.model.script += ["one", read, "two", bash("true"), "three", "A summary.", read, "four"]
    async with Runtime().open(config_for(options), User(), lambda _: None) as session:
        assert [each.name for each in session.feature_commands if each.is_users_own] == [
            "invoked",
            "read",
            "unused",
        ]
        for task in ("first", "/invoked", "third"):
            await session.ask(task)
        await session.compact()
        await session.reset()
        await session.ask("fourth")
    after = codeact.model.everything_told(-2)
    assert "A summary." in after
    assert [after.count(f"The way of {n}.") for n in ("invoked", "read", "unused")] == [1, 1, 0]
    assert "The way of read." in codeact.model.last_told()


@pytest.mark.parametrize(("window", "described"), [(200_000, 200), (8000, 1)])
def test_many_skills_take_a_bounded_share_and_are_all_there(codeact, home, window, described):
    for number in range(200):
        write_skill(home / f".claude/skills/s{number}", f"description: {'Some words. ' * 80}")
    script = [bash("find ~ -name SKILL.md | wc -l"), "done"]
    events = codeact.events(*script, flags=["--context-window", window])
    prompt = codeact.model.everything_told(0)
    assert prompt.count("/SKILL.md)") >= described
    assert len(prompt) < 3500 + window // 3
    assert [output.split()[0] for output in outputs(events)] == ["200"]
