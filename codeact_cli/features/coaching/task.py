"""What the coach has to go on: the files that a task names, and its own words."""

import contextlib
import functools
import itertools
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from string import Template
from typing import Any

from codeact_cli.core.records import Message
from codeact_cli.workspace import overview
from codeact_cli.workspace.folder import Folder

_FILES_SHOWN = 4
_TASK_READ = 20_000
_NEGATED = re.compile(r"(\b(not|never|no|without)|n['’]t)\b.*?([.,;!?](\s|$)|$)", re.I | re.M)
_FILE_NAME = re.compile(r"[\w/-]+\.(txt|csv|tsv|jsonl?|md|py|sh|ini|toml|ya?ml|html|log|png)")


class CoachedTask:
    """Making one does blocking I/O, and so does `missing_files`."""

    def __init__(self, text: str, folder: Folder) -> None:
        self._text = text[:_TASK_READ]
        self._folder = folder
        self.previews = dict(itertools.islice(self._previews(), _FILES_SHOWN))
        self._were_there = set(filter(self._exists, _paths_in(self._text)))

    def missing_files(self) -> Iterator[str]:
        """Yield the files that the task asks for, and that are in no folder that it names."""
        words = _paths_in(_NEGATED.sub(" ", self._text))
        for name in filter(_FILE_NAME.fullmatch, words):
            places = (name, *(f"{folder}/{name}" for folder in words))
            if name not in self._were_there and not any(map(self._exists, places)):
                yield name

    def _previews(self) -> Iterator[tuple[str, str]]:
        for name in _paths_in(self._text):
            with contextlib.suppress(OSError), self._folder.open(name) as file:
                size = os.fstat(file.fileno()).st_size
                yield name, overview.preview(name, file.read(overview.PREVIEW_BYTES), size)

    def _exists(self, name: str) -> bool:
        with contextlib.suppress(OSError), self._folder.open(name):
            return True
        return False


def _paths_in(text: str) -> list[str]:
    words = (word.rstrip(".") for word in re.findall(r"[\w./-]+", text))
    return list(dict.fromkeys(os.path.normpath(w.removeprefix("/workspace/")) for w in words))


def remark(name: str, /, **values: object) -> str:
    return Template(_words()["remarks"][name]).substitute(values)


def examples() -> Iterator[list[Message]]:
    for example in _words()["example"]:
        turns = enumerate(example["turns"])
        yield [Message("assistant" if number % 2 else "user", text) for number, text in turns]


@functools.cache
def _words() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("words.toml").read_text("utf-8"))
