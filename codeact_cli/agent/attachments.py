"""Files and piped data that come with a task: the model gets a preview, the sandbox all."""

import contextlib
import os
import stat
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from codeact_cli.agent import prompts
from codeact_cli.core.errors import UsageError
from codeact_cli.core.events import Asked, Event, Notice, Sink, Told
from codeact_cli.core.images import MAX_IMAGE, ImageStore, image_format
from codeact_cli.core.records import STDIN, Input
from codeact_cli.core.text import byte_size, decoded, listed
from codeact_cli.core.threads import in_thread
from codeact_cli.sandbox.inputs import MAX_KEPT, Inputs
from codeact_cli.sandbox.sandbox import Sandbox
from codeact_cli.sandbox.transfer import chunks_of
from codeact_cli.workspace.contents import binary_kind
from codeact_cli.workspace.folder import Folder
from codeact_cli.workspace.overview import PREVIEW_BYTES, preview

MAX_INPUT = 4 * 1024**3
_QUOTED_WHOLE = 20_000
_CHUNK = 1024**2


@dataclass(frozen=True)
class SentFile:
    """A file that came in a message, rather than from the disk."""

    name: str  # with no folder in it
    data: bytes
    origin: str = ""  # what it is a copy of, or a part of

    async def chunks(self) -> AsyncIterator[bytes]:
        for start in range(0, len(self.data), _CHUNK):
            yield self.data[start : start + _CHUNK]


@dataclass(frozen=True)
class Attachment:
    text: str
    image: str | None = None
    input: Input | None = None
    workspace_file: str = ""  # its path, if it lies in the workspace


def too_large(name: object) -> UsageError:
    return UsageError(
        f"{name} is larger than the limit of {byte_size(MAX_INPUT)}. "
        "Put it in the workspace, where there is none, and name it in the task."
    )


def check_size(file: BinaryIO, name: object) -> None:
    """Refuse a regular file at once, rather than after copying most of it."""
    status = os.fstat(file.fileno())
    if stat.S_ISREG(status.st_mode) and status.st_size > MAX_INPUT:
        raise too_large(name)


@contextlib.contextmanager
def opened(path: Path, workspace: Folder) -> Iterator[BinaryIO]:
    try:
        # The sandbox may have made a name in the workspace a link to something private.
        inside = path.is_relative_to(workspace.root) and ".." not in path.parts
        file = workspace.open(str(path)) if inside else path.open("rb", buffering=0)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    with file:
        check_size(file, path)
        yield file


class Attacher:
    def __init__(self, sandbox: Sandbox, inputs: Inputs, images: ImageStore) -> None:
        self._sandbox = sandbox
        self._inputs = inputs
        self._images = images
        self._workspace = sandbox.folder.root
        self._names = {STDIN}
        self._given: dict[str, Input] = {}  # the latest of each name

    async def attach(
        self,
        task: str,
        files: Sequence[Path | SentFile],
        piped: AsyncIterator[bytes] | None,
        quote: bool,
    ) -> Asked:
        """With `quote`, a short text is given to the model whole."""
        attached = [await self._file(file, quote) for file in files]
        if piped and (data := await self._piped(piped)):
            attached.append(data)
        images = tuple(each.image for each in attached if each.image)
        inputs = tuple(each.input for each in attached if each.input)
        self._given |= {each.name: each for each in inputs}
        inside = tuple(each.workspace_file for each in attached if each.workspace_file)
        words = "\n\n".join(each.text for each in attached)
        return Asked(task, words, images, inputs=inputs, workspace_files=inside)

    async def resume(self, happened: Iterable[Event], emit: Sink) -> None:
        """Put back what the turns that stand were given, at a start or after an undo or a redo."""
        asked = await in_thread(lambda: [each for each in happened if isinstance(each, Asked)])
        inputs = {each.name: each for turn in asked for each in turn.inputs}
        self._names.update(inputs)
        lacking = [each for each in inputs.values() if each != self._given.get(each.name)]
        self._given |= inputs
        back = [each.path for each in lacking if await self._inputs.send_again(each)]
        if back:
            emit(Told(prompts.remark("inputs_back", paths=listed(back, 20))))
        if lost := [each.name for each in lacking if each.path not in back]:
            why = f"A session keeps piped data and attached files of up to {byte_size(MAX_KEPT)}"
            emit(Notice(f"{why}. These are gone, so give them again: {listed(lost)}.", "warning"))

    async def _piped(self, chunks: AsyncIterator[bytes]) -> Attachment | None:
        if not (first := await anext(chunks, b"")):
            return None
        sample = _Sample("Standard input")
        kept = await self._inputs.send_and_keep(STDIN, sample.of(chunks, first))
        return self._describe(f"The piped input, in $CODEACT_STDIN = {kept.path}", sample, kept)

    async def _file(self, path: Path | SentFile, quote: bool) -> Attachment:
        name, sample = path.name, _Sample(path if isinstance(path, Path) else path.name)
        while name in self._names:
            name = f"{len(self._names)}/{name}"
        self._names.add(name)
        kept, inside = None, ""
        if isinstance(path, SentFile):
            kept = await self._inputs.send_and_keep(name, sample.of(path.chunks()))
            shown = _with_origin(kept.path, path.origin)
        else:
            with opened(path, Folder(self._workspace, self._sandbox.folder.hidden)) as file:
                chunks = sample.of(chunks_of(file))
                if path.is_relative_to(self._workspace) and ".." not in path.parts:
                    await self._inputs.send(name, chunks)
                    shown = inside = str(path.relative_to(self._workspace))  # The model edits this.
                else:
                    origin = str(path) if path.is_file() else ""  # A pipe cannot be read again.
                    kept = await self._inputs.send_and_keep(name, chunks, origin)
                    shown = _with_origin(kept.path, origin)
        label = f"The attached file {shown}"
        if quote and sample.size <= _QUOTED_WHOLE and not binary_kind(name, sample.start):
            quoted = f"{label} holds:\n{decoded(sample.start)}"
            return Attachment(quoted, input=kept, workspace_file=inside)
        return replace(self._describe(label, sample, kept), workspace_file=inside)

    def _describe(self, label: str, sample: "_Sample", kept: Input | None) -> Attachment:
        if (kind := image_format(sample.start)) and sample.size <= MAX_IMAGE:
            image = self._images.add(bytes(sample.start))
            return Attachment(f"{label} is a {kind} image of {sample.size:,} bytes.", image, kept)
        start = bytes(sample.start[:PREVIEW_BYTES])
        return Attachment(preview(label, start, sample.size), input=kept)


def _with_origin(path: str, origin: str) -> str:
    return f"{path}, from {origin}," if origin else path


class _Sample:
    """The size and the start of data that streams past."""

    def __init__(self, name: object) -> None:
        self._name = name
        self.start = b""
        self.size = 0

    async def of(self, chunks: AsyncIterator[bytes], first: bytes = b"") -> AsyncIterator[bytes]:
        yield self._note(first)
        async for chunk in chunks:
            yield self._note(chunk)

    def _note(self, chunk: bytes) -> bytes:
        if self.size < (MAX_IMAGE if image_format(self.start) else _QUOTED_WHOLE):
            self.start += chunk
        self.size += len(chunk)
        if self.size > MAX_INPUT:
            raise too_large(self._name)
        return chunk
