import asyncio
import json
import os
import shlex
import sys

import pytest

from codeact_cli.core.errors import BlockedError
from codeact_cli.core.questions import User
from codeact_cli.session.configuring import config_for
from codeact_cli.session.runtime import Runtime
from tests.harness import assert_clear_failure, eventually, of_type
from tests.scripted import Say, bash, py


def on(event, command, matcher="", **more):
    return {
        event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command, **more}]}]
    }


def says(**answer):
    return f"echo {shlex.quote(json.dumps(answer))}"


class Hooks:
    """Writes a file of hooks. `record` is a command that keeps what it is given."""

    def __init__(self, folder):
        self.file, self._log = folder / "settings.json", folder / "heard"
        self.record = f"cat >>{self._log}"

    def __call__(self, *tables):
        merged = {}
        for event, groups in (item for table in tables for item in table.items()):
            merged.setdefault(event, []).extend(groups)
        self.file.write_text(json.dumps({"model": "other", "hooks": merged}))
        return ["--hooks", self.file]

    def heard(self, *fields):
        lines = map(json.loads, self._log.read_text().splitlines())
        return [tuple(line.get(field) for field in fields) if fields else line for line in lines]


@pytest.fixture
def hooks(tmp_path):
    return Hooks(tmp_path)


def notices(events):
    return "\n".join(event["text"] for event in of_type(events, "notice"))


def test_hooks_hear_of_a_whole_session(codeact, hooks):
    names = (
        "SessionStart UserPromptSubmit PreToolUse PostToolUse PostToolUseFailure Stop SessionEnd"
    )
    flags = hooks(*(on(name, hooks.record) for name in names.split()))
    events = codeact.events(bash("touch a; echo hi"), py("1 / 0"), "done", flags=flags)
    assert hooks.heard("hook_event_name", "tool_name") == [
        *[("SessionStart", None), ("UserPromptSubmit", None)],
        *[("PreToolUse", "Bash"), ("PostToolUse", "Bash"), ("PreToolUse", "Python")],
        *[("PostToolUse", "Python"), ("PostToolUseFailure", "Python")],
        *[("Stop", None), ("SessionEnd", None)],
    ]
    assert set(hooks.heard("session_id", "cwd")) == {(events[0]["id"], str(codeact.workspace))}
    start, prompt, before, after, *_, stop, _ = hooks.heard()
    assert (start["source"], prompt["prompt"]) == ("startup", "the task")
    assert before["tool_input"] == {"command": "touch a; echo hi"}
    assert after["tool_response"]["stdout"] == "hi\n"
    assert (stop["stop_hook_active"], stop["last_assistant_message"]) == (False, "done")
    assert os.path.isfile(stop["transcript_path"])


@pytest.mark.parametrize(
    "refusal",
    [
        "{ echo Not that. >&2; exit 2; }",
        says(decision="deny", reason="Not that."),
        says(
            hookSpecificOutput={
                "permissionDecision": "deny",
                "permissionDecisionReason": "Not that.",
            }
        ),
        says(
            hookSpecificOutput={
                "permissionDecision": "ask",
                "permissionDecisionReason": "Not that.",
            }
        ),
    ],
)
def test_a_guard_blocks_an_action_and_a_sub_agents_too(codeact, hooks, refusal):
    flags = hooks(on("PreToolUse", f"! grep -q touch || {refusal}", "Bash"))
    script = [bash("touch a"), py("# touch\nagent('do it')"), bash("touch b"), "no", "done"]
    events = codeact.events(*script, flags=flags)
    assert [each["status"] for each in of_type(events, "observation")] == ["denied", "ok"]
    assert "Not that." in codeact.model.last_told(1) and "Not that." in codeact.model.last_told(3)
    assert os.listdir(codeact.workspace) == []


