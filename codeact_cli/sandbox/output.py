"""What an action prints, and from that what the model is shown."""

import codecs
import time
from collections.abc import Callable

from codeact_cli.core.records import Observation
from codeact_cli.core.text import byte_size, one_line, printable, shorten
from codeact_cli.portable.bounded_output import BoundedOutput
from codeact_cli.portable.failure_lines import FailureFinder, FailureLine
from codeact_cli.wire.frames import ProtocolError
from codeact_cli.wire.messages import OVERFLOW_BYTES, RunResult, Skipped

_LEAST_SHOWN, _MOST_SHOWN = 10_000, 60_000
_MAX_NOTE = 4000
_ROOM_FOR_ADVICE = 1000  # below this size, only the head and the tail are kept
_MARKER = 160  # characters of the marker's own words and figures
_LINES_SUGGESTED = 100
_FAILURES = "[These lines of the cut part report failures:]\n"
_RESUMES = "[... the end of the output follows ...]\n"


def usual_size(window: int | None) -> int:
    """How many characters the model is shown: about a twentieth of its window."""
    return min(max((window or 0) // 6, _LEAST_SHOWN), _MOST_SHOWN)


class Output:
    """Takes any amount of output. `on_output` gets the head as it comes, and the tail last."""

    def __init__(self, size: int, on_output: Callable[[str], None]) -> None:
        self._size = size
        self._on_output = on_output
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._kept = BoundedOutput(size)
        self._head: list[str] = []
        self._gap = Skipped(0)
        self._before_gap = ""
        self._started = time.monotonic()

    def add(self, item: bytes | Skipped) -> None:
        """Take more output, or the guest's description of a middle that it has left out."""
        if isinstance(item, bytes):
            if for_head := self._kept.add(item):
                self._head.append(self._decoder.decode(for_head))
                self._on_output(self._head[-1])
        elif self._gap.size or item.size < 1 or item.lines < 0:
            raise ProtocolError("an output with a wrong middle")
        else:
            self._gap = item

    def observe(self, outcome: RunResult) -> Observation:
        seconds = round(time.monotonic() - self._started, 3)
        printed, note = self._finish(), shorten(printable(outcome.note), _MAX_NOTE)
        if note and printed and not printed.endswith("\n"):
            printed += "\n"
        return Observation(
            outcome.status,
            self._cut(printed + note, len(note), one_line(outcome.overflow_file, 200)),
            seconds=seconds,
            note=note,
            refused_import=one_line(outcome.refused_import, 100) or None,
            has_run=outcome.has_run,
        )

    def _finish(self) -> str:
        """Pass on the tail, and return all the text that was kept."""
        head = "".join(self._head)
        tail = self._decoder.decode(self._kept.tail, final=True)
        if not self._gap.size:
            self._gap = self._kept.middle()
        if self._gap.size:
            self._before_gap, head = printable(head), ""
            self._on_output(f"\n[... {self._gap.size:,} bytes not shown ...]\n")
        if tail:
            self._on_output(tail)
        return self._before_gap + printable(head + tail)

    def _cut(self, text: str, note_size: int, file: str) -> str:
        """Keep the head and the tail, and from between them what says that something failed."""
        if len(text) <= self._size and not self._gap.size:
            return text
        whole = self._kept.size + self._gap.size <= OVERFLOW_BYTES
        extent = "all of it is" if whole else f"the first {byte_size(OVERFLOW_BYTES)} are"
        where = f"; {extent} in {file}" if file else ""
        if self._size < _ROOM_FOR_ADVICE:
            return shorten(text, self._size, unseen=self._gap.size, where=where)

        room = self._size - len(where) - len(file) - _MARKER
        finder = self._finder(text)

        def between(head: int, tail: int, size: int) -> list[FailureLine]:
            return finder.best(size, self._line_at(text, head), self._line_at(text, tail - 1))

        # The failures get what the shortest head and tail leave. These then take what is unused.
        least_tail = min(max(room // 5, note_size), room // 2)
        head, tail = self._ends(text, room // 8, least_tail)
        size = room - room // 8 - least_tail - len(_FAILURES + _RESUMES)
        size = len(_listed(between(head, tail, size if finder.is_sure else size // 4)))
        room -= size
        head_size = min(room // 2, room - least_tail)
        head, tail = self._ends(text, head_size, room - head_size)
        failures = _listed(between(head, tail, size - len(_FAILURES + _RESUMES)))
        marker = self._marker(text, head, tail, where, file)
        return text[:head].removesuffix("\n") + marker + failures + text[tail:]

    def _ends(self, text: str, head_size: int, tail_size: int) -> tuple[int, int]:
        """Where the head ends and the tail starts: between two lines, unless those are long."""
        head, tail = head_size, len(text) - tail_size
        if self._gap.size:
            head, tail = min(head, len(self._before_gap)), max(tail, len(self._before_gap))
        head = text.rfind("\n", head * 3 // 4, head) + 1 or head
        return head, text.find("\n", tail, tail + tail_size // 4) + 1 or tail

    def _line_at(self, text: str, place: int) -> int:
        skipped = self._gap.lines if place >= len(self._before_gap) else 0
        return text.count("\n", 0, place) + 1 + skipped

    def _finder(self, text: str) -> FailureFinder:
        finder, gap = FailureFinder(), len(self._before_gap)
        finder.read(text[:gap], 1)
        finder.read(text[gap:], self._line_at(text, gap))
        finder.add([FailureLine(rank, n, printable(line)) for rank, n, line in self._gap.failures])
        return finder

    def _marker(self, text: str, head: int, tail: int, where: str, file: str) -> str:
        first = text.count("\n", 0, head) + 1
        last = text.count("\n", 0, tail - 1) + 1 + self._gap.lines
        if not file:
            advice = ""
        elif last - first > 1:
            some = f"{first},{min(first + _LINES_SUGGESTED, last)}p"
            advice = f"[That is lines {first}-{last}. grep the file, or: sed -n {some} {file} ]\n"
        else:
            advice = f"[Read on with: open({file!r}).read()[{head}:{head + self._size // 2}] ]\n"
        return f"\n[... {tail - head + self._gap.size:,} characters cut{where} ...]\n{advice}"


def _listed(failures: list[FailureLine]) -> str:
    if not failures:
        return ""
    lines = "".join(f"{failure.number}: {failure.text}\n" for failure in failures)
    return _FAILURES + lines + _RESUMES
