"""Works out what a terminal would show. The sandbox has no library for that."""

import contextlib
import re

from codeact_cli.core.threads import in_thread
from codeact_cli.sandbox.connection import Call, field

_LONGEST = 300_000  # characters
_LARGEST_SIDE = 500


async def screen(call: Call) -> str:
    columns, rows = (
        min(max(field(call.arguments, side, int), 1), _LARGEST_SIDE) for side in ("columns", "rows")
    )
    return await in_thread(_drawn, field(call.arguments, "text", str)[-_LONGEST:], columns, rows)


def _drawn(output: str, columns: int, rows: int) -> str:
    import pyte

    shown = pyte.Screen(columns, rows)
    stream = pyte.Stream(shown)
    for piece in re.split("(?=\x1b)", output):
        with contextlib.suppress(TypeError, ValueError):  # pyte fails on some unknown sequences.
            stream.feed(piece)
    lines = ("".join(shown.buffer[y][x].data for x in range(columns)) for y in range(rows))
    return "\n".join(map(str.rstrip, lines)).rstrip()
