"""A session as a document: Markdown, a web page, a Jupyter notebook, or a script."""

import os
from pathlib import Path

from codeact_cli.core.errors import UsageError
from codeact_cli.export.markdown import as_markdown
from codeact_cli.export.notebook import as_notebook
from codeact_cli.export.page import as_page
from codeact_cli.export.parts import document_of
from codeact_cli.export.script import as_script
from codeact_cli.store.store import StoredSession

_FORMATS = {"md": as_markdown, "html": as_page, "ipynb": as_notebook, "py": as_script}


def render(stored: StoredSession, kind: str) -> bytes:
    return _FORMATS[kind](document_of(stored)).encode(errors="replace")


def export_to(
    path: Path, stored: StoredSession, kind: str | None = None, overwrite: bool = False
) -> None:
    kind = kind or path.suffix[1:].lower() or "md"
    if kind not in _FORMATS:
        raise UsageError(f"{path.name} names no format. End it in .md, .html, .ipynb or .py.")
    document = render(stored, kind)
    try:
        is_stream = path.is_fifo() or path.is_char_device()  # these have no contents to lose
        with open(path, "wb" if overwrite or is_stream else "xb", opener=_not_following) as file:
            file.write(document)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another name.") from None


def _not_following(path: str, flags: int) -> int:
    """The sandbox may have left a symlink under that name."""
    return os.open(path, flags | os.O_NOFOLLOW, 0o666)
