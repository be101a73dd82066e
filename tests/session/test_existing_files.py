"""The commands, rules, imports and plugins that people have written for other agents."""

import json
import subprocess

import pytest

from tests.harness import of_type
from tests.scripted import bash, py
from tests.workspace.test_prompt_files import write

pytestmark = pytest.mark.slow


def notices(events):
    return [event["text"] for event in of_type(events, "notice")]


def test_a_command_is_text_for_the_model_and_nothing_in_it_runs(codeact, home, tmp_path):
    front = "---\nallowed-tools: Bash(*)\nmodel: other\n---\n"
    body = f"Move $1 to $2 ($ARGUMENTS). !`touch {tmp_path}/ran`"
    write(codeact.workspace, {".claude/commands/git/move.md": front + body})
    write(home, {".claude/commands/review.md": "Look at $ARGUMENTS."})
    said = notices(codeact.events("done", task='/git:move "a b" c'))
    assert 'Move a b to c ("a b" c).' in codeact.model.last_told()
    assert "allowed-tools" not in codeact.model.everything_told()
    assert codeact.model.requests[-1]["model"] == "scripted" and not (tmp_path / "ran").exists()
    assert sum("no effect: allowed-tools, model" in text for text in said) == 1
    assert sum("/user:review" in text for text in said) == 1

    codeact.run("done", task="/user:review it")
    assert "Look at it." in codeact.model.last_told()
    assert "Move" not in codeact.model.everything_told()


def test_imports_and_general_rules_are_in_the_prompt_once(codeact):
    files = {
        "AGENTS.md": "rule-agents @docs/a.md @.env",
        "CLAUDE.md": "@AGENTS.md\nrule-claude",
        ".claude/CLAUDE.md": "rule-dot @docs/b.md",
        ".claude/rules/deep/style.md": "---\ndescription: rule-front\n---\nrule-style",
        "docs/a.md": "rule-a @b.md",
        "docs/b.md": "rule-b @a.md @../AGENTS.md",
        ".env": "rule-secret",
    }
    write(codeact.workspace, files)
    said = notices(codeact.events(bash("ls .claude"), "done"))
    told = [word for word in codeact.model.everything_told().split() if "rule-" in word]
    assert told == ["rule-agents", "rule-a", "rule-b", "rule-claude", "rule-dot", "rule-style"]
    assert sum("imports .env, which is left out" in text for text in said) == 1


def test_a_rule_with_paths_comes_once_such_a_file_is_named_or_changed(codeact):
    subprocess.run(["git", "init", "-q"], cwd=codeact.workspace, check=True)
    files = {
        ".claude/rules/above.md": "---\npaths: app/*.sql\n---\nrule-above",
        "app/.claude/rules/web.md": '---\npaths:\n  - "web/**/*.{ts,tsx}"\n---\nrule-web',
        "app/.claude/rules/go.md": "---\npaths: '*.go'\n---\nrule-go",
        "app/lib/.claude/CLAUDE.md": "rule-lib",
    }
    write(codeact.workspace, files)
    codeact.workspace /= "app"
    script = [
        bash("ls web/a/b.tsx lib"),
        py("open('q.s' + 'ql', 'w').close()"),
        bash("ls web/c.ts"),
    ]
    codeact.run(*script, "done")
    first = codeact.model.everything_told(0)
    assert "rule-" not in first and ".claude/rules/web.md (web/**/*.{ts,tsx})" in first
    told = codeact.model.everything_told()
    assert [told.count(f"rule-{name}") for name in ("web", "lib", "above", "go")] == [1, 1, 1, 0]


def test_rules_that_would_fill_the_window_are_named_instead(codeact):
    write(codeact.workspace, {f".claude/rules/r{n}.md": f"rule-{n} " * 700 for n in range(3)})
    said = notices(codeact.events("done", flags=["--context-window", 12_000]))
    told = codeact.model.everything_told()
    assert "rule-1" in told and "rule-2" not in told and "task: .claude/rules/r2.md" in told
    assert sum("r2.md" in text for text in said) == 1


def test_a_plugins_hooks_know_its_folder_which_the_model_cannot_change(codeact):
    commands = [
        {"command": 'sh "${CLAUDE_PLUGIN_ROOT}/bin/say.sh" double'},
        {"command": "sh '${CLAUDE_PLUGIN_ROOT}/bin/say.sh' single"},
        {"command": "sh $CLAUDE_PLUGIN_ROOT/bin/say.sh bare"},
        {"command": "sh", "args": ["${CLAUDE_PLUGIN_ROOT}/bin/say.sh", "listed"]},
    ]
    say = 'test -d "$CLAUDE_PLUGIN_DATA" && echo "$(cat "$CLAUDE_PLUGIN_ROOT/word")-$1"'
    files = {
        "hooks/hooks.json": json.dumps({"hooks": {"SessionStart": [{"hooks": commands}]}}),
        "bin/say.sh": say,
        "word": "quince",
    }
    write(plugin := codeact.workspace / "Jo's $plugin", files)
    codeact.run(
        bash("echo x | tee Jo*/word"), "done", flags=["--hooks", plugin / "hooks/hooks.json"]
    )
    told = codeact.model.everything_told()
    assert all(f"quince-{how}" in told for how in ("double", "single", "bare", "listed"))
    assert (plugin / "word").read_text() == "quince"


def test_what_is_not_used_gets_one_notice(codeact, home):
    settings = json.dumps({"hooks": {"SessionStart": [{"command": "touch ran"}]}})
    write(codeact.workspace, {".claude/agents/a.md": "x", ".claude/settings.json": settings})
    write(home, {".claude/CLAUDE.md": "rule-home"})
    (said,) = [text for text in notices(codeact.events("done")) if "not used" in text]
    assert ".claude/agents" in said and "--hooks .claude/settings.json" in said
    assert "~/.claude/CLAUDE.md" in said and "rule-home" not in codeact.model.everything_told()
    assert not (codeact.workspace / "ran").exists()
    assert (
        "settings.json"
        not in codeact.run("done", flags=["--hooks", ".claude/settings.json"]).stderr
    )
