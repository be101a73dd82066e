"""The /commands and @paths in a message: completing them, and finding the files that are meant."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from codeact_cli.core.text import one_line
from codeact_cli.session.command import Command

# The @ of an email address is no mention. Other letters may touch one, as Chinese has no spaces.
_AT = r"(?<![A-Za-z0-9_.@])@"
_MENTION = re.compile(rf"""{_AT}(?="([^"\n]+)"|((?:\\ |\S){{1,400}}))""")
_NAME_GOES_ON = re.compile(r"[./-]*[A-Za-z0-9_]")


def mentioned_files(message: str, workspace: Path) -> list[Path]:
    """An @word that names no file, such as a decorator, is just text. This blocks."""
    found = []
    for quoted, bare in dict.fromkeys(_MENTION.findall(message)):
        names = [quoted] if quoted else _possible_names(bare.replace("\\ ", " "))
        paths = (workspace / os.path.expanduser(name) for name in names)
        found += [path for path in paths if os.path.isfile(path)][:1]
    return list(dict.fromkeys(found))


def mention_of(path: Path) -> str:
    """Return the words by which `mentioned_files` finds it."""
    name = str(path)
    return "@" + name.replace(" ", "\\ ") if '"' in name else f'@"{name}"'


def _possible_names(word: str) -> Iterator[str]:
    """Yield each start of the word that could be a whole name, the longest first."""
    ends = range(len(word), 0, -1)
    return (word[:end] for end in ends if not _NAME_GOES_ON.match(word, end))


class InputCompleter(Completer):
    def __init__(
        self, commands: Callable[[], Mapping[str, Command]], workspace: Callable[[], Path]
    ) -> None:
        self._commands = commands
        self._paths = PathCompleter(get_paths=lambda: [str(workspace())], expanduser=True)

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        if re.fullmatch(r"/[\w-]*", typed):
            for name, command in self._commands().items():
                if name.startswith(typed[1:]):
                    summary = one_line(command.summary, 100)
                    yield Completion(f"/{name}", -len(typed), display_meta=summary)
        elif begun := re.fullmatch(r"/([\w-]+) +([^\s@]*)", typed):
            named = self._commands().get(begun[1])
            for choice in named.choices() if named else ():
                if choice.startswith(begun[2]):
                    yield Completion(choice, -len(begun[2]))
        elif mention := re.search(rf"{_AT}((?:\\ |[^\s@])*)$", typed[-1000:]):
            begun_path = Document(mention[1].replace("\\ ", " "))
            for found in self._paths.get_completions(begun_path, event):
                slash = "/" if found.display_text.endswith("/") else ""
                yield Completion(found.text.replace(" ", "\\ ") + slash, display=found.display)