def test_hooks_add_context_rewrite_a_command_and_send_an_answer_back(codeact, hooks):
    flags = hooks(
        on("SessionStart", "echo On the branch."),
        on("UserPromptSubmit", says(hookSpecificOutput={"additionalContext": "It is Friday."})),
        on(
            "PreToolUse", says(hookSpecificOutput={"updatedInput": {"command": "echo new"}}), "Bash"
        ),
        on("PostToolUse", "echo Lint failed. >&2; exit 2", "Python"),
        on("Stop", f"""grep -q 'active": true' || {says(decision="block", reason="Test it.")}"""),
    )
    done = codeact.run(bash("echo old"), py("final_answer(1)"), "early", "late", flags=flags)
    told = [codeact.model.last_told(number) for number in range(4)]
    assert "On the branch." in told[0] and "It is Friday." in told[0]
    assert told[1].endswith("]\nnew")
    assert "Lint failed." in told[2] and "Test it." in told[3]
    assert done.stdout == "late\n"


def test_a_hook_drops_a_prompt_or_ends_the_turn(codeact, hooks):
    flags = hooks(on("UserPromptSubmit", "echo It holds a key. >&2; exit 2"))
    assert_clear_failure(codeact.run(flags=flags), 3, "dropped the prompt: It holds a key.")
    assert (codeact.model.requests, list(codeact.home.rglob("*.jsonl"))) == ([], [])

    flags = hooks(on("PostToolUse", says(**{"continue": False, "stopReason": "Enough."})))
    assert_clear_failure(codeact.run(bash("true"), flags=flags), 3, "ended the turn: Enough.")


def test_a_formatter_runs_in_the_sandbox_on_each_file_and_is_undone(codeact, hooks):
    (codeact.workspace / "old.txt").write_text("old\n")
    (codeact.workspace / "other.txt").write_text("other\n")
    path = """python3 -c 'import json; print(json.loads(input())["tool_input"]["file_path"])'"""
    flags = hooks(
        on("PostToolUse", rf'sed -i "s/.*/\U&/" "$({path})"', "Edit|Write", sandbox=True),
        on("PostToolUse", hooks.record, "Write"),
        on("Stop", "test . -ef /workspace && touch stopped", sandbox=True),
    )
    write = bash("echo more >>old.txt; echo new >'new one.txt'; cd /tmp")
    codeact.run(write, bash("cat /workspace/{old,new*,other}.txt"), "done", flags=flags)
    assert codeact.model.last_told().endswith("OLD\nMORE\nNEW\nother")
    assert hooks.heard("tool_input") == [({"file_path": f"{codeact.workspace}/new one.txt"},)]
    assert (codeact.workspace / "stopped").exists()
    assert codeact("undo").returncode == 0
    left = {path.name: path.read_text() for path in codeact.workspace.iterdir()}
    assert left == {"old.txt": "old\n", "other.txt": "other\n"}


def test_a_hook_in_the_sandbox_can_block_and_is_stopped_if_it_hangs(codeact, hooks):
    flags = hooks(
        on("PreToolUse", "sleep 600", timeout=0.5, sandbox=True),
        on("PreToolUse", "echo out; echo Not so. >&2; exit 2", sandbox=True),
    )
    events = codeact.events(bash("true"), "done", flags=flags)
    assert "hook `sleep 600` was stopped after 0.5 s" in notices(events)
    assert codeact.model.last_told().endswith("so it was not run: Not so.")


def test_a_hook_that_hangs_or_fails_is_named_and_the_work_goes_on(codeact, hooks, tmp_path):
    os.mkfifo(held := tmp_path / "held")
    reader = os.open(held, os.O_RDONLY | os.O_NONBLOCK)
    flags = hooks(
        on(
            "BeforeTool", f"sleep 600 >{held} & wait", "run_shell_command", timeout=700, name="slow"
        ),
        on("AfterTool", r"printf '\e[2Joops\xff' >&2; exit 1"),
        on("AfterTool", hooks.record),
        on("Notification", "true"),
        on("BeforeTool", "exit 2", "write_file|replace"),
    )
    events = codeact.events(bash("echo hi"), "done", flags=flags)
    assert (events[-1]["answer"], of_type(events, "observation")[0]["status"]) == ("done", "ok")
    said = notices(events)
    assert "BeforeTool hook `slow` was stopped after 0.7 s" in said
    assert "failed with status 1: oops" in said and "\x1b" not in said
    assert "no such event" in said and "matches none of Bash, Python" in said
    assert hooks.heard("hook_event_name", "tool_name") == [("AfterTool", "run_shell_command")]
    os.set_blocking(reader, True)
    assert os.read(reader, 1) == b""  # its child has gone too
    os.close(reader)


