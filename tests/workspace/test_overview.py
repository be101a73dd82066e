import os

import pytest

from codeact_cli.features.coaching.task import CoachedTask
from codeact_cli.features.instructions.finding import Finder
from codeact_cli.workspace import overview
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.prompt_files import PromptFiles, Start


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "secret.txt").write_text("the secret")
    (tmp_path / "work").mkdir()
    return Folder(tmp_path.resolve() / "work")


def instructions_in(folder):
    finder = Finder(PromptFiles(folder, lambda _: True), lambda _: None)
    return [each.text for each in finder.in_folder(Start(folder.root, folder.root))]


def test_nothing_is_read_through_a_symlink_out_of_the_workspace(folder):
    (folder.root / "AGENTS.md").symlink_to("../secret.txt")
    (folder.root / "up").symlink_to("..")
    assert instructions_in(folder) == []
    assert CoachedTask("AGENTS.md up/secret.txt ../secret.txt", folder).previews == {}
    assert overview.listing(folder) == "AGENTS.md (symlink), up (symlink)"


def test_a_symlink_within_the_workspace_is_followed(folder):
    (folder.root / "RULES.md").write_text("Use tabs.")
    (folder.root / "AGENTS.md").symlink_to("RULES.md")
    assert instructions_in(folder) == ["Use tabs."]


def test_a_fifo_does_not_hang(folder):
    os.mkfifo(folder.root / "AGENTS.md")
    assert instructions_in(folder) == []


def test_a_long_listing_is_cut(folder):
    for number in range(100):
        (folder.root / f"{number}.txt").touch()
    assert overview.listing(folder).endswith("and 60 more")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("名前,数\n".encode(), "f (11 bytes) holds:\n名前,数"),
        (b"\xef\xbb\xbfa;b\r\n", "byte order mark, CRLF line ends) holds:\n\\ufeffa;b\\r"),
        (b"caf\xe9\t1", "not UTF-8) holds:\ncaf\\xe9\\t1"),
        ("a".encode("utf-16"), "byte order mark, UTF-16) holds:\na"),
        (b"%PDF-1.7\n1 0 obj", "is a PDF document, of 16 bytes."),
        (bytes(range(256)), "is a binary file, of 256 bytes."),
        (b"1\n2\n3\n4\n5\n" + b"6\n" * 100, "starts with:\n1\n2\n3\n4\n5\n..."),
        (b"", "f is empty."),
    ],
)
def test_a_preview_shows_the_file_as_it_is(content, expected):
    assert expected in overview.preview("f", content, len(content))


def test_a_character_cut_by_the_end_of_the_preview_is_no_fault_of_the_file():
    assert "not UTF-8" not in overview.preview("f", "é".encode() * 9 + b"\xc3", 5000)
