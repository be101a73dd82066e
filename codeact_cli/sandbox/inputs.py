"""Piped data and attached files, of which a session keeps copies for its later sandboxes."""

import contextlib
import os
import tempfile
from collections.abc import AsyncIterable, AsyncIterator
from pathlib import Path
from typing import BinaryIO

from codeact_cli.core import home
from codeact_cli.core.errors import SandboxError
from codeact_cli.core.records import STDIN, Input
from codeact_cli.core.text import listed
from codeact_cli.core.threads import in_thread
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.sandbox.transfer import upload

MAX_KEPT = 256 * 1024**2
_CHUNK = 1024**2
_BACK = "These inputs are back as they were given: {}."
_GONE = "These inputs are gone, so ask the user for them: {}."


class Inputs:
    """The copies are open files, so one that the session does not keep needs no name on disk."""

    def __init__(self, sandbox: Sandbox, folder: Path | None = None) -> None:
        """Without a `folder`, the copies last only as long as the process."""
        self._sandbox = sandbox
        self._folder = folder
        self._copies: dict[str, BinaryIO | None] = {}  # None where no copy could be made

    async def send(self, name: str, chunks: AsyncIterable[bytes]) -> str:
        """Return its path in the sandbox."""
        return await _upload(self._sandbox, name, chunks)

    async def send_and_keep(
        self, name: str, chunks: AsyncIterable[bytes], origin: str = ""
    ) -> Input:
        copy = _Copy(self._folder)
        try:
            path = await self.send(name, copy.of(chunks))
        except BaseException:
            copy.drop()
            raise
        self._hold(name, copy.file)
        return Input(name, path, origin, copy.path.name if copy.path else "")

    async def send_again(self, kept: Input) -> bool:
        """Return False if there is no copy of it."""
        if not (self._folder and kept.copy and (copy := self._folder / kept.copy).is_file()):
            return False
        with contextlib.ExitStack() as on_failure:
            file = on_failure.enter_context(copy.open("rb"))
            await self.send(kept.name, _from_start(file))
            on_failure.pop_all()
        self._hold(kept.name, file)
        return True

    async def supply(self, sandbox: Sandbox) -> None:
        """Give a new guest all the inputs. After a loss, tell the model what became of them."""
        paths = {name: f"{sandbox.backend.folders.scratch}/inputs/{name}" for name in self._copies}
        back = []
        for name, file in list(self._copies.items()):
            if file:
                with contextlib.suppress(SandboxError):
                    back.append(await _upload(sandbox, name, _from_start(file)))
        if back and sandbox.guests > 1:
            sandbox.exchange.tell_model(_BACK.format(listed(back, 20)))
        if gone := [path for path in paths.values() if path not in back]:
            sandbox.exchange.tell_model(_GONE.format(listed(gone, 20)))

    def close(self) -> None:
        for name in self._copies:
            self._hold(name, None)

    def _hold(self, name: str, file: BinaryIO | None) -> None:
        if earlier := self._copies.get(name):
            earlier.close()
        self._copies[name] = file


class _Copy:
    """A copy is whole or absent. If it cannot be made, as on a full disk, the task goes on."""

    def __init__(self, folder: Path | None) -> None:
        self.file: BinaryIO | None = None
        self.path: Path | None = None  # Only a copy that outlasts the process has one.
        with contextlib.suppress(OSError):
            # The system's temporary folder may be in memory, and the data may be large.
            place = home.private_folder(folder) if folder else home.cache_folder()
            descriptor, path = tempfile.mkstemp(prefix="", dir=place)
            self.file, self.path = os.fdopen(descriptor, "r+b"), Path(path)
        if not folder:
            self._unlink()

    async def of(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in chunks:
            size += len(chunk)
            if size > MAX_KEPT:
                self._unlink()
            try:
                if self.file:
                    self.file.write(chunk)
                    self.file.flush()
            except OSError:
                self.drop()
            yield chunk

    def drop(self) -> None:
        self._unlink()
        if file := self.file:
            self.file = None
            with contextlib.suppress(OSError):
                file.close()

    def _unlink(self) -> None:
        if path := self.path:
            self.path = None
            with contextlib.suppress(OSError):
                path.unlink()


async def _upload(sandbox: Sandbox, name: str, chunks: AsyncIterable[bytes]) -> str:
    variable = "CODEACT_STDIN" if name == STDIN else None
    return await upload(sandbox, f"inputs/{name}", chunks, variable)


async def _from_start(file: BinaryIO) -> AsyncIterator[bytes]:
    offset = 0
    while chunk := await in_thread(os.pread, file.fileno(), _CHUNK, offset):
        offset += len(chunk)
        yield chunk
