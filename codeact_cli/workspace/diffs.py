"""Changes in the format of `git diff`."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from codeact_cli.core.records import FileChange, FileDiff
from codeact_cli.workspace.changes import Change, Version, as_files, net
from codeact_cli.workspace.lines import Edit, Lines, edits
from codeact_cli.workspace.objects import Objects

_LARGEST_TEXT = 16 * 1024**2
_CONTEXT = 3
_FILES_PREVIEWED = 5
_LINES_PREVIEWED = 60  # shared among those files

# Gives the lines that carry a binary file's contents, or None to say only that it differs.
BinaryPatch = Callable[[Change], Iterator[str] | None]


def unified(
    changes: Iterable[Change],
    objects: Objects,
    prefix: str = "",
    binary_patch: BinaryPatch = lambda _: None,
) -> Iterator[str]:
    """Yield a diff's lines without their ends. Bytes that are not UTF-8 become surrogates."""
    for change in diffed(changes):
        if _changes_type(change):
            # git takes a change between a file and a symlink only as a removal and an addition.
            parts = [change._replace(new=None), change._replace(old=None)]
        else:
            parts = [change]
        for part in parts:
            yield from _one_file(part, objects, prefix, binary_patch)


def diffed(changes: Iterable[Change]) -> Iterator[Change]:
    """Yield the changes that a diff shows, which leaves out folders and ignored files."""
    for change in changes:
        old, new = (v if v and not v.is_folder else None for v in (change.old, change.new))
        if old != new and not change.zone:
            yield Change(change.path, old, new)


def previews(
    changes: Iterable[Change], objects: Objects
) -> tuple[tuple[FileDiff, ...], tuple[FileChange, ...]]:
    """Return the start of the first few files' diffs, and the files that are left over."""
    by_name = {change.path: change for change in net(changes)}
    files = as_files(by_name.values())
    plain = [file for file in files if file.path in by_name and not file.is_ignored]
    shown = plain[:_FILES_PREVIEWED]
    most = _LINES_PREVIEWED // max(len(shown), 2)
    diffs = tuple(_preview(file, by_name[file.path], objects, most) for file in shown)
    return diffs, tuple(file for file in files if file not in shown)


def text_lines(version: Version | None, objects: Objects) -> list[bytes] | None:
    """Return the lines with their ends, or None if it is binary, too large, or not stored."""
    if not version or not version.is_file:
        return _split(os.fsencode(version.content)) if version else []
    try:
        with objects.open(version.content) as file:
            data = file.read(_LARGEST_TEXT + 1)
    except FileNotFoundError:
        return None
    if len(data) > _LARGEST_TEXT or b"\0" in data:
        return None
    return _split(data)


def _split(data: bytes) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", data)


def _changes_type(change: Change) -> bool:
    """Whether a file became a symlink, or a symlink a file."""
    return len({version.is_file for version in change.versions if not version.is_folder}) > 1


def _preview(file: FileChange, change: Change, objects: Objects, most: int) -> FileDiff:
    lines = list(unified([change], objects))
    start = next((n for n, line in enumerate(lines) if line.startswith("@@")), len(lines) - 1)
    if change.new and _changes_type(change):
        return FileDiff(file, 0, 0, (f"Now a {'file' if change.new.is_file else 'symlink'}",), 0)
    marks = Counter(line[0] for line in lines[start:])
    shown = () if file.change == "deleted" else tuple(lines[start : start + most])
    folded = max(len(lines) - start - most, 0) if shown else 0
    return FileDiff(file, marks["+"], marks["-"], shown, folded)


def _one_file(
    change: Change, objects: Objects, prefix: str, binary_patch: BinaryPatch
) -> Iterator[str]:
    path, old, new = prefix + change.path, change.old, change.new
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
    before, after = text_lines(old, objects), text_lines(new, objects)
    if before is None or after is None:
        yield from binary_patch(change) or [f"Binary files {names[0]} and {names[1]} differ"]
    elif before != after:
        for mark, name in zip(("---", "+++"), names, strict=True):
            yield f"{mark} {name}\t" if " " in name else f"{mark} {name}"  # the tab ends the name
        for hunk in _hunks(edits(before, after)):
            yield from _hunk_lines(hunk, before, after)


def _hunks(every: list[Edit]) -> list[list[Edit]]:
    hunks: list[list[Edit]] = []
    for edit in every:
        if not hunks or edit.start - hunks[-1][-1].end > 2 * _CONTEXT:
            hunks.append([])
        hunks[-1].append(edit)
    return hunks


def _hunk_lines(hunk: list[Edit], old: Lines, new: Lines) -> Iterator[str]:
    first, last = hunk[0], hunk[-1]
    above, below = min(_CONTEXT, first.start), min(_CONTEXT, len(old) - last.end)
    was = _range(first.start - above, last.end + below)
    yield f"@@ -{was} +{_range(first.new_start - above, last.new_end + below)} @@"
    reached = first.start - above
    for edit in hunk:
        yield from _marked(" ", old[reached : edit.start])
        yield from _marked("-", old[edit.start : edit.end])
        yield from _marked("+", new[edit.new_start : edit.new_end])
        reached = edit.end
    yield from _marked(" ", old[reached : reached + below])


def _range(start: int, end: int) -> str:
    """git counts lines from 1, and names an empty range by the line before it."""
    if end - start == 1:
        return str(end)
    return f"{start + 1},{end - start}" if end > start else f"{start},0"


def _marked(mark: str, lines: Lines) -> Iterator[str]:
    for line in lines:
        yield mark + os.fsdecode(line.removesuffix(b"\n"))
        if not line.endswith(b"\n"):
            yield "\\ No newline at end of file"


def _mode(version: Version) -> str:
    return f"{version.mode:o}" if version.is_file else "120000"


def _quoted(name: str) -> str:
    escaped = re.sub(r'[\x00-\x1f"\\]', lambda match: f"\\{ord(match[0]):03o}", name)
    return name if escaped == name else f'"{escaped}"'
