"""What the model is told of the workspace before it looks for itself."""

import codecs
import os
import re

from codeact_cli.core.text import byte_size, one_line
from codeact_cli.workspace.contents import binary_kind, is_utf16
from codeact_cli.workspace.folder import Folder

PREVIEW_BYTES = 4096
_LISTED = 40
_PREVIEW_LINES = 5
_SOURCE_LINES = 40  # five lines tell the shape of data, but not what code or settings say
_SOURCES = re.compile(r"\.(py|sh|js|ts|c|go|rs|rb|java|toml|ya?ml|ini|cfg)$")
_TINY = 200
_JSON = re.compile(r"\.json$")
_JSON_WIDTH = 317
_PREVIEW_WIDTH = 160


def listing(folder: Folder, room: int = 2000) -> str:
    """If `room` characters are too few, sizes are left out, and then files before folders."""
    try:
        visible = [entry for entry in os.scandir(folder.root) if entry.name not in folder.hidden]
        entries = sorted(visible, key=lambda entry: (entry.name.startswith("."), entry.name))
        names = [_describe(entry) for entry in entries[:_LISTED]]
        if len(", ".join(names)) > room:
            entries.sort(key=lambda entry: (entry.name.startswith("."), not entry.is_dir()))
            names = [_describe(entry, with_size=False) for entry in entries[:_LISTED]]
    except OSError as error:
        return f"unreadable ({error.strerror})"
    while len(", ".join(names)) > room:
        names.pop()
    if len(entries) > len(names):
        names.append(f"and {len(entries) - len(names):,} more")
    return ", ".join(names) or "none"


def _describe(entry: os.DirEntry[str], with_size: bool = True) -> str:
    name = one_line(entry.name, 100)
    if entry.is_symlink():
        return f"{name} (symlink)"
    if entry.is_dir():
        return f"{name}/"
    return f"{name} ({byte_size(entry.stat().st_size)})" if with_size else name


def preview(name: str, start: bytes, size: int) -> str:
    """Show the first lines as they really are: what is not plain UTF-8 is escaped, not mended."""
    if not size:
        return f"{name} is empty."
    if kind := binary_kind(name, start):
        return f"{name} is {kind}, of {size:,} bytes."
    is_wide = is_utf16(start)
    encoding = "utf-16" if is_wide else "utf-8"
    decoder = codecs.getincrementaldecoder(encoding)("replace" if is_wide else "surrogateescape")
    text = decoder.decode(start, final=len(start) >= size)
    traits = {
        "starts with a byte order mark": is_wide or start.startswith(codecs.BOM_UTF8),
        "UTF-16": is_wide,
        "not UTF-8": bool(re.search("[\udc80-\udcff]", text)),
        "has NUL bytes": "\0" in text,
        "CRLF line ends": "\r\n" in text,
    }
    facts = ", ".join([f"{size:,} bytes", *(trait for trait, holds in traits.items() if holds)])
    lines = ["".join(map(_visible, line)) for line in text.removesuffix("\n").split("\n")]
    if size > _TINY and _JSON.search(name):  # five lines of it may not show one whole record
        packed = " ".join(line.strip() for line in lines)
        return f"{name} ({facts}), without its line breaks:\n{_clipped(packed, _JSON_WIDTH)}"
    most = _SOURCE_LINES if size <= _TINY or _SOURCES.search(name) else _PREVIEW_LINES
    shown = [_clipped(line, _PREVIEW_WIDTH) for line in lines[:most]]
    if shown == lines and len(start) >= size:
        return "\n".join([f"{name} ({facts}) holds:", *shown])
    return "\n".join([f"{name} ({facts}) starts with:", *shown, "..."])


def _clipped(line: str, width: int) -> str:
    return line if len(line) <= width else f"{line[:width]}..."


def _visible(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character if character.isprintable() else repr(character)[1:-1]
