"""Tells the kind of a file from its first bytes."""

import codecs
import re

from codeact_cli.core.images import image_format

_ZIP = b"PK\x03\x04"
_SIGNATURES = {
    _ZIP: "a zip archive",
    b"%PDF-": "a PDF document",
    b"SQLite format 3\0": "an SQLite database",
    b"PAR1\x15": "a Parquet file",
    b"ARROW1\0": "an Arrow (Feather) file",
    b"\xd0\xcf\x11\xe0": "an Office document in the old format, such as .xls",
    b"\x1f\x8b": "gzip data",
    b"\xfd7zXZ": "xz data",
    b"\x28\xb5\x2f\xfd": "zstd data",
    b"\x93NUMPY": "a NumPy array",
    b"\x89HDF": "an HDF5 file",
}
_ZIPPED = {
    r"\.xls[xm]\b": "an Excel workbook",
    r"\.docx\b": "a Word document",
    r"\.pptx\b": "a PowerPoint presentation",
    r"\.od[stp]\b": "an OpenDocument file",
}
_CONTROL = re.compile(rb"[\0-\x06\x0e-\x1a]")
_MOST_CONTROL = 0.03  # Text may have a stray control character.


def binary_kind(name: str, start: bytes) -> str | None:
    """Name the kind of a binary file in words. Return None for text, in whatever encoding."""
    if image := image_format(start):
        return f"a {image} image"
    kinds = [kind for signature, kind in _SIGNATURES.items() if start.startswith(signature)]
    if start.startswith(_ZIP):
        kinds += [kind for suffix, kind in _ZIPPED.items() if re.search(suffix, name.lower())]
    if kinds:
        return kinds[-1]
    is_text = len(_CONTROL.findall(start)) <= len(start) * _MOST_CONTROL
    return None if is_text or is_utf16(start) else "a binary file"


def is_utf16(start: bytes) -> bool:
    """Spreadsheets and PowerShell write UTF-16, and start it with a byte order mark."""
    return start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
