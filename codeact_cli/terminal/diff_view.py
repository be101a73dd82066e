"""Diffs in colour: whole ones, and the short ones that follow an action."""

import re
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from codeact_cli.core.events import Edited
from codeact_cli.core.records import FileDiff
from codeact_cli.core.text import counted, literal, one_line
from codeact_cli.terminal.layout import Hanging, Verbatim
from codeact_cli.workspace.changes import describe

_STYLES = {"diff ": "bold", "@@": "cyan", "+": "green", "-": "red", "": ""}
_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")
_WIDTH = 240
_MARGIN = Text("  ")


def coloured(diff: Sequence[str]) -> Verbatim:
    return Verbatim([literal(line) for line in diff], _style)


def edit_lines(edited: Edited, hint: str) -> Iterator[RenderableType]:
    for diff in edited.diffs:
        yield Hanging(_MARGIN, _title(diff))
        yield from _numbered(diff.lines)
        if diff.folded:
            yield Hanging(_MARGIN, Text(f"… {counted(diff.folded, 'more line')}{hint}", "dim"))
    if edited.others:
        also = "Also changed" if edited.diffs else "Changed"
        yield Hanging(_MARGIN, Text(f"{also} {describe(edited.others)}", "dim"))


def _title(diff: FileDiff) -> Text:
    return Text.assemble(
        (one_line(diff.file.path, _WIDTH), "bold"),
        ({"added": " (new)", "deleted": " (deleted)", "modified": ""}[diff.file.change], "dim"),
        (f" +{diff.added:,}" if diff.added else "", "green"),
        (f" -{diff.removed:,}" if diff.removed else "", "red"),
    )


def _numbered(lines: tuple[str, ...]) -> Iterator[Hanging]:
    """A line that was removed has its old number, and any other its new one."""
    hunks = filter(None, map(_HUNK.match, lines))
    last_start = max((int(start) for hunk in hunks for start in hunk.groups()), default=0)
    width = len(str(last_start + len(lines)))
    old = new = 0
    for index, line in enumerate(lines):
        mark = line[0]
        if hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
            if index:
                yield Hanging(_MARGIN, Text("⋮".rjust(width), "dim"))
        elif mark in (" ", "+", "-"):
            number, style = old if mark == "-" else new, _style(mark)
            margin = Text.assemble((f"  {number:>{width}} ", "dim"), (f"{mark} ", style))
            yield Hanging(margin, Text(_clipped(line[1:]), style))
            if mark != "+":
                old += 1
            if mark != "-":
                new += 1
        else:
            yield Hanging(_MARGIN, Text(one_line(line, _WIDTH), "dim"))


def _clipped(line: str) -> str:
    shown = literal(line[:_WIDTH])
    return f"{shown}…" if len(line) > _WIDTH else shown


def _style(line: str) -> str:
    return next(style for start, style in _STYLES.items() if line.startswith(start))
