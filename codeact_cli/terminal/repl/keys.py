"""Reads the escape sequences that prompt_toolkit does not know, and would type out as text."""

import re
from typing import TextIO

from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

# A control sequence, or a terminal's answer about its colours, its version or an image.
_SEQUENCE = re.compile(
    r"\x1b\[(?!\[)[0-?]*[ -/]*[@-~]|\x1b(?:\]\d+;|P[>!\d]|_G)[^\a\x1b]*(?:\a|\x1b\\)"
)
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]*|[\]P_][^\a\x1b]{,200}\x1b?)?\Z")
# A key with its modifiers, as kitty's protocol and xterm's modifyOtherKeys send it.
_KITTY = re.compile(r"\x1b\[(?P<code>\d{1,3})(?:;(?P<modifiers>\d{1,3}))?u")
_XTERM = re.compile(r"\x1b\[27;(?P<modifiers>\d{1,3});(?P<code>\d{1,3})~")
_IMAGE_PATH = re.compile(r"""['"]?(/|file:///).*\.(png|jpe?g|gif|webp)['"]? ?""", re.IGNORECASE)
_END_OF_PASTE = "\x1b[201~"
_SHIFT, _ALT, _CONTROL = 1, 2, 4


class TerminalInput(Vt100Input):
    def __init__(self, stdin: TextIO) -> None:
        super().__init__(stdin)
        self._unfinished = ""  # A sequence may arrive in pieces.
        # Whether the last key was Esc itself, rather than the start of a key such as Alt-Enter.
        self.is_lone_escape = False

    def read_keys(self) -> list[KeyPress]:
        data = self._unfinished + self.stdin_reader.read()
        unfinished = _UNFINISHED.search(data)
        self._unfinished = unfinished[0] if unfinished else ""
        self.vt100_parser.feed(_SEQUENCE.sub(_translated, data.removesuffix(self._unfinished)))
        keys, self._buffer = self._buffer, []
        self.is_lone_escape = False
        return _as_paste_if_dropped(keys)

    def flush_keys(self) -> list[KeyPress]:
        self.vt100_parser.feed(self._unfinished)
        self._unfinished = ""
        keys = super().flush_keys()
        self.is_lone_escape = [press.key for press in keys] == [Keys.Escape]
        return keys


def _as_paste_if_dropped(keys: list[KeyPress]) -> list[KeyPress]:
    """Some terminals do not mark a dropped path as a paste, but it comes all at once."""
    text = "".join(press.data for press in keys)
    is_text = not any(isinstance(press.key, Keys) for press in keys)
    is_dropped = is_text and _IMAGE_PATH.fullmatch(text)
    return [KeyPress(Keys.BracketedPaste, text)] if is_dropped else keys


def _translated(found: re.Match[str]) -> str:
    """Return what an older terminal sends for the key, or nothing if the sequence is no key."""
    sequence = found[0]
    if not (key := _KITTY.fullmatch(sequence) or _XTERM.fullmatch(sequence)):
        is_known = sequence in ANSI_SEQUENCES or sequence == _END_OF_PASTE
        return sequence if is_known else ""
    character, modifiers = chr(int(key["code"])), int(key["modifiers"] or 1) - 1
    if character == "\r" and modifiers & (_SHIFT | _ALT | _CONTROL):
        return "\x1b\r"
    if modifiers & _CONTROL and character.isalpha():
        character = chr(ord(character) & 0x1F)
    return f"\x1b{character}" if modifiers & _ALT else character
