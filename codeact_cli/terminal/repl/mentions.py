"""Finds the files that a message names with @."""

import os
import re
from pathlib import Path

_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|((?:\\ |\S)+))')


def mentioned_files(message: str, workspace: Path) -> list[Path]:
    """An @word that names no file, such as a decorator, is just text."""
    found = []
    for quoted, bare in _MENTION.findall(message):
        name = os.path.expanduser(quoted or bare.replace("\\ ", " "))
        candidates = (workspace / name, workspace / name.rstrip(".,;:!?)"))
        found += [path for path in candidates if os.path.isfile(path)][:1]
    return list(dict.fromkeys(found))