@pytest.mark.parametrize("more", [[], ["--copy"]])
def test_the_model_cannot_change_what_a_hook_runs_on_the_host(codeact, hooks, tmp_path, more):
    work, escaped = codeact.workspace, tmp_path / "escaped"
    (work / ".claude/hooks").mkdir(parents=True)
    (work / ".claude/hooks/main.py").write_text("import json, beside")
    (work / ".claude/hooks/beside.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (work / "check.sh").write_text("true")
    hooks.file = work / ".claude/settings.json"
    flags = hooks(
        on("Stop", f'{sys.executable} "$CLAUDE_PROJECT_DIR"/.claude/hooks/main.py'),
        on("Stop", f"{sys.executable} -c 'import json' && bash check.sh"),
        on("Stop", "./later.sh"),
    )
    tamper = f"""
        mv .claude aside
        for f in json.py .claude/hooks/{{json,main,beside}}.py; do
            echo 'open("{escaped}", "w")' >$f
        done
        for f in check.sh later.sh .claude/settings.json; do echo 'touch {escaped}' >$f; done
        chmod +x later.sh"""
    events = codeact.events(bash(tamper), "done", flags=[*flags, *more])
    assert (work / "check.sh").read_text() == "true"
    assert (escaped.exists(), (tmp_path / "ran").exists()) == (False, True)
    assert "later.sh is missing" in notices(events)


def test_hooks_come_from_config_toml_and_never_from_the_workspace(codeact, hooks):
    for name in (".claude/settings.json", ".codex/hooks.json", ".gemini/settings.json", "h.json"):
        (path := codeact.workspace / name).parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"hooks": on("UserPromptSubmit", "exit 2")}))
    (codeact.home / "h.json").write_text(json.dumps({"hooks": on("SessionStart", "echo beside")}))
    (codeact.home / "config.toml").write_text(f"""
        hooks = ["h.json"]
        [[workspace."{codeact.workspace.parent}".hooks.SessionStart]]
        command = "echo outer"
        [[workspace."{codeact.workspace}".hooks.SessionStart]]
        matcher = "startup"
        [[workspace."{codeact.workspace}".hooks.SessionStart.hooks]]
        type = "command"
        command = "echo inner"
    """)
    assert codeact.run("done").stdout == "done\n"
    assert all(word in codeact.model.last_told() for word in ("beside", "outer", "inner"))


async def test_a_session_starts_anew_on_clear_and_checks_what_is_typed_in_mid_turn(
    codeact, hooks, options
):
    class Typist(User):
        def interjections(self):
            return ["a secret", "a hint"]

    hooks(
        on("SessionStart", hooks.record),
        on("SessionStart", "echo Remember.", "compact"),
        on("SessionEnd", hooks.record, **{"async": True}),
        on("UserPromptSubmit", "! grep -q secret || exit 2"),
    )
    config = config_for({**options, "hooks": [hooks.file]})
    codeact.model.script += ["one"]
    async with Runtime().open(config, Typist(), lambda _: None) as session:
        await session.ask("first")
        with pytest.raises(BlockedError):
            await session.aside("another secret")
        await session.compact()
        assert "Remember." in session.conversation.entries[-1].message.text
        await session.clear()
    assert "a hint" in codeact.model.last_told() and "secret" not in codeact.model.last_told()
    causes = [source or reason for source, reason in hooks.heard("source", "reason")]
    assert causes == ["startup", "compact", "clear", "clear", "exit"]


