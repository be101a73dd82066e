"""Makes the changes to a file follow one another, though somebody else edited it between them."""

from typing import NamedTuple

from codeact_cli.workspace.changes import Change, Version
from codeact_cli.workspace.diffs import text_lines
from codeact_cli.workspace.lines import Lines, edits
from codeact_cli.workspace.objects import Objects


class Chain(NamedTuple):
    changes: list[Change]  # each starts from the version that the one before it left
    has_others_edits: bool  # because a later change rewrote them, or the file is not text


def unbroken(changes: list[Change], objects: Objects) -> Chain:
    """`changes` are those of one path, in order. This does blocking I/O."""
    first, *later = changes
    done, has_others_edits = [first], False
    for change in later:
        reached = done[-1].new
        onto, old, new = (_text(each, objects) for each in (reached, change.old, change.new))
        if onto is None or old is None or new is None:
            # git does all of a patch's removals before its additions, so only edits can be chained.
            done, has_others_edits = [first._replace(new=change.new)], bool(change.new)
            continue
        assert reached and change.old and change.new
        lines, is_mixed = _replayed(old, new, onto)
        mode = reached.mode if change.old.mode == change.new.mode else change.new.mode
        done.append(Change(first.path, reached, Version(mode, objects.add(b"".join(lines)))))
        has_others_edits |= is_mixed
    if later and _text(first.old, objects) is None:
        done = [first._replace(new=done[-1].new)]
    return Chain(done, has_others_edits)


def _text(version: Version | None, objects: Objects) -> Lines | None:
    return text_lines(version, objects) if version and version.is_file else None


def _replayed(old: Lines, new: Lines, onto: Lines) -> tuple[list[bytes], bool]:
    """Make in `onto` the edits from `old` to `new`. Say whether more of `old` had to come along."""
    own, differences = edits(old, new), edits(old, onto)
    apart = [
        each
        for each in differences
        if not any(each.start < edit.end and edit.start < each.end for edit in own)
    ]
    pieces = [(edit, onto) for edit in apart] + [(edit, new) for edit in own]
    lines: list[bytes] = []
    position = 0
    for edit, source in sorted(pieces, key=lambda piece: (piece[0].start, piece[0].end)):
        lines += [*old[position : edit.start], *source[edit.new_start : edit.new_end]]
        position = edit.end
    lines += old[position:]
    # What was a last line, with no end, may now have others after it.
    ended = [line.removesuffix(b"\n") + b"\n" for line in lines[:-1]]
    return ended + lines[-1:], apart != differences
