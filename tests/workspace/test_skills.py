import os
import subprocess

import pytest

from codeact_cli.features.skills import finding
from codeact_cli.workspace.folder import Folder


def write_skill(folder, front="description: Does it.", body="The body.", **files):
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text(f"---\n{front}\n---\n\n{body}\n")
    for name, text in files.items():
        (folder / "scripts").mkdir(exist_ok=True)
        (folder / "scripts" / f"{name}.py").write_text(text)
    return folder


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (folder := tmp_path / "work").mkdir()
    return folder


def find(work, hidden=()):
    return finding.find(Folder(work, hidden), look_above=True)


@pytest.mark.parametrize(
    ("front", "description"),
    [
        ("description: Use when: a PDF [or two] is named", "Use when: a PDF [or two] is named"),
        ('description: "Say \\"hi\\": twice"  # a comment', 'Say "hi": twice'),
        ("description: 'It''s so'", "It's so"),
        ('description: "Quoted" and then not', '"Quoted" and then not'),
        ("description: >-\n  One\n\n  two\nlicense: MIT", "One two"),
        ("description: |\n  Use: this\n  name: that", "Use: this name: that"),
        ("metadata:\n  when: a: b\ndescription: d", "d"),
        ("description:\n  One\n  two", "One two"),
        ("metadata:\n  description: no\ndescription: For C# too # not this", "For C# too"),
        ("argument-hint: [a] [b]\nallowed-tools:\n- Read\ndescription: é\x1b[2J", "é"),
        ("description: " + "x" * 2000, "x" * 1021 + "..."),
    ],
)
def test_front_matter_is_read_as_people_write_it(work, front, description):
    write_skill(work / ".claude/skills/pdf", f"name: pdf\n{front}")
    (skill,), problems = find(work)
    assert (skill.name, skill.description, problems) == ("pdf", description, [])


@pytest.mark.parametrize("hint", ["[file]", "[a] [b]", "<a>: [b]"])
def test_a_hint_keeps_its_brackets(work, hint):
    write_skill(work / ".claude/skills/pdf", f'description: "d"\nargument-hint: {hint}')
    (skill,), _ = find(work)
    assert (skill.description, skill.argument_hint) == ("d", hint)


def test_front_matter_that_is_nested_deeply_does_no_harm(work):
    write_skill(work / ".claude/skills/pdf", "description: d\nmetadata: " + "[" * 50_000)
    assert [skill.description for skill in find(work).skills] == ["d"]


def test_a_file_saved_on_windows_with_a_bad_name_still_counts(work):
    file = write_skill(work / ".agents/skills/my notes") / "SKILL.md"
    file.write_bytes(b"\xef\xbb\xbf---\r\nname: My Notes\r\ndescription: d\r\n---\r\na\r\n---\r\nb")
    (skill,), _ = find(work)
    assert (skill.name, skill.description, skill.body()) == ("my-notes", "d", "a\n---\nb")


def test_the_nearest_of_a_name_wins(work, tmp_path):
    subprocess.run(["git", "init", "-q", work], check=True)
    inner, home = work / "inner", tmp_path / "home"
    for start, names in [(inner, "a"), (work, "ab"), (home, "abc")]:
        for name, place in zip(names, finding.PLACES, strict=False):
            write_skill(start / place / name, f"description: {start.name}")
    found = {skill.name: skill.description for skill in find(inner).skills}
    assert found == {"a": "inner", "b": "work", "c": "home"}
    assert finding.find(Folder(inner), look_above=False).skills[1].description == "home"


def test_each_broken_skill_is_one_problem(work):
    place = work / ".agents/skills"
    write_skill(place / "good")
    write_skill(place / "mute", "name: mute")
    write_skill(place / "huge", body="x" * 300_000)
    write_skill(place / "hidden")
    (write_skill(place / "binary") / "SKILL.md").write_bytes(bytes(range(256)))
    (place / "pipe").mkdir()
    os.mkfifo(place / "pipe/SKILL.md")
    (place / "no-skill").mkdir()
    (work / ".claude").mkdir()
    (work / ".claude/skills").symlink_to("../.agents/skills")
    found, problems = find(work, hidden={".agents/skills/hidden"})
    assert [skill.name for skill in found] == ["good"]
    causes = ["no front matter", "hidden from", "over 250,000", "no description", "regular file"]
    assert all(cause in problem for cause, problem in zip(causes, problems, strict=True))


def test_only_the_users_own_links_may_lead_elsewhere(work, tmp_path):
    elsewhere = write_skill(tmp_path / "dotfiles/deploy")
    for start in (work, tmp_path / "home"):
        (start / ".claude/skills/by-file").mkdir(parents=True)
        (start / ".claude/skills/by-file/SKILL.md").symlink_to(elsewhere / "SKILL.md")
        (start / ".claude/skills/by-folder").symlink_to(elsewhere)
    found, problems = find(work)
    assert [(skill.folder, skill.within.root) for skill in found] == [(elsewhere, elsewhere)] * 2
    assert len(problems) == 2
    assert all("leads out of the project" in problem for problem in problems)


def test_skills_in_group_folders_are_found(work, tmp_path):
    for name in ("sea/tides", "sea/north/knots", "sea/tides/inner", "yard/tides", ".system/own"):
        write_skill(tmp_path / "pack" / name)
    (tmp_path / "pack/sea/loop").symlink_to("..")
    for start in (work, tmp_path / "home"):
        (start / ".agents").mkdir(parents=True)
        (start / ".agents/skills").symlink_to(tmp_path / "pack")
    found, (problem,) = find(work)
    assert [skill.name for skill in found] == ["tides", "yard:tides", "knots"]
    assert "leads out of the project" in problem
