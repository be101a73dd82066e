import random

import pytest

from codeact_cli.workspace.clues import clues
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.mentions import files_of


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("Sum `./data.csv`, not absent.csv.", ["data.csv"]),
        ("Read /workspace/data.csv.", ["data.csv"]),
        ("Fix calc.py", ["tests/test_calc.py", "calc.py"]),
        ("Make the tests pass.", ["tests/test_calc.py", "calc.py"]),
        ("Say hello.", []),
    ],
)
def test_the_files_that_a_task_is_about(tmp_path, task, expected):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_calc.py").write_text("import os\nfrom calc import add\n")
    (tmp_path / "calc.py").touch()
    (tmp_path / "data.csv").touch()
    assert files_of(task, Folder(tmp_path.resolve())) == expected


@pytest.mark.parametrize(
    ("name", "content", "task", "expected"),
    [
        ("a.csv", "\ufeffcity,n\r\nNew York,3\r\n", "in new york, over 3", 'city "New York".'),
        ("a.tsv", "city\tn\nOslo\t3\n", "Sum n.", r'sep="\t".'),
        ("a.json", '[{"state": "Open"}]', "Count the open ones.", 'state "Open".'),
        ("a.log", "app WARN disk\napp INFO up\n", "Count app's warn lines.", 'mentions "WARN".'),
        ("a.log", "10:00 GET took=31ms\n", "The mean?", r'took=([\d.]+)ms" finds numbers like 31.'),
    ],
)
def test_clues_spell_things_as_the_file_does(name, content, task, expected):
    (clue,) = clues(name, content.encode(), task)
    assert clue.endswith(expected)


@pytest.mark.parametrize(
    ("task", "is_a_total"),
    [
        ("How many beds are there?", True),
        ("Give the total number of beds.", True),
        ("How many wards have over 3 beds?", False),
        ("How many beds are there on average?", False),
    ],
)
def test_a_column_of_amounts_is_to_be_added_up_when_the_task_asks_how_many(task, is_a_total):
    expected = ['Add up the column "Beds" with .sum().'] if is_a_total else []
    assert clues("a.csv", b"Wards,Beds\nEast,4\n", task) == expected


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.log"])
def test_any_bytes_give_short_printable_clues(name):
    chance = random.Random(1)
    pieces = [
        *b',;":= \r\n\0\x1b\xff1'.replace(b"", b"|").split(b"|"),
        b"oslo",
        b'"oslo"',
        b"n=1ms",
    ]
    found = [
        clue
        for _ in range(500)
        for clue in clues(name, b"".join(chance.choices(pieces, k=80)), "Find oslo.")
    ]
    assert found
    assert [clue for clue in found if not clue.isprintable() or len(clue) > 400] == []
