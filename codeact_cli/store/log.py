"""A file of JSON lines that only ever grows, and that one process at a time may write."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from codeact_cli.portable import exact_json


class Log:
    def __init__(self, path: Path, mode: int = 0o600) -> None:
        """Raises BlockingIOError if another process is writing it."""
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, mode)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(self._file)
            raise
        status = os.fstat(self._file)
        self.last_alive = status.st_mtime  # when the writer before this one last wrote
        self._size = status.st_size
        self.unwritten: list[bytes] = []  # the lines that wait for room on the disk
        self._missing_line_end = b""
        if self._size and os.pread(self._file, 1, self._size - 1) != b"\n":
            self._mend_last_line(path)

    def append(self, *records: dict[str, Any]) -> None:
        """If this fails, as on a full disk, the records go out with the next ones."""
        self.unwritten += (f"{exact_json.dumps(each)}\n".encode() for each in records)
        data = self._missing_line_end + b"".join(self.unwritten)
        try:
            written = 0
            while written < len(data):
                written += os.write(self._file, data[written:])
        except OSError:
            os.ftruncate(self._file, self._size)
            raise
        self._size += written
        self.unwritten, self._missing_line_end = [], b""

    def sync(self) -> None:
        os.fsync(self._file)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.append()
        os.close(self._file)

    def _mend_last_line(self, path: Path) -> None:
        with path.open("rb") as file:
            last = next(line for line in file if not line.endswith(b"\n"))
        if _parse(last) is None:
            self._size -= len(last)
            os.ftruncate(self._file, self._size)
        else:
            self._missing_line_end = b"\n"


def read_records(path: Path) -> Iterator[Any]:
    """Yield each record, or None for a damaged line. A torn last line is passed over."""
    with path.open("rb") as file:
        for line in file:
            if line.strip() and ((record := _parse(line)) is not None or line.endswith(b"\n")):
                yield record


def _parse(line: bytes) -> Any:
    try:
        return exact_json.loads(line)
    except ValueError:
        return None
