"""Small shapes that the transcript is made of."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from codeact_cli.records import Usage
from codeact_cli.text import counted

if TYPE_CHECKING:
    from rich.syntax import Syntax

_LONGEST_HIGHLIGHTED = 2000


@dataclass(frozen=True)
class Hanging:
    """Text that wraps beside a marker, rather than under it."""

    marker: Text
    body: Text
    repeat: bool = False

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = max(options.max_width - self.marker.cell_len, 1)
        margin = self.marker
        for row in self.body.wrap(console, width, overflow="fold", tab_size=4):
            yield Text.assemble(margin, row)
            margin = margin if self.repeat else Text(" " * margin.cell_len)


def highlighted(line: str, language: str) -> Text:
    if len(line) > _LONGEST_HIGHLIGHTED:
        return Text(line)
    text = _syntax(language).highlight(line)
    text.remove_suffix("\n")
    text.no_wrap, text.justify = False, "default"
    return text


@functools.lru_cache(maxsize=32)
def _syntax(language: str) -> "Syntax":
    from rich.syntax import Syntax

    # The terminal's own sixteen colours suit light and dark backgrounds alike.
    lexer = Syntax("", language or "text").lexer or "text"
    return Syntax("", lexer, theme="ansi_dark", background_color="default")


def spending(usage: Usage) -> str:
    tokens = f"{counted(usage.input_tokens, 'token')} in, {usage.output_tokens:,} out"
    return tokens if usage.cost is None else f"{tokens} · ${usage.cost:.4f}"
