"""Decodes files of text, makes untrusted text safe to show, and makes long text short."""

import logging
from collections.abc import Sequence

from codeact_cli.portable.plain_text import printable as printable

# A byte order mark wins over these. The last one has a character for every byte.
_ENCODINGS = ("utf-8", "windows-1252", "iso-8859-1")
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # It warns on stderr of each empty file.


def decoded(data: bytes) -> str:
    """Return the text of a user's file, however it was saved, with plain line ends.

    Pass the whole file, since UTF-8 that is cut inside a character is taken for Windows-1252.
    """
    from bs4 import UnicodeDammit

    text = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""
    return text.replace("\r\n", "\n")


def literal(line: str) -> str:
    """A line of a file, of which no escape and no carriage return can hide a part."""
    return printable(line.removesuffix("\r").replace("\x1b", "␛").replace("\r", "␍"))


def shorten(text: str, size: int, *, unseen: int = 0, where: str = "") -> str:
    """Keep the head and the tail, within `size`, and say how much was cut from between them.

    `unseen` counts what was already dropped from the middle of `text`.
    """
    if len(text) <= size and not unseen:
        return text
    marker = "\n[... {:,} characters cut{} ...]\n"
    kept = max(min(size - len(marker.format(len(text) + unseen, where)), len(text)), 0)
    head, tail = text[: kept // 2], text[len(text) - (kept - kept // 2) :]
    return head + marker.format(len(text) + unseen - kept, where) + tail


def one_line(text: str, size: int) -> str:
    line = " ".join(printable(text[: 4 * size]).split())
    return line if len(line) <= size else line[: size - 3] + "..."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def clock_time(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}:{rest:02}"


def byte_size(size: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if size < 1000 or unit == "GB":
            break
        size /= 1024
    return f"{size:.{1 if size < 10 and size % 1 else 0}f} {unit}"


def listed(names: Sequence[str], most: int = 8) -> str:
    shown = ", ".join(one_line(name, 120) for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if names[most:] else shown
