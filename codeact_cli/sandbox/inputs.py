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
from codeact_cli.sandbox.transfer import upload, upload_to_current_guest

MAX_KEPT = 256 * 1024**2
_CHUNK = 1024**2


class Inputs:
    def __init__(self, sandbox: Sandbox, folder: Path | None = None) -> None:
        """Without a `folder`, the copies last only as long as the process."""
        self._sandbox = sandbox
        self._folder = folder

    async def send(self, name: str, chunks: AsyncIterable[bytes]) -> str:
        """Return its path in the sandbox."""
        return await upload(self._sandbox, f"inputs/{name}", chunks, _variable(name))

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

    def _hold(self, name: str, file: BinaryIO | None) -> None:
        self._sandbox.inputs.hold(name, file)
        if file:
            self._sandbox.inputs.sent_to(self._sandbox.link).add(name)


async def supply_inputs(sandbox: Sandbox) -> None:
    """Send the guest those that it has never had. After a failure, the next call tries again."""
    copies = sandbox.inputs
    async with copies.sending:
        sent = copies.sent_to(sandbox.link)
        for name, file in list(copies.files.items()):
            if file and name not in sent:
                with contextlib.suppress(SandboxError):  # `describe_inputs` tells the model
                    chunks = _from_start(file)
                    await upload_to_current_guest(
                        sandbox, f"inputs/{name}", chunks, _variable(name)
                    )
                    sent.add(name)


def describe_inputs(sandbox: Sandbox) -> list[str]:
    """Tell the model what became of them when the sandbox was replaced."""
    folder, sent = f"{sandbox.backend.folders.scratch}/inputs", sandbox.inputs.sent_to(sandbox.link)
    lines = []
    if back := [f"{folder}/{name}" for name in sandbox.inputs.files if name in sent]:
        lines.append(f"These inputs are back as they were given: {listed(back, 20)}.")
    if gone := [f"{folder}/{name}" for name in sandbox.inputs.files if name not in sent]:
        lines.append(f"These inputs are gone, so ask the user for them: {listed(gone, 20)}.")
    return lines


class _Copy:
    """It is whole, or else absent. The task goes on without it, as on a full disk."""

    def __init__(self, folder: Path | None) -> None:
        self.file: BinaryIO | None = None
        self.path: Path | None = None  # only of one that outlasts the process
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


def _variable(name: str) -> str | None:
    return "CODEACT_STDIN" if name == STDIN else None


async def _from_start(file: BinaryIO) -> AsyncIterator[bytes]:
    offset = 0
    while chunk := await in_thread(os.pread, file.fileno(), _CHUNK, offset):
        offset += len(chunk)
        yield chunk
