import pytest

from codeact_cli.guest.worker.editing import replace_once


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\nb\n", "b", "c", b"a\nc\n"),
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\nb", "a\nc\nb", b"\xef\xbb\xbfa\r\nc\r\nb\r\n"),
        (b"a\r\nb\r\n", "b", "b\nc", b"a\r\nb\r\nc\r\n"),
        (b"caf\xe9 = 1", "1", "2", b"caf\xe9 = 2"),
    ],
)
def test_an_edit_keeps_the_rest_of_the_file_byte_for_byte(tmp_path, before, old, new, after):
    (path := tmp_path / "file").write_bytes(before)
    replace_once(path, old, new)
    assert path.read_bytes() == after


@pytest.mark.parametrize(
    ("old", "complaint"),
    [
        ("def area(r):\n  return 3.1 * r", "line 4:\ndef area(radius):\n    return 3.14 * radius"),
        ("return", "2 times, first on line 2"),
        ("", "empty"),
    ],
)
def test_a_failed_edit_changes_nothing_and_shows_the_way(tmp_path, old, complaint):
    source = "def name():\n    return 'x'\n\ndef area(radius):\n    return 3.14 * radius\n"
    (path := tmp_path / "file").write_text(source)
    with pytest.raises(ValueError) as failure:
        replace_once(path, old, "new")
    assert complaint in str(failure.value)
    assert path.read_text() == source
