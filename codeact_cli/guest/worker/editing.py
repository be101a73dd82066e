"""Exact replacement in a text file, with errors that show how to get it right."""

from __future__ import annotations

import difflib
import heapq
import os

_CANDIDATES = 20
_SHOWN_LINES = 12


def replace_once(path: str | os.PathLike[str], old: str, new: str) -> int:
    """Return the number of the line on which the replacement starts."""
    with open(path, "rb") as file:
        text = file.read().decode(errors="surrogateescape")  # any other encoding passes through
    if not old:
        raise ValueError("`old` is empty. Give the text to replace, or write the file instead.")
    if "\r\n" in text and "\r" not in old + new and ("\n" not in old or old not in text):
        old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")

    before, *after = text.split(old)
    if not after:
        raise ValueError(f"That text is not in {path}. {_nearest_match(text, old)}")
    line = before.count("\n") + 1
    if len(after) > 1:
        raise ValueError(
            f"That text is in {path} {len(after)} times, first on line {line}. "
            "Add the lines around it until it is unique."
        )
    content = (before + new + after[0]).encode(errors="surrogateescape")
    with open(path, "wb") as file:
        file.write(content)
    return line


def _nearest_match(text: str, old: str) -> str:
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
