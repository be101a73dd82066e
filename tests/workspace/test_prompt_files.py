"""Imports, rules and command files, as they are found and read."""

import contextlib
import os
import subprocess

import pytest

from codeact_cli.config.sections import WorkspaceConfig
from codeact_cli.features.instructions.finding import Finder
from codeact_cli.features.instructions.rule_paths import holds_for
from codeact_cli.features.skills import command_files
from codeact_cli.features.skills.arguments import first_number_in, with_arguments
from codeact_cli.workspace.prompt_files import PromptFiles, starts
from codeact_cli.workspace.survey import Survey


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CODEACT_HOME", str(tmp_path / "data"))
    (folder := tmp_path / "repository/work").mkdir(parents=True)
    return folder


def files_of(work):
    with contextlib.closing(Survey(WorkspaceConfig(workspace=work))) as survey:
        return PromptFiles(survey.folder, survey.is_shown)


def imported(work, files=None):
    """Return the texts that the instructions import, and the warnings."""
    warnings = []
    finder = Finder(files or files_of(work), warnings.append)
    found = [each for start in starts(work, True) for each in finder.in_folder(start)]
    return [each.text for first in found for each in finder.imported_by(first)], warnings


@pytest.mark.parametrize(
    "text",
    ["@a_b_/c.md", "See @a_b_/c.md.", "- **@./a_b_/c.md**: all", "(@a_b_/c.md#top)", r"@d\ e"],
)
def test_an_import_is_found_among_prose(work, text):
    write(work, {"CLAUDE.md": text, "a_b_/c.md": "found", "d e": "found"})
    assert imported(work) == (["found"], [])


@pytest.mark.parametrize(
    "text",
    ["`see @a.md`", "``x ` @a.md``", "~~~\n@a.md\n~~~", "<!-- @a.md -->", "me@a.md", "@types/node"],
)
def test_code_comments_and_addresses_import_nothing(work, text):
    write(work, {"CLAUDE.md": text, "a.md": "found"})
    assert imported(work) == ([], [])


def test_imports_go_five_deep_and_a_missing_one_is_named(work):
    write(work, {"CLAUDE.md": "@0.md @gone.md", **{f"{n}.md": f"@{n + 1}.md" for n in range(7)}})
    texts, (missing, deep) = imported(work)
    assert len(texts) == 5 and "gone.md" in missing and "5 files deep" in deep


def test_an_import_shows_nothing_that_the_sandbox_may_not_see(work, tmp_path):
    subprocess.run(["git", "init", "-q", work.parent], check=True)
    secret = [".env", "private/a.md", "../beside.md", "node_modules/x/.env", "in/.git/config"]
    write(work, {**dict.fromkeys(secret, "SECRET"), ".codeactignore": "private/"})
    write(tmp_path, {"home/own.md": "SECRET"})
    for number, target in enumerate([*secret, tmp_path / "home/own.md"]):
        (work / f"link{number}.md").symlink_to(target)
    (work / "out").symlink_to(tmp_path / "home")
    os.mkfifo(work / "pipe.md")
    names = [*secret, "~/own.md", "out/own.md", "pipe.md", ".env.late"]
    for name in [*names, *(link.name for link in work.glob("link*"))]:
        (work / ".env.late").unlink(missing_ok=True)
        files = files_of(work)
        write(work, {"CLAUDE.md": f"@{name}", ".env.late": "SECRET"})
        texts, warnings = imported(work, files)
        assert not texts and len(warnings) == 1, name


def test_a_file_above_the_workspace_imports_only_the_repositorys_markdown(work):
    subprocess.run(["git", "init", "-q", top := work.parent], check=True)
    secret = ["../out.md", "keys.txt", "listed.md", "other.md"]
    write(top, {**dict.fromkeys(secret, "SECRET"), "a.md": "found", ".codeactignore": "listed.md"})
    write(top, {"CLAUDE.md": "@a.md @../out.md @keys.txt @listed.md @work/link.md"})
    (work / "link.md").symlink_to("../other.md")
    texts, warnings = imported(work)
    assert texts == ["found"] and len(warnings) == 4


@pytest.mark.parametrize(
    "paths",
    [
        "src/**/*.{ts,tsx}, lib/*",
        "**/*.tsx",
        "['lib/*', './src/**']",
        "\n  - lib/*\n  - **/*.tsx",
        '\n- "src/"\ndescription: a: b',
    ],
)
def test_a_rules_paths_are_read_as_people_write_them(work, paths):
    write(work, {".claude/rules/a.md": f"---\npaths: {paths}\n---\nThe rule."})
    (rule,) = Finder(files_of(work), pytest.fail).rules(starts(work, False)[0])
    assert holds_for(rule.patterns, ["src/ui/a.tsx"]) and not holds_for(rule.patterns, ["a.py"])


def test_each_command_gets_a_name_and_none_leaves_the_project(work, tmp_path):
    names = ["a/test", "b/test", "git/sync", "plan", "ship"]
    write(work, {f".claude/commands/{name}.md": "# Title\nBody" for name in names})
    write(tmp_path, {"dotfiles/ship.md": "Mine", "home/.claude/x": "", "repository/work/.env": "S"})
    (tmp_path / "home/.claude/commands").symlink_to(tmp_path / "dotfiles")
    (work / ".claude/commands/out").symlink_to(tmp_path / "dotfiles")
    (work / ".claude/commands/secret.md").symlink_to("../../.env")
    (work / ".claude/commands/loop").symlink_to(".")
    commands, problems = command_files.find(files_of(work), look_above=True)
    offered = command_files.offered(commands, taken={"plan"})
    assert set(offered) == {"a:test", "b:test", "sync", "project:plan", "ship", "user:ship"}
    assert (offered["ship"].description, offered["user:ship"].description) == ("Title", "Mine")
    assert len(problems) == 2 and "hidden" in problems[0] and "leads out" in problems[1]


@pytest.mark.parametrize(
    ("body", "filled"),
    [
        ("$1 $2 $3 for $1.50", "a b $3 for $1.50"),
        ("$0 $1 $ARGUMENTS[0]", "a b a"),
        ("$1 ```dirname $0```", "a ```dirname $0```"),
    ],
)
def test_a_command_counts_its_arguments_from_one_unless_it_uses_zero(body, filled):
    assert with_arguments(body, "a b", first_number_in(body)) == filled
