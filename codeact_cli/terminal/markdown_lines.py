"""Markdown, a line at a time, so that a finished line is never drawn again."""

import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.text import Text

from codeact_cli.terminal.layout import Hanging

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_HEADING = re.compile(r" {0,3}#{1,6} +(.*)")
_ITEM = re.compile(r"(\s*+)([-*+]|\d+[.)]) +(.*)")
_QUOTE = re.compile(r" {0,3}> ?(.*)")
_RULE = re.compile(r" {0,3}(-{3,}|\*{3,}|_{3,})\s*")
_TABLE_RULE = re.compile(r"[\s|:-]+")
_CELL_BORDER = re.compile(r"(?<!\\)\|")
_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}
_TABLE_ROWS = 60
_LONGEST_STYLED = 4000


class MarkdownLines:
    """Only a table's rows are held back, since its columns need measuring."""

    def __init__(self) -> None:
        self._rows: list[str] = []

    def feed(self, line: str) -> Iterator[RenderableType]:
        if line.lstrip().startswith("|"):
            self._rows.append(line.strip())
            if len(self._rows) == _TABLE_ROWS:
                yield from self.flush()
        else:
            yield from self.flush()
            yield _block(line)

    def flush(self) -> Iterator[RenderableType]:
        rows, self._rows = self._rows, []
        if len(rows) > 1 and _TABLE_RULE.fullmatch(rows[1]):
            yield _table(rows[0], rows[2:])
        elif len(rows) > 2:  # These rows are the rest of a long table.
            yield _table(None, rows)
        else:
            yield from map(_inline, rows)


def _block(line: str) -> RenderableType:
    if heading := _HEADING.fullmatch(line):
        return _inline(heading[1], "bold magenta")
    if _RULE.fullmatch(line):
        return Text("─" * 20, "dim")
    if item := _ITEM.fullmatch(line):
        marker = f"{item[1][:16]}{'•' if item[2] in ('-', '*', '+') else item[2]} "
        return Hanging(Text(marker, "cyan"), _inline(item[3]))
    if quote := _QUOTE.fullmatch(line):
        return Hanging(Text("▌ ", "dim"), _inline(quote[1], "italic"), repeat=True)
    return _inline(line)


def _table(header: str | None, rows: list[str]) -> RenderableType:
    from rich import box
    from rich.table import Table

    def cells(row: str) -> list[Text]:
        parts = _CELL_BORDER.split(row.removeprefix("|").removesuffix("|"))
        return [_inline(part.strip().replace("\\|", "|")) for part in parts]

    table = Table(box=box.SIMPLE_HEAD, show_header=bool(header), show_edge=False, pad_edge=False)
    for title in cells(header or rows[0]):
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*cells(row))
    return table


def _inline(source: str, style: str = "") -> Text:
    if len(source) > _LONGEST_STYLED or not re.search(r"[*`]|~~|\]\(", source):
        return Text(source, style)
    text = Text(style=style)
    opened: list[tuple[int, str]] = []
    for token in _parser().parseInline(source)[0].children or []:
        kind = token.type.rpartition("_")[0]
        if token.nesting > 0:
            # __init__ and 2*3*4 are far more likely than emphasis.
            literal = token.markup.startswith("_") or (kind == "em" and text.plain[-1:].isalnum())
            target = f" ({token.attrs['href']})" if kind == "link" else ""
            opened.append((-1, token.markup) if literal else (len(text), target))
            text.append(token.markup if literal else "")
        elif token.nesting < 0:
            start, suffix = opened.pop()
            if start >= 0:
                text.stylize(_STYLES[kind], start)
            text.append(suffix)
        else:
            text.append(token.content, "cyan" if token.type == "code_inline" else "")
    return text


@functools.cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("zero").enable(["backticks", "emphasis", "link", "strikethrough"])
