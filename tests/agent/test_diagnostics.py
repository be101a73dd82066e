"""An edit that breaks a file is reported with its action's output, and no older error is."""

import pytest

from codeact_cli.features.diagnostics.checkers import new_errors
from tests.harness import of_type
from tests.scripted import bash, py

WHOLE_AND_BROKEN = {
    "a.py": ("type Pair[T] = tuple[T, T]\n", "def f(:\n"),
    "a.json": ('{"a": 1}', '{"a": 1,}'),
    "a.toml": ("a = 1", "a = "),
    "a.yml": ("a: !Ref ${{ b }}\n---\nc: 1", "a: [1"),
    "a.go": ("package a\nfunc f() {}\n", "package a\nfunc f() {\n"),
    "a.rs": ("fn f() {}", "fn f( {}"),
    "a.js": ("const a = <b>{1}</b>", "const a = (1"),
    "a.ts": ("let a: number = 1", "let a: = 1"),
    "a.tsx": ("let a = <b c={d as E} />", "let a = <b"),
    "A.java": ("class A {}", "class A {"),
    "a.rb": ("def f; end", "def f("),
    "a.c": ("int f(void) { return 1; }", "int f(void) { return 1 }"),
    "a.sh": ("if true; then :; fi", "if true; then :"),
}


@pytest.mark.parametrize("name", WHOLE_AND_BROKEN)
def test_a_file_that_no_longer_parses(name):
    whole, broken = (text.encode() for text in WHOLE_AND_BROKEN[name])
    assert new_errors(name, None, whole) == []
    assert len(new_errors(name, whole, broken)) == len(new_errors(name, None, broken)) == 1
    assert new_errors(name, broken, b"\n" + broken) == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "# coding: latin-1\na = 'é'".encode("latin-1")),
        ("a.py", "\ufeffimport os\r\nos.sep\r\n".encode()),
        ("a.json", "\ufeff{}".encode("utf-16-le")),
        ("tsconfig.json", b"// a comment\n{}"),
        ("chart.yaml", b"a: {{ b }}: {{- c }}"),
    ],
)
def test_files_as_people_save_them(name, text):
    assert new_errors(name, None, text) == []


@pytest.mark.parametrize("flags", [[], ["--copy"], ["--no-session"]])
def test_only_a_name_that_the_edit_adds_is_reported(codeact, flags):
    (codeact.workspace / "app.py").write_text("print(old_mistake)\n")
    edit = py(r"edit_file('app.py', 'print', 'import os\nprint(os, totl)\nprint')")
    events = codeact.events(edit, bash("echo >>app.py"), "Done.", flags=flags)
    first, second = (each["output"] for each in of_type(events, "observation"))
    assert first.endswith("app.py:2: Undefined name `totl`") and "old_mistake" not in first
    assert second == ""
