import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from codeact_cli.acp.reply_stream import StreamedReply

PIECES = ["word ", "\n", "\n\n", "`", "```", "````", "~~~", "\\", "!", "[a](u)", "![a](u)", "<img>"]
PIECES += ["```py\nx = 1\n```\n", "```js\n", "- ", "> ", "    ", "<think>", "</think>"]


def streamed(text, size):
    reply = StreamedReply(fences_run=True)
    pieces = (text[start : start + size] for start in range(0, len(text), size))
    return [chunk for piece in pieces for chunk in reply.feed(piece)], list(reply.finish())


def said(chunks, is_reasoning=False):
    return "".join(chunk.text for chunk in chunks if chunk.is_reasoning == is_reasoning)


def test_a_line_streams_before_it_ends():
    early, late = streamed("Call `f(x)` on each row, then stop!", 1)
    assert (said(early), said(late)) == ("Call `f(x)` on each row, then stop", "!\n")


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize(
    ("reply", "words", "reasoning"),
    [
        ("Look: ```py\nx = 1\n```\nObservation: 1\nSo.", "Look:\n", ""),
        (
            "<think>Why?\nSo.</think>\nUse:\n```js\nf()\n```",
            "Use:\n````js\nf()\n````\n",
            "Why?\nSo.\n",
        ),
        ("See ![a](http://x/y) <b>", "See \\![a](http://x/y) \\<b>\n", ""),
    ],
)
def test_only_words_are_shown_however_the_stream_is_cut(reply, words, reasoning, size):
    early, late = streamed(reply, size)
    assert (said(early + late), said(early + late, True)) == (words, reasoning)


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join), st.integers(1, 9))
def test_no_reply_becomes_an_image_or_html(reply, size):
    early, late = streamed(reply, size)
    for is_reasoning in (False, True):
        assert "<img" not in MarkdownIt().render(said(early + late, is_reasoning))