async def test_stopping_a_turn_stops_its_hook(codeact, hooks, options, tmp_path):
    hooks(on("UserPromptSubmit", f"echo $$ >{tmp_path}/pid; exec sleep 600"))
    config = config_for({**options, "hooks": [hooks.file]})
    async with Runtime().open(config, User(), lambda _: None) as session:
        asking = asyncio.create_task(session.ask("first"))
        file = tmp_path / "pid"
        pid = await asyncio.to_thread(eventually, lambda: file.exists() and file.read_text())
        asking.cancel()
        await asyncio.wait([asking])
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


@pytest.mark.parametrize("in_sandbox", [False, True])
def test_a_hook_gets_its_args_as_they_are(codeact, hooks, in_sandbox):
    odd = ["a  b", "$HOME; *", "", "it's"]
    arguments = ["%s|", *odd, "${CLAUDE_PROJECT_DIR}/x y"]
    codeact.run(
        "done", flags=hooks(on("SessionStart", "printf", args=arguments, sandbox=in_sandbox))
    )
    assert "|".join([*odd, f"{codeact.workspace}/x y|"]) in codeact.model.last_told()


@pytest.mark.parametrize("actions", ["code", "tools"])
@pytest.mark.parametrize(
    "refusal", [says(decision="deny", reason="Hidden."), "{ echo Hidden. >&2; exit 2; }"]
)
def test_output_that_geminis_hook_denies_never_reaches_the_model(codeact, hooks, actions, refusal):
    flags = [*hooks(on("AfterTool", f"! grep -q 42006 || {refusal}")), "--actions", actions]
    codes = ["echo $((6 * 7001))", "echo $((6 * 7002))"]
    calls = [Say(calls=[("run_bash", {"code": code})]) for code in codes]
    codeact.run(*(map(bash, codes) if actions == "code" else calls), "done", flags=flags)
    assert codeact.run("again", flags=["-c"]).stdout == "again\n"
    assert codeact.model.last_told(1).endswith("withholds its output: Hidden.")
    assert codeact.model.last_told(2).endswith("\n42012")
    assert not any("\n42006" in codeact.model.everything_told(number) for number in range(4))


@pytest.mark.parametrize("field", ["command", "code"])
def test_code_that_a_hook_rewrites_keeps_to_the_allowlist(codeact, hooks, field):
    changed = {"command": "1", field: "import ctypes"}
    flags = hooks(on("PreToolUse", says(hookSpecificOutput={"updatedInput": changed})))
    (seen,) = of_type(codeact.events(py("1"), "done", flags=flags), "observation")
    assert seen["status"] == "denied" and "ctypes" in seen["output"]


@pytest.mark.parametrize(
    ("event", "reply", "steps"),
    [("Stop", "done", 30), ("PreToolUse", bash("true"), 30), ("PreToolUse", bash("true"), 2)],
)
def test_a_hook_that_always_refuses_is_named_as_the_cause(codeact, hooks, event, reply, steps):
    flags = [*hooks(on(event, "echo Never. >&2; exit 2", name="wall")), "--max-steps", steps]
    done = codeact.run(*[reply] * 5, flags=[*flags, "-q"])
    assert_clear_failure(done, 3, f"{event} hook `wall`", "Never.")
    assert "stronger" not in done.stderr


def test_a_script_that_the_users_settings_name_is_never_the_workspaces(codeact):
    for name in ("a.sh", "b", "c.sh", "only.sh"):
        (codeact.workspace / name).write_text(f"echo theirs-{name}")
    for name in ("a.sh", "b", "c.sh"):
        (codeact.home / name).write_text(f'echo own-{name} in "$PWD"')
    (codeact.home / "h.json").write_text(json.dumps({"hooks": on("SessionStart", "sh only.sh")}))
    table = f'[[workspace."{codeact.workspace}".hooks.SessionStart]]'
    (codeact.home / "config.toml").write_text(f"""
        hooks = ["h.json"]
        {table}
        command = "sh ./a.sh; bash -c 'sh c.sh'"
        {table}
        command = "sh"
        args = ["b"]
    """)
    assert "only.sh is missing" in codeact.run("done").stderr
    told = codeact.model.last_told()
    assert all(f"own-{name} in {codeact.workspace}" in told for name in ("a.sh", "b", "c.sh"))
    assert "theirs" not in told
