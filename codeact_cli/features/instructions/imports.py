"""Finds the files that instructions name with an @, outside their code and their comments."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

_MENTION = re.compile(r"(?<![^\s(\[*_：（])@((?:\\ |[^\s\0]){1,400})")
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_AFTER_NAME = re.compile(r"[^\w/-](?![A-Za-z0-9])|[#,:\]]|[^\w\x00-\x7f]|_+$")


def imports_in(text: str, folders: Sequence[Path]) -> Iterator[Path]:
    """A path starts from the first of the folders that has it.

    An @word that names no file, such as a package, is just text, unless it ends in .md.
    """
    if not _MENTION.search(text):
        return
    for word in dict.fromkeys(_MENTION.findall(_prose_of(text))):
        word = word.replace("\\ ", " ")
        ends = [len(word), *reversed([after.start() for after in _AFTER_NAME.finditer(word)])]
        names = [os.path.expanduser(word[:end]) for end in ends if end]
        paths = [Path(os.path.normpath(folder / name)) for folder in folders for name in names]
        missing = [path for path in paths if path.suffix == ".md"][:1]
        yield from [*filter(os.path.isfile, paths), *missing][:1]


def _prose_of(text: str) -> str:
    from markdown_it import MarkdownIt

    # These would take the underscores and backslashes out of a path.
    parser = MarkdownIt("commonmark", {"html": False}).disable(["emphasis", "escape", "entity"])
    spans = (span for block in parser.parse(text) for span in block.children or ())
    return _COMMENT.sub("", "\n".join(span.content for span in spans if span.type == "text"))
