"""Turns what a program has printed into text that cannot control a terminal."""

import re

# Strings end at a line break too, so that a stray opener cannot swallow all that follows.
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\a\x1b\n]*(?:\a|\x1b\\)?|[ -/]*[0-~])")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """What a terminal would be left showing, with nothing that could control one."""
    text = _ESCAPE.sub("", text)
    if "\r" in text:
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    return _UNPRINTABLE.sub("\ufffd", text)


def as_seen(text: str) -> str:
    """Like `printable`, for a program that knows it has a terminal, and so rings and rubs out."""
    kept: list[str] = []
    for piece in re.split("(\b)", _ESCAPE.sub("", re.sub("[\0\x0e\x0f]", "", text))):
        if piece != "\b":
            kept += piece.replace("\a", "")
        elif kept and kept[-1] != "\n":
            kept.pop()
    return printable("".join(kept))
