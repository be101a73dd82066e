"""Contents stored by their hash, so that each is kept once however often it is seen."""

import contextlib
import fcntl
import hashlib
import io
import json
import os
import re
import secrets
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO

_LARGEST_WHOLE = 256 * 1024
_USUAL_CHUNK = 128 * 1024
_CHUNKS = ".chunks"  # ends the name of the list that stands for a large file
_SYNCED_ONE_BY_ONE = 200
_DIGEST = re.compile(r"[0-9a-f]{64}")


class Objects:
    """A large file is kept as a list of chunks, so that a small change to it stores little."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._unsynced: set[str] = set()

    def path(self, digest: str) -> str:
        if not _DIGEST.fullmatch(digest):
            raise FileNotFoundError(digest)
        return f"{self.folder}/{digest}"

    def has(self, digest: str) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return os.path.exists(path := self.path(digest)) or os.path.exists(path + _CHUNKS)
        return False

    def has_intact(self, digest: str) -> bool:
        with contextlib.suppress(OSError), self.open(digest) as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == digest
        return False

    def open(self, digest: str) -> io.BufferedReader:
        if chunks := self._chunks_of(digest):
            return io.BufferedReader(_Joined(map(self.path, chunks)))
        return open(self.path(digest), "rb")

    def files_of(self, digest: str) -> list[str]:
        """Return the names in the folder that make up an object."""
        chunks = self._chunks_of(digest)
        return [digest + _CHUNKS, *chunks] if chunks else [digest]

    def add(self, data: bytes, repair: bool = False) -> str:
        """With `repair`, an object that is there already is checked, and mended if need be."""
        path = self.path(digest := hashlib.sha256(data).hexdigest())
        # A power cut can leave an object empty.
        is_there = os.access(path, os.F_OK) and os.path.getsize(path) == len(data)
        if not is_there or (repair and Path(path).read_bytes() != data):
            self._write(digest, data)
        return digest

    def add_file(self, file: BinaryIO, repair: bool = False) -> str:
        if len(start := file.read(_LARGEST_WHOLE)) < _LARGEST_WHOLE:
            return self.add(start, repair)
        from pyfastcdc import FastCDC

        # The cuts follow the contents, so an insertion changes only the chunks around it.
        file.seek(0)
        whole, chunks = hashlib.sha256(), []
        for chunk in FastCDC(_USUAL_CHUNK).cut_stream(file):
            whole.update(data := bytes(chunk.data))
            chunks.append(self.add(data, repair))
        if chunks != [digest := whole.hexdigest()]:
            self._write(digest + _CHUNKS, " ".join(chunks).encode())
        return digest

    def vouch_for(self, digest: str) -> None:
        """Have the next `sync` cover the object, whoever wrote it."""
        self._unsynced.update(self.files_of(digest))

    def sync(self) -> None:
        """Make what has been added outlast a power cut."""
        if digests := self._unsynced.copy():
            sync_files(self.folder, [*digests, "."])
            self._unsynced -= digests

    def add_json(self, value: Any) -> str:
        return self.add(json.dumps(value, separators=(",", ":")).encode())

    def read_json(self, digest: str) -> Any:
        with self.open(digest) as file:
            try:
                return json.load(file)
            except ValueError:
                raise FileNotFoundError(digest) from None

    def _chunks_of(self, digest: str) -> list[str]:
        with (
            contextlib.suppress(FileNotFoundError),
            open(self.path(digest) + _CHUNKS, "rb") as file,
        ):
            return file.read().decode(errors="replace").split()
        return []

    def _write(self, name: str, data: bytes) -> None:
        """The file gets its name only once it is whole."""
        unfinished = f"{self.folder}/unfinished-{secrets.token_hex(8)}"
        try:
            with open(unfinished, "xb", opener=private) as file:
                file.write(data)
            os.replace(unfinished, self.folder / name)
            self._unsynced.add(name)
        except BaseException:
            with contextlib.suppress(OSError):
                os.remove(unfinished)
            raise


class _Joined(io.RawIOBase):
    """Reads small files one after another, as if they were one."""

    def __init__(self, paths: Iterator[str]) -> None:
        self._paths = paths
        self._current = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._current.readinto(buffer)) and (path := next(self._paths, None)):
            self._current = io.BytesIO(Path(path).read_bytes())
        return count


def sync_files(folder: Path, paths: Collection[str]) -> None:
    if len(paths) > _SYNCED_ONE_BY_ONE:
        os.sync()
        return
    for path in paths:
        with contextlib.suppress(FileNotFoundError, PermissionError):
            descriptor = os.open(folder / path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


@contextlib.contextmanager
def locked(folder: Path, operation: int) -> Iterator[None]:
    """Hold a lock on the folder against other processes. `operation` is that of `flock`."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)


def private(path: str, flags: int) -> int:
    """An opener for files that only the user may read."""
    return os.open(path, flags, 0o600)
