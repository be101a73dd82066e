"""An image's path, and the image itself in terminals that can draw one."""

import base64
import os
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import ControlType, Segment
from rich.text import Text

_KITTY_CHUNK = 4096
_COLUMNS = 70


@dataclass(frozen=True)
class Picture:
    path: Path

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if console.is_terminal and (drawing := self._drawing(min(options.max_width, _COLUMNS))):
            yield Segment(drawing, control=[(ControlType.BELL,)])  # a control is never cropped
            yield Segment.line()
        yield Text.assemble(("┆ ", "dim"), (str(self.path), "underline"), overflow="fold")

    def _drawing(self, columns: int) -> str:
        """The image goes in base64, so nothing in it can act as a control sequence."""
        if "TMUX" in os.environ or not self.path.is_file():
            return ""
        data = base64.b64encode(self.path.read_bytes()).decode()
        if os.environ.get("TERM_PROGRAM") in ("iTerm.app", "WezTerm"):
            return f"\x1b]1337;File=inline=1;width={columns}:{data}\a"
        if (
            os.environ.get("TERM") in ("xterm-kitty", "xterm-ghostty")
            and self.path.suffix == ".png"
        ):
            chunks = [data[i : i + _KITTY_CHUNK] for i in range(0, len(data), _KITTY_CHUNK)]
            keys = [f"a=T,f=100,q=2,c={columns},m=1", *["m=1"] * len(chunks)]
            sent = "".join(
                f"\x1b_G{key};{chunk}\x1b\\" for key, chunk in zip(keys, chunks, strict=False)
            )
            return f"{sent}\x1b_Gm=0;\x1b\\"
        return ""
