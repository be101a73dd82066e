import os

import pytest
from prompt_toolkit.keys import Keys

from codeact_cli.terminal.repl.completer import mentioned_files
from codeact_cli.terminal.repl.keys import TerminalInput

NEW_LINE = [Keys.Escape, Keys.ControlM]


@pytest.mark.parametrize("piece", [1, 100])
@pytest.mark.parametrize(
    ("sent", "keys"),
    [
        ("\x1b[13;2u", NEW_LINE),
        ("\x1b[27;2;13~", NEW_LINE),
        ("\x1b[13u\x1b[99;5u", [Keys.ControlM, Keys.ControlC]),
        ("a\x1b[O\x1b[Ib", ["a", "b"]),
        ("\x1b]11;rgb:00/00/00\x1b\\\x1b[?62;4c\x1b[?997;1n\x1bP>|term 1\x1b\\x", ["x"]),
        ("\x1b[A\x1b[1;5C\x1bb\x1b", [Keys.Up, Keys.ControlRight, Keys.Escape, "b", Keys.Escape]),
        ("\x1b[200~a\rb\x1b[201~c", [Keys.BracketedPaste, "c"]),
    ],
)
def test_sequences_become_keys_or_nothing_however_they_are_cut(sent, keys, piece):
    reading, writing = os.pipe()
    with open(reading) as stdin, open(writing, "wb", buffering=0) as terminal:
        source, read = TerminalInput(stdin), []
        for start in range(0, len(sent), piece):
            terminal.write(sent[start : start + piece].encode())
            read += source.read_keys()
        assert [press.key for press in read + source.flush_keys()] == keys


@pytest.mark.parametrize(
    ("message", "meant"),
    [
        ("请看@a.txt，再看@数据.csv吧", ["a.txt", "数据.csv"]),
        ("(@a.txt), `@b c`, “@b\\ c”", ["a.txt", "b c"]),
        ('@a.txt:12 and @"b c"', ["a.txt", "b c"]),
        ("me@a.txt @a.txt.bak @a.txt2 @property", []),
    ],
)
def test_a_mention_ends_where_the_files_name_does(tmp_path, message, meant):
    for name in ("a.txt", "b c", "数据.csv"):
        (tmp_path / name).touch()
    assert [path.name for path in mentioned_files(message, tmp_path)] == meant
