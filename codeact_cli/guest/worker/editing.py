"""Exact replacement in a text file, with errors that show how to get it right.

Exported scripts carry this file's text, so it stands alone.
"""

import codecs
import contextlib
import difflib
import fcntl
import heapq
import os
import re

_CANDIDATES = 20
_SHOWN_LINES = 12
_LINE_END = r"(?:\r\n|(?<!\r)\n|\r(?!\n))"
_MARKED_ENCODINGS = {  # UTF-32 comes first, since one of its marks starts like one of UTF-16's
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def replace_once(path: "str | os.PathLike[str]", old: str, new: str, encoding: str = "") -> int:
    """Return the number of the line on which the replacement starts."""
    if not old:
        raise ValueError("`old` is empty. Give the text to replace, or write the file instead.")
    with open(path, "r+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # against other threads and processes that edit it
        try:
            before = file.read()
            after, line = _edited(str(path), before, old, new, encoding)
            overwrite(file.fileno(), before, after)
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing would not do, if a fork has the file too
    return line


def _edited(path: str, data: bytes, old: str, new: str, given: str) -> tuple[bytes, int]:
    marked = marked_encoding(data)
    encoding = marked or given or "utf-8"
    text = exact_text(data, encoding)
    if text is None and (marked or given):
        raise ValueError(f"{path} is not in the encoding {encoding}. Edit its bytes instead.")
    unknown = (
        f"The encoding of {path} is not UTF-8, so this edit could damage it. "
        "Name the encoding, as in edit_file(path, old, new, encoding='cp1252')."
    )
    is_unknown = text is None
    if text is None:
        if b"\0" in data or not (old + new).isascii():
            raise ValueError(unknown)
        encoding = "latin-1"  # this leaves every byte as it is
        text = data.decode(encoding)
    start, end = _only_match(path, text, old)
    # In Shift JIS and its like, the second byte of a character can look like a letter.
    if is_unknown and not text[start - 1 : start].isascii() and old[0] >= "0":
        raise ValueError(unknown)
    if "\r" not in old + new:
        new = _with_line_ends(new, text, start, end)
    try:
        edited = (text[:start] + new + text[end:]).encode(encoding)
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise ValueError(f"The encoding of {path}, {encoding}, has no {character!a}.") from None
    return edited, text.count("\n", 0, start) + 1


def marked_encoding(data: bytes) -> str:
    return next((name for mark, name in _MARKED_ENCODINGS.items() if data.startswith(mark)), "")


def exact_text(data: bytes, encoding: str) -> "str | None":
    """Decode the data. Return None unless the text would be written back as the same bytes."""
    with contextlib.suppress(UnicodeError):
        text = data.decode(encoding)
        if "\0" not in text and text.encode(encoding) == data:
            return text
    return None


def _only_match(path: str, text: str, old: str) -> tuple[int, int]:
    """A plain \\n stands for any line end, as it does when Python reads the file."""
    lines = [old] if "\r" in old else old.split("\n")
    pattern = _LINE_END.join(map(re.escape, lines))
    spans = [match.span(1) for match in re.finditer(f"(?=({pattern}))", text)]  # overlapping too
    if not spans:
        raise ValueError(f"That text is not in {path}. {nearest_match(text, old)}")
    if len(spans) > 1:
        line = text.count("\n", 0, spans[0][0]) + 1
        raise ValueError(
            f"That text is in {path} {len(spans)} times, first on line {line}. "
            "Add the lines around it until it is unique."
        )
    return spans[0]


def _with_line_ends(new: str, text: str, start: int, end: int) -> str:
    """A line that stays keeps its end, and a new one ends like the line before it."""
    pieces = re.split(f"({_LINE_END})", text[start:end])
    old_ends: dict[str, list[str]] = {}
    for index in range(1, len(pieces), 2):
        old_ends.setdefault(pieces[index - 1], []).append(pieces[index])
    following = re.compile(_LINE_END).search(text, start)
    ending = following[0] if following else ["\n", *re.findall(_LINE_END, text)][-1]
    *lines, last = new.split("\n")
    ended = []
    for line in lines:
        ending = old_ends[line].pop(0) if old_ends.get(line) else ending
        ended.append(line + ending)
    return "".join(ended) + last


def overwrite(descriptor: int, before: bytes, after: bytes) -> None:
    """Write in place, which keeps the links, owner and mode. A failure restores the old data."""
    try:
        # What is added goes first, so that a full disk is met before anything is overwritten.
        _write_at(descriptor, len(before), after[len(before) :])
        _write_at(descriptor, 0, after[: len(before)])
        os.ftruncate(descriptor, len(after))
    except BaseException:
        with contextlib.suppress(OSError):
            os.ftruncate(descriptor, len(before))
            _write_at(descriptor, 0, before)
        raise


def _write_at(descriptor: int, offset: int, data: bytes) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(descriptor, data[written:], offset + written)


def nearest_match(text: str, old: str) -> str:
    lines, wanted = text.splitlines(), old.strip("\r\n").splitlines() or [old]
    if not lines:
        return "The file is empty."
    # Comparing whole passages is slow, so only those that line up with the longest line compete.
    anchor = max(range(len(wanted)), key=lambda i: len(wanted[i].strip()))
    matcher = difflib.SequenceMatcher(b=wanted[anchor].strip(), autojunk=False)

    def line_likeness(index: int) -> float:
        matcher.set_seq1(lines[index].strip())
        return matcher.quick_ratio()

    def passage_likeness(start: int) -> float:
        passage = "\n".join(lines[start : start + len(wanted)])
        return difflib.SequenceMatcher(a=passage[:2000], b="\n".join(wanted)[:2000]).ratio()

    anchors = heapq.nlargest(_CANDIDATES, range(len(lines)), key=line_likeness)
    start = max((max(index - anchor, 0) for index in anchors), key=passage_likeness)
    shown = "\n".join(lines[start : start + min(len(wanted), _SHOWN_LINES)])
    return f"The nearest match starts on line {start + 1}:\n{shown}"
