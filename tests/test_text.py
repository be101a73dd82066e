import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from codeact_cli.core.text import decoded


@given(st.text(st.characters(codec="utf-8", exclude_characters="\r\ufeff"), max_size=8))
@example("§")
@example('<?xml version="1.0" encoding="shift_jis"?>é')
def test_valid_utf8_is_never_misread(text):
    assert decoded(text.encode()) == text


@pytest.mark.parametrize("text", ["é", "€", "“thé”;1,5\ncafé – 2\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be"), ("", "cp1252")],
)
def test_a_file_saved_on_windows_reads_like_a_clean_one(text, mark, encoding):
    assert decoded((mark + text.replace("\n", "\r\n")).encode(encoding)) == text


def test_an_empty_file_is_read_in_silence(caplog):
    assert (decoded(b""), decoded(b"\xef\xbb\xbf"), caplog.records) == ("", "", [])
