"""Changes in the format of `git diff`."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator

from codeact_cli.workspace.changes import Change, Version
from codeact_cli.workspace.objects import Objects

_LARGEST_COMPARED = 2 * 1024**2


def unified(changes: Iterable[Change], objects: Objects) -> Iterator[str]:
    """Lines without their ends. Bytes that are not UTF-8 are surrogates, as in `os.fsdecode`."""
    for path, *versions in changes:
        old, new = (version if version and not version.is_folder else None for version in versions)
        if old or new:
            yield from _one_file(path, old, new, objects)


def _one_file(
    path: str, old: Version | None, new: Version | None, objects: Objects
) -> Iterator[str]:
    old_name, new_name = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    yield f"diff --git {old_name} {new_name}"
    if old and new and old.mode != new.mode:
        yield from (f"old mode {_mode(old)}", f"new mode {_mode(new)}")
    elif new and not old:
        yield f"new file mode {_mode(new)}"
    elif old and not new:
        yield f"deleted file mode {_mode(old)}"
    if old and new and old.content == new.content:
        return
    names = old_name if old else "/dev/null", new_name if new else "/dev/null"
    before, after = _lines(old, objects), _lines(new, objects)
    if before is None or after is None:
        yield f"Binary files {names[0]} and {names[1]} differ"
        return
    for line in difflib.unified_diff(before, after, *names):
        yield line.removesuffix("\n")
        if not line.endswith("\n"):
            yield "\\ No newline at end of file"


def _lines(version: Version | None, objects: Objects) -> list[str] | None:
    if not version or not version.is_file:
        return [version.content] if version else []
    try:
        with objects.open(version.content) as file:
            data = file.read(_LARGEST_COMPARED + 1)
    except FileNotFoundError:
        return None
    if len(data) > _LARGEST_COMPARED or b"\0" in data:
        return None
    return re.findall(r"[^\n]*\n|[^\n]+", os.fsdecode(data))


def _mode(version: Version) -> str:
    return f"{version.mode:o}" if version.is_file else "120000"


def _quoted(name: str) -> str:
    escaped = re.sub(r'[\x00-\x1f"\\]', lambda match: f"\\{ord(match[0]):03o}", name)
    return name if escaped == name else f'"{escaped}"'
