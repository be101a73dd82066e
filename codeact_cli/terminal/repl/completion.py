"""Completes /commands and @paths."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document


class InputCompleter(Completer):
    def __init__(self, commands: Mapping[str, str], workspace: Path) -> None:
        self._commands = commands
        self._paths = PathCompleter(get_paths=lambda: [str(workspace)], expanduser=True)

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        if re.fullmatch(r"/[\w-]*", typed):
            for name, summary in self._commands.items():
                if name.startswith(typed):
                    yield Completion(name, -len(typed), display_meta=summary)
        elif mention := re.search(r"(?<!\S)@((?:\\ |\S)*)$", typed[-1000:]):
            for found in self._paths.get_completions(
                Document(mention[1].replace("\\ ", " ")), event
            ):
                slash = "/" if found.display_text.endswith("/") else ""
                yield Completion(found.text.replace(" ", "\\ ") + slash, display=found.display)
