import json

import pytest

from codeact_cli.config.sections import HooksConfig
from codeact_cli.core.errors import UsageError
from codeact_cli.features.user_hooks.guarding import guarded_hooks


def load(root, table):
    (file := root / "hooks.json").write_text(json.dumps({"hooks": table}))
    hooks, files = guarded_hooks(HooksConfig((file,)), root, (said := []).append)
    return hooks, files[1:], said


@pytest.mark.parametrize(
    ("command", "read_only"),
    [
        ("${CLAUDE_PROJECT_DIR}/tools/check.sh app.py", ["tools/check.sh"]),
        ("jq . | A=1 timeout 5 python3 -u app.py >>tools/check.sh", ["app.py"]),
        ('cd "$GEMINI_PROJECT_DIR/tools" && sh check.sh', ["tools/check.sh"]),
        ("true\n'./my tools/run'", ["my tools/run"]),
        ("uv run --with x .codex/hooks/a.py", [".codex/hooks/a.py", ".codex/hooks"]),
        ("true && \\\n bash -ec 'cd tools; sh check.sh'", ["tools/check.sh"]),
        ("npx @biomejs/biome check app.py tools/check.sh", []),
        ("python3 -c 'print(1/2)'; cd /usr && ./run.sh; $some/where.sh; echo '", []),
    ],
)
def test_the_scripts_that_a_command_runs_are_found(tmp_path, command, read_only):
    for name in ("tools/check.sh", "app.py", "my tools/run", ".codex/hooks/a.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch(0o755)
    hooks, files, said = load(tmp_path, {"Stop": [{"command": command}]})
    inside = [str(file.relative_to(tmp_path)) for file in files if tmp_path in file.parents]
    assert (len(hooks), inside, said) == (1, read_only, [])


def test_what_is_behind_a_symlink_in_the_workspace_is_not_trusted(tmp_path):
    (tmp_path / "real").write_text(json.dumps({"hooks": {}}))
    (link := tmp_path / "link").symlink_to("real")
    hooks, _, (notice,) = load(tmp_path, {"Stop": [{"command": "./link"}]})
    assert hooks == [] and "link is behind a symlink" in notice.text
    with pytest.raises(UsageError, match="behind a symlink"):
        guarded_hooks(HooksConfig((link,)), tmp_path, print)


def test_geminis_settings_have_comments_switches_and_milliseconds(tmp_path):
    (file := tmp_path / ".gemini/settings.json").parent.mkdir()
    file.write_text("""\ufeff{ // mine
        "hooksConfig": {"disabled": ["off"]}, /* and
        more */ "hooks": {"SessionStart": [{"hooks": [
            {"type": "command", "command": "echo a://b", "timeout": 5000},
            {"type": "command", "command": "true", "name": "off"}]}]}}""")
    (hook,), _ = guarded_hooks(HooksConfig((file, file)), tmp_path / "work", print)
    assert (hook.command, hook.seconds) == ("echo a://b", 5)


def test_matchers_and_conditions_choose_as_in_claude_code(tmp_path):
    groups = [{"matcher": each, "command": "true"} for each in ("*", "Bash|Read", "^Py", "Bas")]
    hooks, _, (notice,) = load(tmp_path, {"PreToolUse": groups})
    assert [(h.matches("Bash"), h.matches("Python")) for h in hooks] == [(1, 1), (1, 0), (0, 1)]
    assert "matches none" in notice.text
    (hook,), *_ = load(tmp_path, {"PreToolUse": [{"command": "true", "if": "Bash(git push *)"}]})
    assert hook.admits("Bash", "cd a && git push origin") and not hook.admits("Bash", "git pull")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{"hooks": {\n,}}', "not valid JSON.*line 2"),
        ("[]", "has no hooks"),
        ('{"hooks": {"Stop": "true"}}', "Stop in .* must have the form"),
        ('{"hooks": {"Stop": [{"hooks": [{}]}]}}', "has no command"),
        ('{"hooks": {"Stop": [{"command": ["ls"]}]}}', "`command` .* must be text"),
        ('{"hooks": {"Stop": [{"command": "ls", "timeout": "5"}]}}', "must be a number"),
        ('{"hooks": {"Stop": [{"command": "ls", "timeout": -1}]}}', "Make it positive"),
        ('{"hooks": {"Stop": [{"command": "ls", "sandbox": "yes"}]}}', "true or false"),
        ('{"hooks": {"PreToolUse": [{"command": "ls", "matcher": "("}]}}', "no regular expression"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(tmp_path, text, complaint):
    (file := tmp_path / "hooks.json").write_text(text)
    with pytest.raises(UsageError, match=complaint):
        guarded_hooks(HooksConfig((file,)), tmp_path, print)


@pytest.mark.parametrize(
    ("code", "holds"),
    [
        ("git push", True),
        ("FOO=bar B='a b' git  push", True),
        ("if true; then git 'push'>log 2>&1; fi", True),
        ("sudo -u me timeout 5 /usr/bin/git push -f", True),
        ("bash -c 'cd a && git push'", True),
        ("git \\\n push", True),
        ("git -C app push", True),
        ("x=$(git push)", True),
        ("$GIT push", True),
        ("git $what", True),
        ("git pushy", False),
        ("echo git push", False),
        ("A=$B git log --grep push $x", False),
    ],
)
def test_a_condition_holds_for_all_that_may_be_its_command(tmp_path, code, holds):
    (hook,), *_ = load(tmp_path, {"PreToolUse": [{"command": "true", "if": "Bash(git push *)"}]})
    assert (hook.admits("Bash", code), hook.seconds) == (holds, 600)


def test_a_condition_on_files_holds_and_one_that_never_can_is_named(tmp_path):
    conditions = ["Edit(/src/**/*.py)", "Edit(a.py)", "Bash(a)|Bash(b)", "Edit(*.md)", "Read(.env)"]
    table = {"PostToolUse": [{"command": "true", "if": each} for each in conditions]}
    hooks, _, (notice,) = load(tmp_path, table)
    assert [hook.admits("Write", "src/a.py") for hook in hooks] == [True, True, True, False]
    assert "`if` is about Read" in notice.text


def test_the_script_among_a_hooks_args_is_found(tmp_path):
    (tmp_path / "my guard").touch()
    hook = {"command": "python3", "args": ["-u", "${CLAUDE_PROJECT_DIR}/my guard"]}
    assert load(tmp_path, {"Stop": [hook]})[1] == (tmp_path / "my guard",)
