"""A list to choose from with the arrow keys, which typing narrows."""

import asyncio
from collections.abc import Callable, Sequence

from prompt_toolkit.formatted_text import StyleAndTextTuples
from rich.text import Text

from codeact_cli.core.text import one_line
from codeact_cli.terminal.keyboard import PickerRow

_MOST_SHOWN = 7
_ROWS_AROUND = 4  # the question, the input, the status line and one to spare


class Picker:
    def __init__(self, choices: Sequence[PickerRow]) -> None:
        self.chosen: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()
        self._choices = choices
        self._fitting = list(range(len(choices)))
        self._position = 0

    @property
    def status(self) -> str:
        where = f"{self._position + 1} of {len(self._fitting)}" if self._fitting else "None fits"
        return f"{where} · ↑↓, Enter or Esc · type to search"

    def narrow(self, search: str) -> None:
        words, self._position = search.casefold().split(), 0
        texts = (" ".join(choice).casefold() for choice in self._choices)
        self._fitting = [i for i, text in enumerate(texts) if all(word in text for word in words)]

    def move(self, by: int) -> None:
        self._position = max(min(self._position + by, len(self._fitting) - 1), 0)

    def accept(self) -> None:
        if self._fitting and not self.chosen.done():
            self.chosen.set_result(self._fitting[self._position])

    def cancel(self) -> None:
        if not self.chosen.done():
            self.chosen.set_result(None)

    def rows(self, width: int, height: int) -> StyleAndTextTuples:
        """Return two rows for each choice on the current page."""
        page = max(min(_MOST_SHOWN, (height - _ROWS_AROUND) // 2), 1)
        first, rows = self._position - self._position % page, StyleAndTextTuples()
        for position, index in enumerate(self._fitting[first : first + page], first):
            label, detail = (_fitted(text, width - 3) for text in self._choices[index])
            style, mark = ("bold ansicyan", "▸") if position == self._position else ("", " ")
            rows += [("", "\n"), (style, f"{mark} {label}\n"), ("dim", f"  {detail}")]
        return rows[1:]


PICKER_KEYS: dict[str, Callable[[Picker], None]] = {
    **dict.fromkeys(["up", "c-p", "s-tab"], lambda picker: picker.move(-1)),
    **dict.fromkeys(["down", "c-n", "tab"], lambda picker: picker.move(1)),
    "pageup": lambda picker: picker.move(-_MOST_SHOWN),
    "pagedown": lambda picker: picker.move(_MOST_SHOWN),
    **dict.fromkeys(["enter", "c-j"], Picker.accept),
    **dict.fromkeys(["escape", "c-c", "c-d"], Picker.cancel),
}


def _fitted(text: str, cells: int) -> str:
    line = Text(one_line(text, 1000))
    line.truncate(cells, overflow="ellipsis")
    return line.plain
