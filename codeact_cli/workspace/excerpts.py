"""What a weak model is shown of the files that its task is about."""

import contextlib
import os
from dataclasses import dataclass

from codeact_cli.workspace import mentions, overview
from codeact_cli.workspace.clues import CLUE_BYTES, clues
from codeact_cli.workspace.folder import Folder


@dataclass(frozen=True)
class Excerpt:
    name: str
    text: str

    @classmethod
    def of(cls, name: str, start: bytes, size: int, task: str) -> "Excerpt":
        preview = overview.preview(name, start[: overview.PREVIEW_BYTES], size)
        return cls(name, "\n".join([preview, *clues(name, start, task)]))

    @property
    def is_whole(self) -> bool:
        return self.text.partition("\n")[0].endswith(("holds:", "is empty."))


def excerpts_for(task: str, folder: Folder) -> list[Excerpt]:
    excerpts = []
    for name in mentions.files_of(task, folder):
        with contextlib.suppress(OSError), folder.open(name) as file:
            size = os.fstat(file.fileno()).st_size
            excerpts.append(Excerpt.of(name, file.read(CLUE_BYTES), size, task))
    return excerpts
