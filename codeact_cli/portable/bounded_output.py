"""Holds an output of any length in bounded memory.

The guest uses it for an action, so that a flood stays off the stream. The host uses it for
whatever arrives.
"""

from __future__ import annotations

import json

from codeact_cli.portable.failure_lines import FailureFinder
from codeact_cli.wire.frames import MAX_PAYLOAD
from codeact_cli.wire.messages import Skipped

_LEAST_HEAD = 1024 * 1024
_LEAST_TAIL = 64 * 1024
_SEARCH_SIZE = 256 * 1024  # bytes that are searched at a time
_FAILURE_CHARACTERS = 16_000


class BoundedOutput:
    """Keeps the head and the tail, and from the middle only the lines that report failures."""

    def __init__(self, shown_characters: int, searched_bytes: float = float("inf")) -> None:
        """Only the first `searched_bytes` of the middle are searched for failures."""
        self.head = bytearray()
        self.tail = bytearray()
        self.size = 0
        self._tail_size = max(4 * shown_characters, _LEAST_TAIL)
        self._head_size = max(self._tail_size, _LEAST_HEAD)
        self._searched_bytes = searched_bytes
        self._skipped_bytes = 0
        self._skipped_lines = 0
        self._finder = FailureFinder()
        self._unsearched = bytearray()
        self._line_number = 0  # of the first line that is unsearched

    def add(self, data: bytes) -> bytes:
        """Return the part of `data` that belongs to the head."""
        room = self._head_size - len(self.head)
        self.size += len(data)
        self.head += data[:room]
        self.tail += data[room:]
        if len(self.tail) > self._tail_size:
            self._skip(self.tail[: -self._tail_size])
            del self.tail[: -self._tail_size]
        return data[:room]

    def middle(self) -> Skipped:
        """Describe what lay between the head and the tail. Call it once the output has ended."""
        if not self._skipped_bytes:
            return Skipped(0)
        if self._skipped_bytes <= self._searched_bytes:
            self._unsearched += self.tail.partition(b"\n")[0]
        self._search(len(self._unsearched))
        failures = self._finder.best(_FAILURE_CHARACTERS)
        while len(json.dumps(failures)) > MAX_PAYLOAD // 2:  # escapes make some text much longer
            failures.remove(max(failures))
        return Skipped(self._skipped_bytes, self._skipped_lines, tuple(failures))

    def _skip(self, data: bytearray) -> None:
        if not self._skipped_bytes:  # the search starts with the line in which the head ends
            self._unsearched = self.head.rpartition(b"\n")[2]
            self._line_number = self.head.count(b"\n") + 1
        if self._skipped_bytes < self._searched_bytes:
            self._unsearched += data
        self._skipped_bytes += len(data)
        self._skipped_lines += data.count(b"\n")
        if len(self._unsearched) >= _SEARCH_SIZE:
            whole_lines = self._unsearched.rfind(b"\n") + 1
            self._search(whole_lines or len(self._unsearched))

    def _search(self, size: int) -> None:
        text = self._unsearched[:size].decode(errors="replace")
        del self._unsearched[:size]
        self._finder.read(text, self._line_number)
        self._line_number += text.count("\n")
